package rollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// State says which revision goes to whom.
type State struct {
	Phase           wave.Phase
	Latest, Serving string // empty until the first Publish
	Since           time.Time
	Message         string // what it waits for, or why it stopped
	Waves           wave.Plan
	Wave            int // how many have begun
	NextWave        time.Time
	Refusal         *ProxyRefusal // the one that halted it
	wave.Tally                    // that of a stopped rollout is as it was then
}

func (r *rollout) tally() wave.Tally {
	if !r.running() {
		return r.stoppedAt
	}
	reached := 0
	for _, v := range r.track.views {
		reached += len(v.members)
	}
	return wave.Tally{Concerned: max(r.concerned, reached), Reached: reached, Acknowledged: reached - len(r.waiting)}
}

// State returns the state of the rollout or rollback.
func (c *Controller) State() State {
	c.mu.RLock()
	defer c.mu.RUnlock()
	s := State{Phase: wave.Complete, Waves: c.opts.Waves}
	if c.latest == nil {
		return s
	}
	s.Latest, s.Serving, s.Since = c.latest.name, c.stable.revision.name, c.latest.at
	if c.rolledBack() {
		s.Phase, s.Since = wave.RolledBack, c.pin.since
		s.Message = "until the config is next edited, or pilot rollback --clear"
	}
	r := c.rollout
	if r == nil {
		return s
	}
	s.Phase, s.Since, s.Wave, s.Message, s.Refusal = r.Phase, r.Since, r.Wave, r.Why, r.refusal
	s.Tally = r.tally()
	if r.Phase == wave.Progressing {
		s.NextWave = r.NextWave
	}
	return s
}

// A Proxy is a stream, and what the Controller knows of it.
type Proxy struct {
	*discovery.Proxy
	Revision string         // the one meant for it
	Content  *revision.View // nil until the first Publish
	Canary   bool
	Fallback bool

	member *member
	out    *discovery.View
	// known holds the latest refusal of each type, mended or not.
	known    []*Refusal
	fellFrom *Refusal
	serving  bool
}

// Proxies returns the connected streams, in no order.
func (c *Controller) Proxies() []Proxy {
	c.mu.RLock()
	defer c.mu.RUnlock()
	proxies := make([]Proxy, 0, len(c.members))
	for _, m := range c.members {
		p := Proxy{
			Proxy: m.proxy, Content: m.view.content, Canary: c.rollout.carries(m),
			member: m, out: m.view.out, serving: m.view.serving,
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
		proxies = append(proxies, p)
	}
	return proxies
}

// CaughtUp reports whether the proxy, whose status is given, has answered all
// that was meant for it at a time.
func (p Proxy) CaughtUp(status discovery.Status, at time.Time) bool {
	return p.serving && caughtUp(p.Proxy, p.out, status, at)
}

// Refusals returns those that stand, given the proxy's status. One that sent
// it back to an earlier revision stands for as long as it stays there.
func (p Proxy) Refusals(status discovery.Status) []*Refusal {
	var standing []*Refusal
	if p.fellFrom != nil {
		standing = append(standing, p.fellFrom)
	}
	for _, t := range status.Types {
		if t.Refusal == nil {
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
	if c.latest == nil {
		return nil
	}
	tracks := []*track{c.stable}
	if c.rollout.running() {
		tracks = append(tracks, c.rollout.track)
	}
	for _, t := range c.fallbacks {
		tracks = append(tracks, t)
	}
	return tracks
}

// A Revision is an entry of the history.
type Revision struct {
	Name, Cause       string
	At                time.Time
	Latest, Serving   bool
	Previous          bool // where a rollback goes by default
	Accepted, Refused bool // by any proxy
	Proxies           int  // on it now
}

// History returns the revisions, newest first.
func (c *Controller) History() []Revision {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.latest == nil {
		return nil
	}
	proxies := map[*entry]int{}
	for _, t := range c.tracks() {
		for _, v := range t.views {
			proxies[t.revision] += len(v.members)
		}
	}
	previous := c.previous()
	var revisions []Revision
	for _, rev := range c.history {
		accepted, refused, _ := rev.record()
		revisions = append(revisions, Revision{
			Name: rev.name, Cause: rev.cause, At: rev.at,
			Latest: rev == c.latest, Serving: rev == c.stable.revision, Previous: rev == previous,
			Accepted: accepted, Refused: refused, Proxies: proxies[rev],
		})
	}
	return revisions
}

// Config returns the revision whose name starts with prefix, as it would be
// served today. An empty prefix is the one being served.
func (c *Controller) Config(prefix string) (*revision.Config, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	switch {
	case c.latest == nil:
		return nil, errNotReady
	case prefix == "":
		return c.stable.config, nil
	}
	rev, err := c.history.find(prefix)
	if err != nil {
		return nil, err
	}
	return rev.config.WithLive(c.latest.config), nil
}
