package files

import (
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"

	"github.com/fsnotify/fsnotify"
	"go.uber.org/zap"
)

// watches keeps a watch on each directory where a change could matter, and maps
// the paths of events back to entries. Files are never watched themselves: such
// a watch ends with the first save that renames. A nil *watches does nothing.
type watches struct {
	notify *fsnotify.Watcher // nil where the system gives no events
	log    *zap.Logger
	warned bool

	entries map[string]map[*entry]struct{} // by each path in their via
	needs   map[string]int                 // counts, for each directory, the via paths that need it watched
	ids     map[string]fileID              // by watched directory
	dirs    map[fileID]string              // the reverse
	touched map[string]bool                // directories used in this round of reading; true if their watch was added
}

func newWatches(notify *fsnotify.Watcher, log *zap.Logger) *watches {
	return &watches{
		notify:  notify,
		log:     log,
		entries: map[string]map[*entry]struct{}{},
		needs:   map[string]int{},
		ids:     map[string]fileID{},
		dirs:    map[fileID]string{},
		touched: map[string]bool{},
	}
}

// add watches a directory, and reports whether it had not been added in this round
// of reading. It asks the system anew in each round, because a directory that was deleted and
// made again can look the same in every way, yet has lost its watch.
func (w *watches) add(dir string) bool {
	if w == nil || w.notify == nil || w.touched[dir] {
		return false
	}
	w.touched[dir] = true
	info, err := os.Stat(dir)
	if err != nil {
		return true
	}
	// The system watches inodes, and fsnotify labels each with the path that it
	// was first added by. After a rename, that label has to go.
	if id := stampOf(info).id; w.ids[dir] != id {
		w.remove(dir)
		w.remove(w.dirs[id])
		w.ids[dir], w.dirs[id] = id, dir
	}
	err = w.notify.Add(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) && !w.warned {
		w.warned = true
		w.log.Warn("cannot watch a directory, so its changes are seen only by the periodic rescan; on Linux, raise fs.inotify.max_user_watches",
			zap.String("path", dir), zap.Error(err))
	}
	return true
}

func (w *watches) remove(dir string) {
	if id, watched := w.ids[dir]; watched {
		w.unwatch(dir)
		delete(w.ids, dir)
		delete(w.dirs, id)
	}
}

func (w *watches) unwatch(dir string) {
	// If a watched directory was renamed to dir just before dir was added again,
	// fsnotify 1.10 keeps the name without a watch, and panics on removing it.
	defer func() { _ = recover() }()
	_ = w.notify.Remove(dir) // it fails if the watch ended with its directory
}

// within yields the entries that depend on a name in dir, if that is watched.
func (w *watches) within(dir string) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		if _, watched := w.ids[dir]; !watched {
			return
		}
		for path, entries := range w.entries {
			if filepath.Dir(path) != dir {
				continue
			}
			for e := range entries {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// relink sets the paths whose events concern e.
func (w *watches) relink(e *entry, via []string) {
	if w == nil || slices.Equal(e.via, via) {
		return
	}
	for _, path := range e.via {
		if delete(w.entries[path], e); len(w.entries[path]) == 0 {
			delete(w.entries, path)
		}
		w.need(path, -1)
		w.need(filepath.Dir(path), -1)
	}
	e.via = via
	for _, path := range via {
		if w.entries[path] == nil {
			w.entries[path] = map[*entry]struct{}{}
		}
		w.entries[path][e] = struct{}{}
		w.need(path, +1)
		w.need(filepath.Dir(path), +1)
	}
}

func (w *watches) need(path string, delta int) {
	if w.needs[path] += delta; w.needs[path] == 0 {
		delete(w.needs, path)
		if _, ok := w.touched[path]; !ok {
			w.touched[path] = false
		}
	}
}

// endRound drops the watches that nothing needs any more.
func (w *watches) endRound() {
	for dir := range w.touched {
		if w.needs[dir] == 0 {
			w.remove(dir)
		}
	}
	w.touched = map[string]bool{}
}
