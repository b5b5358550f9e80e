package gate

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// A RemovalLimit holds for approval an edit that would take from a view, or from the whole config,
// more than Percent of the resources of one of the [guardedTypes], and at least Count of them.
type RemovalLimit struct {
	Percent int
	Count   int
}

// DefaultRemovalLimit returns more than half, and at least ten.
func DefaultRemovalLimit() RemovalLimit { return RemovalLimit{Percent: 50, Count: 10} }

func (l RemovalLimit) enabled() bool { return l != RemovalLimit{} && l.Percent < 100 }

func (l RemovalLimit) exceeded(removed, had int) bool {
	return removed >= max(l.Count, 1) && removed*100 > had*l.Percent
}

// guardedTypes can be removed while they carry traffic, since nothing has to name them.
var guardedTypes = []discovery.Type{discovery.Cluster, discovery.Listener, discovery.ScopedRoute, discovery.VirtualHost}

// checkHalfMoves holds removals made together with an edit that is held, since what they remove may
// have been moved there.
func (t *trial) checkHalfMoves() {
	held := map[*change][]*pending{}
	for _, p := range t.members {
		lost := slices.DeleteFunc(slices.Clone(p.gone), t.moved)
		if len(lost) == 0 {
			continue
		}
		for _, c := range p.changes {
			if _, known := held[c]; !known {
				held[c] = slices.DeleteFunc(slices.Clone(c.members), func(m *pending) bool { return m.over || t.byDoc[m.doc.docID] != nil })
			}
			if e, other := halfMove(p, lost, held[c]); e != nil {
				message := fmt.Sprintf("the removal of %s waits for %s, which changed at the same time and is held", e.describe(), other)
				t.blame(p.doc.docID, documentProblem(config.Error, p.doc.name, message, ""),
					"it may be half of a move; mend "+other+" or undo its edit").waitsFor = other
				break
			}
		}
	}
}

// halfMove returns one of the entries that p loses, and a held document that may have gained it. Any
// may have, even under another name. But teams must not hold each other up, so where either document
// has a virtual host, there has to be a sign of it.
func halfMove(p *pending, lost []*entry, held []*pending) (*entry, string) {
	for _, other := range held {
		ofTeams := p.hasHost() || other.hasHost()
		for _, e := range lost {
			if !ofTeams || other.content.mayHave(e) {
				return e, other.doc.name
			}
		}
	}
	return nil, ""
}

func (p *pending) hasHost() bool {
	isHost := func(e *entry) bool { return e.key.Type == discovery.VirtualHost }
	return slices.ContainsFunc(p.out, isHost) || slices.ContainsFunc(p.in, isHost)
}

// mayHave reports whether c has the name of e or one of its domains, or could not be read at all.
func (c *content) mayHave(e *entry) bool {
	if !c.deleted && !c.isConfig && c.unread == nil || c.mayDefine(e.subject().Name) {
		return true
	}
	if e.key.Type == discovery.VirtualHost && slices.ContainsFunc(e.host().Domains(), func(domain string) bool { return bytes.Contains(c.unread, []byte(domain)) }) {
		return true
	}
	return slices.ContainsFunc(c.entries, func(other *entry) bool {
		return other.subject() == e.subject() || slices.ContainsFunc(other.claims, func(claim check.Claim) bool { return len(e.claimsOn(claim.Name)) > 0 })
	})
}

const approveHint = "if that is meant, run pilot approve"

// checkDoubts asks for approval of the removals that are in doubt whatever their size.
func (t *trial) checkDoubts() {
	for _, p := range t.members {
		if p.doubt != "" && t.verdicts[p] == nil && slices.ContainsFunc(p.gone, func(e *entry) bool { return !t.moved(e) }) {
			t.askApproval(p.doc.docID, documentProblem(config.Error, p.doc.name, p.doubt, ""), approveHint)
		}
	}
}

func (t *trial) checkMassRemoval() {
	g := t.gate
	if !g.opts.Removals.enabled() {
		return
	}
	for _, typ := range guardedTypes {
		var removed, notMoved revision.List[*entry]
		for e := range t.removals() {
			if e.key.Type == typ && e.Resource != nil && !t.byDoc[e.doc].approved && g.guarded(e.doc) {
				if removed = removed.With(e); !t.moved(e) {
					notMoved = notMoved.With(e)
				}
			}
		}
		if len(removed) == 0 || len(removed)+g.recent.netLoss(typ, everything) < g.opts.Removals.Count {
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
		for _, group := range t.clients() {
			t.checkLosses(group, typ, removed)
		}
		// With a document for each proxy, no one view loses much when they all go.
		lost := slices.DeleteFunc(notMoved, func(e *entry) bool { return g.index.defines(e.key, e.Selector) })
		had := g.index.counts[typ] + len(removed) - t.added(typ, everything)
		t.judgeLosses(revision.Group{Name: "the whole config", Sees: everything}, typ, lost, had)
	}
}

func everything(*revision.Selector) bool { return true }

// added counts the definitions that the trial adds under some selectors.
func (t *trial) added(typ discovery.Type, sees func(*revision.Selector) bool) (n int) {
	for r := range t.edits() {
		if r.old == nil && r.new.result == nil && r.new.key.Type == typ && sees(r.new.Selector) {
			n++
		}
	}
	return n
}

func (t *trial) checkLosses(group revision.Group, typ discovery.Type, removed revision.List[*entry]) {
	lost := map[discovery.Key]*entry{}
	for _, e := range removed.For(group) {
		if group.Sees(e.Selector) && t.gate.index.winner(e.key, group) == nil {
			lost[e.key] = e
		}
	}
	if len(lost) > 0 && len(lost)+t.gate.recent.netLoss(typ, group.Sees) >= t.gate.opts.Removals.Count {
		t.judgeLosses(group, typ, slices.Collect(maps.Values(lost)), t.served(group).Len(typ))
	}
}

// judgeLosses asks for approval if a group loses too much of what it had: in this change, or
// together with the recent ones.
func (t *trial) judgeLosses(group revision.Group, typ discovery.Type, lost []*entry, had int) {
	limit, byDoc := t.gate.opts.Removals, map[docID]int{}
	for _, e := range lost {
		byDoc[e.doc]++
	}
	// A document that removes too many by itself is no reason to hold the others.
	alone := slices.ContainsFunc(slices.Collect(maps.Values(byDoc)), func(n int) bool { return limit.exceeded(n, had) })
	earlier := t.gate.recent.netLoss(typ, group.Sees)
	shrinks := len(lost) - t.added(typ, group.Sees)
	for doc, n := range byDoc {
		if !alone {
			n = len(lost)
		}
		switch p := t.byDoc[doc]; {
		case t.verdicts[p] != nil:
		case limit.exceeded(n, had):
			message := fmt.Sprintf("this change removes %d of the %d %ss of %s", n, had, typ, group.Name)
			t.askApproval(doc, documentProblem(config.Error, doc.name, message, ""), approveHint)
		case !alone && shrinks > 0 && limit.exceeded(earlier+shrinks, earlier+had):
			// As a doubt, this still holds when the earlier removals are no longer recent.
			p.doubt = fmt.Sprintf("this change and others within a minute remove %d of the %d %ss of %s", earlier+shrinks, earlier+had, typ, group.Name)
		}
	}
}
