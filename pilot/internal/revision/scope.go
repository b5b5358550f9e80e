package revision

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/xdspilot/xdspilot/discovery"
)

type layer struct {
	Rank
	resources discovery.Snapshot
}

// A scope is everything under one selector. It is immutable, and nil is empty.
type scope struct {
	*Selector
	layers   []layer // in order of rank; none is empty
	revision string  // the ID, with hashes of the patches and of what is written outside the live layer, if any
	patches  *patchSet

	// latest has the keys that were edited to make this scope. Unlike a comparison of content, it
	// includes resources that only moved within or between documents. previous is the latest of the
	// scope before, by which a view can tell that it is exactly one edit behind.
	latest, previous *touched
	// regrouped counts the times that a resource passed to an EnvoyConfig of another name, which
	// can decide a tie though no content changed.
	regrouped int
}

type touched struct {
	keys map[discovery.Type][]discovery.Key
}

func newScope(sel *Selector, layers []layer) *scope {
	s := &scope{Selector: sel, latest: &touched{}}
	slices.SortFunc(layers, func(a, b layer) int { return a.compare(b.Rank) })
	var revision strings.Builder
	for _, l := range layers {
		if !l.resources.Equal(discovery.Snapshot{}) {
			s.layers = append(s.layers, l)
		}
		if l.Tier == Written && !l.resources.Equal(liveOf(l.resources)) {
			revision.WriteString(strconv.Itoa(l.Priority) + ":" + l.resources.Revision() + " ")
		} else if l.Tier == Patching && l.resources.Len(discovery.Runtime) > 0 {
			revision.WriteString("patches " + strconv.Itoa(l.Priority) + ":" + l.resources.Revision() + " ")
		}
	}
	if revision.Len() > 0 {
		s.revision = sel.ID + "\n" + revision.String() + "\n"
	}
	return s
}

func (s *scope) needless() bool { return len(s.layers) == 0 && !s.IsBase() }

func liveOf(s discovery.Snapshot) discovery.Snapshot { return discovery.Snapshot{}.WithLive(s) }

func ofType(t discovery.Type, s discovery.Snapshot) discovery.Snapshot {
	return discovery.Snapshot{}.WithType(t, s)
}

func (s *scope) layer(r Rank) discovery.Snapshot {
	if s != nil {
		for i := range s.layers {
			if s.layers[i].Rank == r {
				return s.layers[i].resources
			}
		}
	}
	return discovery.Snapshot{}
}

// written returns the definition of k that has the highest priority, or nil.
func (s *scope) written(k discovery.Key) *discovery.Resource {
	for _, r := range ranksOf(s) {
		if found := s.layer(r).Get(k); found != nil && r.Tier == Written {
			return found
		}
	}
	return nil
}

// ranksOf lists the ranks that either scope has.
func ranksOf(scopes ...*scope) []Rank {
	var ranks []Rank
	for _, s := range scopes {
		if s != nil {
			for i := range s.layers {
				ranks = append(ranks, s.layers[i].Rank)
			}
		}
	}
	slices.SortFunc(ranks, Rank.compare)
	return slices.Compact(ranks)
}

func (s *scope) has(t discovery.Type) bool {
	return s != nil && (s.patches != nil && s.patches.types[t] || slices.ContainsFunc(s.layers, func(l layer) bool { return l.resources.Len(t) > 0 }))
}

// names reports whether something written in s refers to k.
func (s *scope) names(k discovery.Key) bool { return s.layer(Rank{Tier: StandIn}).Get(k) != nil }

// edited returns s after edits, which all have one selector. Drops come before the rest.
func (s *scope) edited(edits []Edit) *scope {
	puts, drops := map[Rank][]*discovery.Resource{}, map[Rank][]discovery.Key{}
	latest := &touched{keys: map[discovery.Type][]discovery.Key{}}
	ranks, regrouped := ranksOf(s), 0
	for _, e := range edits {
		k := e.Key()
		latest.keys[k.Type] = append(latest.keys[k.Type], k)
		if e.Drop {
			drops[e.Rank] = append(drops[e.Rank], k)
			continue
		}
		puts[e.Rank] = append(puts[e.Rank], e.Resource)
		if !slices.Contains(ranks, e.Rank) {
			ranks = append(ranks, e.Rank)
		}
		if !e.Selector.IsBase() {
			if old := s.layer(e.Rank).Get(k); old != nil && groupOf(old) != groupOf(e.Resource) {
				regrouped = 1
			}
		}
	}
	layers := make([]layer, len(ranks))
	for i, r := range ranks {
		layers[i] = layer{r, s.layer(r).Without(drops[r]...).With(puts[r]...)}
	}
	next := newScope(edits[0].Selector, layers)
	if s != nil && len(s.layers) > 0 { // otherwise a comparison finds the same keys
		next.latest = latest
	}
	if s != nil {
		next.previous, next.regrouped, next.patches = s.latest, s.regrouped+regrouped, s.patches
	}
	if slices.ContainsFunc(edits, func(e Edit) bool { return e.Rank.Tier == Patching }) {
		next.patches = patchesIn(next)
	}
	return next
}

// changedKeys yields the keys of type t whose placements or patches may differ between two states of a scope.
func changedKeys(from, to *scope, t discovery.Type) iter.Seq[discovery.Key] {
	return func(yield func(discovery.Key) bool) {
		if from == to {
			return
		}
		if from == nil || to == nil || from.patches != to.patches {
			for _, k := range targetsIn([]*scope{from, to}) {
				if k.Type == t && !yield(k) {
					return
				}
			}
		}
		if from != nil && to != nil && to.previous == from.latest && to.latest.keys != nil {
			slices.Values(to.latest.keys[t])(yield)
			return
		}
		for _, r := range ranksOf(from, to) {
			for before, after := range layerChanges(from, to, r, func(s discovery.Snapshot) discovery.Snapshot { return ofType(t, s) }) {
				if !yield(cmp.Or(after, before).Key()) {
					return
				}
			}
		}
	}
}

// layerChanges compares a part of one layer between two states of a scope. If a resource has been
// regrouped since, it yields the unchanged ones too.
func layerChanges(from, to *scope, r Rank, part func(discovery.Snapshot) discovery.Snapshot) iter.Seq2[*discovery.Resource, *discovery.Resource] {
	before, after := part(from.layer(r)), part(to.layer(r))
	if from == nil || to == nil || from.regrouped == to.regrouped {
		return before.Changes(after)
	}
	return func(yield func(_, _ *discovery.Resource) bool) {
		for old, now := range before.Changes(after) {
			if now == nil && !yield(old, nil) {
				return
			}
		}
		for _, now := range (discovery.Snapshot{}).Changes(after) {
			if !yield(before.Get(now.Key()), now) {
				return
			}
		}
	}
}
