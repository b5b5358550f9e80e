package server

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/certs"
	"github.com/xdspilot/xdspilot/pilot/internal/source/files"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
)

// openSources makes the sources that the options ask for.
func (s *server) openSources() error {
	s.sources = s.opts.Gate.Sources
	if len(s.opts.Paths) > 0 {
		s.opts.Files.Log = s.log.Named("files")
		paths, err := files.NewSource(s.opts.Paths, s.opts.Files)
		if err != nil {
			return err
		}
		s.sources = append(s.sources, paths)
	}
	if s.opts.UseKube {
		s.opts.Kube.Log = s.log.Named("kube")
		var err error
		if s.kube, err = kube.New(s.opts.Kube); err != nil {
			return err
		}
		s.sources = append(s.sources, s.kube)
	}
	if err := s.openGateway(); err != nil {
		return err
	}
	if len(s.opts.SecretDirs) > 0 {
		dirs, err := certs.New(s.opts.SecretDirs, s.log.Named("certificates"))
		if err != nil {
			return err
		}
		s.sources = append(s.sources, dirs)
	}
	// These come last, so that they catch up with the names that the others have just brought.
	return s.openLookups()
}

// catchUp returns once what the sources have now has been through the gate.
func (s *server) catchUp(ctx context.Context) error {
	var errs []error
	for _, source := range s.sources {
		errs = append(errs, source.CatchUp(ctx))
	}
	return errors.Join(errs...)
}

// startGate has the config judged once every source has synced.
func (s *server) startGate(ctx context.Context) {
	if s.gate.Start(ctx) == nil {
		s.started.Store(true)
		s.warnIfNotReady()
	}
}

func (s *server) warnIfNotReady() {
	if !s.started.Load() || s.published.Load() {
		return
	}
	if status := s.gate.Status(); !status.Ready {
		s.log.Warn("not ready; still watching", zap.String("reason", status.Reason))
	}
}

// A sink is the server as one source sees it.
type sink struct {
	source.Inlet
	server *server
	kind   string
}

func (s *server) sinkFor(from source.Source) source.Sink {
	kind := from.Describe().Kind
	return sink{s.gate.Inlet(kind), s, kind}
}

func (k sink) Submit(batches ...source.Batch) {
	start := time.Now()
	k.Inlet.Submit(batches...)
	k.server.metrics.ConfigLoaded(time.Since(start))
	k.server.warnIfNotReady()
}

func (k sink) Saved() *state.Bucket { return k.server.state.Bucket(k.kind) }

func (k sink) Progress() map[string]source.Progress {
	latest, documents := k.server.gate.Resources(k.kind)
	if latest == nil {
		return nil
	}
	progress := rollout.Progress(latest, documents, k.server.rollout.Proxies())
	state := k.server.rollout.State()
	if nack := state.Refusal; nack != nil {
		state.Message += ": " + nack.Message
	}
	if serving, err := k.server.rollout.Config(state.Serving); err == nil { // else nothing is served yet
		rollout.NoteUnfinished(progress, serving, latest, string(state.Phase), state.Message)
	}
	return progress
}

func (k sink) InService() []*source.Config { return k.server.rollout.InService() }
