package fleet

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// Servers of the first release share nothing but a rollback, in a Kubernetes Secret. A replica
// follows and writes that too: for the time of an upgrade, and for as long as the store denies it a right.

// A secretPin is the content of that Secret. It carries its revision whole, for replicas that
// never had it. Once an edit has ended it, only Over is left.
type secretPin struct {
	Format   int       `json:"format"`
	Over     string    `json:"over"`
	Ended    bool      `json:"ended,omitempty"`
	Revision string    `json:"revision,omitempty"`
	Cause    string    `json:"cause,omitempty"`
	At       time.Time `json:"at,omitzero"`
	Since    time.Time `json:"since,omitzero"`
	Config   []byte    `json:"config,omitempty"`
}

// A SaveRollback replaces the Secret's data, which may hold keys, if that is still as in previous.
// Nil data deletes it. With force, it is replaced whatever it holds.
type SaveRollback func(ctx context.Context, data, previous []byte, force bool) error

// secret is what a replica knows of the Secret.
type secret struct {
	ending sync.WaitGroup

	// Guarded by Replica.mu.
	save  SaveRollback // nil outside Kubernetes
	data  []byte       // as last read or written
	over  string       // of the rollback in data, unless it has ended
	since time.Time
}

func (s *secret) close() { s.ending.Wait() }

// ShareRollback makes r keep each rollback in the Secret too. Call it before the first Publish.
func (r *Replica) ShareRollback(save SaveRollback) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.secret.save = save
}

// FollowRollback takes the Secret's data, which is nil if there is none.
func (r *Replica) FollowRollback(data []byte) {
	var (
		found  secretPin
		config *revision.Config
		err    error
	)
	if len(data) > 0 {
		if err = json.Unmarshal(data, &found); err == nil && found.Format != 1 {
			err = errors.New("it is in a format that this version does not know")
		}
		if err == nil && !found.Ended {
			config, err = revision.Decode(nil, found.Config)
		}
	}
	if err != nil {
		r.log.Error("cannot follow the rollback that is kept in the cluster", zap.Error(err))
		return
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	s := &r.secret
	c := command{ID: rand.Text()[:12], Kind: "unimport", Act: Act{At: stamp()}, Force: !found.Ended, Entry: &entry{At: s.since}}
	if d := r.confirmed; s.data == nil && d.Fleet == "" && d.Pin != nil && r.decision == nil {
		c.Entry.At = d.Pin.At // it was cleared or ended while this replica was down
	} else if bytes.Equal(data, s.data) {
		return
	}
	s.data, s.over, s.since = data, "", time.Time{}
	if config != nil {
		s.over, s.since = found.Over, found.Since.UTC()
		c.Kind, c.At, c.Revision, c.Over = "import", s.since, found.Revision, []string{found.Over}
		c.Entry = &entry{Name: found.Revision, At: found.At.UTC(), Cause: found.Cause, Settled: true, Served: true}
		if r.library.books[found.Revision] == nil {
			r.library.books[found.Revision] = &book{config: config, unsaved: true}
		}
	}
	r.actLocally(c)
}

// tellFirstRelease writes the outcome of a rollback command to the Secret, unless that failed with err.
func (r *Replica) tellFirstRelease(ctx context.Context, err error) error {
	r.mu.Lock()
	s, d, alone := &r.secret, r.decision, r.alone
	if s.save == nil || unlessUnsaved(err) != nil || !alone && r.storeErr != nil {
		r.mu.Unlock()
		return err
	}
	var (
		shared secretPin
		config *revision.Config
		data   []byte
	)
	if d.pinned() {
		e := d.named(d.Stable)
		shared = secretPin{Format: 1, Over: d.latest().Name, Revision: e.Name, Cause: e.Cause, At: e.At, Since: d.Pin.At}
		config = r.library.books[e.Name].config
	}
	r.mu.Unlock()
	if config != nil {
		shared.Config = config.EncodeInOneMessage()
		data, _ = json.Marshal(shared) // it holds only strings, bytes and times
	}
	switch saveErr := s.save(ctx, data, nil, true); {
	case saveErr != nil && alone:
		return errors.Join(err, fmt.Errorf("done here, but not kept in the cluster for other replicas: %w", saveErr))
	case saveErr != nil:
		r.log.Warn("servers of the first release will not follow this rollback", zap.Error(saveErr))
	}
	return err
}

// endSecretPin marks the Secret's rollback as ended if an edit has ended ours, so that it does
// not wake up when an edit returns to its revision. It is called under mu.
func (r *Replica) endSecretPin(before, d *decision) {
	s := &r.secret
	if s.save == nil || before == nil || !before.pinned() || d.Pin != nil || before.Serial == d.Serial || !slices.Contains(before.Pin.Over, s.over) {
		return
	}
	ended, _ := json.Marshal(secretPin{Format: 1, Over: s.over, Ended: true})
	save, previous := s.save, s.data
	s.ending.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
		defer cancel()
		if err := save(ctx, ended, previous, false); err != nil { // every replica tries
			r.log.Warn("cannot mark the rollback in the cluster as ended", zap.Error(err))
		}
	})
}
