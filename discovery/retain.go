package discovery

import (
	"slices"
	"time"
)

// A lingering keeps resources that the proxy may still use though its config no longer
// names them: for requests in flight on an old route, or connections on a draining
// listener. Proxies do not report when such use ends, so it is given a fixed time.
type lingering struct {
	uses  func(*Resource) bool
	id    digest // identifies uses, as a cache key
	until time.Time

	byListener bool
}

func anything(*Resource) bool { return true }

// retain is the "break" of make-before-break. It returns want plus whatever the view has
// dropped and the proxy may still use.
func (m *machine) retain(w *watch, view Snapshot, want *set) *set {
	if m.aggregated && w.typ == LocalityEndpoint {
		return m.overlay(want, m.abandonedEndpoints(w, want))
	}
	if !m.aggregated || !w.typ.referable() {
		return want
	}
	have := m.standing(w)
	if promised := m.promised[w.typ]; promised != nil {
		promised = m.named(m.without(promised, w.sent))
		m.promised[w.typ] = promised
		have = m.overlay(have, m.without(w.pick(m.cache, promised), w.selected.set))
	}
	dropped := m.diff(have, want).gone
	if dropped == nil {
		return want
	}

	kept := dropped
	if !m.stillResuming(view) {
		kept = m.named(dropped)
	}
	for i := range m.lingering {
		l := &m.lingering[i]
		if kept.equal(dropped) || !m.now.Before(l.until) {
			continue
		}
		if l.uses == nil {
			m.lingersForRecalledListeners(l)
		}
		used := cached(m.cache, opLingering.on(dropped.sum, l.id), func() (*set, int) {
			return dropped.filter(l.uses), editCost(dropped.count)
		})
		if used != nil && m.waitUntil(l.until) {
			kept = m.overlay(kept, used)
		}
	}
	if w.nack != nil && w.typ == Cluster {
		// A cluster that was NACKed and never ACKed has had no route to it, so it can go
		// at once.
		kept = m.without(kept, m.without(w.nack.suspects, w.acked))
	}
	return m.overlay(want, kept)
}

// abandonedEndpoints returns the LEDS endpoints that the view has dropped along with the
// assignment that names their collection. They stay for as long as the proxy has that
// assignment.
func (m *machine) abandonedEndpoints(w *watch, want *set) *set {
	dropped, assignments := m.diff(w.sent, want).gone, m.watches[Endpoint]
	if dropped == nil || assignments == nil {
		return nil
	}
	var outgoing []string
	for old, now := range m.overlay(assignments.sent, assignments.acked).changes(assignments.selected.set) {
		if old != nil {
			outgoing = append(outgoing, slices.DeleteFunc(slices.Clone(old.awaits), func(collection string) bool {
				return now != nil && slices.Contains(now.awaits, collection)
			})...)
		}
	}
	return Subscription{typ: LocalityEndpoint, names: newNames(outgoing...)}.pick(m.cache, dropped)
}

// named returns those of children that are referred to by something that the proxy has,
// or is about to get.
func (m *machine) named(children *set) *set {
	var found *set
	for t, w := range m.watches {
		if Type(t).Live() || Type(t) == Runtime {
			continue
		}
		found = m.overlay(found, m.namedBy(children, m.promised[t]))
		if w == nil {
			continue
		}
		found = m.overlay(found, m.namedBy(children, w.sent))
		if !w.acked.equal(w.sent) {
			found = m.overlay(found, m.namedBy(children, w.acked))
		}
		// The proxy applies each unanswered response in turn, so all of them count.
		for _, f := range w.flights {
			found = m.overlay(found, m.namedBy(children, m.overlay(f.disowned, f.put)))
		}
	}
	return found
}

// linger starts a lingering for whatever the proxy's resources of type t named before a
// change, and do not name after it.
func (m *machine) linger(t Type, before, after *set) {
	if !m.aggregated || t.Live() || t == Runtime || before == nil || before.equal(after) {
		return
	}
	id := opLostReferences.on(before.sum, after.digest())
	uses := cached(m.cache, id, func() (func(*Resource) bool, int) { return lostReferences(t, before, after) })
	if uses == nil {
		return
	}
	// The short grace is enough for requests on an old route. But a replaced listener
	// serves until it has drained, and a gRPC client keeps a cluster for as long as a
	// call on it lasts.
	d := m.grace
	if t == Listener || t == Extension || m.grpc {
		d = m.retention
	}
	m.addLingering(lingering{uses: uses, id: id, byListener: t == Listener}, d)
}

// prolongLingering restarts the listeners' lingerings for as long as an old listener
// may still be serving, and so has not begun to drain.
func (m *machine) prolongLingering() {
	listeners, routes := m.watches[Listener], m.watches[Route]
	if listeners == nil || len(m.lingering) == 0 {
		return
	}
	// A listener from a NACKed response may have been applied, on this stream or on an
	// earlier one. And one that waits for its routes has not replaced its predecessor.
	uncertain := listeners.ackedNonce == 0 || listeners.partlyApplied && !listeners.sent.equal(listeners.acked)
	warming := routes != nil && m.diff(routes.selected.set, routes.acked).gone != nil
	for i, l := range m.lingering {
		if l.byListener && (uncertain || warming) {
			m.lingering[i].until = m.now.Add(m.retention)
		}
	}
}

func (m *machine) addLingering(added lingering, d time.Duration) {
	added.until = m.now.Add(d)
	m.lingering = slices.DeleteFunc(m.lingering, func(l lingering) bool { return l.id == added.id || !m.now.Before(l.until) })
	m.lingering = append(m.lingering, added)
}

// lostReferences returns a test for the resources that before names and after does not,
// or nil if there are none, and its size for the cache.
func lostReferences(t Type, before, after *set) (func(*Resource) bool, int) {
	var lost []Key
	for old, now := range before.changes(after) {
		if old == nil {
			continue
		}
		if !old.known() {
			return func(r *Resource) bool { return t.mayName(r.key.Type) }, 0
		}
		if now != nil && slices.Equal(old.refs, now.refs) {
			continue
		}
		for _, ref := range old.refs {
			if now == nil || !containsKey(now.refs, ref) {
				lost = append(lost, ref)
			}
		}
	}
	if lost == nil {
		return nil, 0
	}
	lost = sortedKeys(lost)
	return func(r *Resource) bool { return containsKey(lost, r.key) }, editCost(len(lost))
}
