package rollout

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// canaries is the bookkeeping of who is in the waves. A canary that reconnects
// is known by its node id, which several proxies may share.
type canaries struct {
	concerned int              // proxies that the revision changes anything for
	seen      wave.Observation // its Short, Idle and Last
	nack      *ProxyRefusal

	waiting map[*member]*arrival // have yet to acknowledge
	watched map[*member]bool     // joined in the present wave
	vacant  map[string][]seat    // by node id
}

type arrival struct {
	at            time.Time // when it was first seen on its new view
	refusedBefore bool
}

// A seat is kept for a canary that has disconnected.
type seat struct {
	since time.Time // zero if its absence is no cause to halt
}

func newCanaries() canaries {
	return canaries{waiting: map[*member]*arrival{}, watched: map[*member]bool{}, vacant: map[string][]seat{}}
}

func (s *canaries) admit(m *member, refusing bool) {
	s.waiting[m], s.watched[m] = &arrival{refusedBefore: refusing}, true
}

// reclaim gives m the seat of a canary with its node id, if one is vacant.
func (s *canaries) reclaim(m *member) bool {
	id := NodeID(m.proxy)
	seats := s.vacant[id]
	if len(seats) == 0 || !m.proxy.Aggregated() {
		return false
	}
	if s.vacant[id] = seats[1:]; len(seats) == 1 {
		delete(s.vacant, id)
	}
	s.admit(m, false)
	return true
}

// leave keeps the seat of a canary that has disconnected. Fleets shrink all
// the time, so its absence only counts while it is under watch.
func (r *rollout) leave(m *member, sentAway bool) {
	var s seat
	switch {
	case sentAway:
		r.seen.Short = r.seen.Short || r.watched[m]
	case r.waiting[m] != nil || r.watched[m] && !r.seen.Last:
		s.since = time.Now()
	}
	id := NodeID(m.proxy)
	r.vacant[id] = append(r.vacant[id], s)
	delete(r.waiting, m)
	delete(r.watched, m)
}

// observe sums up what the canaries have done.
func (r *rollout) observe(now time.Time) (wave.Observation, *ProxyRefusal) {
	if now.Before(r.notBefore) && r.nack == nil {
		return wave.Observation{Reconnecting: true}, nil
	}
	r.collectAnswers(now)
	seen := r.seen
	for id, seats := range r.vacant {
		for _, seat := range seats {
			switch {
			case seat.since.IsZero() && !r.notBefore.IsZero():
				// Who has not returned from our own restart went to another replica.
				r.seen.Short, seen.Short = true, true
				delete(r.vacant, id)
			case !seat.since.IsZero() && (seen.Away == "" || seat.since.Before(seen.AwaySince)):
				seen.Away, seen.AwaySince = id, seat.since
			}
		}
	}
	if r.notBefore, seen.Tally = (time.Time{}), r.tally(); r.nack != nil {
		seen.NACK = r.nack.Proxy
	}
	return seen, r.nack
}

// collectAnswers stops waiting for the canaries that have acknowledged. It
// notes one that refuses without having said so anew, which happens when a
// rollout is tried again and the stream knows better than to resend.
func (s *canaries) collectAnswers(now time.Time) {
	for m, arrival := range s.waiting {
		if m.proxy.View() != m.view.out {
			continue
		}
		if arrival.at.IsZero() {
			arrival.at = now
		}
		status := m.proxy.Status()
		if len(status.Types) == 0 || !m.caughtUp(status, arrival.at) {
			continue
		}
		if status.Refusing() && !arrival.refusedBefore {
			if refusals := m.standingRefusals(status); len(refusals) > 0 {
				s.nack = &ProxyRefusal{NodeID(m.proxy), refusals[0]}
			}
			continue // or else its event is on the way
		}
		delete(s.waiting, m)
	}
}

// fillWave brings each view up to the size of the present wave.
func (c *Controller) fillWave(r *rollout) {
	reason := fmt.Sprintf("rollout: wave %d, for %s", r.Wave, r.target.cause)
	added := 0
	r.concerned, r.seen = 0, wave.Observation{Last: true}
	for _, group := range c.candidates(r) {
		size := c.opts.Waves[r.Wave-1].Of(len(group))
		for i, candidate := range group {
			switch {
			case candidate.canary:
			case i < size:
				r.admit(candidate.member, candidate.refusing)
				c.assign(candidate.member, r.track, reason)
				added++
			default:
				r.seen.Last = false
			}
		}
		r.concerned += len(group)
	}
	if r.seen.Idle = added == 0; added > 0 {
		c.log.Info("wave begun", zap.String("revision", r.Revision), zap.Int("wave", r.Wave), zap.Int("proxies", added))
	}
}

type candidate struct {
	*member
	canary   bool
	refusing bool
	rank     uint64
}

// candidates returns, for each view that r changes, the members that would
// notice, in the order in which waves take them. Only ADS streams qualify:
// the streams of other proxies could not be moved together.
func (c *Controller) candidates(r *rollout) map[Transition][]candidate {
	groups := map[Transition][]candidate{}
	impact := NewImpact(c.stable.config, r.track.config, false)
	for _, m := range c.members {
		transition, reached := impact.On(m.proxy)
		if !reached || !m.proxy.Aggregated() {
			continue
		}
		rank := fnv.New64a()
		_, _ = rank.Write([]byte(m.proxy.Node().GetId())) // a hash never fails
		next := candidate{member: m, canary: r.carries(m), refusing: m.proxy.Status().Refusing()}
		// Canaries come first, and last those that already refuse something, whose answer would prove little.
		if !next.canary {
			next.rank = mix(rank.Sum64())>>1 | 1
		}
		if !next.canary && next.refusing {
			next.rank |= 1 << 63
		}
		groups[transition] = append(groups[transition], next)
	}
	for _, group := range groups {
		slices.SortFunc(group, func(a, b candidate) int {
			return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.proxy.ID(), b.proxy.ID()))
		})
	}
	return groups
}

// mix spreads ids that differ only at their end, as those of one rack do, and
// which FNV leaves side by side.
func mix(hash uint64) uint64 { return hash * 0x9e3779b97f4a7c15 }
