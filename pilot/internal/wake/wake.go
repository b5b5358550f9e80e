// Package wake lets a goroutine that works in a loop wait for news, or for a time.
package wake

import (
	"context"
	"time"
)

// A Signal wakes one loop. Notices that come while the loop is busy count as one.
type Signal chan struct{}

// NewSignal returns a signal with no notice.
func NewSignal() Signal { return make(Signal, 1) }

// Notify never blocks.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Await returns at a notice or after the limit, and reports whether ctx is still live.
func (s Signal) Await(ctx context.Context, limit time.Duration) bool {
	select {
	case <-s:
	case <-time.After(limit):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Sleep returns after d or when ctx ends, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool { return Signal(nil).Await(ctx, d) }
