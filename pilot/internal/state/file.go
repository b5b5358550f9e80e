package state

import (
	"os"
	"path/filepath"
)

const (
	fileMode   = 0o600
	tempPrefix = ".xdspilot-tmp-"
)

// replaceFile atomically replaces the file at path. The function write creates
// the new file under a temporary name, and syncs it.
func replaceFile(path string, write func(temp string) error) error {
	temp := filepath.Join(filepath.Dir(path), tempPrefix+filepath.Base(path))
	_ = os.Remove(temp) // a crash may have left one
	err := write(temp)
	if err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
		return err
	}
	// Not every file system can sync a directory; the rename is atomic anyway.
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
	return nil
}

// isAt reports whether path still leads to file.
func isAt(file os.FileInfo, path string) bool {
	named, err := os.Stat(path)
	return err == nil && os.SameFile(file, named)
}
