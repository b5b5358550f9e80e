package sourcetest

import (
	"context"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// Idle is a source that submits nothing by itself, for a test that feeds a gate by hand.
type Idle struct {
	source.Description
	// Syncer is nil for a source that has always been synced.
	Syncer krt.Syncer
}

// Describe implements [source.Source].
func (s *Idle) Describe() source.Description { return s.Description }

// Run implements [source.Source].
func (s *Idle) Run(context.Context, source.Sink) error { return nil }

// CatchUp implements [source.Source].
func (s *Idle) CatchUp(context.Context) error { return nil }

// Synced implements [source.Source].
func (s *Idle) Synced() krt.Syncer {
	if s.Syncer == nil {
		return krt.AllSynced()
	}
	return s.Syncer
}

// Health implements [source.Source].
func (s *Idle) Health() source.Health {
	return source.Health{Parts: []source.PartHealth{{Name: s.Kind, Synced: s.Synced().HasSynced()}}}
}
