package krt

import "slices"

// Filter narrows a [Fetch]. The zero Filter passes everything. Whatever a
// filter is given, it keeps until the transform runs again: do not modify it.
type Filter[T any] struct {
	byKey bool
	index *Index[T]
	at    string // the key or index value
	test  predicate[T]
}

// FilterKey passes the value with the given key.
func FilterKey[T any](key string) Filter[T] { return Filter[T]{byKey: true, at: key} }

// FilterIndex passes the values that index lists under value.
func FilterIndex[T any](index *Index[T], value string) Filter[T] {
	return Filter[T]{index: index, at: value}
}

// FilterLabels passes the values whose labels hold every pair of selector.
func FilterLabels[T any](labels func(T) map[string]string, selector map[string]string) Filter[T] {
	return FilterFunc(func(value T) bool { return contains(labels(value), selector) })
}

// FilterSelects passes the values whose selector has no pair that labels lacks.
func FilterSelects[T any](selector func(T) map[string]string, labels map[string]string) Filter[T] {
	return FilterFunc(func(value T) bool { return contains(labels, selector(value)) })
}

// FilterFunc passes the values for which the pure function keep is true.
func FilterFunc[T any](keep func(T) bool) Filter[T] {
	return Filter[T]{test: func(_ string, value T) bool { return keep(value) }}
}

func contains(labels, selector map[string]string) bool {
	for name, want := range selector {
		if got, ok := labels[name]; !ok || got != want {
			return false
		}
	}
	return true
}

// compile folds filters into one, which looks values up by the first key or
// index among them and tests the rest. It fails on an index that is not over s.
func compile[T any](s *store[T], filters []Filter[T]) (q Filter[T], ok bool) {
	for _, f := range filters {
		switch {
		case f.index != nil && f.index.source != s:
			return q, false
		case !f.byKey && f.index == nil:
			q.test = q.test.and(f.test)
		case !q.byKey && q.index == nil:
			q.byKey, q.index, q.at = f.byKey, f.index, f.at
		default:
			q.test = q.test.and(f.lookupAsTest())
		}
	}
	return q, true
}

func (f Filter[T]) lookupAsTest() predicate[T] {
	if f.byKey {
		return func(key string, _ T) bool { return key == f.at }
	}
	return func(_ string, value T) bool { return slices.Contains(f.index.extract(value), f.at) }
}

// predicate tests an entry of a collection. Nil passes everything.
type predicate[T any] func(key string, value T) bool

func (p predicate[T]) passes(key string, value T) bool { return p == nil || p(key, value) }

func (p predicate[T]) and(other predicate[T]) predicate[T] {
	if p == nil {
		return other
	}
	return func(key string, value T) bool { return p(key, value) && other.passes(key, value) }
}
