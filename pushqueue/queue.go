package pushqueue

import (
	"context"
	"sync"
	"time"
)

// QueueConfig configures a [Queue].
type QueueConfig struct {
	// Workers is how many keys may run at once; at least one.
	Workers int
	// Backoff spaces out the retries of a key whose work fails.
	Backoff Backoff
}

// Queue runs work for keys, holding one merged value for each key that waits.
//
// Work that returns an error is retried, with its value merged into any newer
// one, until it succeeds or the key is forgotten. A key that is backing off
// occupies no worker, and adding to it does not cut its delay short.
type Queue[K comparable, V any] struct {
	backoff Backoff
	merge   func(older, newer V) V
	work    func(context.Context, K, V) error
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu       sync.Mutex
	wake     sync.Cond // an entry became ready, or draining began
	entries  map[K]*entry[K, V]
	ready    lanes[K, V]
	waiting  int // entries with a value pending
	draining bool
}

// An entry is in exactly one place: running, backing off, or in a lane.
type entry[K comparable, V any] struct {
	key        K
	value      V
	pending    bool // value has yet to run; false only while running
	priority   Priority
	running    bool
	forgotten  bool        // the run in flight must not be retried
	failures   int         // in a row
	retry      *time.Timer // set while backing off
	prev, next *entry[K, V]
}

// NewQueue starts a queue, whose workers run until [Queue.Shutdown].
func NewQueue[K comparable, V any](cfg QueueConfig, merge func(older, newer V) V, work func(context.Context, K, V) error) *Queue[K, V] {
	ctx, cancel := context.WithCancel(context.Background())
	q := &Queue[K, V]{backoff: cfg.Backoff, merge: merge, work: work, cancel: cancel, entries: map[K]*entry[K, V]{}}
	q.wake.L = &q.mu
	for range max(cfg.Workers, 1) {
		q.workers.Go(func() { q.runWorker(ctx) })
	}
	return q
}

// Add asks for key to be run with value. If the key already waits, the values
// are merged and the higher priority applies. After Shutdown it does nothing.
func (q *Queue[K, V]) Add(key K, value V, priority Priority) {
	priority = min(priority, High)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.draining {
		return
	}
	e := q.entries[key]
	switch {
	case e == nil:
		e = &entry[K, V]{key: key}
		q.entries[key] = e
		q.fill(e, value, priority)
		q.enqueue(e)
	case !e.pending:
		q.fill(e, value, priority)
	default:
		e.value = q.merge(e.value, value)
		q.raise(e, priority)
	}
}

// Forget drops what waits for key, retries included. A run in flight goes on,
// but is not retried.
func (q *Queue[K, V]) Forget(key K) {
	q.mu.Lock()
	defer q.mu.Unlock()
	e := q.entries[key]
	if e == nil {
		return
	}
	if e.pending {
		q.empty(e)
	}
	switch {
	case e.running:
		// The entry stays, to keep a second worker off a key that is added again.
		e.forgotten = true
		return
	case e.retry != nil:
		e.retry.Stop()
		e.retry = nil
	default:
		q.ready.remove(e)
	}
	delete(q.entries, key)
}

// Len returns how many keys wait for a run or a retry.
func (q *Queue[K, V]) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.waiting
}

// Shutdown stops taking values, runs those that wait, and returns when the
// workers have ended. Keys that are backing off get one last try at once.
//
// If ctx ends first, Shutdown cancels the context of the work in flight, waits
// for that work only, and returns ctx.Err().
func (q *Queue[K, V]) Shutdown(ctx context.Context) error {
	q.mu.Lock()
	q.draining = true
	for _, e := range q.entries {
		q.endBackoff(e)
	}
	q.wake.Broadcast()
	q.mu.Unlock()

	defer q.cancel()
	stop := context.AfterFunc(ctx, q.cancel)
	q.workers.Wait()
	if !stop() {
		return ctx.Err()
	}
	return nil
}

func (q *Queue[K, V]) runWorker(ctx context.Context) {
	q.mu.Lock()
	for ctx.Err() == nil {
		e := q.ready.pop()
		if e == nil {
			if q.draining {
				break
			}
			q.wake.Wait()
			continue
		}
		value, priority := e.value, e.priority
		q.empty(e)
		e.running, e.forgotten = true, false

		q.mu.Unlock()
		err := q.work(ctx, e.key, value)
		q.mu.Lock()

		e.running = false
		switch {
		case err != nil && !e.forgotten && !q.draining:
			q.backOff(e, value, priority)
		case e.pending:
			e.failures = 0
			q.enqueue(e)
		default:
			delete(q.entries, e.key)
		}
	}
	q.mu.Unlock()
}

// The methods below need q.mu held.

func (q *Queue[K, V]) fill(e *entry[K, V], value V, priority Priority) {
	e.value, e.priority, e.pending = value, priority, true
	q.waiting++
}

func (q *Queue[K, V]) empty(e *entry[K, V]) {
	var none V
	e.value, e.pending = none, false
	q.waiting--
}

func (q *Queue[K, V]) enqueue(e *entry[K, V]) {
	q.ready.push(e)
	q.wake.Signal()
}

func (q *Queue[K, V]) raise(e *entry[K, V], priority Priority) {
	switch {
	case priority <= e.priority:
	case e.running || e.retry != nil:
		e.priority = priority
	default:
		q.ready.remove(e)
		e.priority = priority
		q.ready.push(e)
	}
}

func (q *Queue[K, V]) backOff(e *entry[K, V], failed V, priority Priority) {
	if e.pending {
		e.value, e.priority = q.merge(failed, e.value), max(priority, e.priority)
	} else {
		q.fill(e, failed, priority)
	}
	e.retry = time.AfterFunc(q.backoff.Delay(e.failures), func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.endBackoff(e)
	})
	e.failures++
}

func (q *Queue[K, V]) endBackoff(e *entry[K, V]) {
	if e.retry != nil {
		e.retry.Stop()
		e.retry = nil
		q.enqueue(e)
	}
}
