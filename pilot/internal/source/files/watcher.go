package files

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

const (
	// A batch with a removal waits for removalGrace, since editors and deploy
	// scripts delete files that they are about to write; at most removalMax.
	removalGrace = 250 * time.Millisecond
	removalMax   = 2 * time.Second
	// recheck is the time between looks at a writer that has not finished.
	recheck = 10 * time.Millisecond
	// patience is how long a batch that must have every file waits for a writer.
	patience = time.Second
	// blindRescan bounds the time between rescans where there are no events.
	blindRescan = time.Second
)

var errStopped = errors.New("the files are no longer being watched")

// Watcher follows the files below some paths.
type Watcher struct {
	opts     Options
	requests chan chan struct{} // from ReadNow, each to be closed when it is met
	stopped  chan struct{}

	// Owned by Run.
	tree         *tree
	paths        []string
	dirty        map[*entry]struct{}
	rhythm       rhythm
	removalSince time.Time // of a batch that waits for removalGrace
	waiting      []chan struct{}
	waitingSince time.Time
}

// NewWatcher returns a watcher of the paths, which need not exist yet.
func NewWatcher(paths []string, opts Options) (*Watcher, error) {
	if slices.Contains(paths, "") {
		return nil, errors.New("a config path is empty")
	}
	return &Watcher{
		opts:     opts.withDefaults(),
		requests: make(chan chan struct{}),
		stopped:  make(chan struct{}),
		paths:    slices.Clone(paths),
		dirty:    map[*entry]struct{}{},
	}, nil
}

