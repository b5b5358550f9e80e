package rollout

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
	"github.com/xdspilot/xdspilot/pushqueue"
)

const (
	format = 1

	indexFile = "rollout"
	// Config files are numbered and never rewritten, and the index is written
	// last, so that a crash at any moment leaves a consistent set.
	configPrefix = "revision-"

	saveRetry = 10 * time.Second
)

// An archive keeps a Controller's record in the state directory. A revision is
// stored as its difference from a whole config, so an edit costs its own size.
type archive struct {
	dir       *state.Dir // nil if nothing is kept
	record    func() *record
	debouncer *pushqueue.Debouncer[struct{}]

	mu       sync.Mutex
	stored   map[string]storedConfig // by revision
	base     *revision.Config
	baseFile string
	baseSize int
	serial   int         // of the last config file written
	retry    *time.Timer // of a save that failed before it reached the index
}

// A storedConfig is in File, as a difference from Base unless that is empty.
type storedConfig struct {
	File string `json:"file"`
	Base string `json:"base,omitempty"`
}

func newArchive(dir *state.Dir, record func() *record) *archive {
	a := &archive{dir: dir, record: record, stored: map[string]storedConfig{}}
	a.debouncer = pushqueue.NewDebouncer(
		pushqueue.DebounceConfig{Quiet: 20 * time.Millisecond, Max: 250 * time.Millisecond},
		func(struct{}, struct{}) struct{} { return struct{}{} },
		func(struct{}) { _ = a.save() }, // the directory reports its own failures
	)
	return a
}

func (a *archive) saveSoon() { a.debouncer.Add(struct{}{}) }

func (a *archive) close() {
	a.saveSoon()
	a.debouncer.Close()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopRetry()
}

func (a *archive) stopRetry() {
	if a.retry != nil {
		a.retry.Stop()
	}
}

func (a *archive) save() error {
	if a.dir == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	rec := a.record()
	if rec == nil {
		return nil
	}
	a.stopRetry()
	for _, rev := range rec.History {
		if rev.unsaved { // the record says so only once, and this save may fail
			delete(a.stored, rev.Name)
		}
	}
	stored := map[string]storedConfig{}
	for i := range rec.History {
		rev := &rec.History[i]
		if _, ok := a.stored[rev.Name]; !ok {
			place, err := a.store(rev.config)
			if err != nil {
				// The directory retries that file, but has not been given the index.
				a.retry = time.AfterFunc(saveRetry, a.saveSoon)
				return err
			}
			a.stored[rev.Name] = place
			a.serial++
		}
		rev.storedConfig = a.stored[rev.Name]
		stored[rev.Name] = rev.storedConfig
	}
	index, err := json.Marshal(rec)
	if err != nil {
		return err
	}
	if err := a.dir.Write(indexFile, index); err != nil {
		return err
	}
	a.stored = stored
	a.sweep()
	return nil
}

// store writes config as a difference from the base, or as the new base once
// the two have drifted far apart. After a failure it uses the same file again,
// since the directory keeps in memory each one that it has yet to write.
func (a *archive) store(config *revision.Config) (storedConfig, error) {
	file := configPrefix + strconv.Itoa(a.serial+1)
	if a.base != nil {
		if difference := config.Encode(a.base); len(difference) <= a.baseSize/2 {
			return storedConfig{File: file, Base: a.baseFile}, a.dir.Write(file, difference)
		}
	}
	whole := config.Encode(nil)
	if err := a.dir.Write(file, whole); err != nil {
		return storedConfig{}, err
	}
	a.base, a.baseFile, a.baseSize = config, file, len(whole)
	return storedConfig{File: file}, nil
}

// sweep removes the files that the index does not need.
func (a *archive) sweep() {
	needed := map[string]bool{a.baseFile: true}
	for _, place := range a.stored {
		needed[place.File], needed[place.Base] = true, true
	}
	for _, file := range a.dir.List(configPrefix) {
		if !needed[file] {
			_ = a.dir.Remove(file) // the directory reports and retries
		}
	}
}

// load returns what was saved, without any revision that cannot be read.
func (a *archive) load() *record {
	var rec record
	if a.dir == nil {
		return &rec
	}
	for _, file := range a.dir.List(configPrefix) {
		serial, _ := strconv.Atoi(file[len(configPrefix):]) // any other name cannot clash
		a.serial = max(a.serial, serial)
	}
	index, found := a.dir.Read(indexFile)
	if !found {
		return &rec
	}
	err := json.Unmarshal(index, &rec)
	if err == nil && rec.Format != format {
		err = fmt.Errorf("unknown format %d", rec.Format)
	}
	if err != nil {
		a.dir.Discard(indexFile, err)
		return &record{}
	}

	decoded := map[string]*revision.Config{}
	readable := rec.History[:0]
	for _, rev := range rec.History {
		if rev.config, err = a.read(rev.storedConfig, decoded); err == nil {
			a.stored[rev.Name] = rev.storedConfig
			readable = append(readable, rev)
		}
	}
	rec.History = readable
	return &rec
}

// read decodes each file once, so that revisions share their base in memory.
func (a *archive) read(place storedConfig, decoded map[string]*revision.Config) (config *revision.Config, err error) {
	if config = decoded[place.File]; config != nil {
		return config, nil
	}
	var base *revision.Config
	if place.Base != "" {
		if base, err = a.read(storedConfig{File: place.Base}, decoded); err != nil {
			return nil, err
		}
	}
	data, found := a.dir.Read(place.File)
	if !found {
		return nil, errors.New("missing")
	}
	if config, err = revision.Decode(base, data); err != nil {
		a.dir.Discard(place.File, err)
		return nil, err
	}
	decoded[place.File] = config
	return config, nil
}
