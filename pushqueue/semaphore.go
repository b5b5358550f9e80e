package pushqueue

import "context"

// Semaphore bounds how many callers do something at once.
type Semaphore struct {
	slots chan struct{}
}

// NewSemaphore returns a semaphore with n slots, and at least one.
func NewSemaphore(n int) *Semaphore {
	return &Semaphore{slots: make(chan struct{}, max(n, 1))}
}

// Acquire waits for a slot. If ctx ends first, it returns ctx.Err() and holds
// no slot.
func (s *Semaphore) Acquire(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.TryAcquire() {
		return nil
	}
	select {
	case s.slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// TryAcquire takes a slot if one is free, and reports whether it did.
func (s *Semaphore) TryAcquire() bool {
	select {
	case s.slots <- struct{}{}:
		return true
	default:
		return false
	}
}

// Release gives a slot back. It panics if none is held.
func (s *Semaphore) Release() {
	select {
	case <-s.slots:
	default:
		panic("pushqueue: Release without Acquire")
	}
}
