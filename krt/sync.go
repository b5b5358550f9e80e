package krt

import (
	"context"
	"slices"
)

// Syncer tells when something has its first complete state. Once it has
// synced, it stays so.
type Syncer interface {
	// HasSynced reports whether it has synced.
	HasSynced() bool
	// WaitUntilSynced returns nil once it has synced, or else ctx.Err().
	WaitUntilSynced(ctx context.Context) error
}

// AllSynced returns a Syncer that has synced when each of syncers has.
func AllSynced(syncers ...Syncer) Syncer { return allSynced(slices.Clone(syncers)) }

type allSynced []Syncer

func (all allSynced) HasSynced() bool {
	return !slices.ContainsFunc(all, func(s Syncer) bool { return !s.HasSynced() })
}

func (all allSynced) WaitUntilSynced(ctx context.Context) error {
	for _, s := range all {
		if err := s.WaitUntilSynced(ctx); err != nil {
			return err
		}
	}
	return nil
}

// latch is a Syncer that the graph's writer opens.
type latch chan struct{}

func (l latch) open() {
	if !l.HasSynced() {
		close(l)
	}
}

func (l latch) HasSynced() bool {
	select {
	case <-l:
		return true
	default:
		return false
	}
}

func (l latch) WaitUntilSynced(ctx context.Context) error {
	if l.HasSynced() {
		return nil
	}
	select {
	case <-l:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
