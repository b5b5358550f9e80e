package discovery

// Most turns concern nothing but endpoints. While the proxy has all else as the view has
// it, no other type can have anything to send, so such a turn does not visit them.

// tryToRest is called after a whole plan, and notes whether that is so.
func (m *machine) tryToRest(view Snapshot) {
	if m.watches[Endpoint] == nil || m.watches[LocalityEndpoint] != nil || m.failover != nil || m.late != nil {
		return
	}
	// What a reconnecting Envoy is sent depends on endpoints until it has asked for clusters.
	if m.envoy && m.watches[Cluster] == nil {
		return
	}
	for t, w := range m.watches {
		if Type(t) != Endpoint && (m.promised[t] != nil || w != nil && !w.settled()) {
			return
		}
	}
	m.resting, m.restingOn = true, digestBesidesEndpoints(view)
}

// settled reports whether the proxy has just what the view has, and nothing is left to do about it.
func (w *watch) settled() bool {
	return w.sent.equal(w.selected.set) && w.acked.equal(w.sent) && len(w.flights) == 0 &&
		w.nack == nil && w.owed == nil && w.asked == nil && !w.mustReply && !w.closing &&
		w.behindSince.IsZero() && w.deferredSince.IsZero() && w.nextBeat.IsZero()
}

// restsOn reports whether planEndpoints will do for view.
func (m *machine) restsOn(view Snapshot) bool {
	return m.resting && m.restingOn == digestBesidesEndpoints(view)
}

func digestBesidesEndpoints(view Snapshot) (sum digest) {
	for t, s := range view.sets {
		if Type(t) != Endpoint {
			sum = sum.plus(s.digest())
		}
	}
	return sum
}

// planEndpoints is plan for a machine that rests. Endpoints wait for no other type.
func (m *machine) planEndpoints(view Snapshot, why *cause) {
	w := m.watches[Endpoint]
	w.forgetNACKedOnceSettled()
	m.follow(w, view, why)
	m.deliver(w, view, m.withoutNACKed(w), true)
	m.report(m.watches[Endpoint : Endpoint+1])
}
