package rollout

import (
	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// A fallback keeps a member on an older revision until the stable one changes.
type fallback struct {
	revision *entry
	refusal  *Refusal // of the stable revision
}

// fallBack moves a member that has no config to go on with to the newest
// earlier revision that its peers accepted, if there is one.
func (c *Controller) fallBack(m *member, refusal *Refusal) {
	client, refused := m.client(), m.view
	for _, rev := range c.history.before(refused.track.revision) {
		if accepted, _, _ := rev.record(); !accepted {
			continue
		}
		config := c.configOf(rev)
		verdict := rev.verdicts[config.Peers(config.Key(client))]
		if verdict == nil || verdict.accepted == 0 || verdict == refused.verdict || c.regainsSecret(client, rev) {
			continue
		}
		if m.fallback == nil {
			m.fallback = &fallback{refusal: refusal}
		}
		m.fallback.revision = rev
		c.log.Info("a new proxy gets an earlier revision so that it can start",
			zap.String("proxy", NodeID(m.proxy)), zap.String("revision", rev.name))
		c.place(m, "fallback: refused revision "+refused.track.revision.name)
		return
	}
}

// regainsSecret reports whether rev would give a client something sensitive
// that now goes to others only. A refusal must not undo a revocation.
func (c *Controller) regainsSecret(client revision.Client, rev *entry) bool {
	then, now := c.configOf(rev), c.stable.config
	allowed := now.View(now.Key(client)).Snapshot()
	lost := map[discovery.Key]bool{}
	for r := range then.View(then.Key(client)).Snapshot().Sensitive() {
		if allowed.Get(r.Key()) == nil {
			lost[r.Key()] = true
		}
	}
	if len(lost) == 0 {
		return false
	}
	for entry := range now.All() {
		if lost[entry.Resource.Key()] {
			return true
		}
	}
	return false
}

func (c *Controller) fallbackTrack(rev *entry) *track {
	if c.fallbacks[rev] == nil {
		c.configOf(rev)
		c.fallbacks[rev] = newTrack(rev)
	}
	return c.fallbacks[rev]
}

// endFallbacks gives every member that fell back the stable revision to try.
func (c *Controller) endFallbacks(reason string) {
	if c.rollout.running() { // a canary is on no fallback track, but would return to one
		for _, v := range c.rollout.track.views {
			for m := range v.members {
				m.fallback = nil
			}
		}
	}
	for _, t := range c.fallbacks {
		for _, v := range t.views {
			for m := range v.members {
				m.fallback = nil
				c.place(m, reason)
			}
		}
	}
}
