package files

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"
)

// changes nets out what is seen between two batches: a file that is deleted and
// written back as it was is no change.
type changes struct {
	allowEmpty  bool
	delivered   map[string]digest // by name
	pending     map[string]change // by name
	lastRemoval time.Time
	sources     []Source // as last delivered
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

// take returns the pending changes, and whether there is anything to tell.
// Removals stay pending while their path is missing or cannot be listed in full.
func (c *changes) take(sources []*watchedPath) (batch Batch, news bool) {
	removed := map[*watchedPath][]Document{}
	for name, change := range c.pending {
		s := change.source
		doc := Document{Name: name, Source: s.path, Data: change.data, Err: change.err}
		if change.removed {
			removed[s] = append(removed[s], doc)
			continue
		}
		if _, known := c.delivered[name]; !known {
			s.files++
		}
		batch.Changed = append(batch.Changed, doc)
		c.delivered[name] = change.digest
		delete(c.pending, name)
	}
	for _, s := range sources {
		err := s.fault()
		if err == nil && s.files == len(removed[s]) && !c.allowEmpty {
			err = fmt.Errorf("%s: %w; add one, or serve with --allow-empty", s.path, ErrNoFiles)
		}
		if err == nil {
			for _, doc := range removed[s] {
				delete(c.delivered, doc.Name)
				delete(c.pending, doc.Name)
			}
			s.files -= len(removed[s])
			batch.Removed = append(batch.Removed, removed[s]...)
		}
		batch.Sources = append(batch.Sources, Source{Path: s.path, Files: s.files, Err: err, gitDir: s.gitDir})
	}
	if len(c.pending) == 0 {
		c.pending = map[string]change{} // a map that was once large is slow to range over
	}
	byName := func(a, b Document) int { return strings.Compare(a.Name, b.Name) }
	slices.SortFunc(batch.Changed, byName)
	slices.SortFunc(batch.Removed, byName)
	news = len(batch.Changed)+len(batch.Removed) > 0 || !slices.EqualFunc(c.sources, batch.Sources, sameHealth)
	c.sources = batch.Sources
	return batch, news
}

func sameHealth(a, b Source) bool {
	if a.Err == nil || b.Err == nil {
		return a.Err == nil && b.Err == nil
	}
	return a.Err.Error() == b.Err.Error()
}
