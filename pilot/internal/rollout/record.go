package rollout

import (
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// A record is what a Controller needs after a restart. It is a file format.
type record struct {
	Format  int              `json:"format"`
	History []revisionRecord `json:"history"`
	Stable  string           `json:"stable"`
	Pin     *pinRecord       `json:"rollback,omitempty"`
	Rollout *rolloutRecord   `json:"rollout,omitempty"`
}

type revisionRecord struct {
	Name   string    `json:"name"`
	At     time.Time `json:"at"`
	Cause  string    `json:"cause"`
	Served bool      `json:"served,omitempty"`
	// By Config.Peers. A verdict that revisions share is listed for the newest only.
	Accepted []string `json:"accepted,omitempty"`
	Refused  []string `json:"refused,omitempty"`
	storedConfig

	config  *revision.Config
	unsaved bool
}

type pinRecord struct {
	Revision string    `json:"revision"`
	Over     string    `json:"over"`
	Since    time.Time `json:"since"`
}

type rolloutRecord struct {
	wave.State
	Refusal  *ProxyRefusal `json:"refusal,omitempty"`
	Tally    wave.Tally    `json:"tally"`
	Canaries []string      `json:"canaries,omitempty"` // node ids
}

// record returns nil until the first Publish: what is saved still stands.
func (c *Controller) record() *record {
	c.mu.Lock()
	defer c.unlock()
	if c.latest == nil {
		return nil
	}
	rec := &record{Format: format, Stable: c.stable.revision.name}
	listed := map[*verdict]bool{}
	for _, rev := range c.history {
		r := revisionRecord{
			Name: rev.name, At: rev.at, Cause: rev.cause, Served: rev.served,
			config: rev.config, unsaved: rev.unsaved,
		}
		rev.unsaved = false
		for key, v := range rev.verdicts {
			if v.accepted > 0 && !listed[v] {
				r.Accepted, listed[v] = append(r.Accepted, key), true
			}
			if v.refused {
				r.Refused = append(r.Refused, key)
			}
		}
		rec.History = append(rec.History, r)
	}
	if p := c.pin; p != nil {
		rec.Pin = &pinRecord{Revision: p.revision.name, Over: p.over, Since: p.since}
	}
	if r := c.rollout; r != nil {
		rec.Rollout = &rolloutRecord{r.State, r.refusal, r.tally(), r.canaryIDs()}
	}
	return rec
}

func (r *rollout) canaryIDs() []string {
	if !r.running() {
		return nil
	}
	var ids []string
	for _, v := range r.track.views {
		for m := range v.members {
			ids = append(ids, NodeID(m.proxy))
		}
	}
	for id, seats := range r.vacant {
		for range seats {
			ids = append(ids, id)
		}
	}
	return ids
}

func (c *Controller) restore(rec *record) {
	for _, r := range rec.History {
		rev := newRevision(r.Name, r.Cause, r.At)
		rev.config, rev.served = r.config, r.Served
		for _, key := range r.Accepted {
			rev.verdicts[key] = &verdict{accepted: 1}
		}
		for _, key := range r.Refused {
			if rev.verdicts[key] == nil {
				rev.verdicts[key] = &verdict{}
			}
			rev.verdicts[key].refused = true
		}
		c.history = append(c.history, rev)
	}

	if stable := c.history.named(rec.Stable); stable != nil {
		c.stable = newTrack(stable)
	} else if rec.Stable != "" {
		c.log.Error("the revision that was being served cannot be read: serving what the sources hold",
			zap.String("revision", rec.Stable))
		return
	}
	if p := rec.Pin; p != nil && c.history.named(p.Revision) != nil {
		c.pin = &pin{revision: c.history.named(p.Revision), over: p.Over, since: p.Since}
	}
	if r := rec.Rollout; r != nil && c.history.named(r.Revision) != nil {
		c.rollout = &rollout{State: r.State, target: c.history.named(r.Revision), refusal: r.Refusal, stoppedAt: r.Tally}
		if r.Phase == wave.Progressing || r.Phase == wave.Paused {
			c.rollout.track, c.rollout.canaries = newTrack(c.rollout.target), newCanaries()
			for _, id := range r.Canaries {
				c.rollout.vacant[id] = append(c.rollout.vacant[id], seat{})
			}
		}
	}
}
