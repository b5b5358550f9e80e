package krt

import "slices"

// Index finds the values of a collection by something other than their key.
type Index[T any] struct {
	name    string
	source  *store[T]
	extract func(T) []string
	members map[string]keySet // written with graph.mu held
	watches watches[T]
}

// NewIndex lists each value of c under every string that the pure function
// extract returns for it. Transforms use it through [FilterIndex].
func NewIndex[T any](c Collection[T], name string, extract func(T) []string) *Index[T] {
	s := c.base()
	s.graph.writer.Lock()
	defer s.graph.writer.Unlock()
	x := &Index[T]{name: s.name + "." + name, source: s, extract: extract, members: map[string]keySet{}, watches: watches[T]{}}
	for key, value := range s.items {
		x.apply(Event[T]{Kind: Added, Key: key, New: value})
	}
	s.indexes = append(s.indexes, x)
	return x
}

// Lookup returns what is listed under value as of the last commit, sorted by
// key. It is not tracked.
func (x *Index[T]) Lookup(value string) []T {
	x.source.graph.mu.RLock()
	defer x.source.graph.mu.RUnlock()
	return x.source.committed(slices.Clone(x.members[value].sorted()), func(old T) bool {
		return slices.Contains(x.extract(old), value)
	})
}

// valuesOf returns what an event's old and new value are listed under.
func (x *Index[T]) valuesOf(e Event[T]) (left, entered []string) {
	if e.Kind != Added {
		left = x.extract(e.Old)
	}
	if e.Kind != Deleted {
		entered = x.extract(e.New)
	}
	return left, entered
}

func (x *Index[T]) apply(e Event[T]) {
	left, entered := x.valuesOf(e)
	for _, value := range left {
		x.watches.wake(value, Event[T]{Kind: Deleted, Key: e.Key, Old: e.Old})
	}
	for _, value := range entered {
		x.watches.wake(value, Event[T]{Kind: Added, Key: e.Key, New: e.New})
	}
	if !slices.Equal(left, entered) {
		x.move(e.Key, left, entered)
	}
}

func (x *Index[T]) move(key string, from, to []string) {
	x.source.graph.mu.Lock()
	defer x.source.graph.mu.Unlock()
	for _, value := range from {
		if set := x.members[value].without(key); set.empty() {
			delete(x.members, value)
		} else {
			x.members[value] = set
		}
	}
	for _, value := range to {
		x.members[value] = x.members[value].with(key)
	}
}

// keySet is a sorted slice while it is small, as most are, since even an empty
// map takes hundreds of bytes. Past fewKeys it is a map, so edits stay cheap.
type keySet struct {
	few  []string
	many map[string]struct{}
}

const fewKeys = 32

func (s keySet) with(key string) keySet {
	if s.many == nil && len(s.few) == fewKeys {
		s.many = map[string]struct{}{}
		for _, member := range s.few {
			s.many[member] = struct{}{}
		}
		s.few = nil
	}
	if s.many != nil {
		s.many[key] = struct{}{}
	} else if i, found := slices.BinarySearch(s.few, key); !found {
		s.few = slices.Insert(s.few, i, key)
	}
	return s
}

func (s keySet) without(key string) keySet {
	delete(s.many, key)
	if i, found := slices.BinarySearch(s.few, key); found {
		s.few = slices.Delete(s.few, i, i+1)
	}
	return s
}

func (s keySet) empty() bool { return len(s.few)+len(s.many) == 0 }

// sorted returns the keys, in a slice that may be the set's own.
func (s keySet) sorted() []string {
	if s.many != nil {
		return sortedKeys(s.many)
	}
	return s.few
}
