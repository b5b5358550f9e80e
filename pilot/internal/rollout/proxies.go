package rollout

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// A Proxy is a stream, and what the Controller knows of it.
type Proxy struct {
	*discovery.Proxy
	Revision string         // the one meant for it
	Content  *revision.View // nil until the first order
	Canary   bool
	Fallback bool

	member *member
	out    *discovery.View
	// known holds the latest refusal of each type, mended or not.
	known    []*Refusal
	fellFrom *Refusal
	serving  bool
	recalled time.Time
}

// Proxies returns the connected streams, in no order.
func (c *Controller) Proxies() []Proxy {
	c.mu.RLock()
	defer c.mu.RUnlock()
	proxies := make([]Proxy, 0, len(c.members))
	for _, m := range c.members {
		proxies = append(proxies, c.proxyOf(m))
	}
	return proxies
}

// Proxy returns one stream, if it is connected.
func (c *Controller) Proxy(proxy *discovery.Proxy) (p Proxy, connected bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if m := c.members[proxy]; m != nil {
		return c.proxyOf(m), true
	}
	return p, false
}

// Find returns the streams that fit, in no order. The id is as NodeID gives it.
func (c *Controller) Find(fits func(proxy *discovery.Proxy, id string) bool) (found []Proxy) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for proxy, m := range c.members {
		if fits(proxy, m.id) {
			found = append(found, c.proxyOf(m))
		}
	}
	return found
}

func (c *Controller) proxyOf(m *member) Proxy {
	p := Proxy{
		Proxy: m.proxy, Content: m.view.content, Canary: c.rollout.carries(m),
		member: m, out: m.view.out, serving: m.view.serving, recalled: m.recalled,
	}
	if t := m.view.track; t != nil {
		p.Revision = t.revision.name
	}
	if m.fallback != nil && !p.Canary {
		p.Fallback, p.fellFrom = true, m.fallback.refusal
	}
	for _, refusal := range m.refusals {
		p.known = append(p.known, refusal)
	}
	return p
}

// A Glance is how the views were at one time. The zero value has seen none.
type Glance struct{ views map[*view]sight }

// A sight is what a view means to all of its members.
type sight struct {
	content  *revision.View
	revision *entry
	canary   bool
}

// ChangedSince returns the streams whose view is not as g last saw it, and brings g up to date. It
// does not visit the other streams. One that moves to another view is told to reselect instead.
func (c *Controller) ChangedSince(g *Glance) (changed []*discovery.Proxy) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if g.views == nil {
		g.views = map[*view]sight{}
	}
	tracks, views := c.tracks(), 0
	for _, t := range tracks {
		views += len(t.views)
		for _, v := range t.views {
			if now := (sight{v.content, t.revision, c.rollout != nil && t == c.rollout.track}); g.views[v] != now {
				g.views[v] = now
				for m := range v.members {
					changed = append(changed, m.proxy)
				}
			}
		}
	}
	if len(g.views) > views {
		maps.DeleteFunc(g.views, func(v *view, _ sight) bool { return !slices.Contains(tracks, v.track) || v.track.views[v.key] != v })
	}
	return changed
}

// CaughtUp reports whether the proxy, whose status is given, has answered all
// that was meant for it at a time.
func (p Proxy) CaughtUp(status discovery.Status, at time.Time) bool {
	return p.serving && caughtUp(p.Proxy, p.out, status.PendingSince, at)
}

// wayBack is how long a recalled canary gets to be on the stable revision again.
const wayBack = 10 * time.Second

// Recalled reports whether the proxy was a canary a moment ago, and may be on its way back.
func (p Proxy) Recalled() bool { return time.Since(p.recalled) < wayBack }

// Refusals returns those that stand, given the proxy's status. One that sent
// it back to an earlier revision stands for as long as it stays there.
func (p Proxy) Refusals(status discovery.Status) []*Refusal {
	var standing []*Refusal
	if p.fellFrom != nil {
		standing = append(standing, p.fellFrom)
	}
	for _, t := range status.Types {
		// A canary on its way back may yet refuse the candidate, which is no longer meant for it.
		if t.Refusal == nil || p.Recalled() && !stillServed(t.Refusal, p.Content.Snapshot()) {
			continue
		}
		i := slices.IndexFunc(p.known, func(r *Refusal) bool { return r.Type == t.Type.String() })
		if i >= 0 && p.known[i] != p.fellFrom {
			standing = append(standing, p.known[i].about(t.Refusal, p.Content))
		}
	}
	return standing
}

// Pushes returns the proxy's recent pushes, newest first.
func (p Proxy) Pushes() []Push { return p.member.pushes.recent() }

// Views returns the views that have proxies.
func (c *Controller) Views() []*revision.View {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var views []*revision.View
	for _, t := range c.tracks() {
		for _, v := range t.views {
			views = append(views, v.content)
		}
	}
	return views
}

// Shortfall warns of the listeners and clusters that are withheld from a view,
// or returns "". Unlike with a secret, its proxies cannot tell that they lack them.
func Shortfall(content *revision.View) string {
	withheld := slices.DeleteFunc(content.Withheld(), func(w revision.Withheld) bool {
		return w.Key.Type != discovery.Listener && w.Key.Type != discovery.Cluster
	})
	if len(withheld) == 0 {
		return ""
	}
	what := withheld[0].Key.String()
	if len(withheld) > 1 {
		what += fmt.Sprintf(" and %d more", len(withheld)-1)
	}
	return fmt.Sprintf("proxies of the view %q go without %s: %s", content.Key(), what, withheld[0].Reason)
}

func (c *Controller) tracks() []*track {
	if c.stable == nil {
		return nil
	}
	tracks := []*track{c.stable}
	if c.rollout != nil {
		tracks = append(tracks, c.rollout.track)
	}
	for _, t := range c.fallbacks {
		tracks = append(tracks, t)
	}
	return tracks
}

// Occupancy returns how many proxies each revision is meant for.
func (c *Controller) Occupancy() map[string]int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	proxies := map[string]int{}
	for _, t := range c.tracks() {
		for _, v := range t.views {
			proxies[t.revision.name] += len(v.members)
		}
	}
	return proxies
}

// InService returns the stable revision, the candidate, and those that proxies have fallen back to.
func (c *Controller) InService() (configs []*revision.Config) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, t := range c.tracks() {
		configs = append(configs, t.config)
	}
	return configs
}
