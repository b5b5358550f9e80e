package discovery

import (
	"hash/maphash"
	"runtime"
	"sync"
	"weak"
)

// A listID is a hash of a list that ignores order. Its seed is random, so a client
// cannot craft a list that collides with another.
type listID struct{ sum, count uint64 }

var listSeed = maphash.MakeSeed()

func (id *listID) add(item []byte) {
	id.sum += maphash.Bytes(listSeed, item)
	id.count++
}

func (id listID) digest() digest { return digest{id.sum, id.count} }

// An internTable maps a listID to the decoded list. It refers to the list weakly, so an
// entry lasts only while some stream uses it.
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