// ReadNow looks at every file at once, and returns when the handler has returned
// from any batch that this gives.
func (w *Watcher) ReadNow(ctx context.Context) error {
	met := make(chan struct{})
	for requests := w.requests; ; requests = nil {
		select {
		case requests <- met:
		case <-met:
			return nil
		case <-w.stopped:
			return errStopped
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Run calls handle with everything and then with each change, as a batch for each
// distinct path, until ctx ends. Changes made while handle runs go into the next batch. Run may
// be called once.
func (w *Watcher) Run(ctx context.Context, handle func([]source.Batch)) {
	notify, err := fsnotify.NewWatcher()
	if err != nil {
		w.opts.Log.Warn("the system gives no file events, so files are polled; on Linux, raise fs.inotify.max_user_instances", zap.Error(err))
		w.run(ctx, nil, nil, nil, handle)
		return
	}
	// fsnotify sends some errors with the lock held that Add, Remove and Close
	// need, so the goroutine that calls those cannot be the one to receive them.
	faults := make(chan error, 1)
	var relay sync.WaitGroup
	relay.Go(func() {
		for err := range notify.Errors {
			select {
			case faults <- err:
			default: // an error is waiting already, and one rescan serves both
			}
		}
	})
	defer relay.Wait()
	defer notify.Close()
	w.run(ctx, notify, notify.Events, faults, handle)
}

func (w *Watcher) run(ctx context.Context, notify *fsnotify.Watcher, events <-chan fsnotify.Event, faults <-chan error, handle func([]source.Batch)) {
	defer close(w.stopped)
	w.tree = newTree(w.paths, w.opts, newWatches(notify, w.opts.Log))
	if notify == nil {
		w.opts.Rescan = min(w.opts.Rescan, blindRescan)
	}
	rescan := time.NewTicker(w.opts.Rescan)
	defer rescan.Stop()
	timer := time.NewTimer(0)
	defer timer.Stop()

	w.demand(make(chan struct{}))
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-events:
			if !w.note(event) {
				continue
			}
		case err := <-faults:
			w.opts.Log.Warn("file events were lost; looking at all files", zap.Error(err))
			w.markAll()
		case <-rescan.C:
			w.markAll()
		case met := <-w.requests:
			w.demand(met)
		case <-timer.C:
			if wait := w.advance(handle); wait > 0 {
				timer.Reset(wait)
			}
			continue
		}
		timer.Reset(w.untilQuiet())
	}
}

func (w *Watcher) demand(met chan struct{}) {
	if len(w.waiting) == 0 {
		w.waitingSince = time.Now()
	}
	w.waiting = append(w.waiting, met)
	w.markAll()
}

// note marks the entries that an event concerns, and reports if there are any.
func (w *Watcher) note(event fsnotify.Event) bool {
	path := filepath.Clean(event.Name)
	entries := w.tree.watches.entries
	concerned := false
	mark := func(e *entry) {
		if event.Has(fsnotify.Write) {
			e.written = time.Now()
		}
		// A new directory is about to be filled.
		if e.mayBeDir() {
			w.rhythm.deploying(time.Now())
		}
		w.mark(e)
		concerned = true
	}
	for e := range entries[path] {
		mark(e)
	}
	// A directory may be watched only for the sake of some names in it. When it is
	// removed, those names and the watch go with it.
	if !concerned && event.Has(fsnotify.Rename|fsnotify.Remove) {
		for e := range w.tree.watches.within(path) {
			mark(e)
		}
	}
	if isConfigName(path) || event.Has(fsnotify.Create) && mayHoldFiles(path) {
		for dir := range entries[filepath.Dir(path)] {
			if dir.children == nil {
				continue
			}
			if e := w.tree.child(dir, filepath.Base(path)); e != nil {
				mark(e)
			}
		}
	}
	return concerned
}

func mayHoldFiles(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && !info.Mode().IsRegular()
}

func (w *Watcher) markAll() {
	for _, s := range w.tree.sources {
		w.mark(s.root)
	}
}

func (w *Watcher) mark(e *entry) {
	_, again := w.dirty[e]
	w.dirty[e] = struct{}{}
	w.rhythm.note(time.Now(), len(w.dirty), again, e.mayBeDir())
}

// untilQuiet returns how long the marked entries must still wait.
func (w *Watcher) untilQuiet() time.Duration {
	if len(w.dirty) == 0 || len(w.waiting) > 0 {
		return 0
	}
	return time.Until(w.rhythm.due())
}

// advance reads and delivers what is due. It returns when to call it again, or
// zero if there is no need before the next event.
func (w *Watcher) advance(handle func([]source.Batch)) time.Duration {
	if wait := w.untilQuiet(); wait > 0 {
		return wait
	}
	if slices.ContainsFunc(w.tree.sources, (*watchedPath).gitIsBusy) {
		w.rhythm.restart(time.Now()) // its last events are yet to be noted
		return recheck
	}
	w.refresh()
	if len(w.waiting) > 0 && len(w.tree.unfinished) > 0 && !w.tree.impatient {
		return recheck
	}
	if wait := w.untilRemovalsStand(); wait > 0 {
		return wait
	}
	if batches, news := w.tree.changes.take(w.tree.sources); news {
		for i, path := range w.tree.sources {
			batches[i].Commit = recentCommit(path.gitDir)
		}
		handle(batches)
	}
	for _, met := range w.waiting {
		close(met)
	}
	w.waiting = nil
	if len(w.tree.unfinished) > 0 {
		return recheck
	}
	return 0
}

func (w *Watcher) refresh() {
	t := w.tree
	t.impatient = len(w.waiting) > 0 && time.Since(w.waitingSince) >= patience
	for e := range t.unfinished {
		w.dirty[e] = struct{}{}
	}
	for e := range w.dirty {
		t.visit(e, true)
	}
	w.dirty = map[*entry]struct{}{}
	t.watches.endRound()
}

func (w *Watcher) untilRemovalsStand() time.Duration {
	if w.removalSince.IsZero() {
		w.removalSince = time.Now()
	}
	changes := &w.tree.changes
	wait := min(removalGrace-time.Since(changes.lastRemoval), removalMax-time.Since(w.removalSince))
	if wait > 0 && changes.hasRemovals() {
		return wait
	}
	w.removalSince = time.Time{}
	return 0
}
