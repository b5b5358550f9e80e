package wave

import (
	"cmp"
	"hash/fnv"
	"maps"
	"math"
	"math/bits"
	"slices"
	"time"
)

// A wave names a few canaries of each group, and takes any more by their rank. So
// its state stays small in any fleet, and every replica can tell who is a canary,
// also when one has just moved over from another.

// MaxGroups is how many groups get canaries of their own. With more, all proxies
// count as the one group [Everyone].
const MaxGroups = 128

// Everyone is the name of the group that has all proxies.
const Everyone = ""

// Named returns how many canaries a wave names in each of so many groups.
func Named(groups int) int { return min(32, 2*MaxGroups/max(groups, 1)) }

// A Canary is a seat for one proxy.
type Canary struct {
	Seat  int    `json:"seat"`
	ID    string `json:"id"`
	Group string `json:"group,omitempty"`
	// Replica is set if several proxies have this node id. The seat is then on that replica only.
	Replica string    `json:"replica,omitempty"`
	Wave    int       `json:"wave"`
	Away    time.Time `json:"away,omitzero"` // since when it has been missed
}

// A Share makes canaries of the proxies of a group that its wave selects, up to a rank.
type Share struct {
	Group string `json:"group,omitempty"`
	Wave  int    `json:"wave"`
	UpTo  uint64 `json:"upTo,string"`
}

// A Group is the concerned proxies that a wave selects among those with one view.
type Group struct {
	Size     int         `json:"size"`
	Canaries int         `json:"canaries,omitempty"`
	Next     []Applicant `json:"next,omitempty"` // the first few of the others
}

// An Applicant is a proxy that could become a canary.
type Applicant struct {
	ID string `json:"id"`
	// Troubled says that it already refuses something, so its answer would prove little.
	Troubled bool `json:"troubled,omitempty"`

	replica string
}

// Compare gives the order in which waves take applicants.
func (a Applicant) Compare(b Applicant) int {
	switch {
	case a.Troubled == b.Troubled:
		return cmp.Compare(Rank(a.ID), Rank(b.ID))
	case a.Troubled:
		return 1
	}
	return -1
}

// Rank places a node id among all others, evenly and for good. The lowest go first.
func Rank(id string) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(id)) // a hash never fails
	// FNV leaves ids that differ only at their end, as those of one rack do, side by side.
	return hash.Sum64() * 0x9e3779b97f4a7c15
}

// Upcoming returns the wave that will add the next canaries.
func (s State) Upcoming() Wave { return s.Plan[s.upcoming()-1] }

func (s State) upcoming() int {
	if s.Short {
		return s.Wave
	}
	return min(s.Wave+1, len(s.Plan))
}

// CanaryIDs returns the node ids of the named canaries.
func (s State) CanaryIDs() (ids []string) {
	for _, c := range s.Canaries {
		ids = append(ids, c.ID)
	}
	return ids
}

// withAbsences notes which canaries of the present wave are away. Those of earlier
// waves may leave, since fleets shrink all the time. One that stays away although
// it was sent away, or lost its replica, gives up its seat.
func (s State) withAbsences(sum sum, grace time.Duration, now time.Time) State {
	var kept []Canary
	for _, c := range s.Canaries {
		switch {
		case c.Wave < s.Wave || slices.Contains(sum.present, c.Seat):
			c.Away = time.Time{}
		case c.Away.IsZero():
			c.Away = now
		case now.Sub(c.Away) >= grace && !slices.Contains(sum.left, c.Seat):
			s.Short, s.Round = true, sum.round+1
			continue
		}
		kept = append(kept, c)
	}
	s.Canaries = kept
	return s
}

// grown returns s with the canaries of the upcoming wave.
func (s State) grown(sum sum, now time.Time) State {
	wave, refill := s.Upcoming(), s.Short
	s.Wave, s.Round, s.Short, s.Promoted = s.upcoming(), s.Round+1, false, false
	s.Canaries, s.Shares = slices.Clip(s.Canaries), slices.Clip(s.Shares)

	groups, added, named := sum.groups(), 0, 0
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		g := groups[name]
		size := wave.of(g.Size)
		needed := max(size-g.Canaries, 0)
		added += needed
		slices.SortStableFunc(g.Next, Applicant.Compare)
		chosen := g.Next[:min(needed, len(g.Next), Named(len(groups)))]
		for _, a := range chosen {
			canary := Canary{Seat: s.Round*seatsPerRound + named, ID: a.ID, Group: name, Wave: s.Wave}
			if count(g.Next, a.ID) > 1 {
				canary.Replica = a.replica
			}
			s.Canaries, named = append(s.Canaries, canary), named+1
		}
		if needed > len(chosen) {
			s.Shares = append(s.Shares, Share{Group: name, Wave: s.Wave, UpTo: fraction(size, g.Size)})
		}
	}

	s.Last = s.Wave == len(s.Plan) || sum.Reached+added >= sum.Concerned
	s.Idle, s.NextWave = added == 0 && !refill, time.Time{}
	if s.Idle {
		s.NextWave = now
	} else {
		s.Began = now
	}
	return s
}

// seatsPerRound is more than a round can name, so that no number is given twice.
const seatsPerRound = 1000

func count(applicants []Applicant, id string) (n int) {
	for _, a := range applicants {
		if a.ID == id {
			n++
		}
	}
	return n
}

// fraction returns the rank below which part of every whole lie.
func fraction(part, whole int) uint64 {
	if part >= whole {
		return math.MaxUint64
	}
	rank, _ := bits.Div64(uint64(part), 0, uint64(whole))
	return rank
}

// groups joins the replicas' groups.
func (s sum) groups() map[string]Group {
	names := map[string]bool{}
	for _, r := range s.reports {
		for name := range r.Groups {
			names[name] = true
		}
	}
	joined := map[string]Group{}
	for _, r := range s.reports {
		for _, name := range slices.Sorted(maps.Keys(r.Groups)) {
			part := r.Groups[name]
			if names[Everyone] || len(names) > MaxGroups {
				name = Everyone
			}
			g := joined[name]
			g.Size, g.Canaries = g.Size+part.Size, g.Canaries+part.Canaries
			for _, a := range part.Next {
				a.replica = r.Replica
				g.Next = append(g.Next, a)
			}
			joined[name] = g
		}
	}
	return joined
}
