package rollout

import (
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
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
	if r := c.rollout; r != nil {
		w.Candidate, w.Wave, w.Began = r.track.config, r.Wave, r.Watched()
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
func (c *Controller) Place(node *corev3.Node, identity string) Place {
	client, id := revision.Client{Node: node, Identity: identity}, Printable(node.GetId())
	p := Place{Rank: wave.Rank(id)}
	c.mu.Lock() // the impact remembers what it works out
	defer c.unlock()
	if c.stable != nil {
		p.View = c.stable.config.Key(client).String()
	}
	r := c.rollout
	if r == nil {
		return p
	}
	p.Concerned = len(r.impact.changesOf(r.impact.transition(client))) > 0
	p.Joined = r.shareOf(client, p.Rank)
	for _, canary := range r.Canaries {
		if canary.ID == id && r.belongs(client, canary.Group) {
			p.Joined = canary.Wave
			break
		}
	}
	return p
}
