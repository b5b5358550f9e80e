package rollout

import (
	"cmp"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
)

// Defaults for the Options of the same names.
const (
	DefaultPause   = 30 * time.Second
	DefaultGrace   = 30 * time.Second
	DefaultHistory = 20
)

// Options configure a Controller.
type Options struct {
	// Without waves, each revision goes to everyone at once. The grace is also how long
	// proxies get to reconnect after a restart, and zero means DefaultGrace.
	wave.Policy
	// History is how many revisions to keep. Zero means DefaultHistory.
	History int
	// Store may be nil, and then nothing survives a restart.
	Store *state.Dir
	Log   *zap.Logger
}

// A Controller is the selector and an observer of a discovery server.
type Controller struct {
	opts    Options
	log     *zap.Logger
	archive *archive
	shared  *sharedRollback
	unready *view // of every member until the first Publish; never set

	mu        sync.RWMutex
	members   map[*discovery.Proxy]*member
	history   history
	latest    *entry            // what the sources hold; nil until the first Publish
	stable    *track            // for members outside waves and fallbacks
	fallbacks map[*entry]*track // for members that refused the stable one
	rollout   *rollout          // nil unless latest is on its way or was stopped
	pin       *pin
	moves     []move // for unlock to announce
	closed    bool
}

// New returns a Controller that takes up what opts.Store holds. It serves
// nothing until the first Publish.
func New(opts Options) *Controller {
	opts.Grace = cmp.Or(opts.Grace, DefaultGrace)
	opts.History = cmp.Or(opts.History, DefaultHistory)
	c := &Controller{
		opts:      opts,
		log:       cmp.Or(opts.Log, zap.NewNop()),
		members:   map[*discovery.Proxy]*member{},
		fallbacks: map[*entry]*track{},
	}
	c.unready = newView(nil, revision.ViewKey{})
	c.shared = newSharedRollback()
	c.archive = newArchive(opts.Store, c.record)
	c.restore(c.archive.load())
	return c
}

// Publish takes the config that the sources now hold.
func (c *Controller) Publish(update gate.Update) {
	c.mu.Lock()
	defer c.unlock()

	previous := c.latest
	if previous == nil || previous.name != update.Config.Revision() {
		c.latest = c.history.promote(update.Config.Revision(), update.Reason, previous == nil)
		c.endRollbackOnEdit(previous)
		c.archive.saveSoon()
	}
	c.latest.config = update.Config
	if previous != c.latest {
		c.latest.unsaved = true
		if previous != nil {
			previous.unsaved = true // with the last endpoints and secrets that it had
		}
	}

	c.reconcile(update.Reason, previous == nil)
	if previous == nil {
		for _, m := range c.members {
			c.place(m, update.Reason)
		}
	}
	if previous != c.latest {
		c.history.trim(c.opts.History, c.inService)
	}
}

// reconcile brings every track in line with the latest revision and the pin.
func (c *Controller) reconcile(reason string, starting bool) {
	switch {
	case c.rolledBack():
		c.serve(c.pin.revision, reason)
		c.endRollout(reason)
	case len(c.opts.Waves) == 0 || c.stable == nil || c.stable.revision == c.latest:
		c.serve(c.latest, reason)
		c.endRollout(reason)
	default:
		c.serve(c.stable.revision, reason)
		c.rollOut(reason, starting)
	}
	for _, t := range c.fallbacks {
		c.show(t, t.revision, reason)
	}
}

// serve makes rev the stable revision.
func (c *Controller) serve(rev *entry, reason string) {
	if c.stable == nil {
		c.stable = newTrack(rev)
	}
	changed := c.stable.revision != rev
	rev.served = true
	c.show(c.stable, rev, reason)
	if changed {
		c.endFallbacks(reason)
	}
}

func (c *Controller) inService(rev *entry) bool {
	return rev == c.latest || rev == c.stable.revision || c.fallbacks[rev] != nil ||
		c.pin != nil && rev == c.pin.revision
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

// Close stops any waves where they are, and saves the state. Call it before
// the server lets go of its proxies, so that they do not count as lost.
func (c *Controller) Close() {
	c.mu.Lock()
	c.closed = true
	if c.rollout != nil {
		c.rollout.stopTimer()
	}
	if c.latest != nil {
		c.latest.unsaved = true
		c.stable.revision.unsaved = true
	}
	c.unlock()
	c.shared.close()
	c.archive.close()
}
