package gate

import (
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// An index finds the entries that define a key, that refer to it, or that take an address or
// make a claim. It has the accepted entries, and during a trial the candidates in place of theirs.
type index struct {
	providers multimap[discovery.Key]
	referrers multimap[discovery.Key]
	listeners multimap[string]
	claimants multimap[string]
	hosts     multimap[discovery.Key] // by their route configuration
	patches   multimap[discovery.Key] // by their target
	patched   map[discovery.Key]*patching
	stale     map[discovery.Key]bool // what patched has for them is out of date; see [Gate.repatch]
	counts    map[discovery.Type]int // of definitions
	dialled   int                    // listeners for gRPC clients
}

type multimap[K comparable] map[K]revision.List[*entry]

// list puts e under k, or takes it from there.
func (m multimap[K]) list(k K, e *entry, listed bool) {
	switch entries := m[k]; {
	case listed:
		m[k] = entries.With(e)
	case len(entries) > 1:
		m[k] = entries.Without(e)
	default:
		delete(m, k)
	}
}

func newIndex() *index {
	return &index{
		providers: multimap[discovery.Key]{}, referrers: multimap[discovery.Key]{},
		listeners: multimap[string]{}, claimants: multimap[string]{}, counts: map[discovery.Type]int{},
		hosts: multimap[discovery.Key]{}, patches: multimap[discovery.Key]{},
		patched: map[discovery.Key]*patching{}, stale: map[discovery.Key]bool{},
	}
}

func (x *index) swap(out, in []*entry) {
	for _, e := range slices.Backward(out) {
		x.list(e, false)
	}
	for _, e := range in {
		x.list(e, true)
	}
}

func (x *index) list(e *entry, listed bool) {
	if e.key.Type == discovery.VirtualHost {
		x.hosts.list(check.RoutesOf(e.key.Name), e, listed)
	}
	for _, k := range e.references() {
		x.referrers.list(k, e, listed)
	}
	for _, address := range e.addresses {
		x.listeners.list(address, e, listed)
	}
	for _, claim := range e.claims {
		x.claimants.list(claim.Name, e, listed)
	}
	if e.result != nil {
		return
	}
	if e.isPatch() {
		x.patches.list(e.target, e, listed)
	}
	x.providers.list(e.key, e, listed)
	x.outdate(e.subject())
	step := -1
	if listed {
		step = 1
	}
	if x.counts[e.key.Type] += step; e.dialled {
		x.dialled += step
	}
}

// outdate notes that the definitions or the patches of k have changed.
func (x *index) outdate(k discovery.Key) {
	if x.patches[k] != nil || x.patched[k] != nil {
		x.stale[k] = true
	}
}

// versions returns the definitions of k, and what patches make of them, that may have a proxy in
// common with s.
func (x *index) versions(k discovery.Key, s *revision.Selector) []*entry {
	return append(slices.Clip(x.providers[k].Near(s)), x.patched[k].all().Near(s)...)
}

// defines reports whether k is written for all the proxies that sel selects.
func (x *index) defines(k discovery.Key, sel *revision.Selector) bool {
	return slices.ContainsFunc(x.providers[k].Wider(sel), func(e *entry) bool { return sel.Implies(e.Selector) })
}

// winner returns the entry served under k to a group of proxies.
func (x *index) winner(k discovery.Key, g revision.Group) *entry {
	var best *entry
	for _, e := range x.providers[k].For(g) {
		if e.Resource != nil && g.Sees(e.Selector) && (best == nil || e.Compare(best.Placement) < 0) {
			best = e
		}
	}
	definition, steps := best, 0
	for _, e := range x.patched[k].all().For(g) {
		if e.result.definition == definition && e.result.steps > steps && g.Sees(e.Selector) {
			best, steps = e, e.result.steps
		}
	}
	return best
}

// meet returns a group of proxies that would get both entries. Where neither selector implies the
// other, only connected proxies can show that, and connected returns those that a selector selects.
func (x *index) meet(a, b *entry, connected func(*revision.Selector) []revision.Group) (revision.Group, bool) {
	var groups []revision.Group
	switch {
	case a.Selector.Implies(b.Selector):
		groups = []revision.Group{a.Selector.Group()}
	case b.Selector.Implies(a.Selector):
		groups = []revision.Group{b.Selector.Group()}
	case connected != nil:
		groups = connected(a.Selector)
	}
	for _, g := range groups {
		if g.Sees(b.Selector) && x.winner(a.key, g) == a && x.winner(b.key, g) == b {
			return g, true
		}
	}
	return revision.Group{}, false
}
