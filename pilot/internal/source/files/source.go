package files

import (
	"context"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// Kind is the kind of this source.
const Kind = "files"

// pathSource is the source of some paths. Each is a part.
type pathSource struct {
	description source.Description
	watcher     *Watcher
	lanes       lanes
	synced      *source.Latch
	health      atomic.Pointer[[]source.PartHealth]
	users       map[string]string // names by uid; owned by Run
}

// NewSource returns a source that follows the paths, which need not exist yet.
func NewSource(paths []string, opts Options) (source.Source, error) {
	d := source.Description{Kind: Kind, AllowEmpty: opts.AllowEmpty}
	var health []source.PartHealth
	for _, path := range paths {
		absolute, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(d.IDs, absolute) {
			d.Parts, d.IDs = append(d.Parts, filepath.Clean(path)), append(d.IDs, absolute)
			health = append(health, source.PartHealth{Name: filepath.Clean(path)})
		}
	}
	watcher, err := NewWatcher(d.Parts, opts)
	s := &pathSource{description: d, watcher: watcher, synced: source.NewLatch(), users: map[string]string{}}
	s.health.Store(&health)
	return s, err
}

func (s *pathSource) Describe() source.Description { return s.description }
func (s *pathSource) Synced() krt.Syncer           { return s.synced }
func (s *pathSource) Health() source.Health        { return source.Health{Parts: *s.health.Load()} }

func (s *pathSource) CatchUp(ctx context.Context) error {
	if err := s.watcher.ReadNow(ctx); err != nil {
		return err
	}
	return s.lanes.wait(ctx)
}

func (s *pathSource) Run(ctx context.Context, sink source.Sink) error {
	s.lanes.inlet = sink
	defer s.lanes.running.Wait()
	s.watcher.Run(ctx, func(batches []source.Batch) {
		sameHealth := s.report(batches)
		for i, batch := range batches {
			if len(batch.Changed) > 0 {
				batches[i].Author = s.ownerOf(batch.Changed[0].Name)
			}
		}
		switch {
		case !s.synced.HasSynced():
			sink.Submit(batches...)
			s.synced.Open()
		case sameHealth && s.watcher.rhythm.steady():
			s.lanes.submitAmidChurn(batches)
		default:
			s.lanes.submit(batches)
		}
	})
	return nil
}

// ownerOf returns the user who owns a file, which is all that a file tells of its author.
func (s *pathSource) ownerOf(file string) string {
	info, err := os.Stat(file)
	if err != nil {
		return ""
	}
	uid := strconv.Itoa(int(info.Sys().(*syscall.Stat_t).Uid))
	if s.users[uid] == "" {
		s.users[uid] = "uid " + uid
		if owner, err := user.LookupId(uid); err == nil {
			s.users[uid] = owner.Username
		}
	}
	return s.users[uid]
}

// report updates the health, logs what is new in it, and reports whether it is as before.
func (s *pathSource) report(paths []source.Batch) (same bool) {
	health := slices.Clone(*s.health.Load())
	for i, path := range paths {
		log := s.watcher.opts.Log.With(zap.String("path", path.Part))
		now := source.PartHealth{Name: path.Part, Synced: true}
		if path.Err != nil {
			now.Error = path.Err.Error()
		}
		if now.Error != "" && health[i].Error == "" {
			log.Warn("a source cannot be read; what it had stays in service", zap.Error(path.Err))
		} else if now.Error == "" && health[i].Error != "" {
			log.Info("a source is back")
		}
		health[i] = now
	}
	return slices.Equal(*s.health.Swap(&health), health)
}
