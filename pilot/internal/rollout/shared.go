package rollout

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pushqueue"
)

// ShareRollback makes c keep each rollback where other replicas can follow it.
// The data holds secrets, and is nil when there is no rollback. Call it before
// the first Publish.
func (c *Controller) ShareRollback(save func(ctx context.Context, data []byte) error) {
	c.shared.mu.Lock()
	defer c.shared.mu.Unlock()
	c.shared.save = save
}

// FollowRollback takes what any replica last saved through ShareRollback.
func (c *Controller) FollowRollback(data []byte) {
	shared, changed, err := c.shared.read(data)
	if err != nil {
		c.log.Error("cannot follow the rollback that is kept in the cluster", zap.Error(err))
	}
	if !changed || err != nil {
		return
	}
	c.mu.Lock()
	defer c.unlock()
	defer c.archive.saveSoon()
	if shared == nil {
		c.setPin(nil)
		return
	}
	if shared.Ended {
		if c.pin != nil && c.pin.over == shared.Over && (c.latest == nil || c.rolledBack()) {
			c.pin.ended = true
		} else {
			c.setPin(nil)
		}
		return
	}
	rev := c.history.named(shared.Revision)
	if rev == nil {
		rev = newRevision(shared.Revision, shared.Cause, shared.At)
		rev.config, rev.unsaved = shared.config, true
		c.history = append(c.history, rev)
	}
	c.setPin(&pin{revision: rev, over: shared.Over, since: shared.Since})
}

// A sharedPin carries its revision whole, for replicas that never had it.
// Once an edit has ended it, only Over is left.
type sharedPin struct {
	Format   int       `json:"format"`
	Over     string    `json:"over"`
	Ended    bool      `json:"ended,omitempty"`
	Revision string    `json:"revision,omitempty"`
	Cause    string    `json:"cause,omitempty"`
	At       time.Time `json:"at,omitzero"`
	Since    time.Time `json:"since,omitzero"`
	Config   []byte    `json:"config,omitempty"`

	config *revision.Config
}

// sharedRollback is the rollback as it is kept for all replicas.
type sharedRollback struct {
	endings *pushqueue.Queue[string, struct{}] // by the revision that was edited

	mu   sync.Mutex
	save func(context.Context, []byte) error // nil if it is not shared
	seen bool
	data []byte // as last read
	over string // of the rollback last read or written, unless it has ended
}

func newSharedRollback() *sharedRollback {
	s := &sharedRollback{}
	s.endings = pushqueue.NewQueue(
		pushqueue.QueueConfig{Workers: 1, Backoff: pushqueue.Backoff{Base: time.Second, Max: time.Minute}},
		func(struct{}, struct{}) struct{} { return struct{}{} },
		func(ctx context.Context, over string, _ struct{}) error {
			s.mu.Lock()
			replaced := s.over != over
			s.mu.Unlock()
			if replaced {
				return nil
			}
			return s.write(ctx, &sharedPin{Format: format, Over: over, Ended: true})
		})
	return s
}

func (s *sharedRollback) enabled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.save != nil
}

// endSoon ends the rollback over a revision, so that it does not wake up
// if an edit returns to that revision.
func (s *sharedRollback) endSoon(over string) { s.endings.Add(over, struct{}{}, pushqueue.Normal) }

func (s *sharedRollback) write(ctx context.Context, p *sharedPin) (err error) {
	s.mu.Lock()
	save := s.save
	if p != nil && !p.Ended {
		s.over = p.Over
	}
	s.mu.Unlock()
	if save == nil {
		return nil
	}
	var data []byte
	if p != nil {
		if !p.Ended {
			p.Config = p.config.Encode(nil)
		}
		if data, err = json.Marshal(p); err != nil {
			return err
		}
	}
	if err := save(ctx, data); err != nil {
		return fmt.Errorf("done here, but not kept in the cluster for other replicas: %w", err)
	}
	return nil
}

// read decodes data. A repeat is no change: it must not undo a rollback made
// here while the cluster was out of reach.
func (s *sharedRollback) read(data []byte) (p *sharedPin, changed bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seen && bytes.Equal(data, s.data) {
		return nil, false, nil
	}
	s.seen, s.data, s.over = true, data, ""
	if len(data) == 0 {
		return nil, true, nil
	}
	if err := json.Unmarshal(data, &p); err != nil {
		return nil, true, err
	}
	if p == nil || p.Format != format {
		return nil, true, errors.New("it is in a format that this version does not know")
	}
	if !p.Ended {
		s.over = p.Over
		p.config, err = revision.Decode(nil, p.Config)
	}
	return p, true, err
}

func (s *sharedRollback) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.endings.Shutdown(ctx) // what is left is dormant, and other replicas end it too
}
