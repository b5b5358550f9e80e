package discovery

import (
	"cmp"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/pushqueue"
)

// An audience is the streams of one server that follow one view, indexed by
// what they subscribe to, so that a change wakes only those that it concerns.
type audience struct {
	view   *View
	server *Server

	// Guarded by view.mu.
	members     int
	unpublished *cause

	mu        sync.RWMutex // taken before view.mu
	published Snapshot     // what streams plan with: the view, once debounced
	ready     bool
	narrow    map[Key]map[*stream]struct{}
	broad     [numTypes]map[*stream]Subscription
	waiting   map[*stream]struct{} // until ready
}

// changed is called with view.mu held.
func (a *audience) changed(why *cause, hurry bool) {
	var batch []*audience
	if a.unpublished == nil {
		batch = append(batch, a)
	}
	a.unpublished = a.unpublished.then(why)
	if hurry {
		a.server.debouncer.AddFast(batch)
	} else {
		a.server.debouncer.Add(batch)
	}
}

// publish makes the view's snapshot the one to plan with, and queues a push for
// each stream that it concerns.
func (a *audience) publish() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.view.mu.Lock()
	next, why := a.view.snapshot, *a.unpublished
	a.unpublished = nil
	a.view.mu.Unlock()

	why.publishedAt = time.Now()
	previous := a.published
	a.published, a.ready = next, true
	for s := range a.waiting {
		s.wake(&why, pushqueue.Normal)
	}
	a.waiting = nil

	for t := range numTypes {
		var changed []*Resource
		for before, after := range previous.sets[t].changes(next.sets[t]) {
			changed = append(changed, cmp.Or(after, before))
			if before != nil && after != nil && before.proxyless != after.proxyless {
				changed = append(changed, before)
			}
		}
		if changed != nil {
			a.notify(t, changed, &why)
		}
	}
}

func (a *audience) notify(t Type, changed []*Resource, why *cause) {
	// Endpoints churn without end, so the rarer changes go ahead of them.
	priority := pushqueue.High
	if t.Live() {
		priority = pushqueue.Normal
	}
	for _, r := range changed {
		for s := range a.narrow[r.key] {
			s.wake(why, priority)
		}
	}
	concerned := map[Subscription]bool{}
	for s, sub := range a.broad[t] {
		yes, known := concerned[sub]
		for i := 0; !known && !yes && i < len(changed); i++ {
			yes = sub.covers(changed[i])
		}
		if !known {
			concerned[sub] = yes
		}
		if yes {
			s.wake(why, priority)
		}
	}
}

// current returns the snapshot to plan with, and what has changed for s since it
// last asked. If there is none yet, s is woken when there is.
func (a *audience) current(s *stream) (_ Snapshot, why *cause, ready bool) {
	a.mu.RLock()
	if a.ready {
		defer a.mu.RUnlock()
		return a.published, s.due.Swap(nil), true
	}
	a.mu.RUnlock()

	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.ready {
		a.waiting = put(a.waiting, s, struct{}{})
	}
	return a.published, s.due.Swap(nil), a.ready
}

// resubscribe moves s in the index from one subscription of a type to another.
func (a *audience) resubscribe(s *stream, from, to Subscription) {
	if from == to {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.broad[from.typ], s)
	if from.narrow() {
		for _, name := range from.names.list() {
			k := Key{from.typ, name}
			if delete(a.narrow[k], s); len(a.narrow[k]) == 0 {
				delete(a.narrow, k)
			}
		}
	}
	if !to.narrow() && (to.wildcard || to.names != nil) {
		a.broad[to.typ] = put(a.broad[to.typ], s, to)
		return
	}
	for _, name := range to.names.list() {
		k := Key{to.typ, name}
		a.narrow = put(a.narrow, k, put(a.narrow[k], s, struct{}{}))
	}
}

func (a *audience) remove(s *stream) {
	for t := range numTypes {
		a.resubscribe(s, s.machine.subscription(t), Subscription{typ: t})
	}
	a.mu.Lock()
	delete(a.waiting, s)
	a.mu.Unlock()
	a.view.leave(a)
}

// changedSince returns when the oldest change that s has not planned with was made.
func (a *audience) changedSince(s *stream) time.Time {
	a.mu.RLock()
	defer a.mu.RUnlock()
	a.view.mu.Lock()
	defer a.view.mu.Unlock()
	if why := s.due.Load().then(a.unpublished); why != nil {
		return why.changedAt
	}
	return time.Time{}
}

// put sets a key in a map that is made on first use.
func put[K comparable, V any](m map[K]V, k K, v V) map[K]V {
	if m == nil {
		m = map[K]V{}
	}
	m[k] = v
	return m
}
