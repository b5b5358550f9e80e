package discovery

import (
	"hash/maphash"
	"slices"
)

const wildcardName = "*"

// names is an immutable set of resource names; nil is empty. Equal sets are one
// value, so a fleet that watches the same names stores them once.
type names struct {
	sorted []string
	id     listID
}

var internedNames internTable[names]

// newNames interns list, which it takes over.
func newNames(list ...string) *names {
	if len(list) == 0 {
		return nil
	}
	slices.Sort(list)
	n := &names{sorted: slices.Compact(list)}
	for _, name := range n.sorted {
		n.id.sum += maphash.String(listSeed, name)
		n.id.count++
	}
	return internedNames.add(n.id, n)
}

func (n *names) list() []string {
	if n == nil {
		return nil
	}
	return n.sorted
}

func (n *names) len() int { return len(n.list()) }

func (n *names) has(name string) bool {
	_, found := slices.BinarySearch(n.list(), name)
	return found
}

func (n *names) digest() digest {
	if n == nil {
		return digest{}
	}
	return n.id.digest()
}

func (n *names) plus(more *names) *names {
	switch {
	case n == nil:
		return more
	case more == nil || more == n:
		return n
	}
	return newNames(slices.Concat(n.sorted, more.sorted)...)
}

func (n *names) minus(less *names) *names {
	if n == nil || less == nil {
		return n
	}
	return newNames(slices.DeleteFunc(slices.Clone(n.sorted), less.has)...)
}

func (n *names) includes(other *names) bool {
	return n == other || !slices.ContainsFunc(other.list(), func(name string) bool { return !n.has(name) })
}
