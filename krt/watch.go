package krt

// dependency is one fetch of one run, whatever the type that it fetched.
type dependency interface {
	cancel()
	describe() string
}

// watches finds the fetches that asked for a key or an index value. Each entry
// is the head of a doubly linked list. That takes less memory than a set for the
// usual one or two fetches, and removing one of thousands still takes constant time.
type watches[T any] map[string]*watch[T]

type watch[T any] struct {
	table      watches[T]
	at         string
	from       string // the collection or index, for dumps
	run        *run
	test       predicate[T]
	prev, next *watch[T]
}

func (ws watches[T]) add(at, from string, r *run, test predicate[T]) *watch[T] {
	w := &watch[T]{table: ws, at: at, from: from, run: r, test: test, next: ws[at]}
	if w.next != nil {
		w.next.prev = w
	}
	ws[at] = w
	return w
}

// wake invalidates the runs that saw the event's old value or would see its new.
func (ws watches[T]) wake(at string, e Event[T]) {
	for w := ws[at]; w != nil; w = w.next {
		if e.Kind != Added && w.test.passes(e.Key, e.Old) || e.Kind != Deleted && w.test.passes(e.Key, e.New) {
			w.run.invalidate()
		}
	}
}

func (w *watch[T]) cancel() {
	if w.next != nil {
		w.next.prev = w.prev
	}
	switch {
	case w.prev != nil:
		w.prev.next = w.next
	case w.next != nil:
		w.table[w.at] = w.next
	default:
		delete(w.table, w.at)
	}
}

func (w *watch[T]) describe() string {
	text := w.from
	if w.at != "" {
		text += "[" + w.at + "]"
	}
	if w.test != nil {
		text += " (filtered)"
	}
	return text
}
