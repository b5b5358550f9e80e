package discovery

import "time"

const (
	// beatsPerLifetime lets a resource survive a lost or late heartbeat.
	beatsPerLifetime = 3
	// fastestBeat keeps a mistyped lifetime from flooding the fleet.
	fastestBeat = 100 * time.Millisecond
)

// expires reports whether resources of this watch are sent with their TTLs. On SotW,
// Envoy 1.40 crashes when the TTL of anything runs out, other than a cluster, a listener
// or its only runtime layer.
func (c client) expires(w *watch) bool {
	return c.ttls && (c.framing == delta || w.typ == Cluster || w.typ == Listener || w.typ == Runtime && w.names.len() < 2)
}

// keepAlive renews the resources that would expire, or go stale, in the proxy.
func (m *machine) keepAlive(w *watch) {
	mortal := m.expires(w) || w.typ == Endpoint && !m.grpc
	if !mortal || w.sent == nil || w.sent.lifetime == 0 {
		w.nextBeat = time.Time{}
		return
	}
	next := m.now.Add(max(w.sent.lifetime/beatsPerLifetime, fastestBeat))
	if w.nextBeat.IsZero() && w.sentNonce == 0 {
		return // the first response is still deferred
	}
	if w.nextBeat = earliest(w.nextBeat, next); m.waitUntil(w.nextBeat) {
		return
	}

	// Only Delta takes a heartbeat without a body: a SotW Envoy ACKs one, and still lets
	// the resource expire. Assignments and virtual hosts need the body on Delta too.
	// Without it an assignment goes stale, and a virtual host counts as missing.
	of := contents{typ: w.typ, framing: m.framing, ttls: m.expires(w), version: w.sentVersion, resources: m.expiring(w)}
	of.heartbeat = m.framing == delta && w.typ != Endpoint && w.typ != VirtualHost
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
	m.waitUntil(next)
}

// expiring returns the ACKed resources that need renewing.
func (m *machine) expiring(w *watch) *set {
	return cached(m.cache, opExpiring.on(w.sent.digest(), w.acked.digest()), func() (*set, int) {
		var found []*Resource
		for r := range w.sent.within(func(branch *set) bool { return branch.lifetime > 0 }) {
			if r.lifetime() > 0 && r.Equal(w.acked.get(r.key.Name)) {
				found = append(found, r)
			}
		}
		return w.sent.subset(found), editCost(len(found))
	})
}
