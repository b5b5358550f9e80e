package revision

import (
	"cmp"
	"slices"
	"sort"
	"strings"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// pins has the node id, the identity and the cluster that some proxies all have, each empty if they
// may differ in it.
type pins [3]string

func pinsOf(m config.Match) (p pins) {
	for field, patterns := range [...][]string{m.ID, m.Identity, m.Cluster} {
		if len(patterns) > 0 && slices.Min(patterns) == slices.Max(patterns) && !strings.Contains(patterns[0], "*") {
			p[field] = patterns[0]
		}
	}
	return p
}

func (c Client) pins() pins { return pins{c.Node.GetId(), c.Identity, c.Node.GetCluster()} }

// An anchor is the first pin of a selector. One that has none is loose, and has the zero anchor.
type anchor struct {
	field int // counts from 1
	value string
}

func (s *Selector) anchor() anchor {
	for i, value := range s.pins {
		if value != "" {
			return anchor{i + 1, value}
		}
	}
	return anchor{}
}

func (p Placement) anchor() anchor { return p.Selector.anchor() }

func (a anchor) compare(other anchor) int {
	return cmp.Or(cmp.Compare(a.field, other.field), strings.Compare(a.value, other.value))
}

// Selected is a *[Selector], a [Placement], or something that embeds one of those.
type Selected interface {
	comparable
	anchor() anchor
}

// A List has items in the order of the node id, identity or cluster that their selectors ask for.
// So where each proxy has a selector of its own, a search finds the few that concern it.
type List[T Selected] []T

// newList sorts items in place.
func newList[T Selected](items []T) List[T] {
	slices.SortStableFunc(items, func(a, b T) int { return a.anchor().compare(b.anchor()) })
	return items
}

// With adds an item, in place.
func (l List[T]) With(item T) List[T] { return slices.Insert(l, l.end(item.anchor()), item) }

// Without removes an item that l has, in place. That is quickest for the one that was added last.
func (l List[T]) Without(item T) List[T] {
	i := l.end(item.anchor()) - 1
	for l[i] != item {
		i--
	}
	return slices.Delete(l, i, i+1)
}

// For returns the items that the proxies of a group may get: all whose selectors it sees, and some others.
func (l List[T]) For(g Group) List[T] { return l.search(g.pins, false) }

// Wider returns the items that may be for every proxy that s selects: all that are, and some others.
func (l List[T]) Wider(s *Selector) List[T] { return l.search(s.pins, false) }

// Near returns the items that may have a proxy in common with s: all that do, and some others.
func (l List[T]) Near(s *Selector) List[T] { return l.search(s.pins, true) }

// search returns the loose items, and those anchored at one of the pins. With anyValue, a pin that is
// empty fits every value.
func (l List[T]) search(p pins, anyValue bool) List[T] {
	if len(l) == 0 || l[len(l)-1].anchor().field == 0 || anyValue && p == (pins{}) {
		return l
	}
	found := slices.Clip(l[:l.end(anchor{})])
	for i, value := range p {
		at := anchor{i + 1, value}
		if from := l.start(at); value != "" {
			found = append(found, l[from:l.end(at)]...)
		} else if anyValue {
			found = append(found, l[from:l.start(anchor{field: at.field + 1})]...)
		}
	}
	return found
}

func (l List[T]) start(a anchor) int {
	return sort.Search(len(l), func(i int) bool { return l[i].anchor().compare(a) >= 0 })
}

func (l List[T]) end(a anchor) int {
	return sort.Search(len(l), func(i int) bool { return l[i].anchor().compare(a) > 0 })
}
