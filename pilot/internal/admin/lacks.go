package admin

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

// A lackFinder finds what proxies ask for and do not get. It lasts for one
// request, and works out each view's share of the answer only once.
type lackFinder struct {
	now     time.Time
	expired []certificate
	views   map[*revision.View]*viewFacts
}

type viewFacts struct {
	withheld map[discovery.Key]string // with the reason
	// unnamed are the withheld listeners and clusters, which a wildcard asks for without naming them.
	unnamed []*discovery.Resource
	// users says which resources refer to a key. It is nil until a proxy misses something.
	users map[discovery.Key][]*discovery.Resource
}

func (s *Server) newLackFinder() *lackFinder {
	f := &lackFinder{now: time.Now(), views: map[*revision.View]*viewFacts{}}
	for _, c := range s.certificatesInService() {
		if c.expired(f.now) {
			f.expired = append(f.expired, c)
		}
	}
	return f
}

func (f *lackFinder) factsOf(view *revision.View) *viewFacts {
	facts := f.views[view]
	if facts == nil {
		facts = &viewFacts{withheld: map[discovery.Key]string{}}
		for _, w := range view.Withheld() {
			facts.withheld[w.Key] = w.Reason
			if w.Key.Type == discovery.Listener || w.Key.Type == discovery.Cluster {
				facts.unnamed = append(facts.unnamed, firstOf(view.Definitions(w.Key), 1)...)
			}
		}
		f.views[view] = facts
	}
	return facts
}

// lacksOf returns a few of the things that a proxy needs and lacks, and then a
// few of the names that only it asks for.
func (f *lackFinder) lacksOf(s stream) []api.Lack {
	if s.Content == nil || s.Content.Problems().HasErrors() {
		return nil // it is not being sent this view, and the view's problems say why
	}
	var needed, unneeded []api.Lack
	note := func(key discovery.Key, kind api.LackKind, reason string) {
		if len(needed) < maxListed {
			needed = append(needed, api.Lack{Ref: s.refTo(key), Kind: kind, Reason: reason, Needed: true})
		}
	}
	for _, c := range f.expired {
		if key := c.resource.Key(); c.resource.Equal(s.Content.Snapshot().Get(key)) && s.isSent(c.resource) {
			note(key, api.LackExpired, c.expiry(f.now))
		}
	}
	facts := f.factsOf(s.Content)
	for _, r := range facts.unnamed {
		if subscription := s.Subscription(r.Key().Type); subscription.Wildcard() && !r.Proxyless() {
			note(r.Key(), api.LackWithheld, facts.withheld[r.Key()])
		}
	}
	for _, t := range s.status.Types {
		for _, name := range t.Missing {
			key := discovery.Key{Type: t.Type, Name: name}
			if s.Content.Snapshot().Get(key) != nil {
				continue // its status is from just before it moved to this view
			}
			if reason, withheld := facts.withheld[key]; withheld {
				note(key, api.LackWithheld, reason)
			} else if user := facts.userOf(key, s); user != nil {
				note(key, api.LackMissing, s.refTo(user.Key()).Describe()+" refers to it, but no source has it")
			} else if len(unneeded) < maxListed {
				unneeded = append(unneeded, api.Lack{Ref: s.refTo(key), Kind: api.LackMissing, Reason: "no source has it for this proxy"})
			}
		}
	}
	return append(needed, unneeded...)
}

// userOf returns a resource that the proxy is sent and that refers to key, or nil.
func (v *viewFacts) userOf(key discovery.Key, s stream) *discovery.Resource {
	if v.users == nil {
		v.users = map[discovery.Key][]*discovery.Resource{}
		for _, t := range discovery.Types() {
			if t.Live() {
				continue
			}
			for r := range s.Content.Snapshot().All(t) {
				for _, ref := range r.References() {
					v.users[ref] = append(v.users[ref], r)
				}
			}
		}
	}
	if i := slices.IndexFunc(v.users[key], s.isSent); i >= 0 {
		return v.users[key][i]
	}
	return nil
}

func (s stream) isSent(r *discovery.Resource) bool {
	return rollout.Covers(s.Subscription(r.Key().Type), r)
}

// groupLacks puts what is needed first, and then the most common.
func groupLacks(streams []*stream) []api.LackGroup {
	groups := map[api.Lack]api.LackGroup{}
	for _, s := range streams {
		for _, lack := range s.lacks {
			group := groups[lack]
			groups[lack] = api.LackGroup{Lack: lack, Count: group.Count + 1, Proxies: withExample(group.Proxies, s.id())}
		}
	}
	return firstOf(slices.SortedFunc(maps.Values(groups), func(a, b api.LackGroup) int {
		if a.Needed != b.Needed {
			if a.Needed {
				return -1
			}
			return 1
		}
		return cmp.Or(b.Count-a.Count, strings.Compare(a.Name, b.Name), strings.Compare(a.Type, b.Type))
	}), maxProblems)
}
