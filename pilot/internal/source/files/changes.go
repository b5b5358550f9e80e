package files

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// changes nets out what is seen between two batches: a file that is deleted and
// written back as it was is no change.
type changes struct {
	allowEmpty  bool
	delivered   map[string]digest // by name
	pending     map[string]change // by name
	lastRemoval time.Time
}

type digest [sha256.Size]byte

type change struct {
	source  *watchedPath
	data    []byte
	err     error
	digest  digest
	removed bool
}

func (c *changes) put(s *watchedPath, name string, data []byte, err error) {
	sum := digest(sha256.Sum256(data))
	if err != nil {
		sum = sha256.Sum256([]byte("\x00" + err.Error()))
	}
	if old, known := c.delivered[name]; known && old == sum {
		delete(c.pending, name)
		return
	}
	c.pending[name] = change{source: s, data: data, err: err, digest: sum}
}

func (c *changes) remove(s *watchedPath, name string) {
	if _, known := c.delivered[name]; !known {
		delete(c.pending, name)
	} else if !c.pending[name].removed {
		c.pending[name] = change{source: s, removed: true}
		c.lastRemoval = time.Now()
	}
}

// keep withdraws the removal of a file that is back, but cannot be read yet.
func (c *changes) keep(name string) {
	if c.pending[name].removed {
		delete(c.pending, name)
	}
}

func (c *changes) hasRemovals() bool {
	for _, change := range c.pending {
		if change.removed {
			return true
		}
	}
	return false
}

// take returns the pending changes as a batch for each path, and whether there is anything to tell.
func (c *changes) take(paths []*watchedPath) (batches []source.Batch, news bool) {
	names := map[*watchedPath][]string{}
	for _, name := range slices.Sorted(maps.Keys(c.pending)) {
		path := c.pending[name].source
		names[path] = append(names[path], name)
	}
	for _, path := range paths {
		batch := c.takeFrom(path, names[path])
		health := fmt.Sprint(batch.Err)
		news = news || len(batch.Changed)+len(batch.Removed) > 0 || health != path.health
		batches, path.health = append(batches, batch), health
	}
	if len(c.pending) == 0 {
		c.pending = map[string]change{} // a map that was once large is slow to range over
	}
	return batches, news
}

// takeFrom takes the named changes of one path. Removals stay pending while the
// path is missing or cannot be listed in full.
func (c *changes) takeFrom(path *watchedPath, names []string) source.Batch {
	batch := source.Batch{Part: path.path, Err: path.fault()}
	var removed []string
	for _, name := range names {
		change := c.pending[name]
		if change.removed {
			removed = append(removed, name)
			continue
		}
		if _, known := c.delivered[name]; !known {
			path.files++
		}
		batch.Changed = append(batch.Changed, source.Document{Name: name, Data: change.data, Err: change.err})
		c.delivered[name] = change.digest
		delete(c.pending, name)
	}
	if batch.Err == nil && path.files == len(removed) && !c.allowEmpty {
		batch.Err = fmt.Errorf("%s: %w; add one, or serve with --allow-empty", path.path, ErrNoFiles)
	}
	if batch.Err != nil {
		return batch
	}
	for _, name := range removed {
		delete(c.delivered, name)
		delete(c.pending, name)
	}
	path.files -= len(removed)
	batch.Removed, batch.Complete = removed, true
	return batch
}
