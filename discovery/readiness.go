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
	// patient is set until the wait has timed out. Only then is a resource sent ahead of
	// a mere update to its cluster. It is never sent ahead of a cluster that the proxy
	// lacks.
	patient bool
	// anyVersion accepts the older version of a cluster whose update was NACKed.
	anyVersion bool

	waitingOn []Key
	nacked    bool
}

// blocked finds which of the changed resources name something that is not ready.
func (c readiness) blocked(w *watch, changed *set) deferral {
	if changed == nil {
		return deferral{}
	}
	return cached(c.cache, opBlocked.on(changed.sum, w.sent.digest(), c.digest()), func() (deferral, int) {
		c := c // this copy moves to the heap, and only on a cache miss
		var blocked []*Resource
		for r := range changed.all() {
			current := w.sent.get(r.key.Name)
			// Nothing uses a new cluster yet, so it need not wait for those that it aggregates.
			if (current != nil || w.typ != Cluster) && !c.resource(r, current, 0) {
				blocked = append(blocked, r)
			}
		}
		return deferral{blocked: newSet(blocked...), waitingOn: sortedKeys(c.waitingOn), nacked: c.nacked}, editCost(len(blocked))
	})
}

// digest covers every input of blocked besides its arguments, for use as a cache key.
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
		if w.nack != nil {
			d = d.then(w.nack.suspects.digest()).then(w.nack.unproven.digest())
		}
	}
	return d
}

// resource reports whether all that r names is ready. current is the version of r that
// the proxy has, or nil.
func (c *readiness) resource(r, current *Resource, depth int) bool {
	// Routes may name thousands of clusters, and most of their edits concern none.
	if w := c.watches[Cluster]; r.key.Type == Route && current != nil && w != nil && w.wildcard && w.nack == nil &&
		w.acked.equal(c.view.sets[Cluster]) && c.view.sets[Extension] == nil && slices.Equal(r.refs, current.refs) {
		return true
	}
	ready := true
	for _, ref := range r.refs {
		isNew := current == nil || !containsKey(current.refs, ref)
		switch target := c.view.sets[ref.Type].get(ref.Name); {
		case target == nil || depth == maxDepth: // it may be in the bootstrap; nothing to wait for
		case ref.Type == Cluster && r.key.Type == Cluster:
			ready = (!isNew || c.cluster(target, isNew, maxDepth)) && ready
		case ref.Type == Cluster:
			ready = c.cluster(target, isNew, depth) && ready
		case ref.Type == Route || ref.Type == Extension:
			// The proxy will fetch these routes or this filter once it has r, and gives up
			// on them after 15 s. So r itself waits for their clusters, which it can do for
			// any time.
			if w := c.watches[ref.Type]; w == nil || w.sent.get(ref.Name) == nil {
				ready = c.resource(target, nil, depth+1) && ready
			}
		}
	}
	return ready
}

// cluster reports whether the proxy can route to target. isNew says that nothing it has
// routes there yet, so that going ahead too early would fail requests.
func (c *readiness) cluster(target *Resource, isNew bool, depth int) bool {
	w, name := c.watches[Cluster], target.key.Name
	switch {
	case w == nil:
		return !isNew || !c.expectsClusters() || c.wait(target.key)
	case !w.Has(name):
		return !c.grpc || !c.patient || c.wait(target.key)
	}

	switch isNew = isNew || w.acked.get(name) == nil; {
	case w.nack.suspect(name) && !c.anyVersion:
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
		case ref.Type == Secret && c.grpc: // it has its certificates from its bootstrap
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
	return !c.resumedAt.IsZero() && c.waitUntil(c.resumedAt.Add(c.retention))
}

// delivered reports whether a cluster has the endpoints or secret that it warms on.
func (c *readiness) delivered(k Key) bool {
	switch w := c.watches[k.Type]; {
	case w == nil:
		return !c.grpc || !c.patient || c.wait(k)
	case !w.Has(k.Name):
		return !c.patient || c.wait(k)
	case w.nack.isUnproven(k.Name):
		return c.wait(k)
	default:
		return w.acked.get(k.Name) != nil || c.wait(k)
	}
}

// wait adds k to what status shows as awaited. It returns false, for "not ready".
func (c *readiness) wait(k Key) bool {
	if w := c.watches[k.Type]; w != nil && w.nack.inDoubt(k.Name) {
		c.nacked = true
	}
	if len(c.waitingOn) < maxWaitingOn && !slices.Contains(c.waitingOn, k) {
		c.waitingOn = append(c.waitingOn, k)
	}
	return false
}
