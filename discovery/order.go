package discovery

import (
	"cmp"
	"slices"
	"time"
)

const (
	// warmingLimit bounds a hold on something that a proxy has no version of.
	// It is half of the 15 s after which Envoy goes live without the resource.
	warmingLimit = 7500 * time.Millisecond

	// maxDepth ends a walk of references that go round in a circle.
	maxDepth = 4
	// maxWaitingOn bounds what status lists for one type.
	maxWaitingOn = 16
)

// A hold is what order keeps from a proxy for now.
type hold struct {
	blocked   *set // the versions that cannot be sent yet
	instead   *set // what to send in their place, if not what was sent before
	waitingOn []Key
	refused   bool // something waited on was refused, so time will not help
}

// holdBack is the "make" of make-before-break: it returns want with each
// resource whose clusters the proxy cannot use yet left as it was.
func (m *machine) holdBack(w *watch, view Snapshot, want *set, staged [numTypes]hold) *set {
	h := staged[w.typ]
	if m.aggregated && !m.grpc && !w.typ.Live() {
		h = m.blocked(w, view, m.diff(w.sent, want).put)
	}
	w.waitingOn = h.waitingOn
	if h.blocked == nil {
		w.heldSince = time.Time{}
		return m.keepClaims(w, want, nil)
	}
	w.heldSince = cmp.Or(w.heldSince, m.now)
	m.before(w.heldSince.Add(m.ackTimeout))

	ready := m.overlay(m.replace(want, h.blocked, w.sent), h.instead)
	if w.typ.fullState() {
		return m.keepClaims(w, ready, h.blocked)
	}

	// A listener is warming on what the proxy asked for and has no version of.
	// The version that the listener was released with will do.
	warming := m.without(h.blocked, w.sent)
	earlier := m.matching(m.promised[w.typ], warming)
	earlier = m.without(earlier, m.blocked(w, view, earlier).blocked)
	if warming = m.without(warming, earlier); warming != nil && !h.refused && !m.before(w.heldSince.Add(warmingLimit)) {
		ready = m.overlay(ready, warming)
	}
	return m.overlay(ready, earlier)
}

// keepClaims keeps a listener until the one that takes over its port can be
// sent, and the other way round: Envoy needs both in one response.
func (m *machine) keepClaims(w *watch, want, blocked *set) *set {
	if w.refusal != nil {
		blocked = m.overlay(blocked, w.refusal.suspects)
	}
	if blocked == nil || !w.typ.fullState() {
		return want
	}
	claims := map[string]bool{}
	for r := range blocked.all() {
		claims[claimOf(r)], claims[claimOf(want.get(r.key.Name))] = true, true
	}
	delete(claims, "")

	var tied []*Resource
	for before, after := range w.sent.changes(want) {
		r := cmp.Or(before, after)
		was, is := claimOf(before), claimOf(after)
		if blocked.get(r.key.Name) == nil && was != is && (claims[was] || claims[is]) {
			tied = append(tied, r)
		}
	}
	return m.replace(want, newSet(tied...), w.sent)
}

func claimOf(r *Resource) string {
	if r == nil {
		return ""
	}
	return r.claim
}

// blocked finds which of the changed resources name something that is not ready.
func (m *machine) blocked(w *watch, view Snapshot, changed *set) hold {
	if changed == nil {
		return hold{}
	}
	check := readiness{machine: m, view: view, patient: w.heldSince.IsZero() || m.before(w.heldSince.Add(m.ackTimeout))}
	return cached(m.cache, opBlocked.on(changed.sum, w.sent.digest(), check.digest()), func() (hold, int) {
		var blocked []*Resource
		for r := range changed.all() {
			held := w.sent.get(r.key.Name)
			// Nothing uses a new cluster yet, so it need not wait for those that it aggregates.
			if (held != nil || w.typ != Cluster) && !check.resource(r, held, 0) {
				blocked = append(blocked, r)
			}
		}
		return hold{blocked: newSet(blocked...), waitingOn: sortedKeys(check.waitingOn), refused: check.refused}, editCost(len(blocked))
	})
}

