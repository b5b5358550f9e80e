package rollout

import (
	"slices"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// An entry is a revision, and what this replica's proxies have made of it.
type entry struct {
	name          string
	config        *revision.Config // as the last order had it
	proven, unfit bool
	announced     bool                // Options.Changed was called for an acceptance of it
	verdicts      map[string]*verdict // by Config.Peers

	live, liveFrom, liveOf *revision.Config // the last result of withLive, and its two inputs
}

// A verdict is what proxies made of one view's content. Revisions that leave
// a view as it was share its verdict.
type verdict struct {
	accepted int
	refused  bool
}

func (e *entry) verdictOn(peers string) *verdict {
	if e.verdicts[peers] == nil {
		e.verdicts[peers] = &verdict{}
	}
	return e.verdicts[peers]
}

// withLive returns the revision with today's endpoints and secrets.
func (e *entry) withLive(today *revision.Config) *revision.Config {
	if e.liveOf != e.config {
		e.live, e.liveOf, e.liveFrom = e.config, e.config, nil
	}
	if e.liveFrom != today {
		e.live, e.liveFrom = e.live.WithLive(today), today
	}
	return e.live
}

// A history is a list of distinct revisions, newest first.
type history []*entry

func restoreHistory(saved map[string]Answers) (h history) {
	for name, answers := range saved {
		e := &entry{name: name, verdicts: map[string]*verdict{}}
		for _, peers := range answers.AcceptedBy {
			e.verdictOn(peers).accepted = 1
		}
		for _, peers := range answers.RefusedBy {
			e.verdictOn(peers).refused = true
		}
		h = append(h, e)
	}
	return h
}

// updated returns the history of revisions, with the verdicts that h has on them.
func (h history) updated(revisions []Revision) history {
	next := make(history, len(revisions))
	for i, r := range revisions {
		if next[i] = h.named(r.Name); next[i] == nil {
			next[i] = &entry{name: r.Name, verdicts: map[string]*verdict{}}
		}
		next[i].config, next[i].proven, next[i].unfit = r.Config, r.Proven, r.Unfit
	}
	return next
}

func (h history) named(name string) *entry {
	if i := slices.IndexFunc(h, func(e *entry) bool { return e.name == name }); i >= 0 {
		return h[i]
	}
	return nil
}

// before returns the revisions older than e.
func (h history) before(e *entry) history {
	return h[slices.Index(h, e)+1:]
}

// A Standing is what proxies have made of a revision. It is part of a stored format.
type Standing struct {
	Accepted bool `json:"accepted,omitempty"`
	Refused  bool `json:"refused,omitempty"`
	// Rejected says that some view of it was refused, and accepted by no one.
	Rejected bool `json:"rejected,omitempty"`
}

// Standings returns what this replica's proxies have made of each revision that any has answered.
func (c *Controller) Standings() map[string]Standing {
	c.mu.Lock()
	defer c.unlock()
	all, searching := map[string]Standing{}, c.mayHaveRefusal
	c.mayHaveRefusal = false
	for _, e := range c.history {
		var s Standing
		for _, v := range e.verdicts {
			s = Standing{s.Accepted || v.accepted > 0, s.Refused || v.refused, s.Rejected || v.refused && v.accepted == 0}
			if s.Accepted && !searching {
				break
			}
		}
		if c.mayHaveRefusal = c.mayHaveRefusal || s.Refused; s != (Standing{}) {
			all[e.name] = s
		}
	}
	return all
}

// Answers names the views of a revision that were accepted and refused. It is part of a stored format.
type Answers struct {
	AcceptedBy []string `json:"accepted,omitempty"`
	RefusedBy  []string `json:"refused,omitempty"`
}

// maxSavedViews bounds the answers that each save writes. With more views, a restarted replica
// goes by [Revision.Proven], as a new one does.
const maxSavedViews = 256

// Answers returns what fallbacks need after a restart, by revision. An acceptance
// that revisions share is listed for the newest only.
func (c *Controller) Answers() map[string]Answers {
	c.mu.RLock()
	defer c.mu.RUnlock()
	all, listed := map[string]Answers{}, map[*verdict]bool{}
	for _, e := range c.history {
		if len(e.verdicts) > maxSavedViews {
			continue
		}
		var a Answers
		for peers, v := range e.verdicts {
			if v.accepted > 0 && !listed[v] {
				a.AcceptedBy, listed[v] = append(a.AcceptedBy, peers), true
			}
			if v.refused {
				a.RefusedBy = append(a.RefusedBy, peers)
			}
		}
		all[e.name] = a
	}
	return all
}
