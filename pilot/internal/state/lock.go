package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

const (
	lockFile   = "lock"
	formatFile = "format"
	// format is the version of the layout and of all that is stored in it.
	format = 2
)

var (
	// ErrInUse means that another server has the directory.
	ErrInUse = errors.New("the state directory is in use by another server")
	// ErrFormat means that a newer release wrote the directory.
	ErrFormat = errors.New("the state directory is from a newer release")
)

// dirLock is the right to write to a directory. The kernel drops it when the
// process dies, so there is no stale lock to clean up.
type dirLock struct {
	dir      string
	file     *os.File // nil unless held
	prepared bool     // the format is written, and leftovers are gone
}

// hold makes sure that the lock is held and the directory fit to write to. It
// is called before each write, since the directory may have been unwritable
// until now, or deleted and taken by another server since.
func (l *dirLock) hold() error {
	if info, err := l.file.Stat(); err != nil || !isAt(info, l.file.Name()) {
		l.release()
		if err := l.acquire(); err != nil {
			return err
		}
	}
	if l.prepared {
		return nil
	}
	err := prepare(l.dir)
	if errors.Is(err, ErrFormat) {
		l.release()
	}
	l.prepared = err == nil
	return err
}

func (l *dirLock) acquire() error {
	if err := os.MkdirAll(l.dir, 0o700); err != nil {
		return err
	}
	path := filepath.Join(l.dir, lockFile)
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		// A read-only directory is still read, so it is still checked and locked.
		var readErr error
		if file, readErr = os.Open(path); readErr != nil {
			return err
		}
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = file.Close()
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return fmt.Errorf("lock %s: %w", path, err)
		}
		holder := ""
		if pid, _ := os.ReadFile(path); len(pid) > 0 {
			holder = " (process " + strings.TrimSpace(string(pid)) + ")"
		}
		return fmt.Errorf("%w%s: %s; give each server its own with --state-dir", ErrInUse, holder, l.dir)
	}
	// The process id only improves the message above.
	if file.Truncate(0) == nil {
		_, _ = fmt.Fprintln(file, os.Getpid())
	}
	l.file = file
	return nil
}

func (l *dirLock) release() {
	_ = l.file.Close() // like Stat, it fails harmlessly on nil
	l.file, l.prepared = nil, false
}

// prepare checks or sets a directory's format, and clears what a crash left.
func prepare(dir string) error {
	path := filepath.Join(dir, formatFile)
	// A missing or damaged marker is written anew: the checksums still keep
	// anything foreign from being read.
	text, _ := os.ReadFile(path)
	found, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	if found > format {
		return fmt.Errorf("%w: %s has format %d and this release reads %d; upgrade, or choose another --state-dir", ErrFormat, dir, found, format)
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), tempPrefix) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	if found == format {
		return nil
	}
	return replaceFile(path, func(temp string) error {
		file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(file, format)
		return errors.Join(err, file.Sync(), file.Close())
	})
}
