package discovery

import (
	"hash/maphash"
	"runtime"
	"sync"
	"weak"
)

// A listID identifies a list in any order. Its hash is seeded at random, so a
// client cannot pass one list off as another.
type listID struct{ sum, count uint64 }

var listSeed = maphash.MakeSeed()

func (id *listID) add(item []byte) {
	id.sum += maphash.Bytes(listSeed, item)
	id.count++
}

func (id listID) digest() digest { return digest{id.sum, id.count} }

// An internTable finds the decoded form of a list for as long as some stream uses it.
type internTable[T any] struct {
	mu   sync.RWMutex
	byID map[listID]weak.Pointer[T]
}

func (t *internTable[T]) get(id listID) *T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id].Value()
}

// add returns value, or the equal one that was there first.
func (t *internTable[T]) add(id listID, value *T) *T {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.byID[id].Value(); known != nil {
		return known
	}
	t.byID = put(t.byID, id, weak.Make(value))
	runtime.AddCleanup(value, t.forget, id)
	return value
}

func (t *internTable[T]) forget(id listID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID[id].Value() == nil { // or it was added again meanwhile
		delete(t.byID, id)
	}
}
