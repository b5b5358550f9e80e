package gate

import (
	"iter"
	"slices"

	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// checkClaims holds what takes a domain or a scope's key that another resource has, or gives other
// settings to something that Envoy shares by name.
func (t *trial) checkClaims() {
	for r := range t.firstEdits() {
		e := r.new
		for c := range t.gate.index.conflicts(e, t.clientsOf) {
			// Of two that change at once, the newcomer is at fault, or else the later.
			had, otherHad := t.hadClaim(e, c.claim), t.hadClaim(c.other, c.rival)
			if t.rewrites[c.other].new == nil || !had && otherHad || had == otherHad && follows(e, c.other) {
				v := t.blame(e.doc, c.problem, "")
				v.anyEditMayMend, v.clashes = true, true
			}
		}
	}
	for e, gone := range t.uncovered() {
		for c := range t.gate.index.conflicts(e, t.clientsOf) {
			v := t.blame(gone.doc, c.problem, "")
			v.anyEditMayMend, v.clashes = true, true
		}
	}
}

func (t *trial) hadClaim(e *entry, claim check.Claim) bool {
	old := t.rewrites[e].old
	return old != nil && slices.ContainsFunc(old.claimsOn(claim.Name), claim.Equal)
}

// A conflict is a claim, and the rival claim of another entry.
type conflict struct {
	claim, rival check.Claim
	other        *entry
	problem      config.Problem
}

// conflicts yields, for each claim of e, an entry that some proxy cannot have beside it, and why.
// For connected, see [index.meet].
func (x *index) conflicts(e *entry, connected func(*revision.Selector) []revision.Group) iter.Seq[conflict] {
	return func(yield func(conflict) bool) {
		for _, claim := range e.claims {
		others:
			for _, other := range x.claimants[claim.Name].Near(e.Selector) {
				if other != e && other.key == e.key {
					continue // one overrides the other
				}
				for _, rival := range other.claimsOn(claim.Name) {
					problem, clash := claim.Conflict(rival)
					if !clash {
						continue
					}
					if group, ok := x.meet(e, other, connected); ok {
						if !yield(conflict{claim, rival, other, forGroup(problem, group)}) {
							return
						}
						break others
					}
				}
			}
		}
	}
}

// checkInPlace asks for approval of a change that Envoy would start with, but refuses while it runs.
func (t *trial) checkInPlace() {
	before := multimap[string]{}
	remember := func(e *entry) {
		for _, claim := range e.claims {
			before.list(claim.Name, e, true)
		}
	}
	for _, p := range t.members {
		for _, e := range p.out {
			remember(e)
		}
	}
	for _, r := range t.results {
		if r.old != nil {
			remember(r.old)
		}
	}
	for r := range t.firstEdits() {
		if problem, refused := replacedInPlace(r.new, before); refused {
			t.askApproval(r.new.doc, problem, problem.Suggestion+"; if the proxies will be restarted instead, run pilot approve")
		}
	}
}

func replacedInPlace(e *entry, before multimap[string]) (config.Problem, bool) {
	for _, claim := range e.claims {
		for _, old := range before[claim.Name].Near(e.Selector) {
			if !e.Selector.Implies(old.Selector) && !old.Selector.Implies(e.Selector) {
				continue
			}
			for _, was := range old.claimsOn(claim.Name) {
				if problem, refused := claim.Replaces(was); refused {
					return problem, true
				}
			}
		}
	}
	return config.Problem{}, false
}
