package revision

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A Config is all that is served at one moment: a revision, which is what documents say apart from
// assignments and secrets, and a live layer, which is the rest. It is immutable, and shares all that
// did not change with the Config that it came from.
type Config struct {
	policy    Policy
	scopes    []*scope // sorted by id, so the base is first; only the base may be empty
	revision  string
	selectors List[*Selector] // of the scopes, but for the base
	// common has, for each kind of proxy, the view of the base scope alone. Other views start from it.
	common map[kind]*View
}

// Policy is what, besides content, decides who gets what.
type Policy struct {
	Secrets  SecretPolicy
	Services bool // resources are generated from Kubernetes

	drains *Drains
}

// kinds lists the kinds of proxy that the policy tells apart.
func (p Policy) kinds() []kind {
	kinds := []kind{{trusted: p.Secrets.Open}}
	if !p.Secrets.Open && len(p.Secrets.To) > 0 {
		kinds = append(kinds, kind{trusted: true})
	}
	if p.Services {
		for _, k := range kinds {
			kinds = append(kinds, kind{trusted: k.trusted, proxyless: true})
		}
	}
	return kinds
}

// Empty returns a Config with no resources.
func Empty(p Policy) *Config {
	c := &Config{scopes: []*scope{newScope(&Selector{}, nil)}}
	c.revision = revisionOf(c.scopes)
	return c.successor(p, c.scopes)
}

// successor returns a Config of scopes that reuses what it can of c.
func (c *Config) successor(p Policy, scopes []*scope) *Config {
	next := &Config{policy: p, scopes: scopes, revision: c.revision, selectors: c.selectors, common: map[kind]*View{}}
	var revised bool
	var came []*Selector
	went := map[string]bool{}
	for from, to := range changedScopes(c.scopes, scopes) {
		switch revised = revised || from == nil || to == nil || from.revision != to.revision; {
		case from == nil:
			came = append(came, to.Selector)
		case to == nil:
			went[from.ID] = true
		}
	}
	if revised {
		next.revision = revisionOf(scopes)
	}
	if len(came)+len(went) > 0 {
		if next.selectors = slices.Clone(c.selectors); len(went) > 0 {
			next.selectors = slices.DeleteFunc(next.selectors, func(s *Selector) bool { return went[s.ID] })
		}
		for _, s := range came {
			next.selectors = next.selectors.With(s)
		}
	}
	for _, k := range p.kinds() {
		view := c.common[k]
		if view == nil || !view.follows(p) {
			view = &View{key: ViewKey{kind: k}, open: p.Secrets.Open, drains: p.drains, scopes: []*scope{nil}}
		}
		next.common[k] = view.advance(scopes[:1:1], nil)
	}
	return next
}

func revisionOf(scopes []*scope) string {
	hash := sha256.New()
	text := bufio.NewWriter(hash)
	for _, s := range scopes {
		_, _ = text.WriteString(s.revision) // a hash takes everything
	}
	_ = text.Flush()
	return hex.EncodeToString(hash.Sum(nil)[:6])
}

func (c *Config) find(id string) (int, bool) {
	return slices.BinarySearchFunc(c.scopes, id, func(s *scope, id string) int { return strings.Compare(s.ID, id) })
}

func (c *Config) scope(id string) *scope {
	if i, ok := c.find(id); ok {
		return c.scopes[i]
	}
	return nil
}

// With returns c after the edits.
func (c *Config) With(edits []Edit) *Config {
	bySelector := map[string][]Edit{}
	for _, e := range edits {
		bySelector[e.Selector.ID] = append(bySelector[e.Selector.ID], e)
	}
	scopes, copied := make([]*scope, 0, len(c.scopes)+len(bySelector)), 0
	for _, id := range slices.Sorted(maps.Keys(bySelector)) {
		var old *scope
		i, found := c.find(id)
		if scopes, copied = append(scopes, c.scopes[copied:i]...), i; found {
			old, copied = c.scopes[i], i+1
		}
		if s := old.edited(bySelector[id]); !s.needless() {
			scopes = append(scopes, s)
		}
	}
	return c.successor(c.policy, append(scopes, c.scopes[copied:]...))
}

// pairScopes yields each selector's scope in a and in b, one of which may be nil.
func pairScopes(a, b []*scope) iter.Seq2[*scope, *scope] {
	return func(yield func(_, _ *scope) bool) {
		for a, b := a, b; len(a) > 0 || len(b) > 0; {
			var before, after *scope
			switch {
			case len(a) > 0 && len(b) > 0 && (a[0] == b[0] || a[0].ID == b[0].ID):
				before, after, a, b = a[0], b[0], a[1:], b[1:]
			case len(b) == 0 || len(a) > 0 && a[0].ID < b[0].ID:
				before, a = a[0], a[1:]
			default:
				after, b = b[0], b[1:]
			}
			if !yield(before, after) {
				return
			}
		}
	}
}

