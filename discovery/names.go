package discovery

import (
	"hash/maphash"
	"runtime"
	"slices"
	"sync"
	"weak"
)

const wildcardName = "*"

// names is an immutable set of resource names; nil is empty. Equal sets are one
// value, so a fleet that watches the same names stores them once.
type names struct {
	sorted []string
	id     namesID
}

// A namesID identifies a list of names in any order. Its hash is seeded at
// random, so a client cannot pass one list off as another.
type namesID struct{ sum, count uint64 }

var namesSeed = maphash.MakeSeed()

func (id *namesID) add(name []byte) {
	id.sum += maphash.Bytes(namesSeed, name)
	id.count++
}

// interned holds the sets that some stream still uses.
var interned = struct {
	sync.RWMutex
	byID map[namesID]weak.Pointer[names]
}{byID: map[namesID]weak.Pointer[names]{}}

func knownNames(id namesID) *names {
	interned.RLock()
	defer interned.RUnlock()
	return interned.byID[id].Value()
}

// newNames interns list, which it takes over.
func newNames(list ...string) *names {
	if len(list) == 0 {
		return nil
	}
	slices.Sort(list)
	n := &names{sorted: slices.Compact(list)}
	for _, name := range n.sorted {
		n.id.sum += maphash.String(namesSeed, name)
		n.id.count++
	}

	interned.Lock()
	defer interned.Unlock()
	if known := interned.byID[n.id].Value(); known != nil {
		return known
	}
	interned.byID[n.id] = weak.Make(n)
	runtime.AddCleanup(n, forgetNames, n.id)
	return n
}

func forgetNames(id namesID) {
	interned.Lock()
	defer interned.Unlock()
	if interned.byID[id].Value() == nil { // or it was interned again meanwhile
		delete(interned.byID, id)
	}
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
	return digest{n.id.sum, n.id.count}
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
