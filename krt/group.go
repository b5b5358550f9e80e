package krt

import "slices"

// A Group is the values that have one group key in common.
type Group[T any] struct {
	Key string
	// Members are sorted by their own keys. There is at least one.
	Members []T
}

// GroupBy collects the values of source under each key that the pure function
// groups returns for them. A change costs the size of the groups that it touches.
func GroupBy[T any](source Collection[T], name string, groups func(T) []string) Collection[Group[T]] {
	from := source.base()
	equal := func(a, b Group[T]) bool { return slices.EqualFunc(a.Members, b.Members, from.equal) }
	g := &grouping[T]{store: newStore(from.graph, name, equal), index: NewIndex(source, name, groups)}
	g.reads = []*header{&from.header}
	from.graph.add(g, &g.header)
	return g
}

type grouping[T any] struct {
	*store[Group[T]]
	index  *Index[T]
	filled bool
}

func (g *grouping[T]) recompute() {
	var touched []string
	if !g.filled {
		touched, g.filled = sortedKeys(g.index.members), true
	}
	for _, event := range g.index.source.events {
		left, entered := g.index.valuesOf(event)
		touched = append(append(touched, left...), entered...)
	}
	slices.Sort(touched)
	for _, key := range slices.Compact(touched) {
		group := Group[T]{Key: key}
		for _, member := range g.index.members[key].sorted() {
			group.Members = append(group.Members, g.index.source.items[member])
		}
		g.write(key, optional[Group[T]]{group, len(group.Members) > 0})
	}
	g.inheritSync()
	g.seal()
}
