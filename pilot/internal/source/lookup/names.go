package lookup

import (
	"context"
	"iter"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/discovery"
)

const (
	// patience is how long a caller waits without an answer for any of its names.
	patience = 3 * time.Second
	// linger is how long a name is followed after its last use. One that never had an answer goes
	// sooner, since it may be a mistake that keeps the server from starting.
	linger, lingerUnanswered = time.Minute, 10 * time.Second
	// maxDialled is the number of names past which clients can add no more.
	maxDialled = 5000
)

// Resolve implements [source.Resolver].
func (s *Source) Resolve(keys iter.Seq[discovery.Key]) {
	var names []string
	for k := range keys {
		if s.owns(k) {
			names = append(names, k.Name)
		}
	}
	s.need(names, func(e *entry) { e.named = true }, false)
}

// Dial is Resolve for the listeners that a gRPC client asks for.
func (s *Source) Dial(listeners iter.Seq[string]) {
	var names []string
	for name := range listeners {
		if s.owns(discovery.Key{Type: discovery.Cluster, Name: name}) {
			names = append(names, name)
		}
	}
	s.need(names, func(e *entry) { e.dialled = true }, true)
}

// need follows the names, and waits for the first read of each.
func (s *Source) need(names []string, mark func(*entry), bounded bool) {
	if len(names) == 0 {
		return
	}
	<-s.started
	s.mu.Lock()
	var awaited []awaiting
	for _, name := range names {
		e := s.entries[name]
		if e == nil && (s.running.Err() != nil || bounded && len(s.entries) >= maxDialled) {
			s.log.Debug("a name is not followed", zap.String("name", name), zap.Int("followed", len(s.entries)))
			continue
		} else if e == nil {
			e = s.follow(name, nil, false)
		}
		if mark(e); e.submitted != nil {
			awaited = append(awaited, awaiting{e, e.submitted})
		}
		e.used = time.Now()
	}
	s.mu.Unlock()
	_ = s.await(s.running, awaited) // it fails only once the server has stopped
}

// CatchUp asks again about the names that have failed or are missing, rather than wait for their turn.
func (s *Source) CatchUp(ctx context.Context) error {
	s.mu.Lock()
	var awaited []awaiting
	for _, e := range s.entries {
		if e.submitted == nil && (e.err != nil || e.answer.Assignment == nil && e.answer.TTL > 0) {
			e.submitted = make(chan struct{})
			e.again.Notify()
		}
		if e.submitted != nil {
			awaited = append(awaited, awaiting{e, e.submitted})
		}
	}
	s.mu.Unlock()
	return s.await(ctx, awaited)
}

type awaiting struct {
	*entry
	done <-chan struct{}
}

// await returns once the sink has the outcome of each read. A read that the system does not answer in time
// counts as failed.
func (s *Source) await(ctx context.Context, awaited []awaiting) error {
	for wait := patience; len(awaited) > 0; {
		select {
		case <-awaited[0].done:
			awaited, wait = awaited[1:], patience
		case <-time.After(wait):
			wait = s.giveUpOn(awaited)
		case <-s.running.Done():
			return s.running.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// A Use says which names are needed.
type Use struct {
	// Named reports whether a document, or a revision that could be served again, refers to a name.
	Named func(name string) bool
	// Dialled reports whether a connected client asks for it.
	Dialled func(name string) bool
	// Partial says that the server is not ready, and cannot know of every use yet.
	Partial bool
}

// Retain stops following the names that have long been out of use. Call it every few seconds.
func (s *Source) Retain(use Use) {
	s.mu.Lock()
	entries := make([]*entry, 0, len(s.entries))
	for _, e := range s.entries {
		entries = append(entries, e)
	}
	s.mu.Unlock()

	for _, e := range entries {
		named, dialled := use.Named(e.name), use.Dialled(e.name)
		s.mu.Lock()
		switch idle := time.Since(e.used); {
		case named || dialled:
			e.used, e.named, e.dialled = time.Now(), named, dialled
		case e.answered && idle > linger && !use.Partial, !e.answered && idle > lingerUnanswered:
			s.drop(e)
		case idle > lingerUnanswered:
			e.dialled = false
		}
		s.mu.Unlock()
	}
}
