package gate

import (
	"cmp"
	"maps"
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// Views apply patches. The gate applies them too, and puts each result in the index as an entry that
// wins over its definition, so that every check sees what proxies would get.

// A patching is what the patches of one key make of its definitions.
type patching struct {
	results  revision.List[*entry]
	problems map[slot]config.Problems // by patch; with an error, some proxies go without it
}

// A result is the part of an entry that says how patches made it.
type result struct {
	definition *entry // nil if it is a live resource
	steps      int
	added      []want // the references that the patches brought
}

// unpatched returns the definition of e, which may be nil.
func (e *entry) unpatched() *entry {
	if e != nil && e.result != nil {
		return e.result.definition
	}
	return e
}

func (p *patching) all() revision.List[*entry] {
	if p == nil {
		return nil
	}
	return p.results
}

// wanted returns the references that the patches bring.
func (p *patching) wanted() (wants []want) {
	for _, e := range p.all() {
		wants = append(wants, e.result.added...)
	}
	return wants
}

// failed reports whether a patch from this slot did not apply.
func (p *patching) failed(patch *entry) bool {
	return p != nil && p.problems[patch.slot()].HasErrors()
}

// applyPatches returns nil if k has no patches.
func (g *Gate) applyPatches(k discovery.Key) *patching {
	patches := g.index.patches[k]
	if patches == nil {
		return nil
	}
	entries := map[*discovery.Resource]*entry{}
	for _, e := range slices.Concat(patches, g.index.providers[k]) {
		entries[e.Resource] = e
	}
	definitions := appendPlacements(nil, g.index.providers[k])
	if r := g.pipeline.config.Generated().Get(k); r != nil {
		definitions = append(definitions, revision.Placement{Resource: r, Selector: &revision.Selector{}, Rank: revision.Rank{Tier: revision.Generated}})
	}

	done := &patching{problems: map[slot]config.Problems{}}
	for _, c := range revision.Cases(definitions, appendPlacements(nil, patches)) {
		made, last := &result{definition: entries[c.Definition.Resource]}, (*entry)(nil)
		for _, step := range c.Steps {
			patch := entries[step.Patch.Resource]
			if known, tried := done.problems[patch.slot()]; !tried || !known.HasErrors() && len(step.Problems) > 0 {
				done.problems[patch.slot()] = step.Problems
			}
			if !step.Problems.HasErrors() {
				made.steps, last = made.steps+1, patch
			}
			for _, added := range step.Added {
				made.added = append(made.added, want{selector: patch.Selector, key: added})
			}
		}
		if last != nil {
			e := newEntry(last.doc, revision.Placement{Resource: c.Result, Selector: c.Selector, Rank: c.Definition.Rank})
			e.result = made
			done.results = done.results.With(e)
		}
	}
	for _, patch := range patches {
		if _, tried := done.problems[patch.slot()]; !tried {
			done.problems[patch.slot()] = config.Problems{patch.origin().Errorf("name", "the patch has nothing to change: %s", g.describeMissing(k))}
		}
	}
	return done
}

// repatch brings the results in the index up to date, and returns those that they replace.
func (g *Gate) repatch() map[discovery.Key]*patching {
	x := g.index
	if len(x.stale) == 0 {
		return nil
	}
	replaced := map[discovery.Key]*patching{}
	for k := range x.stale {
		before, after := x.patched[k], g.applyPatches(k)
		x.swap(before.all(), after.all())
		if x.patched[k] = after; after == nil {
			delete(x.patched, k)
		}
		replaced[k], g.outcome.repatched[k] = before, true
	}
	clear(x.stale)
	return replaced
}

// adoptResults makes the results that a trial changes its edits. For as long as the trial lasts,
// each belongs to the document that would be at fault.
func (t *trial) adoptResults() {
	x := t.gate.index
	if t.replaced = t.gate.repatch(); t.replaced == nil {
		return
	}
	t.causes = multimap[discovery.Key]{}
	for r := range t.edits() {
		t.noteCause(r.new)
	}
	for gone := range t.removals() {
		t.noteCause(gone)
	}
	for _, k := range t.repatched() {
		for _, e := range x.patched[k].all() {
			cause := t.causeOf(k, e.Selector)
			old := e.result.definition
			earlier := t.replaced[k].all().Wider(e.Selector)
			if i := slices.IndexFunc(earlier, func(was *entry) bool { return was.Selector.ID == e.Selector.ID }); i >= 0 {
				old = earlier[i]
			} else if r, edited := t.rewrites[old]; edited {
				old = r.old
			}
			if cause != nil && (old == nil || !old.Equal(e.Resource)) {
				e.doc, t.rewrites[e], t.results = cause.doc, rewrite{old, e}, append(t.results, rewrite{old, e})
			}
		}
	}
}

// noteCause records an edit that bears on a patched resource. What a source builds follows an
// outside system, and no patch may hold it up.
func (t *trial) noteCause(e *entry) {
	if _, repatched := t.replaced[e.subject()]; repatched && !e.built() {
		t.causes.list(e.subject(), e, true)
	}
}

func (t *trial) repatched() []discovery.Key {
	return slices.SortedFunc(maps.Keys(t.causes), func(a, b discovery.Key) int { return cmp.Compare(a.String(), b.String()) })
}

// causeOf returns the edit to blame for what some proxies get under k: a patch before a definition.
func (t *trial) causeOf(k discovery.Key, s *revision.Selector) (cause *entry) {
	for _, e := range t.causes[k].Near(s) {
		if !e.Selector.Excludes(s) && (cause == nil || e.isPatch()) {
			cause = e
		}
	}
	return cause
}

// checkPatches holds a patch that does not apply, and an edit that keeps one from applying.
func (t *trial) checkPatches() {
	g := t.gate
	derives := slices.ContainsFunc(g.parts, func(p *part) bool { return p.Unguarded }) // so a target may be deleted at any time
	for _, k := range t.repatched() {
		written := slices.ContainsFunc(g.index.providers[k], func(e *entry) bool { return e.Resource != nil && !e.built() })
		absent := g.index.providers[k] == nil && g.pipeline.config.Generated().Get(k) == nil
		for _, patch := range g.index.patches[k] {
			problems, cause := g.index.patched[k].problems[patch.slot()], patch
			if _, edited := t.rewrites[patch]; !edited {
				if cause = t.causeOf(k, patch.Selector); t.replaced[k].failed(patch) {
					continue
				}
			}
			switch {
			case !problems.HasErrors() || cause == nil || t.byDoc[cause.doc].content.vouched:
			case absent && (g.isDiscoverable(k) || t.mayBeInBrokenFile(k)): // a service may come and go
			case !written && (!absent || derives) && !g.ready && g.docs[cause.doc].excused: // it may have changed since the patch was accepted
			default:
				t.blamePatch(cause, patch, problems, absent)
			}
		}
	}
}

func (t *trial) blamePatch(cause, patch *entry, problems config.Problems, absent bool) {
	var hint string
	if cause.doc != patch.doc {
		hint = "the edit of " + cause.doc.name + " does this; change the patch with it"
	} else if absent {
		hint = t.suggestName(patch.target)
	}
	for _, problem := range problems {
		v := t.blame(cause.doc, problem, hint)
		v.anyEditMayMend, v.clashes = true, true
	}
}

// patchProblems returns the problems of a document's accepted patches, and the results that it answers for.
func (g *Gate) patchProblems(c *content) (problems config.Problems, results []*entry) {
	for _, e := range c.all() {
		if !e.isPatch() {
			continue
		}
		done := g.index.patched[e.target]
		problems = append(problems, done.problems[e.slot()]...)
		for _, made := range done.results.Near(e.Selector) {
			if made.doc == e.doc && !slices.Contains(results, made) {
				results = append(results, made)
			}
		}
	}
	return problems, results
}
