package pushqueue

import (
	"cmp"
	"sync"
	"time"
)

// DebounceConfig says when a [Debouncer] flushes: at the earliest of its three
// limits, or when the flush before it returns if that is later.
type DebounceConfig struct {
	// Quiet is how long nothing must have been added.
	Quiet time.Duration
	// Max bounds the wait from a batch's first value. Zero means Quiet.
	Max time.Duration
	// Fast bounds the wait from a batch's first [Debouncer.AddFast].
	Fast time.Duration
}

// Debouncer merges the values of a burst and flushes them as one.
type Debouncer[T any] struct {
	cfg   DebounceConfig
	merge func(older, newer T) T
	flush func(T)
	wake  chan struct{} // tells run that the batch may be due sooner than its timer says
	done  chan struct{}

	mu     sync.Mutex
	batch  *batch[T] // nil when nothing is pending
	closed bool
}

type batch[T any] struct {
	value    T
	quiet    time.Time // when the quiet time ends; each value moves it later
	deadline time.Time // when the batch goes regardless; a fast value moves it earlier
}

// NewDebouncer starts a debouncer that calls flush from one goroutine of its
// own, until [Debouncer.Close].
func NewDebouncer[T any](cfg DebounceConfig, merge func(older, newer T) T, flush func(T)) *Debouncer[T] {
	cfg.Max = cmp.Or(cfg.Max, cfg.Quiet)
	d := &Debouncer[T]{
		cfg:   cfg,
		merge: merge,
		flush: flush,
		wake:  make(chan struct{}, 1),
		done:  make(chan struct{}),
	}
	go d.run()
	return d
}

// Add merges value into the pending batch. After Close it does nothing.
func (d *Debouncer[T]) Add(value T) { d.add(value, d.cfg.Max) }

// AddFast is like Add, but the batch is flushed within [DebounceConfig.Fast].
// The whole batch goes, so that a fast value never overtakes an earlier one.
func (d *Debouncer[T]) AddFast(value T) { d.add(value, min(d.cfg.Fast, d.cfg.Max)) }

// Close flushes the pending batch and waits for that flush to return, so it
// must not be called from one. It may be called more than once.
func (d *Debouncer[T]) Close() {
	d.mu.Lock()
	d.closed = true
	d.mu.Unlock()
	d.signal()
	<-d.done
}

func (d *Debouncer[T]) add(value T, within time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return
	}
	now := time.Now()
	quiet, deadline := now.Add(d.cfg.Quiet), now.Add(within)
	if d.batch == nil {
		d.batch = &batch[T]{value: value, quiet: quiet, deadline: deadline}
		d.signal()
		return
	}
	d.batch.value, d.batch.quiet = d.merge(d.batch.value, value), quiet
	if deadline.Before(d.batch.deadline) {
		d.batch.deadline = deadline
		d.signal()
	}
}

func (d *Debouncer[T]) signal() {
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

func (d *Debouncer[T]) run() {
	defer close(d.done)
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	defer timer.Stop()
	for {
		due, wait, closed := d.take()
		switch {
		case due != nil:
			d.flush(due.value)
			continue
		case closed:
			return
		case wait > 0:
			timer.Reset(wait)
		}
		select {
		case <-d.wake:
		case <-timer.C:
		}
	}
}

// take removes the pending batch if it is due, or says how long until it is.
func (d *Debouncer[T]) take() (due *batch[T], wait time.Duration, closed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.batch != nil {
		wait = min(time.Until(d.batch.quiet), time.Until(d.batch.deadline))
		if wait <= 0 || d.closed {
			due, d.batch = d.batch, nil
		}
	}
	return due, wait, d.closed
}
