package discovery

import (
	"slices"
	"time"
)

// A lingering is a use of resources that outlives the config that named them,
// and whose end the proxy does not report: requests in flight on an old route,
// or connections on a draining listener.
type lingering struct {
	uses  func(*Resource) bool
	id    digest // names what uses covers
	until time.Time

	byListener bool
}

func anything(*Resource) bool { return true }

// retain is the "break" of make-before-break: it returns want with whatever the
// view has dropped but the proxy may still use.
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
	for _, l := range m.lingering {
		if kept.equal(dropped) {
			break
		}
		used := cached(m.cache, opSpared.on(dropped.sum, l.id), func() (*set, int) {
			return dropped.filter(l.uses), editCost(dropped.count)
		})
		if used != nil && m.before(l.until) {
			kept = m.overlay(kept, used)
		}
	}
	if w.refusal != nil && w.typ == Cluster {
		// One that was never accepted was never routed to.
		kept = m.without(kept, m.without(w.refusal.suspects, w.acked))
	}
	return m.overlay(want, kept)
}

// abandonedEndpoints returns the dropped members of collections that only an
// outgoing assignment still names.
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

// named returns the resources of children that something the proxy holds, or
// is about to, refers to.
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
		// The proxy passes through each response in flight.
		for _, f := range w.flights {
			found = m.overlay(found, m.namedBy(children, m.overlay(f.disowned, f.put)))
		}
	}
	return found
}

// linger notes what the proxy may go on using as its resources of type t change.
func (m *machine) linger(t Type, before, after *set) {
	if !m.aggregated || t.Live() || t == Runtime || before == nil || before.equal(after) {
		return
	}
	id := opLostReferences.on(before.sum, after.digest())
	uses := cached(m.cache, id, func() (func(*Resource) bool, int) { return lostReferences(t, before, after) })
	if uses == nil {
		return
	}
	// A listener serves on while its successor warms and it drains, and a gRPC
	// client keeps a cluster for as long as a call on it lasts.
	d := m.grace
	if t == Listener || t == Extension || m.grpc {
		d = m.retention
	}
	m.addLingering(lingering{uses: uses, id: id, byListener: t == Listener}, d)
}

// prolongLingering restarts the waits for listeners while it is not known which
// the proxy has. One from a response that it refused may be serving still.
func (m *machine) prolongLingering() {
	if w := m.watches[Listener]; w != nil && w.partlyApplied && !w.sent.equal(w.acked) {
		for i, l := range m.lingering {
			if l.byListener {
				m.lingering[i].until = m.now.Add(m.retention)
			}
		}
	}
}

func (m *machine) addLingering(added lingering, d time.Duration) {
	added.until = m.now.Add(d)
	m.lingering = slices.DeleteFunc(m.lingering, func(l lingering) bool { return l.id == added.id || !m.now.Before(l.until) })
	m.lingering = append(m.lingering, added)
}

// lostReferences returns a test for what resources named before and no longer
// do, or nil if there is nothing.
func lostReferences(t Type, before, after *set) (func(*Resource) bool, int) {
	var lost []Key
	for old, now := range before.changes(after) {
		if old == nil {
			continue
		}
		if !old.known() {
			return func(r *Resource) bool { return t.mayName(r.key.Type) }, 0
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
