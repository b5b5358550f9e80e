package pushqueue

import (
	"cmp"
	"math/rand/v2"
	"time"
)

const (
	defaultBackoffBase = 100 * time.Millisecond
	defaultBackoffMax  = 30 * time.Second
)

// Backoff is a capped exponential delay with jitter.
type Backoff struct {
	// Base is the longest delay before the first retry. Zero means 100 ms.
	Base time.Duration
	// Max caps every delay. Zero means 30 s.
	Max time.Duration
}

// Delay returns how long to wait before a retry; the first is attempt 0. The
// result is drawn from the upper half of Base·2^attempt, or of Max if that is
// less, so that callers who failed together do not retry together.
func (b Backoff) Delay(attempt int) time.Duration {
	base := cmp.Or(max(b.Base, 0), defaultBackoffBase)
	ceiling := cmp.Or(max(b.Max, 0), defaultBackoffMax)
	// Compare with the cap shifted down, because shifting the base up could overflow.
	if attempt = max(attempt, 0); base <= ceiling>>attempt {
		ceiling = base << attempt
	}
	return ceiling - rand.N(ceiling/2+1)
}
