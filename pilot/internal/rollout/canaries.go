package rollout

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// A rollout is this replica's part in the waves of a revision.
type rollout struct {
	wave.State
	track *track
	// impact compares the two revisions as they were when the rollout began.
	impact *Impact

	seats   map[string][]*seat // by node id
	seated  map[*member]*seat
	waiting map[*member]time.Time // canaries yet to acknowledge, and when each was first seen on its new view
	nack    *wave.NACK
	census  *census // nil if it must be taken anew
}

// A seat is where a named canary sits, if it is connected here.
type seat struct {
	wave.Canary
	member *member
	taken  time.Time
	left   bool // its member disconnected without being sent away
}

// carries reports whether m is a canary of r, which may be nil.
func (r *rollout) carries(m *member) bool { return r != nil && m.view.track == r.track }

// rollOut begins a rollout, or takes it to its next state.
func (c *Controller) rollOut(state wave.State, reason string) {
	candidate := c.history.named(state.Revision)
	if c.rollout == nil {
		c.rollout = &rollout{
			State: wave.State{Round: -1}, track: newTrack(candidate), impact: NewImpact(c.stable.config, candidate.config, false),
			waiting: map[*member]time.Time{},
		}
		c.log.Info("rollout begun", zap.String("revision", state.Revision), zap.Stringer("waves", state.Plan))
	}
	r := c.rollout
	c.show(r.track, candidate, candidate.config, reason)
	before := r.State
	if r.State = state; state.Round == before.Round {
		return
	}

	r.census = nil
	c.reseat()
	added := 0
	for _, m := range c.members {
		if canary := r.seated[m] != nil || r.inShare(m); canary != r.carries(m) {
			if c.place(m, reason); canary {
				r.waiting[m] = time.Time{}
				added++
			} else {
				delete(r.waiting, m)
			}
		}
	}
	if !state.Began.Equal(before.Began) {
		c.log.Info("wave begun", zap.String("revision", state.Revision), zap.Int("wave", state.Wave), zap.Int("proxies", added))
	}
}

// reseat brings the seats in line with the state, and fills those that are new.
// An older one is kept for its canary: were any proxy with that node id to take
// it, a revision that crashes them would go through them one by one.
func (c *Controller) reseat() {
	r, old := c.rollout, map[int]*seat{}
	for _, seats := range r.seats {
		for _, s := range seats {
			old[s.Seat] = s
		}
	}
	r.seats, r.seated = map[string][]*seat{}, map[*member]*seat{}
	for _, canary := range r.Canaries {
		if canary.Replica == "" || canary.Replica == c.opts.Replica {
			s := cmp.Or(old[canary.Seat], &seat{Canary: canary})
			if r.seats[canary.ID] = append(r.seats[canary.ID], s); s.member != nil {
				r.seated[s.member] = s
			}
		}
	}
	applicants := slices.DeleteFunc(slices.Collect(maps.Values(c.members)), func(m *member) bool { return r.seats[m.id] == nil })
	slices.SortFunc(applicants, func(a, b *member) int { return cmp.Compare(a.proxy.ID(), b.proxy.ID()) })
	for _, m := range applicants {
		r.offerSeat(m, func(s *seat) bool { return old[s.Seat] == nil })
	}
}

// offerSeat gives m a vacant seat that has its node id and suits the caller, if there is one.
func (r *rollout) offerSeat(m *member, suits func(*seat) bool) bool {
	if r.seated[m] != nil || !m.proxy.Aggregated() {
		return false
	}
	for _, s := range r.seats[m.id] {
		if s.member == nil && suits(s) && r.belongs(m.client(), s.Group) {
			s.member, s.taken, s.left = m, time.Now(), false
			r.seated[m], r.waiting[m], r.census = s, time.Time{}, nil
			return true
		}
	}
	return false
}

// leave takes note that a canary has disconnected.
func (c *Controller) leave(m *member, sentAway bool) {
	r := c.rollout
	delete(r.waiting, m)
	s := r.seated[m]
	if s == nil {
		return
	}
	delete(r.seated, m)
	s.member, s.left, r.census = nil, !sentAway, nil
	c.opts.Changed()
	// A proxy may have reconnected before its old stream was seen to be dead.
	for _, other := range c.byID[m.id] {
		if other != m && other.proxy.Connected().After(s.taken) && r.offerSeat(other, func(t *seat) bool { return t == s }) {
			c.place(other, "rollout: a canary is back")
			return
		}
	}
}

// SharedCanaryID returns the node id of a canary here that other ADS streams have too, or "".
func (c *Controller) SharedCanaryID() (id string) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.rollout != nil {
		for m := range c.rollout.seated {
			if slices.ContainsFunc(c.byID[m.id], func(other *member) bool { return !c.rollout.carries(other) && other.proxy.Aggregated() }) {
				id = max(id, m.id)
			}
		}
	}
	return id
}

// inShare reports whether m is a canary by its rank. Only ADS streams can be: the
// several streams of another proxy could not be moved together.
func (r *rollout) inShare(m *member) bool {
	return m.proxy.Aggregated() && r.shareOf(m.client(), m.rank) > 0
}

// shareOf returns the first wave that takes a client by its rank, or 0.
func (r *rollout) shareOf(client revision.Client, rank uint64) int {
	if len(r.Shares) == 0 {
		return 0
	}
	group := r.impact.group(r.impact.transition(client))
	for _, share := range r.Shares {
		if rank <= share.UpTo && (share.Group == wave.Everyone || share.Group == group) && r.Plan[share.Wave-1].Match.Matches(client.Node, client.Identity) {
			return share.Wave
		}
	}
	return 0
}

func (r *rollout) belongs(client revision.Client, group string) bool {
	return group == wave.Everyone || group == r.impact.group(r.impact.transition(client))
}

// group names the proxies that make a transition, in a few bytes that are the same on every replica.
func (i *Impact) group(t Transition) string {
	if i.groups[t] == "" {
		i.groups[t] = strconv.FormatUint(wave.Rank(i.from.Peers(t.from)+"\n"+i.to.Peers(t.to))>>16, 36)
	}
	return i.groups[t]
}
