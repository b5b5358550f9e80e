package admin

import (
	"cmp"
	"slices"
	"strings"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// A summary is all streams at one moment. Requests share it, so it must not be modified.
type summary struct {
	streams []*stream // problems first, and then by id
	noted   []*stream // those of them that are not synced, or that lack something
	counts  api.Counts
	nacks   []api.RefusalGroup
	lacks   []api.LackGroup
	agents  []api.Agent
	shares  []api.Share
}

// summarize takes the rows in order of their ids.
func summarize(rows []*row) *summary {
	all := &summary{streams: make([]*stream, 0, len(rows))}
	agents := map[string]int{}
	for _, r := range rows {
		agents[r.agent]++
		all.counts.Add(r.stream.state)
	}
	for _, state := range api.States() {
		for _, r := range rows {
			if s := r.stream; s.state == state {
				if all.streams = append(all.streams, s); state != api.Synced || len(s.lacks) > 0 {
					all.noted = append(all.noted, s)
				}
			}
		}
	}
	all.nacks, all.lacks, all.agents, all.shares = groupNACKs(all.noted), groupLacks(all.noted), listAgents(agents), countShares(all.streams)
	return all
}

// maxViews is how many views a Status names.
const maxViews = 20

// countShares counts the streams by view and revision. It names the views that have canaries first,
// and then the largest.
func countShares(streams []*stream) []api.Share {
	type place struct {
		view     revision.ViewKey
		revision string
	}
	places, canaries, sizes := map[place]*api.Share{}, map[revision.ViewKey]int{}, map[revision.ViewKey]int{}
	for _, s := range streams {
		if s.Content == nil {
			continue
		}
		at := place{s.Content.Key(), s.Revision}
		share := places[at]
		if share == nil {
			share = &api.Share{Revision: s.Revision}
			if places[at] = share; s.Canary {
				canaries[at.view] = 1
			}
		}
		if share.Proxies++; s.state == api.Synced {
			share.Synced++
		}
	}
	var views []revision.ViewKey
	for at, share := range places {
		if sizes[at.view] == 0 {
			views = append(views, at.view)
		}
		sizes[at.view] += share.Proxies
	}
	names := make(map[revision.ViewKey]string, len(views))
	for _, view := range views {
		names[view] = view.String()
	}
	slices.SortFunc(views, func(a, b revision.ViewKey) int {
		return cmp.Or(canaries[b]-canaries[a], sizes[b]-sizes[a], strings.Compare(names[a], names[b]))
	})
	for _, view := range views[min(len(views), maxViews):] {
		delete(names, view)
	}

	var shares []api.Share
	for at, share := range places {
		share.View = names[at.view]
		if i := slices.IndexFunc(shares, func(s api.Share) bool { return s.View == share.View && s.Revision == share.Revision }); i >= 0 {
			shares[i].Proxies += share.Proxies
			shares[i].Synced += share.Synced
		} else {
			shares = append(shares, *share)
		}
	}
	slices.SortFunc(shares, func(a, b api.Share) int {
		return cmp.Or(strings.Compare(a.View, b.View), strings.Compare(a.Revision, b.Revision))
	})
	return shares
}
