package server

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/admin"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/files"
)

// fileSource is the paths given with --config.
type fileSource struct {
	paths, absolute []string
	allowEmpty      bool
	watcher         *files.Watcher
}

func newFileSource(opts Options) (*fileSource, error) {
	f := &fileSource{allowEmpty: opts.Files.AllowEmpty}
	for _, path := range opts.Paths {
		absolute, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(f.absolute, absolute) {
			f.paths, f.absolute = append(f.paths, filepath.Clean(path)), append(f.absolute, absolute)
		}
	}
	opts.Files.Log = opts.Log.Named("files")
	var err error
	f.watcher, err = files.NewWatcher(f.paths, opts.Files)
	return f, err
}

func (f *fileSource) ids() []string { return f.absolute }

func (f *fileSource) configure(opts *gate.Options) {
	for _, path := range f.paths {
		opts.Sources = append(opts.Sources, gate.Source{Name: path, AllowEmpty: f.allowEmpty})
	}
}

func (f *fileSource) describe(*admin.Options) {}

func (f *fileSource) run(ctx context.Context, s *server) error {
	ready, failing := false, map[string]bool{}
	f.watcher.Run(ctx, func(batch files.Batch) {
		start := time.Now()
		s.gate.Apply(gateBatches(batch)...)
		s.metrics.ConfigLoaded(time.Since(start))
		if !ready {
			status := s.gate.Status()
			if ready = status.Ready; !ready {
				s.log.Warn("not ready; still watching", zap.String("reason", status.Reason))
				return
			}
		}
		for _, source := range batch.Sources {
			if failed := source.Err != nil; failed && !failing[source.Path] {
				s.log.Warn("a source cannot be read; what it had stays in service", zap.String("path", source.Path), zap.Error(source.Err))
			} else if !failed && failing[source.Path] {
				s.log.Info("a source is back", zap.String("path", source.Path))
			}
			failing[source.Path] = source.Err != nil
		}
	})
	return nil
}

func (f *fileSource) reload(ctx context.Context) error { return f.watcher.ReadNow(ctx) }

// gateBatches splits one change of the files by the paths that they are under.
func gateBatches(batch files.Batch) []gate.Batch {
	batches := make([]gate.Batch, len(batch.Sources))
	bySource := map[string]*gate.Batch{}
	for i, source := range batch.Sources {
		batches[i] = gate.Batch{Source: source.Path, Err: source.Err}
		bySource[source.Path] = &batches[i]
	}
	for _, file := range batch.Changed {
		doc := gate.Document{Name: file.Name, Data: file.Data, Err: file.Err}
		if errors.Is(file.Err, files.ErrEmpty) {
			doc.Err = nil // the gate knows whether the file has anything to lose
		}
		b := bySource[file.Source]
		b.Changed = append(b.Changed, doc)
	}
	for _, file := range batch.Removed {
		b := bySource[file.Source]
		b.Removed = append(b.Removed, file.Name)
	}
	return batches
}
