package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// Endpoints never go through the store, so replicas compare digests of them. In a busy
// fleet one digest of all would never stand still for long enough. So resources are
// spread over several, and the quiet ones show a lasting difference.

type digests [16]uint32

// live stands for a replica's endpoints and secrets.
type live struct {
	Endpoints digests `json:"endpoints"`
	Secrets   digests `json:"secrets"`
}

// follow takes the digests of one config, which may be nil, to those of another: of its secrets, or
// with any other type of its endpoints.
func (d *digests) follow(from, to *revision.Config, t discovery.Type) {
	types := []discovery.Type{discovery.Endpoint, discovery.LocalityEndpoint}
	if t == discovery.Secret {
		types = []discovery.Type{t}
	}
	for _, t := range types {
		for before, after := range from.EntriesChanged(to, t) {
			d[wave.Rank(cmp.Or(before.Resource, after.Resource).Key().Name)>>60] += hashOfEntry(after) - hashOfEntry(before)
		}
	}
}

func hashOfEntry(e revision.Entry) uint32 {
	if e.Resource == nil {
		return 0
	}
	return uint32(wave.Rank(e.Selector+"\n"+e.Resource.Version()) >> 32)
}

// LiveDigest stands for a config's secrets, or with any other type for its endpoints.
func LiveDigest(config *revision.Config, t discovery.Type) string {
	var d digests
	d.follow(nil, config, t)
	return hashOf(fmt.Append(nil, d))[:12]
}

// A digester follows a config at the cost of its changes.
type digester struct {
	config *revision.Config
	at     time.Time
	live   live
}

// of gives a new answer at most once a heartbeat.
func (d *digester) of(config *revision.Config) live {
	if config != d.config && time.Since(d.at) >= heartbeat-newsGap {
		d.live.Endpoints.follow(d.config, config, discovery.Endpoint)
		d.live.Secrets.follow(d.config, config, discovery.Secret)
		d.config, d.at = config, time.Now()
	}
	return d.live
}

// drift holds the differences between replicas that have not gone away yet.
type drift map[difference]gap

type difference struct {
	replica, what string
	part          int
}

// A gap is two values that differ, and since when each has stood while they did.
type gap struct {
	values [2]any
	since  [2]time.Time
}

// compared returns the differences that still stand. Sources are compared with the fleet's
// latest revision, and the rest with this replica's if the sources are the same.
func (d drift) compared(own report, all []report, latest string, now time.Time) drift {
	next := drift{}
	note := func(at difference, values ...any) {
		if values[0] == values[1] {
			return
		}
		g := d[at]
		for i, value := range values {
			if g.values[i] != value {
				g.values[i], g.since[i] = value, now
			}
		}
		next[at] = g
	}
	for _, m := range all {
		note(difference{m.Name, "sources", 0}, m.Read, latest)
		if m.Read != own.Read || m.Seen.IsZero() || own.Joined.IsZero() {
			continue
		}
		for i := range m.Live.Endpoints {
			note(difference{m.Name, "endpoints", i}, m.Live.Endpoints[i], own.Live.Endpoints[i])
			note(difference{m.Name, "secrets", i}, m.Live.Secrets[i], own.Live.Secrets[i])
		}
	}
	return next
}

// lasting lists what has differed on a replica for a time, in which one side or both stood still.
func (d drift) lasting(replica string, limit time.Duration) (what []string) {
	for at, g := range d {
		if at.replica == replica && max(time.Since(g.since[0]), time.Since(g.since[1])) >= limit {
			what = append(what, at.what)
		}
	}
	slices.Sort(what)
	return slices.Compact(what)
}
