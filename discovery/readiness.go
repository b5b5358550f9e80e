package discovery

import "slices"

const (
	// maxDepth ends a walk of references that go round in a circle.
	maxDepth = 4
	// maxWaitingOn bounds what status lists for one type.
	maxWaitingOn = 16
)

// readiness decides whether a proxy can use what a resource names.
type readiness struct {
	*machine
	view Snapshot
	// patient is whether there is still time to wait for what is only tidy to
	// wait for. What a request would fail without is waited for without end.
	patient bool
	// anyVersion makes do with a cluster whose latest change was refused.
	anyVersion bool

	waitingOn []Key
	refused   bool
}

// blocked finds which of the changed resources name something that is not ready.
func (c readiness) blocked(w *watch, changed *set) hold {
	if changed == nil {
		return hold{}
	}
	return cached(c.cache, opBlocked.on(changed.sum, w.sent.digest(), c.digest()), func() (hold, int) {
		c := c // escapes only when there is work to do
		var blocked []*Resource
		for r := range changed.all() {
			held := w.sent.get(r.key.Name)
			// Nothing uses a new cluster yet, so it need not wait for those that it aggregates.
			if (held != nil || w.typ != Cluster) && !c.resource(r, held, 0) {
				blocked = append(blocked, r)
			}
		}
		return hold{blocked: newSet(blocked...), waitingOn: sortedKeys(c.waitingOn), refused: c.refused}, editCost(len(blocked))
	})
}

// digest covers all that the answers depend on.
func (c *readiness) digest() digest {
	d := digestOfFlag(c.patient).then(digestOfFlag(c.anyVersion)).then(digestOfFlag(c.watches[Cluster] == nil && c.expectsClusters()))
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
			d = d.then(w.refusal.suspects.digest()).then(w.refusal.unproven.digest())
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
		return !isNew || !c.expectsClusters() || c.wait(target.key)
	case !w.Has(name):
		return !c.grpc || !c.patient || c.wait(target.key)
	}

	switch isNew = isNew || w.acked.get(name) == nil; {
	case w.refusal.suspect(name) && !c.anyVersion:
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

// expectsClusters reports whether a proxy that has not asked for clusters is
// about to. An Envoy that reconnects while one warms asks for them last.
func (c *readiness) expectsClusters() bool {
	if c.grpc {
		return c.patient
	}
	return !c.resumedAt.IsZero() && c.before(c.resumedAt.Add(c.retention))
}

// delivered reports whether a cluster has the endpoints or secret that it warms on.
func (c *readiness) delivered(k Key) bool {
	switch w := c.watches[k.Type]; {
	case w == nil:
		return !c.grpc || !c.patient || c.wait(k)
	case !w.Has(k.Name):
		return !c.patient || c.wait(k)
	case w.refusal.isUnproven(k.Name):
		return c.wait(k)
	default:
		return w.acked.get(k.Name) != nil || c.wait(k)
	}
}

// wait notes what is in the way, and returns false.
func (c *readiness) wait(k Key) bool {
	if w := c.watches[k.Type]; w != nil && w.refusal.inDoubt(k.Name) {
		c.refused = true
	}
	if len(c.waitingOn) < maxWaitingOn && !slices.Contains(c.waitingOn, k) {
		c.waitingOn = append(c.waitingOn, k)
	}
	return false
}
