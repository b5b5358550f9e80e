package rollout

import (
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// A member is one stream.
type member struct {
	proxy      *discovery.Proxy
	id         string // as NodeID gives it
	rank       uint64
	pushes     pushLog // has its own lock
	hasRefused atomic.Bool

	// Guarded by Controller.mu.
	view     *view
	vouched  *verdict // the one that counts it as having accepted
	fallback *fallback
	recalled time.Time                   // when it last ceased to be a canary of a rollout that stopped
	refusals map[discovery.Type]*Refusal // the latest of each type, mended or not
}

func (m *member) client() revision.Client {
	return revision.Client{Node: m.proxy.Node(), Identity: m.proxy.Identity()}
}

// caughtUp reports whether m has answered all that its view held at a time.
// Later changes do not count: on a busy fleet some are always pending.
func (m *member) caughtUp(pendingSince, at time.Time) bool {
	return m.view.serving && caughtUp(m.proxy, m.view.out, pendingSince, at)
}

func caughtUp(proxy *discovery.Proxy, out *discovery.View, pendingSince, at time.Time) bool {
	return proxy.View() == out && (pendingSince.IsZero() || pendingSince.After(at))
}

// Select is discovery.Config.Select.
func (c *Controller) Select(proxy *discovery.Proxy) (*discovery.View, error) {
	c.mu.Lock()
	defer c.unlock()
	m := c.members[proxy]
	if m == nil {
		m = &member{proxy: proxy, id: NodeID(proxy)}
		m.rank = wave.Rank(m.id)
		// Proxies that share a node id must not all fall into one wave.
		if c.byID[m.id] = append(c.byID[m.id], m); len(c.byID[m.id]) > 1 {
			m.rank = wave.Rank(c.opts.Replica + m.id + strconv.FormatUint(proxy.ID(), 10))
		}
		c.members[proxy] = m
		if r := c.rollout; r != nil && r.offerSeat(m, func(*seat) bool { return true }) {
			c.opts.Changed()
		}
		c.place(m, "connect")
	}
	return m.view.out, nil
}

// Observe is discovery.Config.Observe.
func (c *Controller) Observe(event discovery.Event) {
	defer c.stir()                         // afterwards, or a census in between would miss the event and still count as fresh
	if event.Kind == discovery.Converged { // one follows every push, and says nothing new
		return
	}
	c.mu.RLock()
	m := c.members[event.Proxy]
	undecided := m != nil && m.vouched != m.view.verdict
	c.mu.RUnlock()
	if m == nil {
		return
	}
	switch event.Kind {
	case discovery.Sent:
		m.pushes.sent(event)
	case discovery.Acked:
		m.pushes.answered(event, Acked)
		if undecided {
			c.acked(m)
		}
	case discovery.Refused:
		m.pushes.answered(event, Refused)
		c.refused(m, event)
	case discovery.Disconnected:
		c.disconnected(m, event)
	}
}

// acked counts m as having accepted its view, if it has all of it.
func (c *Controller) acked(m *member) {
	since, refusing := m.proxy.Pending()
	if refusing {
		return
	}
	c.mu.Lock()
	defer c.unlock()
	if v := m.view; m.vouched != v.verdict && m.caughtUp(since, v.revisedAt) {
		m.vouched = v.verdict
		// Where each proxy has a view of its own, only the first to accept a revision is news.
		if v.verdict.accepted++; v.verdict.accepted == 1 && (v.verdict.refused || !v.track.revision.announced) {
			v.track.revision.announced = true
			c.opts.Changed()
		}
	}
}

func (c *Controller) refused(m *member, event discovery.Event) {
	// Refusing what was sent to undo a refusal names no suspect. The first one
	// then says more, and the stream has kept it.
	if len(event.Refusal.Resources) == 0 {
		for _, t := range m.proxy.Status().Types {
			if t.Type == event.Type && t.Refusal != nil {
				event.Refusal = t.Refusal
			}
		}
	}
	held := m.proxy.Held()
	c.mu.Lock()
	defer c.unlock()
	v := m.view
	if v.content == nil {
		return
	}
	if previous := v.refusal; !previous.explains(event) {
		v.refusal = explain(event, held, v.content)
		if !previous.overlaps(v.refusal) {
			c.log.Warn("a proxy refused its config", zap.String("proxy", NodeID(m.proxy)),
				zap.Stringer("type", event.Type), zap.Stringer("resources", v.refusal.Suspects),
				zap.String("message", v.refusal.Message))
		}
	}
	if m.refusals == nil {
		m.refusals = map[discovery.Type]*Refusal{}
	}
	m.refusals[event.Type] = v.refusal
	m.hasRefused.Store(true)

	// A refusal with no suspect is one of a removal.
	suspects, canary := event.Refusal.Resources, c.rollout.carries(m)
	if canary && (c.faultsCandidate(m, suspects) ||
		len(suspects) == 0 && c.stableSnapshot(m).Version(event.Type) != v.content.Snapshot().Version(event.Type)) {
		c.noteNACK(m, v.refusal)
	}

	// Every revision has the same endpoints and secrets, and a late refusal of
	// content that has been replaced says nothing about the new.
	if event.Type.Live() || !stillServed(event.Refusal, v.content.Snapshot()) {
		return
	}
	// A starting Envoy seems done before it asks for listeners.
	if m.vouched == v.verdict {
		m.vouched = nil
		v.verdict.accepted--
	}
	v.verdict.refused, c.mayHaveRefusal = true, true
	c.opts.Changed()

	if !canary && m.proxy.Aggregated() && !m.pushes.everAccepted(event.Type) {
		c.fallBack(m, v.refusal)
	}
}

func (c *Controller) disconnected(m *member, event discovery.Event) {
	c.mu.Lock()
	defer c.unlock()
	if c.rollout.carries(m) {
		c.leave(m, event.ByServer)
	}
	if c.byID[m.id] = slices.DeleteFunc(c.byID[m.id], func(other *member) bool { return other == m }); len(c.byID[m.id]) == 0 {
		delete(c.byID, m.id)
	}
	c.detach(m)
	delete(c.members, m.proxy)
}

// Connected counts the streams.
func (c *Controller) Connected() int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.members)
}

// Clients lists who is connected.
func (c *Controller) Clients() []revision.Client {
	c.mu.RLock()
	defer c.mu.RUnlock()
	clients := make([]revision.Client, 0, len(c.members))
	for _, m := range c.members {
		clients = append(clients, m.client())
	}
	return clients
}
