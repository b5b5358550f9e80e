package state

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
)

// DefaultPath returns the state directory for a set of sources, under
// $XDG_STATE_HOME/xdspilot. A source is any string that identifies it from one
// run to the next, such as an absolute path; their order does not matter.
func DefaultPath(sources ...string) (string, error) {
	root := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(root) { // the XDG specification says to ignore a relative one
		home, err := homeDir()
		if err != nil {
			return "", fmt.Errorf("no default state directory: %w; set --state-dir or XDG_STATE_HOME", err)
		}
		root = filepath.Join(home, ".local", "state")
	}
	sources = slices.Compact(slices.Sorted(slices.Values(sources)))
	sum := sha256.Sum256([]byte(strings.Join(sources, "\x00")))
	return filepath.Join(root, "xdspilot", hex.EncodeToString(sum[:8])), nil
}

func homeDir() (string, error) {
	if home, err := os.UserHomeDir(); err == nil {
		return home, nil
	}
	// Service managers often start a process without HOME.
	current, err := user.Current()
	if err != nil {
		return "", err
	}
	return current.HomeDir, nil
}
