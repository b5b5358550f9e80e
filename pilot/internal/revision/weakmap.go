package revision

import (
	"runtime"
	"sync"
	"weak"
)

// A weakMap finds values for as long as something else keeps them. It is safe for concurrent use.
type weakMap[K comparable, V any] struct {
	pointers sync.Map // K → weak.Pointer[V]
}

// get returns nil for a value that is gone.
func (m *weakMap[K, V]) get(key K) *V {
	known, _ := m.pointers.Load(key)
	pointer, _ := known.(weak.Pointer[V])
	return pointer.Value()
}

func (m *weakMap[K, V]) put(key K, value *V) {
	pointer := weak.Make(value)
	m.pointers.Store(key, pointer)
	runtime.AddCleanup(value, func(key K) { m.pointers.CompareAndDelete(key, pointer) }, key)
}

// obtain returns the value of a key, which it builds if there is none. A nil from build is not kept.
func (m *weakMap[K, V]) obtain(key K, build func() *V) *V {
	value := m.get(key)
	if value == nil {
		if value = build(); value != nil {
			m.put(key, value)
		}
	}
	return value
}
