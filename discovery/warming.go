package discovery

import (
	"cmp"
	"slices"
)

// promiseChildren sets aside the view's present version of the assignments, secrets,
// filters and routes that parents name. The parents have just been sent, so the proxy is
// about to ask for those, and must get them even if the view drops them meanwhile.
func (m *machine) promiseChildren(t Type, view Snapshot, parents *set) {
	if !m.aggregated || t.Live() {
		return
	}
	for _, child := range [...]Type{Endpoint, Secret, Extension, Route} {
		m.promised[child] = m.overlay(m.promised[child], m.namedBy(view.sets[child], parents))
	}
}

// dropUnclaimedPromises lets go of promised resources of a type that the proxy has never
// asked for, once nothing names them. That happens when it NACKs their parents.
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

// resumeWarming sends again the endpoints that clusters may be warming on, though the
// reconnecting proxy says that it has them.
func (m *machine) resumeWarming(w *watch) {
	clusters := m.watches[Cluster]
	if clusters == nil { // Envoy does not ask for clusters while one is warming
		w.acked = m.overlay(w.acked, m.droppedAssignments(w))
		w.sent, w.owed = w.acked, w.acked
		return
	}
	for _, f := range clusters.flights {
		m.rewarm(Cluster, f.put)
	}
}

// droppedAssignments returns the last known version of the assignments that the proxy asks for
// and the view no longer has. The cluster that is warming may have been dropped with one of them.
func (m *machine) droppedAssignments(w *watch) (found *set) {
	if w.typ != Endpoint {
		return nil
	}
	missing := slices.DeleteFunc(slices.Clone(w.names.list()), func(name string) bool { return w.selected.get(name) != nil })
	if len(missing) == 0 {
		return nil
	}
	dropped := Subscription{typ: Endpoint, names: newNames(missing...)}
	for _, past := range m.past(Cluster) {
		found = m.overlay(found, dropped.pick(m.cache, past.sets[Endpoint]))
	}
	return found
}

// owe has the resources sent again at once, changed or not.
func (m *machine) owe(w *watch, again *set) {
	if again != nil {
		w.owed, w.urgent = m.overlay(w.owed, again), true
		w.behindSince = earliest(w.behindSince, cmp.Or(m.changedAt, m.now))
	}
}
