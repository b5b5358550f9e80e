package discovery

import "cmp"

// promiseChildren keeps what parents name, as the view has it now. The proxy is
// about to ask for those, and will wait for them even if the view has moved on.
func (m *machine) promiseChildren(t Type, view Snapshot, parents *set) {
	if !m.aggregated || t.Live() {
		return
	}
	for _, child := range [...]Type{Endpoint, Secret, Extension, Route} {
		m.promised[child] = m.overlay(m.promised[child], m.namedBy(view.sets[child], parents))
	}
}

// dropUnclaimedPromises lets go of children of a type that the proxy never asked
// for, once their parents are gone. It may have refused those.
func (m *machine) dropUnclaimedPromises() {
	for t, promised := range m.promised {
		if promised != nil && m.watches[t] == nil {
			m.promised[t] = m.named(promised)
		}
	}
}

// rewarm sends again the endpoints of clusters that have just been sent. A
// changed cluster warms until it gets them, changed or not, and Envoy does not
// ask for what it already watches.
func (m *machine) rewarm(t Type, sent *set) {
	if !m.aggregated || m.grpc {
		return
	}
	if w := m.watches[Endpoint]; t == Cluster && w != nil {
		m.owe(w, m.namedBy(w.sent, sent))
	}
	if w := m.watches[LocalityEndpoint]; w != nil && (t == Cluster || t == Endpoint) {
		var collections []string
		for r := range sent.all() {
			collections = append(collections, r.awaits...)
		}
		m.owe(w, Subscription{typ: LocalityEndpoint, names: newNames(collections...)}.pick(m.cache, w.sent))
	}
}

// resumeWarming sends the endpoints that clusters may be warming on, though a
// proxy that has reconnected lists them as held.
func (m *machine) resumeWarming(w *watch) {
	clusters := m.watches[Cluster]
	if clusters == nil { // Envoy asks for none while one warms
		w.owed = w.sent
		return
	}
	for _, f := range clusters.flights {
		m.rewarm(Cluster, f.put)
	}
}

func (m *machine) owe(w *watch, again *set) {
	if again != nil {
		w.owed, w.urgent = m.overlay(w.owed, again), true
		w.behindSince = earliest(w.behindSince, cmp.Or(m.changedAt, m.now))
	}
}
