package discovery

import (
	"cmp"
	"slices"
	"time"
)

// Status is how far a proxy has followed its view.
type Status struct {
	// Types has an entry for each type that the proxy has asked for.
	Types []TypeStatus
	// PendingSince is when the oldest change that concerns the proxy, and that
	// it has not acknowledged, was made. It is zero if there is none. A
	// resource that is only being kept for requests in flight does not count.
	PendingSince time.Time
	// Stuck is set while a wait on the proxy is past Config.AckTimeout.
	Stuck bool
}

// TypeStatus is a proxy's status for one type.
type TypeStatus struct {
	Type Type
	// Sent and Acked are versions, empty until there is one.
	Sent, Acked           string
	NonceSent, NonceAcked string
	// Pending is set while the proxy has not acknowledged what its view has.
	Pending bool
	// WaitingOn lists some of what it must acknowledge before it is sent more.
	// Envoy acknowledges no cluster while any is warming, so the clusters here
	// are those that may be warming, whichever the change needs.
	WaitingOn []Key
	// Refusal is set while it is without something because it refused it.
	Refusal *Refusal
	// Missing lists, in order, the names that it asks for and its view lacks. It
	// leaves out what only config on its way out still uses, and on-demand
	// virtual hosts. The list is shared, and must not be modified.
	Missing []string
}

// Synced reports whether the proxy has acknowledged all that its view has for it.
func (s Status) Synced() bool { return s.PendingSince.IsZero() && !s.Refusing() }

// Refusing reports whether any type has a refusal.
func (s Status) Refusing() bool {
	return slices.ContainsFunc(s.Types, func(t TypeStatus) bool { return t.Refusal != nil })
}

// Status reflects every View.Set and Reselect that has returned, even one that
// is still being debounced.
func (p *Proxy) Status() Status {
	var status Status
	p.inspect(func(m *machine) {
		s := p.stream
		view, ready := Snapshot{}, false
		if s.subscribers != nil {
			view, ready = s.subscribers.view.Snapshot()
		}
		if !ready {
			status = m.status(view, p.connected)
			status.PendingSince = p.connected
			for i := range status.Types {
				status.Types[i].Missing = nil // nothing has loaded yet
			}
			return
		}
		status = m.status(view, cmp.Or(s.subscribers.changedSince(s), time.Now()))
		if why := s.selecting.then(s.reselect.Load()); why != nil {
			status.PendingSince = earliest(status.PendingSince, cmp.Or(why.changedAt, p.connected))
		}
	})
	return status
}

// OnStatusChange has notify called when the proxy next sends a request, is pushed to or is told to
// reselect, and then forgets it. Until then only a [View.Set] can change its Status. It replaces an
// earlier function. Notify must not block, and may be called twice.
func (p *Proxy) OnStatusChange(notify func()) { p.onChange.Store(&notify) }

// status compares the machine with view, which may have changed at changedAt,
// since the last plan.
func (m *machine) status(view Snapshot, changedAt time.Time) Status {
	status := Status{Stuck: m.stuck}
	planned := m.withCutovers(m.fillIn(view))
	warming := m.slowClusters(planned)
	for t, w := range m.watches {
		if w == nil {
			continue
		}
		since := w.pendingSince()
		selected := w.selected.update(m.cache, w.Subscription, planned.sets[t])
		changed := !selected.equal(w.selected.set)
		if changed {
			since = earliest(since, changedAt)
		}
		ts := TypeStatus{
			Type:       w.typ,
			NonceSent:  w.sentNonce.String(),
			NonceAcked: w.ackedNonce.String(),
			Pending:    !since.IsZero(),
			WaitingOn:  m.waitingOn(w, warming),
			Missing:    m.missingNames(w, view),
		}
		if w.sentNonce != 0 {
			ts.Sent = w.sentVersion.String()
		}
		if w.ackedNonce != 0 {
			ts.Acked = w.ackedVersion.String()
		}
		// A fix that is on its way must not be reported as refused.
		if r := w.nack; r != nil && (!changed || r.suspects != nil && m.common(r.suspects, selected.set).equal(r.suspects)) {
			ts.Refusal = r.report
		}
		status.Types = append(status.Types, ts)
		status.PendingSince = earliest(status.PendingSince, since)
	}
	return status
}

