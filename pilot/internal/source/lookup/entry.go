package lookup

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/pilot/internal/wake"
	"github.com/xdspilot/xdspilot/pushqueue"
)

var errSilent = fmt.Errorf("nothing came within %s", patience)

// An entry is one name that is followed.
type entry struct {
	name  string
	stop  context.CancelFunc
	again wake.Signal // ends the pause between two reads

	// Guarded by Source.mu.
	answer   Answer // the last one
	answered bool   // now or before a restart
	err      error  // of the last read
	// existed says that the name has had endpoints, and emptied that the sink has empty resources for it.
	existed, emptied bool
	dirty            bool // it is in Source.dirty
	// submitted is set while somebody waits for a read, and is closed once the sink has its outcome.
	submitted      chan struct{}
	used           time.Time
	named, dialled bool // by config, by a client
}

// follow starts to read a name, with the answer that was saved for it if there is one. The caller holds mu.
func (s *Source) follow(name string, saved *Answer, existed bool) *entry {
	ctx, stop := context.WithCancel(s.running)
	e := &entry{name: name, stop: stop, again: wake.NewSignal(), submitted: make(chan struct{}), used: time.Now(), existed: existed}
	if s.entries[name] = e; saved != nil {
		e.answer, e.answered = *saved, true
	}
	last := e.answer.Assignment
	s.readers.Go(func() { s.keepReading(ctx, e, last) })
	return e
}

func (s *Source) keepReading(ctx context.Context, e *entry, last *Assignment) {
	backoff := pushqueue.Backoff{Base: 250 * time.Millisecond, Max: 5 * time.Second}
	read := s.system.Follow(ctx, e.name)
	for failures := 0; ; {
		answer, err := read(last)
		s.record(ctx, e, answer, err)
		pause := answer.TTL
		if err != nil {
			pause = backoff.Delay(failures)
			failures++
		} else {
			last, failures = answer.Assignment, 0
		}
		if !e.again.Await(ctx, pause) {
			return
		}
	}
}

// record takes the outcome of a read.
func (s *Source) record(ctx context.Context, e *entry, answer Answer, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil {
		return // the name has been dropped
	}
	if e.submitted != nil {
		s.heard = time.Now()
	}
	// While a name has no endpoints, the gate quotes the reason, and must hear when that changes.
	news := e.submitted != nil || e.answer.Assignment == nil && fmt.Sprint(err) != fmt.Sprint(e.err)
	if err == nil {
		if !e.answered || answer.Missing != e.answer.Missing || !proto.Equal(answer.Assignment, e.answer.Assignment) {
			news, s.unsaved[e.name] = true, true
		}
		s.logWarning(e, answer.Warning)
		e.answer, e.answered, e.existed = answer, true, e.existed || answer.Assignment != nil
	}
	s.setError(e, err)
	if news {
		s.submitSoon(e)
	}
}

// giveUpOn records a failure for the reads that are still awaited, although they go on and may yet
// succeed. If the system is answering other reads, these may only be queued, so it returns how much longer
// to wait instead.
func (s *Source) giveUpOn(awaited []awaiting) (wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if wait = patience - time.Since(s.heard); wait > 0 {
		return wait
	}
	for _, a := range awaited {
		if a.submitted == a.done && !a.dirty {
			if a.err == nil {
				s.setError(a.entry, errSilent)
			}
			s.submitSoon(a.entry)
		}
	}
	return patience
}

// drop stops following a name, and takes its resources away. The caller holds mu.
func (s *Source) drop(e *entry) {
	e.stop()
	e.answer, e.existed, s.unsaved[e.name] = Answer{}, false, true
	delete(s.entries, e.name)
	delete(s.troubled, e)
	s.submitSoon(e)
}

func (s *Source) submitSoon(e *entry) {
	if !e.dirty {
		e.dirty, s.dirty = true, append(s.dirty, e)
	}
	s.changed.Notify()
}