// readiness decides whether a proxy can use what a resource names.
type readiness struct {
	*machine
	view Snapshot
	// patient is whether there is still time to wait for what is only tidy to
	// wait for. What a request would fail without is waited for without end.
	patient bool

	waitingOn []Key
	refused   bool
}

// digest covers all that the answers depend on.
func (c *readiness) digest() digest {
	d := digestOfFlag(c.patient).then(digestOfFlag(c.resumed))
	for t, w := range c.watches {
		if !Type(t).referable() {
			continue
		}
		if d = d.then(c.view.sets[t].digest()).then(digestOfFlag(w == nil)); w == nil {
			continue
		}
		d = d.then(w.Subscription.digest()).then(w.sent.digest()).then(w.acked.digest())
		for _, f := range w.flights {
			d = d.then(f.gone.digest())
		}
		if w.refusal != nil {
			d = d.then(w.refusal.suspects.digest())
		}
	}
	return d
}

// resource checks all that r names. held is the version that the proxy has, or nil.
func (c *readiness) resource(r, held *Resource, depth int) bool {
	ready := true
	for _, ref := range r.refs {
		isNew := held == nil || !containsKey(held.refs, ref)
		switch target := c.view.sets[ref.Type].get(ref.Name); {
		case target == nil || depth == maxDepth: // not ours to provide
		case ref.Type == Cluster && r.key.Type == Cluster:
			ready = (!isNew || c.cluster(target, isNew, maxDepth)) && ready
		case ref.Type == Cluster:
			ready = c.cluster(target, isNew, depth) && ready
		case ref.Type == Route || ref.Type == Extension:
			// The listener would warm on it, so the wait belongs here, where no timeout runs.
			if w := c.watches[ref.Type]; w == nil || w.sent.get(ref.Name) == nil {
				ready = c.resource(target, nil, depth+1) && ready
			}
		}
	}
	return ready
}

func (c *readiness) cluster(target *Resource, isNew bool, depth int) bool {
	w, name := c.watches[Cluster], target.key.Name
	switch {
	case w == nil:
		// An Envoy that reconnects while a cluster warms asks for clusters last.
		return !isNew || !c.patient || !c.resumed && !c.grpc || c.wait(target.key)
	case !w.Has(name):
		return !c.grpc || !c.patient || c.wait(target.key)
	case w.refusal.suspect(name):
		return !isNew || c.wait(target.key)
	case !isNew:
		return !c.patient || w.acked.get(name).Equal(target) || c.wait(target.key)
	case !w.has(name) || c.patient && !w.acked.get(name).Equal(target):
		return c.wait(target.key)
	}

	ready := true
	for _, ref := range w.acked.get(name).refs {
		switch needed := c.view.sets[ref.Type].get(ref.Name); {
		case needed == nil:
		case ref.Type == Cluster:
			ready = (depth == maxDepth || c.cluster(needed, true, depth+1)) && ready
		case ref.Type.Live():
			ready = c.delivered(ref) && ready
		}
	}
	return ready
}

// delivered reports whether a cluster has the endpoints or secret that it warms on.
func (c *readiness) delivered(k Key) bool {
	switch w := c.watches[k.Type]; {
	case w == nil:
		return !c.grpc || !c.patient || c.wait(k)
	case !w.Has(k.Name):
		return !c.patient || c.wait(k)
	default:
		return w.acked.get(k.Name) != nil || c.wait(k)
	}
}

// wait notes what is in the way, and returns false.
func (c *readiness) wait(k Key) bool {
	if w := c.watches[k.Type]; w != nil && w.refusal.suspect(k.Name) {
		c.refused = true
	}
	if len(c.waitingOn) < maxWaitingOn && !slices.Contains(c.waitingOn, k) {
		c.waitingOn = append(c.waitingOn, k)
	}
	return false
}
