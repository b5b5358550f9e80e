package discovery

import "time"

// beatsPerTTL lets a resource survive a lost or late heartbeat.
const beatsPerTTL = 3

// keepAlive renews the resources that would expire in the proxy.
func (m *machine) keepAlive(w *watch) {
	if !m.ttls || w.sent == nil || w.sent.minTTL == 0 {
		w.nextBeat = time.Time{}
		return
	}
	next := m.now.Add(w.sent.minTTL / beatsPerTTL)
	if w.nextBeat.IsZero() && w.sentNonce == 0 {
		return // the first response is still held
	}
	if w.nextBeat = earliest(w.nextBeat, next); m.before(w.nextBeat) {
		return
	}

	of := contents{typ: w.typ, framing: m.framing, ttls: true, heartbeat: true, version: w.sentVersion}
	switch {
	case m.framing == stateOfTheWorld && w.typ.fullState():
		// Here Envoy would read a heartbeat as leaving the resource out.
		if w.refusal != nil && w.refusal.hasLast || w.sent.unknown > 0 {
			return
		}
		of.heartbeat, of.resources, of.version = false, w.sent, w.sent.sum
	case m.framing == stateOfTheWorld && len(w.flights) > 0:
		return // which version the proxy is at is not known until it answers
	case m.framing == stateOfTheWorld:
		of.resources, of.version = m.expiring(w), w.ackedVersion
	default:
		// A virtual host without a body is one that does not exist.
		of.resources, of.heartbeat = m.expiring(w), w.typ != VirtualHost
	}
	if of.resources != nil {
		m.send(w, of, difference{})
	}
	w.nextBeat = next
	m.before(next)
}

// expiring returns what the proxy is known to hold with a TTL.
func (m *machine) expiring(w *watch) *set {
	var found []*Resource
	for r := range w.sent.within(func(branch *set) bool { return branch.minTTL > 0 }) {
		if r.ttl > 0 && r.Equal(w.acked.get(r.key.Name)) {
			found = append(found, r)
		}
	}
	return newSet(found...)
}
