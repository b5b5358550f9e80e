package revision

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A patchSet has the patches of one scope, by their targets. It is immutable, and nil is empty.
type patchSet struct {
	of    map[discovery.Key][]Placement
	types map[discovery.Type]bool
}

func patchesIn(s *scope) *patchSet {
	set := &patchSet{map[discovery.Key][]Placement{}, map[discovery.Type]bool{}}
	for _, l := range s.layers {
		if l.Tier == Patching {
			for r := range l.resources.All(discovery.Runtime) {
				k := UnpackPatch(r).Target
				set.of[k], set.types[k.Type] = append(set.of[k], Placement{r, s.Selector, l.Rank}), true
			}
		}
	}
	if len(set.of) == 0 {
		return nil
	}
	return set
}

// patched returns the patches of s by their targets.
func (s *scope) patched() map[discovery.Key][]Placement {
	if s == nil || s.patches == nil {
		return nil
	}
	return s.patches.of
}

func patchesOf(k discovery.Key, scopes []*scope) (patches []Placement) {
	for _, s := range scopes {
		patches = append(patches, s.patched()[k]...)
	}
	return patches
}

// A Case is some proxies, the definition of a key that they get, and what patches make of it.
type Case struct {
	Selector   *Selector
	Definition Placement
	Result     *discovery.Resource
	Steps      []Step
}

// Cases pairs each definition of one key with each patch that some proxy may have beside it. A proxy
// that matches two unrelated patches is no case: see [View.Ignored].
func Cases(definitions, patches []Placement) []Case {
	var cases []Case
	definitions, patches = newList(slices.Clone(definitions)), newList(slices.Clone(patches))
	for _, s := range overlaps(definitions, patches) {
		if c := caseOf(s, definitions, patches); c.Result != nil {
			cases = append(cases, c)
		}
	}
	return cases
}

// overlaps returns, by id, the selectors of the proxies that have one of the definitions and one of the patches.
func overlaps(definitions, patches List[Placement]) []*Selector {
	found := map[string]*Selector{}
	for _, d := range definitions {
		for _, p := range patches.Near(d.Selector) {
			if !p.Selector.Excludes(d.Selector) {
				both := p.Selector.and(d.Selector)
				found[both.ID] = both
			}
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b *Selector) int { return strings.Compare(a.ID, b.ID) })
}

func caseOf(s *Selector, definitions, patches List[Placement]) Case {
	definitions, patches = definitions.Wider(s), patches.Wider(s)
	unseen := func(p Placement) bool { return !s.Implies(p.Selector) }
	c := Case{Selector: s}
	if seen := slices.DeleteFunc(slices.Clone(definitions), unseen); len(seen) > 0 {
		c.Definition = slices.MinFunc(seen, Placement.Compare)
		c.Result, c.Steps = ApplyPatches(c.Definition.Resource, slices.DeleteFunc(slices.Clone(patches), unseen))
	}
	return c
}

// definitions returns what a patch of k could be applied to. The config may be nil.
func (c *Config) definitions(k discovery.Key) (all []Placement) {
	for _, s := range c.allScopes() {
		for _, l := range s.layers {
			if r := l.resources.Get(k); r != nil && l.Rank != Overriding && (l.Tier <= Generated || l.Tier == StandIn && servable(r)) {
				all = append(all, Placement{r, s.Selector, l.Rank})
			}
		}
	}
	return all
}

func (c *Config) allScopes() []*scope {
	if c == nil {
		return nil
	}
	return c.scopes
}

// Patched yields what the patches make of the resources that they are for, by type and name.
func (c *Config) Patched() iter.Seq[Case] {
	return func(yield func(Case) bool) {
		for _, k := range targetsIn(c.scopes) {
			for _, found := range Cases(c.definitions(k), patchesOf(k, c.scopes)) {
				if !yield(found) {
					return
				}
			}
		}
	}
}

func targetsIn(scopes []*scope) (keys []discovery.Key) {
	for _, s := range scopes {
		keys = slices.AppendSeq(keys, maps.Keys(s.patched()))
	}
	slices.SortFunc(keys, func(a, b discovery.Key) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), strings.Compare(a.Name, b.Name))
	})
	return slices.Compact(keys)
}

// patchChanges returns the effect of the patches that differ between c, which may be nil, and to.
func (c *Config) patchChanges(to *Config) (changes []Change) {
	type reach struct {
		target   discovery.Key
		selector string
	}
	seen := map[reach]bool{}
	for from, now := range changedScopes(c.allScopes(), to.scopes) {
		if len(from.patched())+len(now.patched()) == 0 {
			continue
		}
		for _, r := range ranksOf(from, now) {
			if r.Tier != Patching {
				continue
			}
			for before, after := range from.layer(r).Changes(now.layer(r)) {
				patch := Placement{cmp.Or(after, before), cmp.Or(now, from).Selector, r}
				k := UnpackPatch(patch.Resource).Target
				had, has := newList(c.definitions(k)), newList(to.definitions(k))
				hadPatches, hasPatches := newList(patchesOf(k, c.allScopes())), newList(patchesOf(k, to.scopes))
				for _, s := range overlaps(has, []Placement{patch}) {
					change := Change{Selector: s.ID, Priority: r.Priority, Patch: patch.Resource}
					change.Old, change.New = caseOf(s, had, hadPatches).Result, caseOf(s, has, hasPatches).Result
					if !seen[reach{k, s.ID}] && !change.Old.Equal(change.New) {
						seen[reach{k, s.ID}], changes = true, append(changes, change)
					}
				}
			}
		}
	}
	return changes
}

// unapplied returns the errors of the patches that fail in this view.
func (v *View) unapplied() (problems config.Problems) {
	for _, k := range targetsIn(v.scopes) {
		if best, allowed := v.resolve(k); allowed && best.Rank != Overriding {
			_, steps := ApplyPatches(best.Resource, patchesOf(k, v.scopes))
			for _, step := range steps {
				if step.Problems.HasErrors() {
					problems = append(problems, step.Problems...)
				}
			}
		}
	}
	return problems
}
