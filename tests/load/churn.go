package load

import (
	"context"
	"time"
)

// Repeat calls do at the given rate per second for the given time, and stops at
// its first error. A call that is late does not delay the later ones, so a slow
// moment does not lighten the load. It gives up once it is a whole run behind.
func Repeat(ctx context.Context, rate float64, duration time.Duration, do func(n int) error) error {
	start := time.Now()
	for n := 0; time.Since(start) < 2*duration; n++ {
		due := time.Duration(float64(n) / rate * float64(time.Second))
		if !sleep(ctx, min(due, duration)-time.Since(start)) {
			return context.Cause(ctx)
		}
		if due >= duration {
			break
		}
		if err := do(n); err != nil {
			return err
		}
	}
	return nil
}

// Churn changes endpoints at the given rate per second for the given time, going
// round the services. It records in staleness how long each proxy of f went
// without each change, and returns the changes, which may still be on their way.
func (m *Mesh) Churn(ctx context.Context, f *Fleet, rate float64, duration time.Duration, staleness *Histogram) ([]*Change, error) {
	var changes []*Change
	err := Repeat(ctx, rate, duration, func(n int) error {
		change, err := m.ChangeEndpoint(n%m.Services(), f, staleness)
		changes = append(changes, change)
		return err
	})
	return changes, err
}

// WaitAll waits for each of the changes.
func WaitAll(ctx context.Context, changes []*Change) error {
	for _, c := range changes {
		if err := c.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}
