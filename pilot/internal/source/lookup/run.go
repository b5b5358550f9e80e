package lookup

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
)

// savePeriod gathers answers, which can come far more often than a disk should sync.
const savePeriod = time.Second

// Run implements [source.Source].
func (s *Source) Run(ctx context.Context, sink source.Sink) error {
	s.running = ctx
	sink.SubmitLive(func() source.LiveBatch { return s.restore(sink.Saved()) })
	sink.Submit(source.Batch{Complete: true})
	close(s.started)
	s.synced.Open()

	var saving <-chan time.Time
	for blocked := false; ; {
		select {
		case <-s.changed:
			blocked = s.submit(sink, blocked)
			if saving == nil {
				saving = time.After(savePeriod)
			}
		case <-saving:
			saving = nil
			s.save(sink.Saved())
		case <-ctx.Done():
			s.save(sink.Saved()) // once it has had the lock, no reader is added
			s.readers.Wait()
			if s.system.Close != nil {
				s.system.Close()
			}
			return nil
		}
	}
}

// submit gives the sink what has changed. It reports whether a name in the config has never had an answer,
// which keeps a server from starting. The caller passes the previous result as wasBlocked.
func (s *Source) submit(sink source.Sink, wasBlocked bool) (blocked bool) {
	var waiters []chan struct{}
	var unanswered error
	sink.SubmitLive(func() source.LiveBatch {
		s.mu.Lock()
		defer s.mu.Unlock()
		entries := s.dirty
		s.dirty = nil
		for _, e := range entries {
			if e.dirty = false; e.submitted != nil {
				waiters, e.submitted = append(waiters, e.submitted), nil
			}
		}
		for e := range s.troubled {
			if e.named && !e.answered {
				unanswered = fmt.Errorf("%s: %w", e.name, e.err)
				break
			}
		}
		return s.batchOf(entries)
	})
	if blocked = unanswered != nil; blocked != wasBlocked {
		sink.Submit(source.Batch{Err: unanswered})
	}
	for _, submitted := range waiters {
		close(submitted)
	}
	return blocked
}

// origin is where the resources of a name come from.
type origin struct{ system, name string }

func (o origin) String() string { return o.system + " " + o.name }

func (s *Source) batchOf(entries []*entry) (batch source.LiveBatch) {
	for _, e := range entries {
		empty := &Assignment{ClusterName: e.name}
		if e.answer.Assignment != nil {
			batch.Set = append(batch.Set, s.resources(e.answer.Assignment, 0)...)
		} else {
			batch.Removed = append(batch.Removed, s.resources(empty, 0)...)
		}
		// A gRPC client goes on using what is removed, so a name that has vanished is left with no
		// endpoints instead. The gate counts only what has priority 0, and so still reports it missing.
		emptied := e.existed && e.answer.Assignment == nil
		if emptied && !e.emptied {
			batch.Set = append(batch.Set, s.resources(empty, -1)...)
		} else if e.emptied && !emptied {
			batch.Removed = append(batch.Removed, s.resources(empty, -1)...)
		}
		e.emptied = emptied
	}
	switch batch.Reason = "endpoints: " + s.system.Title; len(entries) {
	case 1:
		batch.Reason += " " + entries[0].name
	default:
		batch.Reason += fmt.Sprintf(", %d names", len(entries))
	}
	return batch
}

func (s *Source) resources(assignment *Assignment, priority int) (all []source.Live) {
	name, messages := assignment.GetClusterName(), []proto.Message{assignment}
	if s.system.Companions != nil {
		messages = append(messages, s.system.Companions(name)...)
	}
	for _, m := range messages {
		r, err := discovery.NewResource(m, origin{s.system.Title, name})
		if err != nil {
			s.log.Error("an answer cannot be served", zap.String("name", name), zap.Error(err))
			return nil
		}
		all = append(all, source.Live{Resource: r, Priority: priority})
	}
	return all
}

// savedAnswer is the value of a name in the source's bucket. It is part of the state directory's format.
type savedAnswer struct {
	Assignment []byte `json:"assignment,omitempty"`
	Missing    string `json:"missing,omitempty"`
	Existed    bool   `json:"existed,omitempty"`
}

// restore follows the names that were followed before a restart, and returns their last answers.
func (s *Source) restore(bucket *state.Bucket) source.LiveBatch {
	s.mu.Lock()
	defer s.mu.Unlock()
	var entries []*entry
	for name, data := range bucket.All() {
		var saved savedAnswer
		err := json.Unmarshal(data, &saved)
		answer := &Answer{Missing: saved.Missing}
		if err == nil && saved.Assignment != nil {
			answer.Assignment = &Assignment{}
			err = proto.Unmarshal(saved.Assignment, answer.Assignment)
		}
		if err != nil {
			s.log.Warn("a saved answer is unreadable", zap.String("name", name), zap.Error(err))
			answer = nil
		}
		entries = append(entries, s.follow(name, answer, saved.Existed))
	}
	return s.batchOf(entries)
}

func (s *Source) save(bucket *state.Bucket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.unsaved) == 0 {
		return
	}
	changes := map[string][]byte{}
	for name := range s.unsaved {
		changes[name] = nil
		if e := s.entries[name]; e != nil {
			assignment, _ := proto.Marshal(e.answer.Assignment) // what cannot be encoded was not served either
			changes[name], _ = json.Marshal(savedAnswer{assignment, e.answer.Missing, e.existed})
		}
	}
	s.unsaved = map[string]bool{}
	bucket.Write(changes)
}
