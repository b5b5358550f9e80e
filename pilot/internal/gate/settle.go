package gate

import (
	"maps"
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// An outcome gathers what one change does, up to its publication.
type outcome struct {
	retry     bool // something has changed that a held document may need
	drop, put []revision.Placement
	edited    []*pending             // accepted, with resources that differ
	touched   map[*document]bool     // their status may differ
	repatched map[discovery.Key]bool // what their patches make of them may differ
}

func newOutcome() outcome {
	return outcome{touched: map[*document]bool{}, repatched: map[discovery.Key]bool{}}
}

func byName(a, b *pending) int { return a.doc.compare(b.doc.docID) }

// candidates lists the pending documents that could be accepted, by name.
func (g *Gate) candidates() []*pending {
	return slices.DeleteFunc(slices.SortedFunc(maps.Values(g.held), byName), (*pending).broken)
}

// settle accepts what it can of the pending documents, saves and reports it, and queues it for
// publication. The reason is for a change that is not to a document.
func (g *Gate) settle(reason string) {
	if !g.synced.HasSynced() {
		return
	}
	staged := g.joinChange()
	g.adoptLastGood(staged)
	if g.outcome.retry || !g.ready || g.mayHelpHeld(staged) {
		g.acceptAllThatCan()
	} else {
		g.attempt(slices.DeleteFunc(staged, (*pending).broken), fullChecks)
	}
	g.commit()

	starting := !g.ready
	if g.ready = !slices.ContainsFunc(g.parts, func(p *part) bool { return g.whyPartIsNotReady(p) != "" }); !g.ready {
		g.retract()
	}
	done := g.outcome
	g.outcome = newOutcome()
	statuses := g.updateStatuses(done.touched)
	if g.ready {
		urgent := starting || slices.ContainsFunc(done.edited, func(p *pending) bool { return !p.touchesOnly(assignments...) })
		g.save(urgent)
		g.enqueue(done.edited, reason, starting, urgent)
	}
	if g.opts.Report != nil {
		for _, status := range statuses {
			g.opts.Report(status)
		}
	}
}

// mayHelpHeld reports whether the held documents are worth another trial. It is false for most
// changes, which only alter endpoints.
func (g *Gate) mayHelpHeld(staged []*pending) bool {
	for _, p := range g.held {
		if p.anyEditMayMend && len(staged) > 0 {
			return true
		}
	}
	return slices.ContainsFunc(staged, (*pending).structural)
}

var assignments = []discovery.Type{discovery.Endpoint, discovery.LocalityEndpoint}

// acceptAllThatCan tries the pending documents together, so that those which need each other pass.
func (g *Gate) acceptAllThatCan() {
	// A removal that awaits approval would make any other look large too, so the first try leaves it out.
	unapproved := func(p *pending) bool { return p.needsApproval }
	all := g.candidates()
	if slices.ContainsFunc(all, unapproved) {
		g.attempt(slices.DeleteFunc(all, unapproved), fullChecks)
	}
	for progress := true; progress; {
		progress = g.attempt(g.candidates(), fullChecks)
		// A document may have been dropped for clashing with one that was itself dropped later.
		if rest := g.candidates(); !progress && len(rest) > 1 {
			for _, p := range rest {
				progress = p.clashes && g.attemptAlone(p) || progress
			}
		}
	}
}

func (g *Gate) attemptAlone(p *pending) bool {
	together := p.verdict
	accepted := g.attempt([]*pending{p}, fullChecks)
	if !accepted && !p.needsApproval {
		p.verdict = together // the verdict alone would blame it for lacking what the others define
	}
	return accepted
}

// attempt drops the documents at fault from members until the rest pass, and accepts those. It
// reports whether there were any.
func (g *Gate) attempt(members []*pending, stages [][]rule) bool {
	for len(members) > 0 {
		t := g.beginTrial(members)
		for _, checks := range stages {
			if t.run(checks); len(t.verdicts) > 0 {
				break
			}
		}
		if len(t.verdicts) == 0 {
			t.end()
			g.recent.record(slices.DeleteFunc(slices.Clone(members), func(p *pending) bool { return !g.guarded(p.doc.docID) }), g.index)
			for _, p := range members {
				g.accept(p)
			}
			return true
		}
		t.undo()
		t.record()
		members = slices.DeleteFunc(slices.Clone(members), func(p *pending) bool { return t.verdicts[p] != nil })
	}
	return false
}

// accept makes p its document's content. The index has it already.
func (g *Gate) accept(p *pending) {
	doc, o := p.doc, &g.outcome
	o.drop, o.put = appendPlacements(o.drop, p.gone), appendPlacements(o.put, p.in)
	if len(p.edits)+len(p.gone) > 0 {
		o.edited = append(o.edited, p)
	}
	for _, e := range p.gone {
		g.reviewReferrers(e.key, e.Selector)
		g.reviewHosts(e, true)
	}
	for _, r := range p.edits {
		g.reviewHosts(r.new, r.old == nil)
		for _, e := range g.index.referrers[r.new.key].Near(r.new.Selector) {
			if r.old == nil || e.needsKind(r.new.key) {
				o.touched[g.docs[e.doc]] = true
			}
		}
	}
	if slices.ContainsFunc(p.out, func(e *entry) bool { return e.claims != nil }) {
		g.reviewNotable() // one may have a warning about those claims
	}
	g.reviewReached(p)
	if doc.accepted == nil || doc.accepted.digest != p.content.digest {
		g.store.mark(doc)
	}
	o.touched[doc] = true
	if doc.accepted = p.content; p.content.deleted {
		doc.accepted = nil
	}
	if doc.pending == p {
		g.endPending(doc)
	} else {
		doc.pending.compare()
	}
}

func appendPlacements(to []revision.Placement, entries []*entry) []revision.Placement {
	for _, e := range entries {
		if e.Resource != nil {
			to = append(to, e.Placement)
		}
	}
	return to
}

// review has the status of the entries' documents worked out again.
func (g *Gate) review(entries []*entry) {
	for _, e := range entries {
		g.outcome.touched[g.docs[e.doc]] = true
	}
}

func (g *Gate) reviewReferrers(k discovery.Key, s *revision.Selector) {
	g.review(g.index.referrers[k].Near(s))
}

func (g *Gate) reviewNotable() {
	for id := range g.notable {
		g.outcome.touched[g.docs[id]] = true
	}
}

func (g *Gate) commit() {
	g.repatch()
	o := &g.outcome
	var brought []patchWants
	for k := range o.repatched {
		g.review(g.index.patches[k])
		brought = append(brought, patchWants{k, g.index.patched[k].wanted()})
	}
	if len(o.drop)+len(o.put)+len(brought) > 0 || !g.ready {
		g.pipeline.commit(g.pipeline.written, o.drop, o.put, brought...)
		o.drop, o.put = nil, nil
		clear(o.repatched)
	}
}

// adoptLastGood takes what other replicas accepted as this one's last good content too.
func (g *Gate) adoptLastGood(staged []*pending) {
	if !g.ready {
		staged = slices.SortedFunc(maps.Values(g.held), byName)
	}
	var members []*pending
	for _, p := range staged {
		if doc := p.doc; doc.lastGood != nil && (doc.accepted == nil || doc.accepted.digest != doc.lastGood.digest) {
			members = append(members, &pending{doc: doc, content: doc.lastGood})
			members[len(members)-1].compare()
		}
	}
	if g.attempt(members, [][]rule{standaloneChecks}) {
		g.commit()
	}
}

// retract makes every document pending again after a start that failed, since content that was
// never served is nothing to protect. It then checks them all at once, the broken ones included, so
// that one mistake is not reported again by everything that depends on it.
func (g *Gate) retract() {
	for _, doc := range g.docs {
		if doc.accepted != nil {
			if doc.pending == nil {
				g.newPending(doc).content = doc.accepted
			}
			g.index.swap(doc.accepted.entries, nil)
			g.outcome.drop = appendPlacements(g.outcome.drop, doc.accepted.entries)
			doc.accepted = nil
		}
		if p := doc.pending; p != nil {
			p.verdict, p.changes = verdict{}, nil
			p.compare()
		}
		g.outcome.touched[doc] = true
	}
	g.commit()
	t := g.beginTrial(slices.SortedFunc(maps.Values(g.held), byName))
	t.run(ownChecks)
	t.run(jointChecks)
	t.undo()
	t.record()
	g.commit()
}
