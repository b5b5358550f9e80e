package files

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

const (
	// slowAfter is how long the watcher waits for a change to be taken, before it goes on without.
	slowAfter = 50 * time.Millisecond
	// mostAhead bounds the bytes of a change that overtakes, as the watcher waits while that is read.
	mostAhead = 1 << 20
)

// lanes submit changes in order, but let an edit of endpoints overtake a file that is slow to read,
// or a deploy that may not be complete. A change is a batch for each path.
type lanes struct {
	inlet   source.Inlet
	running sync.WaitGroup

	mu      sync.Mutex
	current *turn // is being submitted; may be nil
	next    *turn // has all that came since; may be nil
}

type turn struct {
	change []source.Batch
	names  map[string]bool // of the files that it changes or removes
	done   chan struct{}
	// Amid churn, a turn waits for more until due, which is at most burstMax after since.
	since, due time.Time
}

func newTurn() *turn {
	return &turn{names: map[string]bool{}, done: make(chan struct{}), since: time.Now()}
}

// submit is called by one goroutine at a time.
func (l *lanes) submit(change []source.Batch) {
	if l.busy() && l.mayOvertake(change) && l.overtake(change) {
		change = slices.Clone(change)
		for i := range change {
			change[i].Changed = nil // the paths' health is still news
		}
	}
	l.mu.Lock()
	if l.current != nil {
		if l.next == nil {
			l.next = newTurn()
		}
		l.next.add(change)
		l.mu.Unlock()
		return
	}
	t := newTurn()
	t.add(change)
	l.current = t
	l.mu.Unlock()

	l.running.Go(func() { l.run(t) })
	select {
	case <-t.done:
	case <-time.After(slowAfter):
	}
}

// submitAmidChurn is submit for a time when the watcher cannot wait for a deploy to end, because
// other saves never stop. Edits of endpoints go at once, and the rest waits as a burst would.
func (l *lanes) submitAmidChurn(change []source.Batch) {
	if l.mayOvertake(change) && l.overtake(change) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.next == nil {
		l.next = newTurn()
	}
	l.next.add(change)
	l.next.due = time.Now().Add(min(burstQuiet, burstMax-time.Since(l.next.since)))
	if l.current == nil {
		l.current = newTurn() // an empty one, to wait behind
		l.running.Go(func() { l.run(l.advance()) })
	}
}

func (l *lanes) run(t *turn) {
	for ; t != nil; t = l.advance() {
		l.inlet.Submit(t.change...)
	}
}

// advance ends the current turn, and returns the next once that is due.
func (l *lanes) advance() *turn {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.current.done)
	l.current.names = nil
	for l.next != nil && time.Until(l.next.due) > 0 {
		wait := time.Until(l.next.due)
		l.mu.Unlock()
		time.Sleep(wait)
		l.mu.Lock()
	}
	l.current, l.next = l.next, nil
	return l.current
}

func (l *lanes) busy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current != nil
}

// mayOvertake reports whether a change is small, and shares no file with those before it.
func (l *lanes) mayOvertake(change []source.Batch) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	size := 0
	for _, b := range change {
		if b.Err != nil || len(b.Removed) > 0 {
			return false
		}
		for _, d := range b.Changed {
			if size += len(d.Data); l.current.has(d.Name) || l.next.has(d.Name) {
				return false
			}
		}
	}
	return size > 0 && size <= mostAhead
}

// overtake reports whether the gate has accepted a change out of turn.
func (l *lanes) overtake(change []source.Batch) bool {
	ahead := slices.Clone(change)
	for i := range ahead {
		ahead[i].Ahead, ahead[i].Complete = true, false // removals before it may still be waiting
	}
	l.inlet.Submit(ahead...)
	for _, b := range change {
		for _, d := range b.Changed {
			if v, _ := l.inlet.Verdict(d.Name); v.Held || v.AcceptedDigest != source.Digest(d.Data) {
				return false
			}
		}
	}
	return true
}

func (t *turn) has(name string) bool { return t != nil && t.names[name] }

// add merges a later change into the turn, so that only the newest content of a file is read.
func (t *turn) add(change []source.Batch) {
	for i, b := range change {
		newer := map[string]bool{}
		for _, d := range b.Changed {
			newer[d.Name], t.names[d.Name] = true, true
		}
		for _, name := range b.Removed {
			newer[name], t.names[name] = true, true
		}
		if i == len(t.change) {
			t.change = append(t.change, b)
			continue
		}
		old := t.change[i]
		if len(newer) == 0 {
			b.Author, b.Commit = old.Author, old.Commit
		}
		b.Changed = append(slices.DeleteFunc(old.Changed, func(d source.Document) bool { return newer[d.Name] }), b.Changed...)
		b.Removed = append(slices.DeleteFunc(old.Removed, func(name string) bool { return newer[name] }), b.Removed...)
		b.Complete = b.Complete || old.Complete
		t.change[i] = b
	}
}

// wait returns once all changes so far have been submitted.
func (l *lanes) wait(ctx context.Context) error {
	l.mu.Lock()
	last := l.current
	if l.next != nil {
		last = l.next
	}
	l.mu.Unlock()
	if last == nil {
		return nil
	}
	select {
	case <-last.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
