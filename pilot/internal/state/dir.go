// Package state keeps what a server needs after a restart in one directory:
// named blobs, which are replaced whole, and journals, which are appended to.
//
// # Guarantees
//
//   - One server at a time has the directory, and only its user can read it.
//   - After a crash at any moment, a blob is its old or its new content, and a
//     journal is a prefix of what was appended.
//   - What is read back has passed a checksum. A file that fails is set aside
//     as NAME.corrupt, reported, and treated as absent from there on.
//   - A directory that is full or unwritable never stops the server. Failures
//     are logged and counted, and what could not be saved is kept in memory and
//     saved once the directory works again. One that is deleted is filled again.
package state

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
)

// upkeepInterval is how often failed writes are retried and journals synced.
const upkeepInterval = 2 * time.Second

var errClosed = errors.New("the state directory is closed")

// Options configures a [Dir].
type Options struct {
	Log *zap.Logger
	// OnWrite is told the outcome of each attempt to write, for a metric.
	OnWrite func(error)
}

// Status is the health of a [Dir].
type Status struct {
	Path string `json:"path"`
	// Error says why something is not saved; it is empty when everything is.
	Error string `json:"error,omitempty"`
	// WriteFailures counts failed attempts since the directory was opened.
	WriteFailures uint64 `json:"writeFailures"`
	// SetAside names the corrupt files that were found.
	SetAside []string `json:"setAside,omitempty"`
}

// Dir is an open state directory. It is safe for concurrent use.
type Dir struct {
	path    string
	log     *zap.Logger
	onWrite func(error)
	lock    dirLock
	blobs   blobs
	stop    chan struct{}
	upkeep  sync.WaitGroup
	closing sync.Once

	mu       sync.Mutex
	journals map[string]*Journal
	failing  map[string]error // by file name
	failures uint64
	setAside []string
}

// Open takes the directory at path, creating it if need be. It fails only where
// going on could do harm: with [ErrInUse] or [ErrFormat].
func Open(path string, opts Options) (*Dir, error) {
	d := &Dir{
		path:     path,
		log:      cmp.Or(opts.Log, zap.NewNop()),
		onWrite:  opts.OnWrite,
		lock:     dirLock{dir: path},
		blobs:    blobs{unsaved: map[string][]byte{}, open: map[string]*os.File{}},
		stop:     make(chan struct{}),
		journals: map[string]*Journal{},
		failing:  map[string]error{},
	}
	err := d.lock.hold()
	if errors.Is(err, ErrInUse) || errors.Is(err, ErrFormat) {
		return nil, err
	}
	if err != nil {
		d.wrote(lockFile, err)
	}
	d.upkeep.Go(d.keepUp)
	return d, nil
}

// Close tries once more to save what is unsaved, and releases the directory.
func (d *Dir) Close() {
	d.closing.Do(func() {
		close(d.stop)
		d.upkeep.Wait()
		d.catchUp()
		for _, j := range d.openJournals() {
			j.close()
		}
		d.blobs.mu.Lock() // wait for a write under way
		defer d.blobs.mu.Unlock()
		for name := range d.blobs.open {
			d.blobs.close(name)
		}
		d.lock.release()
	})
}

// Status returns the directory's health.
func (d *Dir) Status() Status {
	d.mu.Lock()
	defer d.mu.Unlock()
	status := Status{Path: d.path, WriteFailures: d.failures, SetAside: slices.Clone(d.setAside)}
	if len(d.failing) > 0 {
		status.Error = d.failing[slices.Min(slices.Collect(maps.Keys(d.failing)))].Error()
	}
	return status
}

func (d *Dir) keepUp() {
	ticker := time.NewTicker(upkeepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			d.catchUp()
		case <-d.stop:
			return
		}
	}
}

func (d *Dir) catchUp() {
	d.track(lockFile, d.lock.hold())
	d.catchUpBlobs()
	for _, j := range d.openJournals() {
		j.catchUp()
	}
}

func (d *Dir) openJournals() []*Journal {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.journals))
}

// wrote counts one attempt to write a file.
func (d *Dir) wrote(file string, err error) {
	if errors.Is(err, errClosed) {
		return
	}
	if d.onWrite != nil {
		d.onWrite(err)
	}
	d.track(file, err)
}

// track logs when the directory starts and stops failing, and not in between.
func (d *Dir) track(file string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	wasFailing := len(d.failing) > 0
	if err != nil {
		d.failing[file] = err
		d.failures++
	} else {
		delete(d.failing, file)
	}
	switch failing := len(d.failing) > 0; {
	case failing && !wasFailing:
		d.log.Warn("cannot write to the state directory; serving goes on, but a restart would find older state",
			zap.String("path", d.path), zap.Error(err))
	case wasFailing && !failing:
		d.log.Info("the state directory is writable again", zap.String("path", d.path))
	}
}

// read returns a file's content, or nil if there is none to be had. A file that
// cannot be read is set aside, since the next write would destroy it.
func (d *Dir) read(file string) []byte {
	data, err := os.ReadFile(filepath.Join(d.path, file))
	if err != nil {
		if _, statErr := os.Lstat(filepath.Join(d.path, file)); statErr == nil {
			d.moveAside(file, err)
		}
		return nil
	}
	return data
}

// replace gives a file new content atomically and durably.
func (d *Dir) replace(file string, chunks ...[]byte) error {
	if err := d.lock.hold(); err != nil {
		return err
	}
	return writeAtomic(filepath.Join(d.path, file), chunks...)
}

// moveAside keeps a corrupt file for inspection, in place of any earlier one of
// that name, so that such files cannot fill the disk.
func (d *Dir) moveAside(file string, why error) {
	path := filepath.Join(d.path, file)
	err := d.lock.hold()
	if err == nil {
		err = os.Rename(path, path+".corrupt")
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		why = fmt.Errorf("%w (and it could not be moved: %w)", why, err)
	}
	d.log.Warn("a corrupt state file was set aside", zap.String("path", path+".corrupt"), zap.Error(why))
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Contains(d.setAside, file) {
		d.setAside = append(d.setAside, file)
	}
}
