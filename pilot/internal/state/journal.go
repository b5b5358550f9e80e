package state

import (
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"sync"
)

// Journal is a list of records that is cheap to append to. Its user keeps it
// short by replacing it now and then. It is safe for concurrent use.
//
// Failures are logged, counted and retried by its [Dir]. Records never reach
// the disk out of order or with gaps.
type Journal struct {
	dir  *Dir
	name string // of the file

	// The content is the first size bytes of file, followed by unsaved.
	mu       sync.Mutex
	file     *os.File // nil until the file has been written whole
	size     int64
	unsaved  []byte
	failing  bool // leave writing to catchUp, so that a bad disk slows nobody
	unsynced bool
	closed   bool
}

// Journal returns the journal with the given name, which starts out empty.
func (d *Dir) Journal(name string) *Journal {
	d.mu.Lock()
	j, open := d.journals[name]
	if open {
		d.mu.Unlock()
		return j
	}
	j = &Journal{dir: d, name: url.PathEscape(name) + ".journal"}
	j.mu.Lock() // other callers may have it at once, but must wait for its content
	defer j.mu.Unlock()
	d.journals[name] = j
	d.mu.Unlock()
	j.load()
	return j
}

func (j *Journal) load() {
	data := j.dir.read(j.name)
	_, size, err := parseRecords(data)
	// A torn tail is what a crash during an append leaves, and is no corruption.
	if errors.Is(err, errChecksum) {
		j.dir.moveAside(j.name, err)
	}
	if err != nil || j.open(size) != nil {
		j.unsaved = data[:size]
	}
	if err != nil {
		j.flush()
	}
}

// Records returns all records, the oldest first.
func (j *Journal) Records() [][]byte {
	j.mu.Lock()
	defer j.mu.Unlock()
	data, err := j.content()
	records, _, fault := parseRecords(data)
	if err = errors.Join(err, fault); err != nil && !j.closed {
		j.dir.moveAside(j.name, err)
		j.replace(records)
	}
	return records
}

// Append adds a record. Once it returns, the record survives the death of the
// process; it survives a power cut a few seconds later.
func (j *Journal) Append(record []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.unsaved = appendRecord(j.unsaved, record)
	if !j.failing {
		j.flush()
	}
}

// Replace makes records the whole content, atomically.
func (j *Journal) Replace(records [][]byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.replace(records)
}

func (j *Journal) replace(records [][]byte) {
	j.detach()
	j.unsaved = nil
	for _, record := range records {
		j.unsaved = appendRecord(j.unsaved, record)
	}
	j.flush()
}

func (j *Journal) content() ([]byte, error) {
	data := make([]byte, j.size, j.size+int64(len(j.unsaved)))
	if j.file != nil {
		if n, err := j.file.ReadAt(data, 0); err != nil {
			return data[:n], err
		}
	}
	return append(data, j.unsaved...), nil
}

func (j *Journal) flush() {
	if j.closed {
		return
	}
	var err error
	if j.file == nil {
		if err = j.dir.replace(j.name, j.unsaved); err == nil {
			err = j.open(len(j.unsaved))
		}
	} else if _, err = j.file.WriteAt(j.unsaved, j.size); err == nil {
		// A part that an earlier, failed write left has just been overwritten.
		j.size += int64(len(j.unsaved))
		j.unsynced = true
	}
	if j.failing = err != nil; !j.failing {
		j.unsaved = nil
	}
	j.dir.wrote(j.name, err)
}

func (j *Journal) open(size int) error {
	if err := j.dir.lock.hold(); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(j.dir.path, j.name), os.O_RDWR, 0)
	if err == nil {
		j.file, j.size = file, int64(size)
	}
	return err
}

func (j *Journal) detach() {
	if j.file != nil {
		_ = j.file.Close()
	}
	j.file, j.size = nil, 0
}

// catchUp retries a failed write, restores a file that was deleted under us,
// and syncs.
func (j *Journal) catchUp() {
	j.mu.Lock()
	if j.file != nil && !stillLinked(j.file) {
		j.unsaved, _ = j.content() // a part is a prefix, and better than nothing
		j.detach()
		j.failing = true
	}
	if j.failing {
		j.flush()
	}
	file, unsynced := j.file, j.unsynced
	j.unsynced = false
	j.mu.Unlock()

	// Syncing is slow, so appends do not wait for it. A file that has been
	// closed meanwhile was replaced by a synced one.
	if file != nil && unsynced {
		if err := file.Sync(); !errors.Is(err, os.ErrClosed) {
			j.dir.track(j.name+" sync", err)
		}
	}
}

func (j *Journal) close() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.detach()
	j.unsaved, j.closed = nil, true
}
