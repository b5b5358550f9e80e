package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

const (
	savedKey = decisionDir + "/replica"
	// saveGap lets the changes of one moment be saved together.
	saveGap = 20 * time.Millisecond
)

var errUnsaved = errors.New("done, but a restart would undo it")

// Disk is the state directory. Its zero value keeps nothing.
type Disk struct {
	// Store keeps the decision of a fleet of one, or a copy of the shared one for a restart during an outage.
	Store store.Store
	// Format1 has the files of the first release.
	Format1 Blobs
	// Accepted, if set, is the config that the gate had saved. Saved revisions share its memory.
	Accepted *revision.Config
}

// saved is what a replica needs after a restart. It is a stored format.
type saved struct {
	Format   int                        `json:"format"`
	Name     string                     `json:"name"`
	Decision *decision                  `json:"decision"`
	Pending  []command                  `json:"pending,omitempty"`
	Position position                   `json:"position"`
	Contents map[string]content         `json:"contents"` // on this disk, by revision
	Answers  map[string]rollout.Answers `json:"answers,omitempty"`
}

type saver struct {
	mu       sync.Mutex // comes before Replica.mu
	shelf    shelf
	contents map[string]content // those that are up to date
	written  map[string]content // those whose chunks are there
	migrated bool               // the files of format 1 can go once there is a save
}

func (r *Replica) keepSaving(ctx context.Context) {
	for {
		select {
		case <-r.wakeSave:
		case <-ctx.Done():
			return
		}
		if !wake.Sleep(ctx, saveGap) {
			return
		}
		// The state directory reports its own failures.
		if r.save(context.WithoutCancel(ctx)) != nil && wake.Sleep(ctx, retryPause) {
			r.wakeSave.Notify()
		}
	}
}

// save writes content first and the record last, so that a crash at any moment leaves a whole set.
func (r *Replica) save(ctx context.Context) error {
	disk, s := r.opts.Disk, &r.saver
	if disk.Store == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r.mu.Lock()
	if r.decision == nil { // what was saved still stands
		r.mu.Unlock()
		return nil
	}
	record := saved{Format: store.Format, Name: r.opts.Name, Decision: r.confirmed, Pending: slices.Clone(r.pending), Position: r.position}
	maps.DeleteFunc(s.contents, func(name string, _ content) bool { return r.library.books[name] == nil })
	var uploads []upload
	for name, b := range r.library.books {
		if _, stored := s.contents[name]; b.unsaved || !stored {
			uploads, b.unsaved = append(uploads, upload{name, b.config}), false
		}
	}
	r.mu.Unlock()
	record.Answers, record.Contents = r.Answers(), s.contents

	if err := s.write(ctx, record, uploads); err != nil {
		return fmt.Errorf("%w: %w", errUnsaved, err)
	}
	if s.migrated {
		s.migrated = false
		removeFormat1(disk.Format1)
	}
	return nil
}

func (s *saver) write(ctx context.Context, record saved, uploads []upload) error {
	for _, u := range uploads {
		delete(s.contents, u.name) // so that the next save tries again if this one fails
	}
	for _, u := range uploads {
		c, err := s.shelf.put(ctx, u.config, 0, s.written)
		if err != nil {
			return err
		}
		s.contents[u.name], s.written[u.name] = c, c
	}
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	last, err := s.shelf.Get(ctx, savedKey)
	if err == nil {
		_, err = s.shelf.Put(ctx, savedKey, compress(data), last.Version)
	}
	if err != nil {
		return err
	}
	s.written = maps.Clone(s.contents)
	chunks, err := s.shelf.Keys(ctx, chunkDir)
	if err != nil {
		return err
	}
	return deleteAll(ctx, s.shelf, unused(chunks, 1, s.contents, nil))
}

// restore takes up what the state directory holds, and returns the controller's part of it.
func (r *Replica) restore() map[string]rollout.Answers {
	s, ctx := &r.saver, context.Background()
	s.shelf.Store, s.contents, s.written = r.opts.Disk.Store, map[string]content{}, map[string]content{}
	if s.shelf.Store == nil {
		return nil
	}
	record, configs, err := s.load(ctx, r.opts.Disk.Accepted)
	r.opts.Disk.Accepted = nil // it is soon out of date
	if err == nil && record == nil && r.opts.Disk.Format1 != nil {
		record, configs, err = loadFormat1(r.opts.Disk.Format1, r.opts.Waves)
		s.migrated = record != nil
	}
	if err != nil {
		r.log.Error("the saved history cannot be read, so there is none", zap.Error(err))
	}
	if record == nil {
		return nil
	}

	for name, config := range configs {
		r.library.books[name] = &book{config: config}
	}
	d := record.Decision
	if !r.library.has(d.inService()) {
		r.log.Error("a revision that was in service cannot be read, so the saved history is dropped", zap.String("serving", d.Stable))
		return nil
	}
	if r.alone {
		d.Fleet, d.Contents, d.Secrets = "", nil, sharedSecrets{}
		d.History = slices.DeleteFunc(d.History, func(e entry) bool { return configs[e.Name] == nil })
	}
	r.confirmed, r.position, r.formerName = d, record.Position, record.Name
	r.position.was = record.Name
	r.pending = slices.DeleteFunc(record.Pending, func(c command) bool { return c.Kind == "rollback" && configs[c.Revision] == nil })
	return record.Answers
}

// load returns what was saved, if anything, and those of its revisions that can be read.
func (s *saver) load(ctx context.Context, like *revision.Config) (*saved, map[string]*revision.Config, error) {
	found, err := s.shelf.Get(ctx, savedKey)
	if err != nil || found.Version == store.Absent {
		return nil, nil, err
	}
	var record saved
	data, err := decompress(found.Value)
	if err == nil {
		err = json.Unmarshal(data, &record)
	}
	if err == nil && (record.Format != store.Format || record.Decision == nil || !record.Decision.sound()) {
		err = errors.New("it is in a format that this version does not know")
	}
	if err != nil {
		return nil, nil, err
	}
	configs := map[string]*revision.Config{}
	names := slices.SortedFunc(maps.Keys(record.Contents), func(a, b string) int {
		return slices.Compare(record.Contents[a].Base, record.Contents[b].Base)
	})
	for _, name := range names {
		if config, err := s.shelf.get(ctx, record.Contents[name], like); err == nil {
			configs[name], s.contents[name] = config, record.Contents[name]
		}
	}
	s.written = maps.Clone(s.contents)
	return &record, configs, nil
}

// recallSaved lets reconnecting proxies be matched with the saved revisions, once there is a secret policy to give them.
func (r *Replica) recallSaved(today *revision.Config) {
	for _, e := range slices.Backward(r.confirmed.History) {
		if b := r.library.books[e.Name]; b != nil {
			r.library.rememberDecoded(e.Name, b.config, today)
		}
	}
}
