package rollout

import (
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// A track is the set of views through which one revision is served. When its
// revision changes, its members follow without being visited.
type track struct {
	revision *entry
	config   *revision.Config // what the views show
	views    map[revision.ViewKey]*view

	// verdicts has those of the views by their peers, ready for the next revision to take over.
	verdicts map[string]*verdict
	sharers  map[string]int // how many views have those peers
}

func newTrack(rev *entry) *track {
	return &track{
		revision: rev, config: rev.config, views: map[revision.ViewKey]*view{},
		verdicts: map[string]*verdict{}, sharers: map[string]int{},
	}
}

func (t *track) add(v *view) {
	t.views[v.key], t.verdicts[v.peers] = v, v.verdict
	t.sharers[v.peers]++
}

func (t *track) remove(v *view) {
	delete(t.views, v.key)
	if t.sharers[v.peers]--; t.sharers[v.peers] == 0 {
		delete(t.sharers, v.peers)
		delete(t.verdicts, v.peers)
	}
}

// A view is what the members of a track that match the same selectors share.
// It lasts as long as it has members.
type view struct {
	track   *track
	key     revision.ViewKey
	peers   string // as Config.Peers gives them
	out     *discovery.View
	members map[*member]struct{}

	content   *revision.View
	serving   bool // out shows content
	verdict   *verdict
	revisedAt time.Time // when it got the content that verdict is about
	refusal   *Refusal  // the latest, which the next member to refuse probably shares
}

func newView(t *track, key revision.ViewKey) *view {
	return &view{track: t, key: key, out: discovery.NewView(), members: map[*member]struct{}{}}
}

// viewOf returns the view for a key, and makes it if need be.
func (t *track) viewOf(key revision.ViewKey, reason string) *view {
	v := t.views[key]
	if v == nil {
		v = newView(t, key)
		v.set(t.config.View(key), reason)
		v.peers = t.config.Peers(key)
		v.verdict, v.revisedAt = t.revision.verdictOn(v.peers), time.Now()
		t.add(v)
	}
	return v
}

// set serves content, unless it is a combination of selectors that does not
// hold together. Then the members keep what they have.
func (v *view) set(content *revision.View, reason string) {
	v.content, v.serving = content, !content.Problems().HasErrors()
	if v.serving {
		v.out.Set(content.Snapshot(), reason)
	}
}

// show makes t serve config, which is rev with today's endpoints and secrets.
func (c *Controller) show(t *track, rev *entry, config *revision.Config, reason string) {
	before, revised := t.config, t.revision != rev
	t.revision, t.config = rev, config
	if config == before {
		return
	}
	difference := config.Since(before)
	views := c.concerned(t, difference)
	for v := range views {
		t.remove(v)
	}
	if revised && len(rev.verdicts) == 0 {
		rev.verdicts = maps.Clone(t.verdicts) // which is many times quicker than a copy
	} else if revised {
		maps.Copy(rev.verdicts, t.verdicts)
	}
	var moving []*member
	for v := range views {
		leaving, touched := v.leaving(difference), difference.Touches(v.key)
		if touched && leaving != nil {
			// Setting the view would show those that leave it content meant for others, until they have moved.
			moving = slices.AppendSeq(moving, maps.Keys(v.members))
			continue
		}
		moving = append(moving, leaving...)
		if same := !touched || !v.update(reason); revised && same {
			rev.verdicts[v.peers] = v.verdict // nothing is sent, so what the members said before still stands
		} else if revised {
			v.verdict, v.revisedAt = rev.verdictOn(v.peers), time.Now()
		}
		t.add(v)
	}
	for _, m := range moving {
		c.assign(m, t, reason)
	}
}

// concerned returns the views of a track that a difference may alter, or take members from.
func (c *Controller) concerned(t *track, d revision.Difference) map[*view]bool {
	views := map[*view]bool{}
	ids, only := d.NodeIDs()
	if !only {
		for _, v := range t.views {
			views[v] = true
		}
		return views
	}
	for _, id := range ids {
		for _, m := range c.byID[Printable(id)] {
			if m.view.track == t {
				views[m.view] = true
			}
		}
	}
	return views
}

// leaving returns the members that now match other selectors.
func (v *view) leaving(d revision.Difference) (members []*member) {
	if d.SameSelectors() {
		return nil
	}
	for m := range v.members {
		if d.Moves(m.client()) {
			members = append(members, m)
		}
	}
	return members
}

// update serves the track's config, and reports whether the view's part of the revision changed.
func (v *view) update(reason string) bool {
	before := v.content.Snapshot()
	v.set(v.content.Update(v.track.config), reason)
	v.peers = v.track.config.Peers(v.key)
	return before.Revision() != v.content.Snapshot().Revision()
}

// place puts m on the track that it belongs to.
func (c *Controller) place(m *member, reason string) {
	switch r := c.rollout; {
	case c.stable == nil:
		c.attach(m, c.unready, reason)
	case r != nil && (r.seated[m] != nil || r.inShare(m)):
		c.assign(m, r.track, reason)
	case m.fallback != nil:
		c.assign(m, c.fallbackTrack(m.fallback.revision), reason)
	default:
		c.assign(m, c.stable, reason)
	}
}

func (c *Controller) assign(m *member, t *track, reason string) {
	v := t.viewOf(t.config.Key(m.client()), reason)
	if len(v.members) == 0 {
		if warning := Shortfall(v.content); warning != "" {
			c.log.Warn(warning, zap.String("proxy", NodeID(m.proxy)), zap.String("identity", Printable(m.proxy.Identity())))
		}
	}
	c.attach(m, v, reason)
}

func (c *Controller) attach(m *member, v *view, reason string) {
	if m.view == v {
		return
	}
	if m.view != nil {
		c.detach(m)
		c.moves = append(c.moves, move{m.proxy, reason})
	}
	m.view = v
	v.members[m] = struct{}{}
}

func (c *Controller) detach(m *member) {
	v, t := m.view, m.view.track
	delete(v.members, m)
	if len(v.members) > 0 || t == nil || t.views[v.key] != v {
		return
	}
	t.remove(v)
	if len(t.views) == 0 && c.fallbacks[t.revision] == t {
		delete(c.fallbacks, t.revision)
	}
}

// evacuate places anew every member of a track that is no longer served.
func (c *Controller) evacuate(t *track, reason string) {
	for _, v := range t.views {
		for m := range v.members {
			m.recalled = time.Now()
			c.place(m, reason)
		}
	}
}
