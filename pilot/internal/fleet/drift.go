package fleet

import (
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

func liveOf(config *revision.Config) (l live) {
	for entry := range config.All() {
		key, into := entry.Resource.Key(), &l.Endpoints
		if key.Type == discovery.Secret {
			into = &l.Secrets
		}
		if key.Type.Live() {
			into[wave.Rank(key.Name)>>60] += uint32(wave.Rank(entry.Selector+"\n"+entry.Resource.Version()) >> 32)
		}
	}
	return l
}

// LiveDigest stands for a config's secrets, or with any other type for its endpoints.
func LiveDigest(config *revision.Config, t discovery.Type) string {
	l := liveOf(config)
	if t == discovery.Secret {
		return hashOf(fmt.Append(nil, l.Secrets))[:12]
	}
	return hashOf(fmt.Append(nil, l.Endpoints))[:12]
}

// A digester visits every resource at most once a heartbeat.
type digester struct {
	config *revision.Config
	at     time.Time
	live   live
}

func (d *digester) of(config *revision.Config) live {
	if config != d.config && time.Since(d.at) >= heartbeat-newsGap {
		*d = digester{config, time.Now(), liveOf(config)}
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
