package gate

import (
	"fmt"
	"maps"
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// A RemovalLimit holds for approval an edit that would take from a view more than Percent of its
// clusters, or of its listeners, and at least Count of them.
type RemovalLimit struct {
	Percent int
	Count   int
}

// DefaultRemovalLimit returns more than half, and at least ten.
func DefaultRemovalLimit() RemovalLimit { return RemovalLimit{Percent: 50, Count: 10} }

// checkHalfMoves holds removals made together with an edit that is held, since what they remove may
// have been moved there.
func (t *trial) checkHalfMoves() {
	blockers := map[*change]*pending{}
	for _, p := range t.members {
		i := slices.IndexFunc(p.gone, func(e *entry) bool { return !t.moved(e) })
		if i < 0 {
			continue
		}
		for _, c := range p.changes {
			blocker, known := blockers[c]
			if !known {
				if j := slices.IndexFunc(c.members, func(m *pending) bool { return !m.over && t.byDoc[m.doc.docID] == nil }); j >= 0 {
					blocker = c.members[j]
				}
				blockers[c] = blocker
			}
			if blocker != nil {
				other := blocker.doc.name
				message := fmt.Sprintf("the removal of %s waits for %s, which changed at the same time and is held", describe(p.gone[i].key), other)
				t.blame(p.doc.docID, documentProblem(config.Error, p.doc.name, message, ""),
					"it may be half of a move; mend "+other+" or undo its edit").waitsFor = other
				break
			}
		}
	}
}

func (t *trial) checkMassRemoval() {
	limit := t.gate.opts.Removals
	if limit == (RemovalLimit{}) {
		return
	}
	for _, typ := range []discovery.Type{discovery.Cluster, discovery.Listener} {
		var removed, notMoved []*entry
		for e := range t.removals() {
			if e.key.Type == typ && e.Resource != nil && !t.byDoc[e.doc].approved {
				if removed = append(removed, e); !t.moved(e) {
					notMoved = append(notMoved, e)
				}
			}
		}
		if len(removed) < max(limit.Count, 1) {
			continue
		}
		// When a match is edited its proxies may well fit the new one, so what moves to another
		// selector counts only for the connected proxies that really lose it.
		judged := map[string]bool{}
		for _, e := range notMoved {
			if !judged[e.Selector.ID] {
				judged[e.Selector.ID] = true
				t.checkLosses(e.Selector.Group(), typ, notMoved)
			}
		}
		for _, a := range t.clients() {
			t.checkLosses(a, typ, removed)
		}
	}
}

func (t *trial) checkLosses(a revision.Group, typ discovery.Type, removed []*entry) {
	lost, byDoc := map[discovery.Key]bool{}, map[docID]int{}
	for _, e := range removed {
		if a.Sees(e.Selector) && t.gate.index.winner(e.key, a.Sees) == nil {
			lost[e.key] = true
			byDoc[e.doc]++
		}
	}
	limit := t.gate.opts.Removals
	if len(lost) < max(limit.Count, 1) {
		return
	}
	had := t.served(a).Len(typ)
	tooMany := func(n int) bool { return n >= limit.Count && n*100 > had*limit.Percent }
	// A document that removes too many by itself is no reason to hold the others.
	alone := slices.ContainsFunc(slices.Collect(maps.Values(byDoc)), tooMany)
	for doc, n := range byDoc {
		if !alone {
			n = len(lost)
		}
		if tooMany(n) && t.verdicts[t.byDoc[doc]] == nil {
			message := fmt.Sprintf("this change removes %d of the %d %ss of %s", n, had, typ, a.Name)
			t.blame(doc, documentProblem(config.Error, doc.name, message, ""), "if that is meant, run pilot approve").needsApproval = true
		}
	}
}