// slowClusters returns the unacknowledged clusters that may take long to warm,
// those of the oldest response first.
func (m *machine) slowClusters(view Snapshot) []Key {
	w := m.watches[Cluster]
	if w == nil || m.grpc {
		return nil
	}
	var slow []Key
	for _, f := range w.flights {
		key := opSlowClusters.on(f.put.digest(), view.sets[Endpoint].digest(), view.sets[Secret].digest())
		slow = append(slow, cached(m.cache, key, func() (keys []Key, size int) {
			for _, r := range byName(f.put) {
				starved := slices.ContainsFunc(r.refs, func(ref Key) bool { return ref.Type.Live() && view.Get(ref) == nil })
				if (r.slowToWarm || starved) && len(keys) < maxWaitingOn {
					keys = append(keys, r.key)
				}
			}
			return keys, editCost(1)
		})...)
	}
	return slow
}

// waitingOn returns what w waits on, with the slow clusters in place of those
// that only wait behind them.
func (m *machine) waitingOn(w *watch, slow []Key) []Key {
	behind := func(k Key) bool { return k.Type == Cluster && !m.watches[Cluster].nack.inDoubt(k.Name) }
	if slow == nil || w.typ != Cluster && !slices.ContainsFunc(w.waitingOn, behind) {
		return w.waitingOn
	}
	var keys []Key
	for _, k := range slices.Concat(slow, slices.DeleteFunc(slices.Clone(w.waitingOn), behind)) {
		if len(keys) < maxWaitingOn && !slices.Contains(keys, k) {
			keys = append(keys, k)
		}
	}
	return keys
}

// missingNames returns the names that w subscribes to and view lacks.
func (m *machine) missingNames(w *watch, view Snapshot) []string {
	if w.typ == VirtualHost || w.typ == LocalityEndpoint {
		return nil // their names stand for hosts and collections, not for resources
	}
	asked := w.Subscription
	asked.names, view = asked.names.minus(w.unasked), m.fillInForGRPC(view)
	absent := m.absent(asked, view)
	if absent == nil {
		return nil
	}
	// A proxy asks for what an outgoing cluster or listener names until that has gone.
	outgoing := m.named(absent)
	for t, parent := range m.watches {
		if parent != nil && !Type(t).Live() {
			outgoing = m.without(outgoing, m.namedBy(outgoing, parent.pick(m.cache, view.sets[t])))
		}
	}
	if w.typ.referable() && !w.typ.Live() && w.typ != Extension {
		// A draining listener or a gRPC call may still use one that nothing names.
		outgoing = m.overlay(outgoing, m.without(m.matching(absent, w.sent), m.named(absent)))
	}
	if absent = m.without(absent, outgoing); absent == nil {
		return nil
	}
	return cached(m.cache, opNames.on(absent.sum), func() (names []string, size int) {
		for _, r := range byName(absent) {
			names = append(names, r.key.Name)
		}
		return names, editCost(len(names))
	})
}

// absent returns a placeholder for each name in sub that view lacks.
func (c *cache) absent(sub Subscription, view Snapshot) *set {
	if sub.names == nil {
		return nil
	}
	source := view.sets[sub.typ]
	find := func() (*set, int) {
		var found []*Resource
		for _, name := range sub.names.list() {
			if source.get(name) == nil {
				found = append(found, unknownResource(Key{sub.typ, name}, ""))
			}
		}
		return newSet(found...), editCost(len(found))
	}
	if sub.narrow() {
		found, _ := find()
		return found
	}
	return cached(c, opAbsent.on(digestOfNumber(sub.typ), sub.digest(), source.digest()), find)
}
