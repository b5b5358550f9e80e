package rollout

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"time"
)

// canaries is the bookkeeping of who is in the waves. A canary that reconnects
// is known by its node id, which several proxies may share.
type canaries struct {
	concerned int  // proxies that the revision changes anything for
	last      bool // the waves have reached all of them

	waiting map[*member]*trial // have yet to acknowledge
	onTrial map[*member]bool   // joined in the present wave
	vacant  map[string][]seat  // by node id
}

type trial struct {
	arrived       time.Time // when it was first seen on its new view
	refusedBefore bool
}

// A seat is kept for a canary that has disconnected.
type seat struct {
	since time.Time // zero if its absence is no cause to halt
}

func newCanaries() canaries {
	return canaries{waiting: map[*member]*trial{}, onTrial: map[*member]bool{}, vacant: map[string][]seat{}}
}

func (s *canaries) admit(m *member, refusing bool) {
	s.waiting[m], s.onTrial[m] = &trial{refusedBefore: refusing}, true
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
// the time, so its absence only counts while the revision is being tried on it.
func (r *rollout) leave(m *member, sentAway bool) {
	var s seat
	switch {
	case sentAway:
		r.repeat = r.repeat || r.onTrial[m]
	case r.waiting[m] != nil || r.onTrial[m] && !r.last:
		s.since = time.Now()
	}
	id := NodeID(m.proxy)
	r.vacant[id] = append(r.vacant[id], s)
	delete(r.waiting, m)
	delete(r.onTrial, m)
}

// settle ends the trial of the present wave.
func (s *canaries) settle() { clear(s.onTrial) }

// dropUnclaimed gives up the seats that nobody is blamed for leaving.
func (s *canaries) dropUnclaimed() (dropped bool) {
	for id, seats := range s.vacant {
		kept := slices.DeleteFunc(seats, func(s seat) bool { return s.since.IsZero() })
		dropped = dropped || len(kept) < len(seats)
		if s.vacant[id] = kept; len(kept) == 0 {
			delete(s.vacant, id)
		}
	}
	return dropped
}

func (s *canaries) longestAway() (id string, since time.Time, found bool) {
	for owner, seats := range s.vacant {
		for _, seat := range seats {
			if !seat.since.IsZero() && (!found || seat.since.Before(since)) {
				id, since, found = owner, seat.since, true
			}
		}
	}
	return id, since, found
}

// collectAnswers stops waiting for the canaries that have acknowledged. It
// returns one that refuses without having said so anew, which happens when a
// rollout is tried again and the stream knows better than to resend.
func (s *canaries) collectAnswers(now time.Time) (*member, *Refusal) {
	for m, trial := range s.waiting {
		if m.proxy.View() != m.view.out {
			continue
		}
		if trial.arrived.IsZero() {
			trial.arrived = now
		}
		status := m.proxy.Status()
		if len(status.Types) == 0 || !m.caughtUp(status, trial.arrived) {
			continue
		}
		if status.Refusing() && !trial.refusedBefore {
			if refusals := m.standingRefusals(status); len(refusals) > 0 {
				return m, refusals[0]
			}
			continue // its event is on the way
		}
		delete(s.waiting, m)
	}
	return nil, nil
}

// fillWave brings each view up to the size of the present wave, and returns
// how many canaries that added.
func (c *Controller) fillWave(r *rollout) (added int) {
	reason := fmt.Sprintf("rollout: wave %d, for %s", r.wave, r.target.cause)
	r.concerned, r.last = 0, true
	for _, group := range c.candidates(r) {
		size := c.opts.Waves[r.wave-1].of(len(group))
		for i, candidate := range group {
			switch {
			case candidate.canary:
			case i < size:
				r.admit(candidate.member, candidate.refusing)
				c.assign(candidate.member, r.track, reason)
				added++
			default:
				r.last = false
			}
		}
		r.concerned += len(group)
	}
	return added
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
		groups[transition] = append(groups[transition], candidate{
			member: m, canary: r.carries(m), rank: mix(rank.Sum64()),
			refusing: m.proxy.Status().Refusing(),
		})
	}
	for _, group := range groups {
		slices.SortFunc(group, func(a, b candidate) int {
			return cmp.Or(
				-compareBool(a.canary, b.canary),
				compareBool(a.refusing, b.refusing), // its answer would prove little
				cmp.Compare(a.rank, b.rank),
				cmp.Compare(a.proxy.ID(), b.proxy.ID()),
			)
		})
	}
	return groups
}

// mix spreads ids that differ only at their end, as those of one rack do, and
// which FNV leaves side by side.
func mix(hash uint64) uint64 { return hash * 0x9e3779b97f4a7c15 }

func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
