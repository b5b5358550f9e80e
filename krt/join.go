package krt

import "slices"

// Join merges collections. Where several hold one key, the earliest in the
// argument list wins. Values are compared as the first collection does.
//
// Singletons all have the empty key, and none of them hides another: the first
// keeps that key, and the value of each later one is under the singleton's name.
func Join[T any](name string, first Collection[T], rest ...Collection[T]) Collection[T] {
	head := first.base()
	j := &join[T]{store: newStore(head.graph, name, head.equal), fresh: true}
	for _, c := range append([]Collection[T]{first}, rest...) {
		source := joined[T]{store: c.base()}
		if source.graph != j.graph {
			j.graph.misused("%q joins %q, which is in another graph", name, source.name)
			continue
		}
		if j.singleton == "" {
			j.singleton = source.singleton
		} else {
			source.emptyKeyAs = source.singleton
		}
		if source.emptyKeyAs != "" && slices.ContainsFunc(j.sources, func(other joined[T]) bool { return other.emptyKeyAs == source.emptyKeyAs }) {
			j.graph.misused("%q joins two singletons that are named %q", name, source.singleton)
		}
		j.sources = append(j.sources, source)
		j.reads = append(j.reads, &source.header)
	}
	j.graph.add(j, &j.header)
	return j
}

type join[T any] struct {
	*store[T]
	sources []joined[T] // by precedence
	fresh   bool        // not yet filled
}

// joined is one source of a join.
type joined[T any] struct {
	*store[T]
	emptyKeyAs string // the join's key for the value that the source has under the empty key
}

func (s joined[T]) keyInJoin(key string) string {
	if key == "" {
		return s.emptyKeyAs
	}
	return key
}

func (j *join[T]) recompute() {
	for _, source := range j.sources {
		if j.fresh {
			for key := range source.items {
				j.resolve(source.keyInJoin(key))
			}
		}
		for _, event := range source.events {
			j.resolve(source.keyInJoin(event.Key))
		}
	}
	j.fresh = false
	j.inheritSync()
	j.seal()
}

// resolve gives a key the value of the first source that has one for it.
func (j *join[T]) resolve(key string) {
	for _, source := range j.sources {
		for _, own := range [...]string{key, ""} {
			if value, ok := source.items[own]; ok && source.keyInJoin(own) == key {
				j.set(key, value)
				return
			}
		}
	}
	j.remove(key)
}
