package discovery

import "time"

// beatsPerTTL lets a resource survive a lost or late heartbeat.
const beatsPerTTL = 3

// expires reports whether to tell the client of TTLs. In state of the world,
// Envoy 1.40 crashes when a resource of any other type than these runs out.
func (c client) expires(t Type) bool {
	return c.ttls && (c.framing == delta || t == Cluster || t == Listener || t == Runtime)
}

// keepAlive renews the resources that would expire in the proxy.
func (m *machine) keepAlive(w *watch) {
	if !m.expires(w.typ) || w.sent == nil || w.sent.minTTL == 0 {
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

	// Only Delta takes a heartbeat without a body. In state of the world, Envoy
	// acknowledges one and then lets the resource expire.
	of := contents{typ: w.typ, framing: m.framing, ttls: true, version: w.sentVersion, resources: m.expiring(w)}
	of.heartbeat = m.framing == delta && w.typ != VirtualHost // where no body means no such host
	if m.sendsWhole(w) {
		if of.resources = m.standing(w); of.resources == nil || of.resources.unknown > 0 {
			return
		}
		of.version = of.resources.sum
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
