// Package files reads config files from paths, and follows their changes.
//
// A path is a file, or a directory whose .yaml, .yml and .json files are read at
// any depth. A file's name is the path that was given, joined with its place below
// that. Symbolic links are followed. Hidden names are skipped, which covers
// editors' leftovers and the inner workings of ConfigMap volumes and git-sync.
//
// # Guarantees
//
//   - The first batch has every file. Each later one has only files whose bytes
//     differ, and costs what changed, not what exists.
//   - One finished save is delivered within milliseconds. A burst, such as a git
//     checkout or a swapped link, is one batch.
//   - Saves that never stop are delivered within milliseconds too, though never between
//     two that come straight after one another. The source then submits edits of
//     endpoints at once, and gathers all others as it would a burst.
//   - A file that is open for writing is not read until it is closed. Where the
//     system will not tell, the writes must pause instead.
//   - Absence is not taken for deletion lightly. A file must stay away for a
//     moment. An empty one is delivered without data, and an oversized or
//     unreadable one with an error.
//     A path that is missing, has no files or cannot be listed in full reports
//     no removals until it is whole again.
//   - Events only make it fast. A periodic rescan finds whatever they miss.
package files

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// Defaults for the zero fields of [Options].
const (
	DefaultMaxFileSize = 64 << 20
	DefaultRescan      = 30 * time.Second
)

var (
	// ErrNoFiles is wrapped by the error of a directory with no config files.
	ErrNoFiles = errors.New("no .yaml, .yml or .json files")
	// ErrTooLarge is wrapped by the error of a file past the size limit.
	ErrTooLarge = errors.New("the file is too large")
)

// Options configures reading and watching.
type Options struct {
	// MaxFileSize bounds each file, in bytes.
	MaxFileSize int64
	// Rescan is the time between looks at every file's size and times.
	Rescan time.Duration
	// AllowEmpty lets a directory have no files. Otherwise that is taken for a
	// volume that is not mounted, and treated like a missing directory.
	AllowEmpty bool
	Log        *zap.Logger
}

func (o Options) withDefaults() Options {
	o.MaxFileSize = cmp.Or(max(o.MaxFileSize, 0), DefaultMaxFileSize)
	o.Rescan = cmp.Or(max(o.Rescan, 0), DefaultRescan)
	o.Log = cmp.Or(o.Log, zap.NewNop())
	return o
}

// Scan reads the paths once, and returns a batch for each distinct one. Unlike a
// [Watcher], it also reads from pipes.
func Scan(paths []string, opts Options) []source.Batch {
	opts = opts.withDefaults()
	t := newTree(paths, opts, nil)
	for _, s := range t.sources {
		if info, err := os.Stat(s.path); err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeCharDevice) != 0 {
			data, err := readStream(s.path, opts.MaxFileSize)
			t.changes.put(s, s.root.name, data, err)
		} else {
			t.visit(s.root, false)
		}
	}
	batches, _ := t.changes.take(t.sources)
	return batches
}

func isConfigName(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// isIgnoredName is true of hidden files, Emacs's autosaves, and the unreadable
// directory at the top of a freshly made volume.
func isIgnoredName(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") || name == "lost+found"
}
