package discovery

import (
	"cmp"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/pushqueue"
)

// subscribers are a cohort: streams of one server that follow one view, and are given its
// changes together. They are indexed by what they subscribe to, so that a change wakes
// only those that it concerns.
type subscribers struct {
	view   *View
	server *Server
	grpc   bool

	// Guarded by view.mu.
	members     int
	unpublished *cause

	mu        sync.RWMutex // taken before view.mu
	published Snapshot     // what streams plan with: the view, once debounced
	ready     bool
	narrow    map[Key]streamSet
	broad     [numTypes]map[*stream]Subscription
	waiting   map[*stream]struct{} // until the next publish
}

// changed schedules a publish through the debouncer. The caller holds view.mu.
func (subs *subscribers) changed(why *cause, hurry bool) {
	var batch []*subscribers
	if subs.unpublished == nil {
		batch = append(batch, subs)
	}
	subs.unpublished = subs.unpublished.then(why)
	if hurry {
		subs.server.debouncer.AddFast(batch)
	} else {
		subs.server.debouncer.Add(batch)
	}
}

// publish makes the view's snapshot the one to plan with, and queues a push for
// each stream that it concerns. It returns how many those are.
func (subs *subscribers) publish() (woken int) {
	subs.mu.Lock()
	defer subs.mu.Unlock()
	subs.view.mu.Lock()
	next, why := subs.view.snapshot, *subs.unpublished
	subs.unpublished = nil
	subs.view.mu.Unlock()

	why.publishedAt = time.Now()
	previous := subs.published
	subs.published, subs.ready = next, true
	for s := range subs.waiting {
		s.wake(&why, pushqueue.Normal)
	}
	subs.waiting = nil

	for t := range numTypes {
		var changed []*Resource
		for before, after := range previous.sets[t].changes(next.sets[t]) {
			changed = append(changed, cmp.Or(after, before))
			if before != nil && after != nil && before.proxyless != after.proxyless {
				changed = append(changed, before)
			}
		}
		if changed != nil {
			woken += subs.notify(t, changed, &why)
		}
	}
	return woken
}

// notify wakes the streams that subscribe to any of the changed resources, and counts
// those that did not have this cause yet.
func (subs *subscribers) notify(t Type, changed []*Resource, why *cause) (woken int) {
	// Endpoints churn without end, so the rarer changes go ahead of them.
	priority := pushqueue.High
	if t.Live() {
		priority = pushqueue.Normal
	}
	wake := func(s *stream) {
		if s.wokenBy != why {
			s.wokenBy = why
			woken++
		}
		s.wake(why, priority)
	}
	for _, r := range changed {
		for s := range subs.narrow[r.key].all {
			wake(s)
		}
	}
	concerned := map[Subscription]bool{}
	for s, sub := range subs.broad[t] {
		yes, known := concerned[sub]
		for i := 0; !known && !yes && i < len(changed); i++ {
			yes = sub.covers(changed[i])
		}
		if !known {
			concerned[sub] = yes
		}
		if yes {
			wake(s)
		}
	}
	return woken
}

// current returns the snapshot to plan with, and what has changed for s since it
// last asked. If there is none yet, s is woken when there is.
func (subs *subscribers) current(s *stream) (_ Snapshot, why *cause, ready bool) {
	subs.mu.RLock()
	if _, waits := subs.waiting[s]; subs.ready && !waits {
		defer subs.mu.RUnlock()
		return subs.published, s.due.Swap(nil), true
	}
	subs.mu.RUnlock()

	subs.mu.Lock()
	defer subs.mu.Unlock()
	if !subs.ready {
		subs.waiting = put(subs.waiting, s, struct{}{})
	} else if _, waits := subs.waiting[s]; waits {
		return Snapshot{}, nil, false
	}
	return subs.published, s.due.Swap(nil), subs.ready
}

// awaitPublish keeps s from planning until the view, as it is now, has been published.
func (subs *subscribers) awaitPublish(s *stream) {
	subs.mu.Lock()
	defer subs.mu.Unlock()
	subs.view.mu.Lock()
	defer subs.view.mu.Unlock()
	if subs.unpublished != nil {
		subs.waiting = put(subs.waiting, s, struct{}{})
	}
}

// resubscribe moves s in the index from one subscription of a type to another.
func (subs *subscribers) resubscribe(s *stream, from, to Subscription) {
	if from == to {
		return
	}
	subs.mu.Lock()
	defer subs.mu.Unlock()
	delete(subs.broad[from.typ], s)
	if from.narrow() {
		for _, name := range from.names.list() {
			k := Key{from.typ, name}
			if left := subs.narrow[k].without(s); left.empty() {
				delete(subs.narrow, k)
			} else {
				subs.narrow[k] = left
			}
		}
	}
	if !to.narrow() && (to.wildcard || to.names != nil) {
		subs.broad[to.typ] = put(subs.broad[to.typ], s, to)
		return
	}
	for _, name := range to.names.list() {
		k := Key{to.typ, name}
		subs.narrow = put(subs.narrow, k, subs.narrow[k].with(s))
	}
}

func (subs *subscribers) remove(s *stream) {
	for t := range numTypes {
		subs.resubscribe(s, s.machine.subscription(t), Subscription{typ: t})
	}
	subs.mu.Lock()
	delete(subs.waiting, s)
	subs.mu.Unlock()
	subs.view.leave(subs)
}

// changedSince returns when the oldest change that s has not planned with was made.
func (subs *subscribers) changedSince(s *stream) time.Time {
	subs.mu.RLock()
	defer subs.mu.RUnlock()
	subs.view.mu.Lock()
	defer subs.view.mu.Unlock()
	if why := s.due.Load().then(subs.unpublished); why != nil {
		return why.changedAt
	}
	return time.Time{}
}

// seenBy reports whether s has planned with all of the view that concerns it.
func (subs *subscribers) seenBy(s *stream) bool {
	subs.mu.RLock()
	defer subs.mu.RUnlock()
	subs.view.mu.Lock()
	defer subs.view.mu.Unlock()
	return subs.ready && subs.unpublished == nil && s.due.Load() == nil
}

// put sets a key in a map that is made on first use.
func put[K comparable, V any](m map[K]V, k K, v V) map[K]V {
	if m == nil {
		m = map[K]V{}
	}
	m[k] = v
	return m
}
