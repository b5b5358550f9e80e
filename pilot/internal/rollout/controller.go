package rollout

import (
	"cmp"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// Options configure a Controller.
type Options struct {
	Replica string // this one's name
	// Answers is what [Controller.Answers] gave before a restart.
	Answers map[string]Answers
	// Changed is called when a report or the answers have news that should not wait.
	// It must neither block nor call the Controller.
	Changed func()
	Log     *zap.Logger
}

// A Controller is the selector and an observer of a discovery server.
type Controller struct {
	opts    Options
	log     *zap.Logger
	unready *view       // of every member until the first order; never set
	stirred atomic.Bool // a stream has had an event since the last census

	mu        sync.RWMutex
	members   map[*discovery.Proxy]*member
	byID      map[string][]*member // by NodeID
	today     *revision.Config
	history   history
	stable    *track            // for members outside waves and fallbacks; nil until the first order
	fallbacks map[*entry]*track // for members that refused the stable one
	rollout   *rollout          // nil unless one is running
	moves     []move            // for unlock to announce
	// mayHaveRefusal is false while no verdict in history is refused, so that none need be searched for.
	mayHaveRefusal bool
}

// New returns a Controller, which serves nothing until its first order.
func New(opts Options) *Controller {
	return &Controller{
		opts:      opts,
		log:       cmp.Or(opts.Log, zap.NewNop()),
		unready:   newView(nil, revision.ViewKey{}),
		members:   map[*discovery.Proxy]*member{},
		byID:      map[string][]*member{},
		history:   restoreHistory(opts.Answers),
		fallbacks: map[*entry]*track{},

		mayHaveRefusal: true,
	}
}

// An Order says which revision goes to whom.
type Order struct {
	// Today has the endpoints and secrets that every revision is served with.
	Today *revision.Config
	// Revisions are those in history, newest first and each once. The stable one and
	// the candidate must be among them, and have today's endpoints and secrets.
	Revisions []Revision
	Stable    string
	Rollout   *wave.State // may be nil
	Reason    string      // for the pushes that follow
}

// A Revision is one version of the written config.
type Revision struct {
	Name   string
	Config *revision.Config
	// Proven says that proxies, of whichever replica, have accepted it and none has refused it.
	Proven bool
	// Unfit says that no proxy may fall back to it.
	Unfit bool
}

// Apply serves what an order says.
func (c *Controller) Apply(o Order) {
	c.mu.Lock()
	defer c.unlock()
	c.today, c.history = o.Today, c.history.updated(o.Revisions)
	stable, first := c.history.named(o.Stable), c.stable == nil

	switch r := c.rollout; {
	case first:
		c.stable = newTrack(stable)
	case r != nil && r.Revision == o.Stable:
		c.show(r.track, stable, stable.config, o.Reason)
		c.finish(o.Reason)
	}
	revised := c.stable.revision != stable
	c.show(c.stable, stable, stable.config, o.Reason)
	if r := c.rollout; r != nil && (!o.Rollout.Running() || o.Rollout.ID != r.ID || o.Rollout.Revision != r.Revision) {
		c.rollout = nil
		c.evacuate(r.track, o.Reason)
	}
	if revised {
		c.endFallbacks(o.Reason)
	}
	for rev, t := range c.fallbacks {
		c.show(t, rev, rev.withLive(c.today), o.Reason)
	}
	if first {
		for _, m := range c.members {
			c.place(m, o.Reason)
		}
	}
	if o.Rollout.Running() {
		c.rollOut(*o.Rollout, o.Reason)
	}
}

// finish makes the canaries' track the stable one, so that they need not move.
func (c *Controller) finish(reason string) {
	c.stable, c.rollout = c.rollout.track, nil
	for _, m := range c.members {
		m.fallback = nil
		if m.view.track != c.stable {
			c.place(m, reason)
		}
	}
}

// A move is a change of view that the proxy's stream has yet to hear of.
type move struct {
	proxy  *discovery.Proxy
	reason string
}

// unlock releases mu and only then announces the moves made under it, because
// a stream answers by calling Select.
func (c *Controller) unlock() {
	moves := c.moves
	c.moves = nil
	c.mu.Unlock()
	for _, m := range moves {
		m.proxy.Reselect(m.reason)
	}
}
