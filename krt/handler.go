package krt

import (
	"slices"
	"sync/atomic"
)

// EventKind says what happened to a key.
type EventKind uint8

// The kinds of event.
const (
	Added EventKind = iota
	Updated
	Deleted
)

// String returns the kind in lower case.
func (k EventKind) String() string {
	switch k {
	case Added:
		return "added"
	case Updated:
		return "updated"
	case Deleted:
		return "deleted"
	}
	return "unknown"
}

// Event is the net change that one transaction made to one key.
type Event[T any] struct {
	Kind EventKind
	Key  string
	Old  T // zero if Added
	New  T // zero if Deleted
}

// Registration is a handler that has been registered.
type Registration struct {
	synced  latch
	removed atomic.Bool
}

// Synced tells when the handler has returned from every event up to the
// transaction that synced its collection.
func (r *Registration) Synced() Syncer { return r.synced }

// Unregister stops the handler from being called again. It does not wait for a
// call that is under way, so a handler may unregister itself.
func (r *Registration) Unregister() { r.removed.Store(true) }

// Register calls f with each event; see [Collection].
func (s *store[T]) Register(f func(Event[T]), replay bool) *Registration {
	r := newRegistration()
	s.register(r, replay, func(events []Event[T]) {
		for _, event := range events {
			if !r.removed.Load() {
				f(event)
			}
		}
	})
	return r
}

// RegisterBatch calls f with the events of each transaction; see [Collection].
func (s *store[T]) RegisterBatch(f func([]Event[T]), replay bool) *Registration {
	r := newRegistration()
	s.register(r, replay, f)
	return r
}

// RegisterOnceSynced is like [Collection.RegisterBatch] with replay, but keeps a
// partial state from f. It first calls f when c has synced, with an [Added] event
// for each value, and does so even if there is none.
func RegisterOnceSynced[T any](c Collection[T], f func([]Event[T])) *Registration {
	s, r := c.base(), newRegistration()
	start := func() {
		if !r.removed.Load() {
			f(s.replay())
			s.handlers.add(r, f)
			r.synced.open()
		}
	}
	s.graph.writer.Lock()
	defer s.graph.writer.Unlock()
	if s.complete {
		start()
	} else {
		s.onSynced = append(s.onSynced, start)
	}
	return r
}

// replay returns an event for each value that is there.
func (s *store[T]) replay() []Event[T] {
	events := make([]Event[T], 0, len(s.items))
	for _, key := range sortedKeys(s.items) {
		events = append(events, Event[T]{Kind: Added, Key: key, New: s.items[key]})
	}
	return events
}

func newRegistration() *Registration { return &Registration{synced: make(latch)} }

func (s *store[T]) register(r *Registration, replay bool, f func([]Event[T])) {
	s.graph.writer.Lock()
	defer s.graph.writer.Unlock()
	if replay && len(s.items) > 0 {
		f(s.replay())
	}
	s.handlers.add(r, f)
	if s.complete {
		r.synced.open()
	}
}

func (s *store[T]) notify() {
	if events := s.events; len(events) > 0 {
		s.events = nil
		s.handlers.call(events)
	}
	if s.complete {
		for _, h := range s.handlers {
			h.synced.open()
		}
		for _, start := range s.onSynced {
			start()
		}
		s.onSynced = nil
	}
}

// handlers are called in the order of their registration.
type handlers[A any] []handler[A]

type handler[A any] struct {
	*Registration
	f func(A)
}

func (hs *handlers[A]) add(r *Registration, f func(A)) {
	*hs = slices.DeleteFunc(*hs, func(h handler[A]) bool { return h.removed.Load() })
	*hs = append(*hs, handler[A]{r, f})
}

func (hs *handlers[A]) call(arg A) {
	for _, h := range *hs {
		if !h.removed.Load() {
			h.f(arg)
		}
	}
}
