// Package state keeps what a server needs after a restart, as named buckets of
// keys and values in one directory.
//
// The buckets are held in memory, where reads and changes take effect at once.
// One goroutine copies the changes to a bbolt database, so no method waits for
// the disk except [Open], [Bucket.Sync], [Bucket.Flush] and [Dir.Close].
//
// # Guarantees
//
//   - One server at a time has the directory, and only its user can read it.
//   - After a crash at any moment, the buckets are as they all were at one
//     earlier moment. That includes whatever a successful Sync waited for.
//   - A bucket that is read back has passed a checksum. If one fails, it starts
//     empty, and the file is set aside as NAME.corrupt and reported.
//   - A directory that is full, unwritable or stalled never stops the server.
//     Failures are logged and counted, and everything is saved once the
//     directory works again. One that is deleted is filled again.
package state

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

const (
	// upkeepInterval is how often the writer retries a failed write, looks for
	// deleted files and carries out [Bucket.Scrub].
	upkeepInterval = 2 * time.Second
	// syncPatience is how long one write may take before Sync stops waiting for it.
	syncPatience = time.Second
	// stallAlarm is how long one write may take before it is reported as a failure.
	stallAlarm = 5 * time.Second
)

var (
	errClosed  = errors.New("the state directory is closed")
	errStalled = errors.New("the disk has stalled: a write to the state directory is not finishing")
)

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
	log        *zap.Logger
	onWrite    func(error)
	wake       wake.Signal
	stop       func()
	writerDone chan struct{}

	// After Open, only the writer uses these.
	lock dirLock
	db   *database // nil if the next write has to make a new file

	// mu also guards the buckets. It is never held while the disk is used.
	mu        sync.Mutex
	buckets   map[string]*Bucket
	rewrite   bool          // the next write must make a new file
	scrub     bool          // the next upkeep must make a new file
	busySince time.Time     // when the current write was asked for or began; zero when idle
	wrote     chan struct{} // closed and replaced after each attempt to write
	err       error         // of the last attempt
	status    Status
}

// Open takes the directory at path, creating it if need be, and reads it. It
// fails only where going on could do harm: with [ErrInUse] or [ErrFormat].
func Open(path string, opts Options) (*Dir, error) {
	stop := make(chan struct{})
	d := &Dir{
		log:        cmp.Or(opts.Log, zap.NewNop()),
		onWrite:    opts.OnWrite,
		wake:       wake.NewSignal(),
		stop:       sync.OnceFunc(func() { close(stop) }),
		writerDone: make(chan struct{}),
		lock:       dirLock{dir: path},
		buckets:    map[string]*Bucket{},
		wrote:      make(chan struct{}),
		status:     Status{Path: path},
	}
	err := d.lock.hold()
	if errors.Is(err, ErrInUse) || errors.Is(err, ErrFormat) {
		return nil, err
	}
	if err != nil {
		d.report(err)
	}
	d.load()
	go d.keepWriting(stop)
	return d, nil
}

// load fills the buckets. The first write then makes a new database from them,
// which completes a migration and drops whatever was damaged or deleted.
func (d *Dir) load() {
	var found contents
	path := filepath.Join(d.lock.dir, databaseFile)
	if _, err := os.Lstat(path); err != nil {
		found = readFormat1(d.lock.dir, d.setAside)
	} else if found, err = readDatabase(path); err != nil {
		d.setAside(databaseFile, err)
	}
	for name, values := range found {
		d.Bucket(name).values = values
	}
}

// setAside keeps a corrupt file for inspection. It replaces any earlier one of
// that name, so that such files cannot fill the disk.
func (d *Dir) setAside(file string, why error) {
	path := filepath.Join(d.lock.dir, file)
	err := d.lock.hold()
	if err == nil {
		err = os.Rename(path, path+".corrupt")
	}
	if err != nil {
		why = fmt.Errorf("%w (and it could not be moved: %w)", why, err)
	}
	d.log.Warn("a corrupt state file was set aside", zap.String("path", path+".corrupt"), zap.Error(why))
	d.status.SetAside = append(d.status.SetAside, file)
}

// Status returns the directory's health.
func (d *Dir) Status() Status {
	d.mu.Lock()
	defer d.mu.Unlock()
	status := d.status
	status.SetAside = slices.Clone(status.SetAside)
	if d.err != nil {
		status.Error = d.err.Error()
	}
	return status
}

// Close tries once more to save what is unsaved, and releases the directory. If
// the disk has stalled, it leaves the release to the end of the process.
func (d *Dir) Close() {
	d.stop()
	select {
	case <-d.writerDone:
	case <-time.After(stallAlarm):
	}
}
