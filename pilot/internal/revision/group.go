package revision

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// A Group is some proxies that match the same selectors. Unlike a [ViewKey], it also knows about
// selectors that are not in any Config yet, so an edit can be judged by whom it would reach.
type Group struct {
	Name string // for a message
	Sees func(*Selector) bool
	// Trusted says that the proxies get every written secret in their view.
	Trusted bool

	proxyless bool
	pins      pins
}

// Group returns the proxies that s selects and no narrower selector does.
func (s *Selector) Group() Group {
	return Group{Name: s.Describe(), Sees: s.Implies, Trusted: true, pins: s.pins}
}

// Groups sorts connected proxies by the selectors of c and the further ones given.
func (c *Config) Groups(clients []Client, further []*Selector) []Group {
	added := map[string]*Selector{}
	for _, s := range further {
		if c.scope(s.ID) == nil {
			added[s.ID] = s
		}
	}
	newcomers := newList(slices.Collect(maps.Values(added)))

	groups := []Group{}
	seen := map[ViewKey]bool{}
	for _, client := range clients {
		key := c.Key(client)
		key.selectors += idsOf(newcomers.search(client.pins(), false), func(s *Selector) bool { return s.Selects(client) })
		if seen[key] {
			continue
		}
		seen[key] = true
		ids := strings.Split(key.selectors, "\n")
		groups = append(groups, Group{
			Name:    "the connected proxies of view " + key.String(),
			Sees:    func(s *Selector) bool { return slices.Contains(ids, s.ID) || s.also != nil && s.Selects(client) },
			Trusted: key.trusted, proxyless: key.proxyless, pins: client.pins(),
		})
	}
	slices.SortFunc(groups, func(a, b Group) int { return strings.Compare(a.Name, b.Name) })
	return groups
}

// ViewOf returns the view that the proxies of a group have.
func (c *Config) ViewOf(g Group) *View {
	key := c.keyOf(g.pins, g.Sees)
	key.kind = kind{proxyless: g.proxyless, trusted: g.Trusted}
	return c.View(key)
}

// Views yields the base view, and then for each selector the view of the proxies that match it and
// no narrower one.
func (c *Config) Views() iter.Seq[*View] {
	return func(yield func(*View) bool) {
		for _, s := range c.scopes {
			if !yield(c.ViewOf(s.Group())) {
				return
			}
		}
	}
}
