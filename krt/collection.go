package krt

import (
	"maps"
	"slices"
)

// Collection is a set of values with unique keys. It is safe for concurrent use.
// Each read shows the last commit, and is not tracked: transforms use [Fetch].
type Collection[T any] interface {
	// Get returns the value with the given key.
	Get(key string) (T, bool)
	// List returns all values, sorted by key.
	List() []T
	// Synced tells when the collection first holds a complete state.
	Synced() Syncer
	// Register calls f with each event from now on. With replay, it first
	// calls f with an [Added] event for each value that is already there.
	Register(f func(Event[T]), replay bool) *Registration
	// RegisterBatch is like Register, with one call for each transaction that
	// has events. A batch has a key at most once, and must not be modified.
	RegisterBatch(f func([]Event[T]), replay bool) *Registration

	base() *store[T]
}

// header is the part of a collection that does not depend on its value type.
type header struct {
	graph    *Graph
	name     string
	position int       // in graph.nodes
	reads    []*header // every collection that this one has ever read
	complete bool      // synced, as of the transaction under way
	synced   latch     // synced, as of the last commit
}

// inheritSync marks a derived collection as synced once all that it reads is.
func (h *header) inheritSync() {
	h.complete = h.complete || !slices.ContainsFunc(h.reads, func(r *header) bool { return !r.complete })
}

// store holds the values of any kind of collection. A transaction writes straight
// into items, and keeps in before what each key had. Readers use before to see
// the last commit, and seal uses it to work out the events.
type store[T any] struct {
	header
	equal func(a, b T) bool
	// singleton names the singleton whose value is under the empty key, if any.
	singleton string

	// Written with graph.mu held.
	items  map[string]T
	before map[string]optional[T] // nil between transactions

	// Guarded by graph.writer.
	events   []Event[T] // of the transaction under way, once sealed
	indexes  []*Index[T]
	byKey    watches[T]
	byScan   watches[T] // all under the empty key
	handlers handlers[[]Event[T]]
	onSynced []func() // run once, when the collection has synced
}

type optional[T any] struct {
	value T
	ok    bool
}

func newStore[T any](g *Graph, name string, equal func(a, b T) bool) *store[T] {
	return &store[T]{
		header: header{graph: g, name: name, synced: make(latch)},
		equal:  equal,
		items:  map[string]T{},
		byKey:  watches[T]{},
		byScan: watches[T]{},
	}
}

func (s *store[T]) base() *store[T] { return s } //nolint:unused // It implements Collection; the linter misses that for a generic type.

// Get returns the value with the given key.
func (s *store[T]) Get(key string) (T, bool) {
	s.graph.mu.RLock()
	defer s.graph.mu.RUnlock()
	if old, written := s.before[key]; written {
		return old.value, old.ok
	}
	value, ok := s.items[key]
	return value, ok
}

// List returns all values, sorted by key.
func (s *store[T]) List() []T {
	s.graph.mu.RLock()
	defer s.graph.mu.RUnlock()
	return s.committed(slices.Collect(maps.Keys(s.items)), func(T) bool { return true })
}

// Synced tells when the collection first holds a complete state.
func (s *store[T]) Synced() Syncer { return s.synced }

// committed answers a query as of the last commit. The keys are those that match
// now. Any that the transaction under way has written are judged again, by
// applying matches to the value that they had before it.
func (s *store[T]) committed(keys []string, matches func(T) bool) []T {
	keys = slices.DeleteFunc(keys, func(key string) bool {
		_, written := s.before[key]
		return written
	})
	for key, old := range s.before {
		if old.ok && matches(old.value) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	values := make([]T, len(keys))
	for i, key := range keys {
		if old, written := s.before[key]; written {
			values[i] = old.value
		} else {
			values[i] = s.items[key]
		}
	}
	return values
}

func (s *store[T]) set(key string, value T) { s.write(key, optional[T]{value, true}) }

func (s *store[T]) remove(key string) { s.write(key, optional[T]{}) }

func (s *store[T]) write(key string, next optional[T]) {
	s.graph.mu.Lock()
	defer s.graph.mu.Unlock()
	if _, written := s.before[key]; !written {
		if s.before == nil {
			s.before = map[string]optional[T]{}
		}
		value, ok := s.items[key]
		s.before[key] = optional[T]{value, ok}
	}
	if next.ok {
		s.items[key] = next.value
	} else {
		delete(s.items, key)
	}
}

// seal ends this collection's part in a transaction: it turns the writes into
// events, and wakes the transforms that they concern.
func (s *store[T]) seal() {
	if len(s.before) == 0 {
		return
	}
	s.events = make([]Event[T], 0, len(s.before))
	for _, key := range sortedKeys(s.before) {
		old := s.before[key]
		value, ok := s.items[key]
		event := Event[T]{Kind: Updated, Key: key, Old: old.value, New: value}
		switch {
		case !old.ok && !ok:
			continue
		case !old.ok:
			event.Kind = Added
		case !ok:
			event.Kind = Deleted
		case s.equal(old.value, value):
			// Keep the value that everything downstream already shares.
			s.write(key, old)
			continue
		}
		s.events = append(s.events, event)
		s.byKey.wake(key, event)
		s.byScan.wake("", event)
		for _, index := range s.indexes {
			index.apply(event)
		}
	}
}

func (s *store[T]) publish() bool {
	s.before = nil
	if s.complete && !s.synced.HasSynced() {
		s.synced.open()
		return true
	}
	return len(s.events) > 0
}

func sortedKeys[V any](m map[string]V) []string {
	keys := slices.AppendSeq(make([]string, 0, len(m)), maps.Keys(m))
	slices.Sort(keys)
	return keys
}
