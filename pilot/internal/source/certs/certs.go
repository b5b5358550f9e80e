// Package certs makes directories of PEM files a source of secrets, laid out as certbot,
// cert-manager or Vault Agent leave them. Each secret is a document, so the config gate keeps its last
// good version, watches its expiry, and holds its removal while it is in use.
//
// # Guarantees
//
//   - A key and a chain are submitted only as a pair that matches.
//   - Files are submitted once two reads in a row have found them the same.
//   - A pair that is broken or gone is given a few seconds to be mended before that is reported,
//     since a renewal writes its files one by one.
//   - A directory that cannot be listed in full removes nothing.
package certs

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

const (
	// Kind is the kind of this source.
	Kind = "certificates"

	// period is the time between reads. File events would miss much of what renewals do, which is
	// to replace links and their targets in other directories.
	period = 2 * time.Second
	// confirmAfter is the time between the two reads that must agree.
	confirmAfter = 50 * time.Millisecond
	// grace is how long a renewal may leave a pair broken before it is held.
	grace = 5 * time.Second
)

// A Source follows some directories. Each is a part.
type Source struct {
	parts  []string
	log    *zap.Logger
	synced *source.Latch
	health atomic.Pointer[[]source.PartHealth]

	mu   sync.Mutex // held for a whole pass over the directories
	sink source.Sink
	dirs []*directory
}

// New returns a source that follows the directories, which need not exist yet. The log may be nil.
func New(dirs []string, log *zap.Logger) (*Source, error) {
	s := &Source{log: cmp.Or(log, zap.NewNop()), synced: source.NewLatch()}
	var health []source.PartHealth
	for _, dir := range dirs {
		if dir == "" {
			return nil, errors.New("--secret-dir is empty")
		}
		if dir = filepath.Clean(dir); !slices.Contains(s.parts, dir) {
			s.parts, health = append(s.parts, dir), append(health, source.PartHealth{Name: dir})
			s.dirs = append(s.dirs, &directory{path: dir, submitted: map[string]secret{}})
		}
	}
	s.health.Store(&health)
	return s, nil
}

// Scan reads a directory once.
func Scan(dir string) (docs []source.Document, err error) {
	secrets, err := scan(filepath.Clean(dir))
	for _, file := range slices.Sorted(maps.Keys(secrets)) {
		docs = append(docs, secrets[file].document(file))
	}
	return docs, err
}

// Describe implements [source.Source].
func (s *Source) Describe() source.Description {
	return source.Description{Kind: Kind, Parts: s.parts, Independent: true}
}

// Synced implements [source.Source].
func (s *Source) Synced() krt.Syncer { return s.synced }

// Health implements [source.Source].
func (s *Source) Health() source.Health { return source.Health{Parts: *s.health.Load()} }

// Run implements [source.Source].
func (s *Source) Run(ctx context.Context, sink source.Sink) error {
	s.mu.Lock()
	s.sink = sink
	s.mu.Unlock()
	s.pass(ctx, 0)
	s.synced.Open()
	for wake.Sleep(ctx, period) {
		s.pass(ctx, grace)
	}
	return nil
}

// CatchUp implements [source.Source]. It reports a broken pair at once.
func (s *Source) CatchUp(ctx context.Context) error {
	if s.synced.HasSynced() {
		s.pass(ctx, 0)
	}
	return ctx.Err()
}

// pass submits what has changed. It reports a broken or deleted secret only once that has lasted for
// grace.
func (s *Source) pass(ctx context.Context, grace time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var batches []source.Batch
	health := slices.Clone(*s.health.Load())
	for i, dir := range s.dirs {
		batch, now := dir.changes(ctx, grace), source.PartHealth{Name: dir.path, Synced: true}
		if batch.Err != nil {
			now.Error = batch.Err.Error()
		}
		if now != health[i] || batch.Changed != nil || batch.Removed != nil {
			batches = append(batches, batch)
		}
		if now.Error != "" && health[i].Error == "" {
			s.log.Warn("a directory of certificates cannot be read; what it had stays in service", zap.Error(batch.Err))
		}
		health[i] = now
	}
	if s.health.Store(&health); batches != nil && ctx.Err() == nil {
		s.sink.Submit(batches...)
	}
}

// A directory is one --secret-dir.
type directory struct {
	path      string
	submitted map[string]secret    // by file
	doubted   map[string]time.Time // since when a file's secret has been broken or gone
}

func (d *directory) changes(ctx context.Context, grace time.Duration) source.Batch {
	found, err := d.readSteadily(ctx)
	batch := source.Batch{Part: d.path, Err: err, Complete: err == nil}
	doubted := map[string]time.Time{}
	due := func(file string) bool {
		doubted[file] = cmp.Or(d.doubted[file], time.Now())
		return time.Since(doubted[file]) >= grace
	}
	for _, file := range slices.Sorted(maps.Keys(found)) {
		now, before := found[file], d.submitted[file]
		if now == before {
			continue
		}
		// While a renewal has removed its key, a chain looks like a CA, which would get another name. So a
		// change of name waits for the grace period too.
		doc := now.document(file)
		if sound := doc.Err == nil && cmp.Or(before.name, now.name) == now.name; sound || due(file) {
			batch.Changed, d.submitted[file] = append(batch.Changed, doc), now
		}
	}
	for file := range d.submitted {
		if _, there := found[file]; !there && err == nil && due(file) {
			batch.Removed = append(batch.Removed, file)
			delete(d.submitted, file)
		}
	}
	d.doubted = doubted
	return batch
}

// readSteadily reads until nothing changes, since a file that is half written may still be valid: a
// chain without its intermediate, or a bundle with one CA of two.
func (d *directory) readSteadily(ctx context.Context) (map[string]secret, error) {
	const attempts = 20
	found, err := scan(d.path)
	for previous, n := d.submitted, 0; !maps.Equal(found, previous) && wake.Sleep(ctx, confirmAfter); n++ {
		previous = found
		if found, err = scan(d.path); n == attempts { // the rest must not wait for a file that never rests
			for file, s := range found {
				if s != previous[file] {
					found[file] = cmp.Or(d.submitted[file], secret{name: s.name, problem: "the file keeps changing"})
				}
			}
			break
		}
	}
	return found, err
}
