package rollout

import (
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// A Watch is the wave that is under watch.
type Watch struct {
	// Candidate is nil unless a rollout is running. Both change with endpoints and secrets too.
	Stable, Candidate *revision.Config
	Wave              int
	Began             time.Time
}

// Watching returns what gates are to measure.
func (c *Controller) Watching() (w Watch) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.stable != nil {
		w.Stable = c.stable.config
	}
	if r := c.rollout; r.running() {
		w.Candidate, w.Wave, w.Began = r.track.config, r.Wave, r.Since
	}
	return w
}

// A Place is where a proxy stands in the rollout.
type Place struct {
	View      string
	Concerned bool   // the candidate changes its view
	Joined    int    // the wave in which it became a canary, or 0
	Rank      uint64 // waves take the lowest first
}

// Place tells where a proxy stands, whichever replica has its stream.
func (c *Controller) Place(node *corev3.Node, identity string) (p Place) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.latest == nil {
		return p
	}
	p.View = c.stable.config.Key(revision.Client{Node: node, Identity: identity}).String()
	p.Concerned = c.rollout.running()
	for _, m := range c.members {
		if c.rollout.carries(m) && m.proxy.Node().GetId() == node.GetId() {
			p.Joined = c.rollout.Wave
		}
	}
	return p
}