// changedScopes yields the pairs that differ.
func changedScopes(a, b []*scope) iter.Seq2[*scope, *scope] {
	return func(yield func(_, _ *scope) bool) {
		for before, after := range pairScopes(a, b) {
			if before != after && !yield(before, after) {
				return
			}
		}
	}
}

// Revision names the written content outside the live layer. Equal content has the same name on
// every replica, however it is split into documents.
func (c *Config) Revision() string { return c.revision }

// An Entry is a resource, and who it is for.
type Entry struct {
	Resource  *discovery.Resource
	Selector  string // the canonical form of its match; empty for every proxy
	Priority  int
	Generated bool
}

// All yields the written and the generated resources, by selector, precedence, type and name.
func (c *Config) All() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for _, s := range c.scopes {
			for _, l := range s.layers {
				if l.Tier >= StandIn {
					continue
				}
				for _, t := range discovery.Types() {
					for r := range l.resources.All(t) {
						if !yield(Entry{r, s.ID, l.Priority, l.Tier == Generated}) {
							return
						}
					}
				}
			}
		}
	}
}

// EntriesChanged yields the entries of type t that differ between c, which may be nil, and to: each as
// it was and as it is. The Resource of one of the two may be nil.
func (c *Config) EntriesChanged(to *Config, t discovery.Type) iter.Seq2[Entry, Entry] {
	return func(yield func(before, after Entry) bool) {
		for from, to := range changedScopes(c.allScopes(), to.scopes) {
			for _, r := range ranksOf(from, to) {
				if r.Tier >= StandIn {
					continue
				}
				before := Entry{Selector: cmp.Or(from, to).ID, Priority: r.Priority, Generated: r.Tier == Generated}
				after := before
				for before.Resource, after.Resource = range ofType(t, from.layer(r)).Changes(ofType(t, to.layer(r))) {
					if !yield(before, after) {
						return
					}
				}
			}
		}
	}
}

// Match returns the match that an [Entry]'s Selector stands for.
func (c *Config) Match(selector string) config.Match {
	if s := c.scope(selector); s != nil {
		return s.Match
	}
	return config.Match{}
}

// Len counts the resources of type t that [Config.All] yields.
func (c *Config) Len(t discovery.Type) int {
	n := 0
	for _, s := range c.scopes {
		for _, l := range s.layers {
			if l.Tier < StandIn {
				n += l.resources.Len(t)
			}
		}
	}
	return n
}

// A Change is a written or a patched resource that differs between two configs.
type Change struct {
	Selector string
	Priority int
	Old, New *discovery.Resource // one is nil for an addition or a removal
	// Patch is set if a patch was added, altered or removed. Old and New are then as the proxies of
	// Selector get them, and Priority is the patch's.
	Patch *discovery.Resource
}

// Changes yields the written resources that differ between c, which may be nil, and to. The effects
// of the patches that differ follow.
func (c *Config) Changes(to *Config) iter.Seq[Change] {
	return func(yield func(Change) bool) {
		for change := range c.writtenChanges(to) {
			if !yield(change) {
				return
			}
		}
		slices.Values(c.patchChanges(to))(yield)
	}
}

func (c *Config) writtenChanges(to *Config) iter.Seq[Change] {
	return func(yield func(Change) bool) {
		for from, to := range changedScopes(c.allScopes(), to.scopes) {
			for _, r := range ranksOf(from, to) {
				if r.Tier != Written {
					continue
				}
				for before, after := range from.layer(r).Changes(to.layer(r)) {
					if !yield(Change{Selector: cmp.Or(from, to).ID, Priority: r.Priority, Old: before, New: after}) {
						return
					}
				}
			}
		}
	}
}

// Wanted yields the assignments that something written needs: those that it names, and those of the
// discovered clusters that it names. A key may come more than once.
func (c *Config) Wanted() iter.Seq[discovery.Key] {
	return func(yield func(discovery.Key) bool) {
		for _, s := range c.scopes {
			for r := range s.layer(Rank{Tier: StandIn}).All(discovery.Endpoint) {
				if !yield(r.Key()) {
					return
				}
			}
		}
	}
}

// Wants reports whether [Config.Wanted] yields the assignment of this name.
func (c *Config) Wants(name string) bool {
	return c.names(discovery.Key{Type: discovery.Endpoint, Name: name})
}

// Generated returns the generated resources that are for every proxy.
func (c *Config) Generated() discovery.Snapshot { return c.scopes[0].layer(Rank{Tier: Generated}) }
