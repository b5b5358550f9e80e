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
		if rev.unfit || !c.acceptedByPeers(rev, client, refused) || c.regainsSecret(client, rev) {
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

// acceptedByPeers reports whether rev has something else for a client than the view
// that it refused, and whether proxies like it have accepted that.
func (c *Controller) acceptedByPeers(rev *entry, client revision.Client, refused *view) bool {
	if len(rev.verdicts) == 0 && !rev.proven {
		return false
	}
	config := rev.withLive(c.today) // which also gives it today's secret policy
	key := config.Key(client)
	if verdict := rev.verdicts[config.Peers(key)]; verdict != nil {
		return verdict.accepted > 0 && verdict != refused.verdict
	}
	// A replica that never served it goes by what the others saw.
	return len(rev.verdicts) == 0 && config.View(key).Snapshot().Revision() != refused.content.Snapshot().Revision()
}

// regainsSecret reports whether rev would give a client something sensitive
// that now goes to others only. A refusal must not undo a revocation.
func (c *Controller) regainsSecret(client revision.Client, rev *entry) bool {
	then, now := rev.withLive(c.today), c.stable.config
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
		c.fallbacks[rev] = newTrack(rev)
		c.fallbacks[rev].config = rev.withLive(c.today)
	}
	return c.fallbacks[rev]
}

// endFallbacks gives every member that fell back the stable revision to try.
func (c *Controller) endFallbacks(reason string) {
	if c.rollout != nil { // a canary is on no fallback track, but would return to one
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
