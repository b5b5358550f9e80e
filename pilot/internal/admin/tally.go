package admin

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// A tally is the sums over a survey's rows, which it keeps up as each row comes and goes.
type tally struct {
	states map[api.State]int
	agents map[string]int
	places map[place]int
	noted  map[*row]int // those that are not synced, or that lack something
	summed *summary     // nil after a change
}

// A place is where a stream stands in the rollout.
type place struct {
	view           revision.ViewKey
	revision       string
	canary, synced bool
}

func newTally() tally {
	return tally{states: map[api.State]int{}, agents: map[string]int{}, places: map[place]int{}, noted: map[*row]int{}}
}

// count adds a row with 1, and takes it out with -1.
func (t *tally) count(r *row, n int) {
	s := r.stream
	t.summed = nil
	addTo(t.states, s.state, n)
	addTo(t.agents, r.agent, n)
	if s.Content != nil {
		addTo(t.places, place{s.Content.Key(), s.Revision, s.Canary, s.state == api.Synced}, n)
	}
	if s.state != api.Synced || len(s.lacks) > 0 {
		addTo(t.noted, r, n)
	}
}

func addTo[K comparable](counts map[K]int, key K, n int) {
	if counts[key] += n; counts[key] == 0 {
		delete(counts, key)
	}
}

// A summary is a tally at one moment. Requests share it, so it must not be modified.
type summary struct {
	counts api.Counts
	noted  []*stream // in order of their ids
	nacks  []api.RefusalGroup
	lacks  []api.LackGroup
	agents []api.Agent
	shares func() []api.Share // worked out on demand, since each proxy may have a view of its own
}

func (t *tally) summary() *summary {
	if t.summed != nil {
		return t.summed
	}
	places := maps.Clone(t.places)
	all := &summary{
		counts: countsOf(func(state api.State) int { return t.states[state] }),
		agents: listAgents(maps.Clone(t.agents)),
		shares: sync.OnceValue(func() []api.Share { return listShares(places) }),
	}
	for _, r := range slices.SortedFunc(maps.Keys(t.noted), (*row).compare) {
		all.noted = append(all.noted, r.stream)
	}
	all.nacks, all.lacks, t.summed = groupNACKs(all.noted), groupLacks(all.noted), all
	return all
}

func countsOf(in func(api.State) int) api.Counts {
	c := api.Counts{Synced: in(api.Synced), Pending: in(api.Pending), Stuck: in(api.Stuck), Refusing: in(api.Refusing), Lacking: in(api.Lacking)}
	c.Total = c.Synced + c.Pending + c.Stuck + c.Refusing + c.Lacking
	return c
}

// maxViews is how many views a Status names.
const maxViews = 20

// listShares counts the streams by view and revision. It names the views that have canaries first,
// and then the largest.
func listShares(places map[place]int) (shares []api.Share) {
	canaries, sizes, names := map[revision.ViewKey]int{}, map[revision.ViewKey]int{}, map[revision.ViewKey]string{}
	for at, n := range places {
		if sizes[at.view] += n; at.canary {
			canaries[at.view] = 1
		}
		names[at.view] = at.view.String()
	}
	views := slices.SortedFunc(maps.Keys(names), func(a, b revision.ViewKey) int {
		return cmp.Or(canaries[b]-canaries[a], sizes[b]-sizes[a], strings.Compare(names[a], names[b]))
	})
	for _, view := range views[min(len(views), maxViews):] {
		delete(names, view)
	}

	for at, n := range places {
		i := slices.IndexFunc(shares, func(s api.Share) bool { return s.View == names[at.view] && s.Revision == at.revision })
		if i < 0 {
			i, shares = len(shares), append(shares, api.Share{View: names[at.view], Revision: at.revision})
		}
		if shares[i].Proxies += n; at.synced {
			shares[i].Synced += n
		}
	}
	slices.SortFunc(shares, func(a, b api.Share) int {
		return cmp.Or(strings.Compare(a.View, b.View), strings.Compare(a.Revision, b.Revision))
	})
	return shares
}
