package pushqueue

// Priority says how soon a key should run.
type Priority uint8

const (
	// Normal keys get at least every fifth run while any is waiting.
	Normal Priority = iota
	// High keys get the other runs.
	High
)

// highBurst is how many High keys may go in a row while a Normal one waits.
const highBurst = 4

// lanes orders the entries that are ready to run: one linked list for each
// priority. The links live in the entries, so nothing here allocates, and an
// entry can leave from the middle.
type lanes[K comparable, V any] struct {
	head, tail [High + 1]*entry[K, V]
	overtaken  int // High entries popped while the first Normal one waited
}

func (l *lanes[K, V]) push(e *entry[K, V]) {
	if e.prev = l.tail[e.priority]; e.prev != nil {
		e.prev.next = e
	} else {
		l.head[e.priority] = e
	}
	l.tail[e.priority] = e
}

func (l *lanes[K, V]) remove(e *entry[K, V]) {
	if e.prev != nil {
		e.prev.next = e.next
	} else {
		l.head[e.priority] = e.next
	}
	if e.next != nil {
		e.next.prev = e.prev
	} else {
		l.tail[e.priority] = e.prev
	}
	e.prev, e.next = nil, nil
}

// pop removes and returns the entry whose turn it is, or nil if there is none.
func (l *lanes[K, V]) pop() *entry[K, V] {
	e := l.head[High]
	if normal := l.head[Normal]; normal != nil {
		if e == nil || l.overtaken == highBurst {
			e, l.overtaken = normal, 0
		} else {
			l.overtaken++
		}
	}
	if e != nil {
		l.remove(e)
	}
	return e
}
