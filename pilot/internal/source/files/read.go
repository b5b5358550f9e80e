package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"
)

const (
	// abandonedAfter is how long a writer may keep a file open without writing,
	// before the file is read all the same.
	abandonedAfter = 5 * time.Second
	// writePause is how long after a write in place a file is taken as finished,
	// where the system will not say whether its writer is done.
	writePause = 200 * time.Millisecond
	// coarsestClock is the resolution of times on the worst file systems.
	coarsestClock = 2 * time.Second
)

var errUnfinished = errors.New("the file is still being written")

// stamp differs after any change to a file, unless that comes within one tick
// of the file system's clock. The zero stamp matches no file.
type stamp struct {
	id                fileID
	size              int64
	modified, changed int64 // mtime and ctime; a program can set mtime back, but not ctime
}

type fileID struct{ device, inode uint64 }

func stampOf(info fs.FileInfo) stamp {
	stat := info.Sys().(*syscall.Stat_t)
	return stamp{
		id:       fileID{uint64(stat.Dev), stat.Ino}, //nolint:unconvert // Dev is narrower on macOS.
		size:     info.Size(),
		modified: info.ModTime().UnixNano(),
		changed:  changeTime(stat),
	}
}

// readFile reads a regular file, and returns the stamp that it had while it was read.
// The first half of a YAML file is often valid, and serving it would delete the
// second half, so with watching set it refuses a file that is being written.
func readFile(path string, limit int64, lastWrite time.Time, watching bool) ([]byte, stamp, error) {
	// Should the name have just become a pipe, opening it must not hang.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if watching && errors.Is(err, fs.ErrNotExist) {
		return nil, stamp{}, errUnfinished // it was there a moment ago
	}
	if err != nil {
		return nil, stamp{}, fmt.Errorf("cannot read the file: %w", cause(err))
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, stamp{}, fmt.Errorf("cannot read the file: %w", cause(err))
	}
	before := stampOf(info)
	if before.size > limit {
		return nil, before, tooLarge(limit)
	}
	age := time.Since(time.Unix(0, before.changed)).Abs()
	if watching && age < abandonedAfter && isBeingWritten(file, lastWrite) {
		return nil, stamp{}, errUnfinished
	}
	data, err := readAll(file, before.size, limit)
	if info, statErr := file.Stat(); watching && (statErr != nil || stampOf(info) != before) {
		return nil, stamp{}, errUnfinished
	}
	if err != nil || age < coarsestClock {
		before = stamp{}
	}
	return data, before, err
}

func isBeingWritten(file *os.File, lastWrite time.Time) bool {
	if open, known := hasWriter(file); known {
		return open
	}
	return time.Since(lastWrite) < writePause
}

func readStream(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the file: %w", cause(err))
	}
	defer file.Close()
	return readAll(file, 0, limit)
}

func readAll(file *os.File, expected, limit int64) ([]byte, error) {
	buffer := bytes.NewBuffer(make([]byte, 0, expected+bytes.MinRead))
	switch size, err := buffer.ReadFrom(io.LimitReader(file, max(limit+1, limit))); {
	case err != nil:
		return nil, fmt.Errorf("cannot read the file: %w", cause(err))
	case size > limit:
		return nil, tooLarge(limit)
	case size == 0:
		return nil, nil // an interrupted save leaves this, and the gate knows whether the file has anything to lose
	}
	return buffer.Bytes(), nil
}

func tooLarge(limit int64) error {
	return fmt.Errorf("%w: the limit is %d bytes; split it, or raise --max-file-size", ErrTooLarge, limit)
}
