package compile

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/xdspilot/xdspilot/discovery"
)

// A tier is where a resource came from. For one key, the earlier tier wins.
type tier uint8

const (
	written   tier = iota // in a document
	generated             // from a Kubernetes Service or Secret
	kept                  // written once, and still named by an older revision
	standIn               // named by something written; served where nothing else has the key
)

// A rank orders the layers of a scope.
type rank struct {
	tier     tier
	priority int
}

func (r rank) compare(other rank) int {
	return cmp.Or(cmp.Compare(r.tier, other.tier), cmp.Compare(other.priority, r.priority))
}

type layer struct {
	rank
	resources discovery.Snapshot
}

// A placement is a resource in one layer of one scope.
type placement struct {
	*discovery.Resource
	selector *selector
	rank     rank
}

// An edit makes a placement, or takes away whichever has its key.
type edit struct {
	placement
	drop bool
}

// A scope is everything under one selector. It is immutable, and nil is empty.
type scope struct {
	*selector
	layers   []layer // in order of rank; none is empty
	revision string  // stands for the written resources outside the live layer

	// latest is what made this scope of its predecessor, whose own latest is previous. Unlike a
	// comparison of content, it includes resources that only moved within or between documents.
	latest, previous *touched
	// regrouped counts the times that a resource passed to an EnvoyConfig of another name, which
	// can decide a tie though no content changed.
	regrouped int
}

type touched struct {
	keys map[discovery.Type][]discovery.Key
}

func newScope(sel *selector, layers []layer) *scope {
	s := &scope{selector: sel, latest: &touched{}}
	slices.SortFunc(layers, func(a, b layer) int { return a.compare(b.rank) })
	var revision strings.Builder
	for _, l := range layers {
		if !l.resources.Equal(discovery.Snapshot{}) {
			s.layers = append(s.layers, l)
		}
		if l.tier == written && !l.resources.Equal(liveOf(l.resources)) {
			revision.WriteString(strconv.Itoa(l.priority) + ":" + l.resources.Revision() + " ")
		}
	}
	s.revision = revision.String()
	return s
}

func liveOf(s discovery.Snapshot) discovery.Snapshot { return discovery.Snapshot{}.WithLive(s) }

func ofType(t discovery.Type, s discovery.Snapshot) discovery.Snapshot {
	return discovery.Snapshot{}.WithType(t, s)
}

func (s *scope) layer(r rank) discovery.Snapshot {
	if s != nil {
		for i := range s.layers {
			if s.layers[i].rank == r {
				return s.layers[i].resources
			}
		}
	}
	return discovery.Snapshot{}
}

// ranksOf lists the ranks that either scope has.
func ranksOf(scopes ...*scope) []rank {
	var ranks []rank
	for _, s := range scopes {
		if s != nil {
			for i := range s.layers {
				ranks = append(ranks, s.layers[i].rank)
			}
		}
	}
	slices.SortFunc(ranks, rank.compare)
	return slices.Compact(ranks)
}

func (s *scope) has(t discovery.Type) bool {
	return s != nil && slices.ContainsFunc(s.layers, func(l layer) bool { return l.resources.Len(t) > 0 })
}

func (s *scope) names(k discovery.Key) bool { return s.layer(rank{tier: standIn}).Get(k) != nil }

// edited returns s after edits, which all have one selector. Drops come before the rest.
func (s *scope) edited(edits []edit) *scope {
	puts, drops := map[rank][]*discovery.Resource{}, map[rank][]discovery.Key{}
	latest := &touched{keys: map[discovery.Type][]discovery.Key{}}
	ranks, regrouped := ranksOf(s), 0
	for _, e := range edits {
		k := e.Key()
		latest.keys[k.Type] = append(latest.keys[k.Type], k)
		if e.drop {
			drops[e.rank] = append(drops[e.rank], k)
			continue
		}
		puts[e.rank] = append(puts[e.rank], e.Resource)
		if !slices.Contains(ranks, e.rank) {
			ranks = append(ranks, e.rank)
		}
		if !e.selector.isBase() {
			if old := s.layer(e.rank).Get(k); old != nil && groupOf(old) != groupOf(e.Resource) {
				regrouped = 1
			}
		}
	}
	layers := make([]layer, len(ranks))
	for i, r := range ranks {
		layers[i] = layer{r, s.layer(r).Without(drops[r]...).With(puts[r]...)}
	}
	next := newScope(edits[0].selector, layers)
	next.latest = latest
	if s != nil {
		next.previous, next.regrouped = s.latest, s.regrouped+regrouped
	}
	return next
}

// changedKeys yields the keys of type t whose placements may differ between two states of a scope.
func changedKeys(from, to *scope, t discovery.Type) iter.Seq[discovery.Key] {
	return func(yield func(discovery.Key) bool) {
		if from == to {
			return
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
func layerChanges(from, to *scope, r rank, part func(discovery.Snapshot) discovery.Snapshot) iter.Seq2[*discovery.Resource, *discovery.Resource] {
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
