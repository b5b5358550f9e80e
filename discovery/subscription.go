package discovery

import (
	"iter"
	"slices"
	"strings"
)

// fewNames is the largest subscription for which looking up each name is cheaper than
// going through the shared cache.
const fewNames = 64

// A Subscription is what a proxy has asked for of one type.
type Subscription struct {
	typ      Type
	names    *names // without "*"
	wildcard bool
}

// listed turns a SotW list of names into a subscription. For clusters, listeners and
// scopes an empty list means everything, until the proxy has named anything.
func listed(t Type, list *names, hasNamed bool) Subscription {
	if list.has(wildcardName) {
		return Subscription{t, list.minus(newNames(wildcardName)), true}
	}
	return Subscription{t, list, list == nil && t.fullState() && !hasNamed}
}

// Wildcard reports whether the proxy asked for everything of the type.
func (s Subscription) Wildcard() bool { return s.wildcard }

// Names yields the names that the proxy asked for, in order.
func (s Subscription) Names() iter.Seq[string] { return slices.Values(s.names.list()) }

// Has reports whether the proxy asked for name, by itself or by the wildcard.
func (s Subscription) Has(name string) bool { return s.wildcard || s.names.has(name) }

// literal reports whether the subscription covers its names and nothing else.
func (s Subscription) literal() bool {
	return !s.wildcard && s.typ != VirtualHost && s.typ != LocalityEndpoint
}

// narrow reports whether the subscription is a short list of plain names. Its stream is
// then indexed by those names, and keeps no reference to the whole set.
func (s Subscription) narrow() bool { return s.literal() && s.names.len() <= fewNames }

// covers reports whether a change to r may concern the subscription.
func (s Subscription) covers(r *Resource) bool {
	switch {
	case s.wildcard && !r.proxyless:
		return true
	case s.typ == LocalityEndpoint:
		return s.names.has(r.key.Name) || s.names.has(collectionOf(r.key.Name))
	case s.typ == VirtualHost: // asked for by host name, so any of them may be the match
		return true
	}
	return s.names.has(r.key.Name)
}

// collectionOf returns the glob that a proxy uses to ask for name and its siblings.
func collectionOf(name string) string {
	path, params, hasParams := strings.Cut(name, "?")
	glob := path[:strings.LastIndexByte(path, '/')+1] + wildcardName
	if hasParams {
		return glob + "?" + params
	}
	return glob
}

func (s Subscription) digest() digest { return s.names.digest().then(digestOfFlag(s.wildcard)) }

// A selection is the part of a set that a subscription covers.
type selection struct {
	*set
	of     Subscription
	from   digest
	source *set // what it was picked from, for follow; nil if the subscription is narrow
}

// update returns the selection that sub makes of source.
func (prev selection) update(c *cache, sub Subscription, source *set) selection {
	if prev.of == sub && prev.from == source.digest() {
		return prev
	}
	next := selection{of: sub, from: source.digest()}
	switch {
	case sub.typ == VirtualHost:
		next.set = cached(c, opPick.on(next.from, sub.digest(), digestOfNumber(sub.typ)), func() (*set, int) {
			return resolveVirtualHosts(source, prev.source, sub), editCost(sub.names.len())
		})
	case prev.of == sub && prev.source != nil && source != nil && !sub.wildcard:
		next.set = cached(c, opPick.on(next.from, sub.digest()), func() (*set, int) { return prev.follow(source) })
	default:
		next.set = sub.pick(c, source)
	}
	if !sub.narrow() {
		next.source = source
	}
	return next
}

// follow updates a selection from the changes in its source, which is cheaper than
// picking anew. It also returns a size for the cache.
func (prev selection) follow(source *set) (*set, int) {
	var edits []edit
	for before, after := range prev.source.changes(source) {
		if after == nil {
			edits = append(edits, edit{before, true})
		} else if prev.of.covers(after) {
			edits = append(edits, edit{after, false})
		}
	}
	if picked := prev.edited(edits); !picked.equal(source) {
		return picked, editCost(len(edits))
	}
	return source, 0
}

// pick returns the resources of source that s covers.
func (s Subscription) pick(c *cache, source *set) *set {
	switch {
	case source == nil || s.wildcard && source.proxyless == 0:
		return source
	case s.narrow():
		return source.subset(s.named(source))
	}
	return cached(c, opPick.on(source.sum, s.digest()), func() (*set, int) {
		if !s.wildcard && !s.literal() {
			picked := source.filter(s.covers)
			return picked, editCost(picked.len())
		}
		found := s.named(source)
		if s.wildcard {
			for r := range source.within(func(branch *set) bool { return branch.proxyless < branch.count }) {
				if !r.proxyless {
					found = append(found, r)
				}
			}
		}
		return source.subset(found), editCost(len(found))
	})
}

func (s Subscription) named(source *set) []*Resource {
	var found []*Resource
	for _, name := range s.names.list() {
		if r := source.get(name); r != nil {
			found = append(found, r)
		}
	}
	return found
}
