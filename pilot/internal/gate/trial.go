package gate

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// A trial puts the new content of some pending documents into the index, checks the result, and is
// undone if a check fails. Its checks look only at what those documents change.
type trial struct {
	gate     *Gate
	members  []*pending
	byDoc    map[docID]*pending
	rewrites map[*entry]rewrite
	gone     multimap[discovery.Key]
	verdicts map[*pending]*verdict

	results  []rewrite                   // see adoptResults
	replaced map[discovery.Key]*patching // as they were before the trial
	causes   multimap[discovery.Key]     // the edits that bear on each of those

	connected   []revision.Group            // see clients
	connectedBy map[string][]revision.Group // see clientsOf
	arrived     map[discovery.Key]bool      // see moved
	names       map[discovery.Type][]string
	suggested   int
}

// A verdict is why a document is held.
type verdict struct {
	problems       config.Problems
	needsApproval  bool
	waitsFor       string // a document that was held in the same change
	clashes        bool   // with another document, which may have been dropped since
	anyEditMayMend bool   // and not only one that changes what is defined or referred to
}

type rule func(*trial)

// Checks run in stages, and a trial ends with the first stage that finds a fault. So a document is
// not blamed for a clash with one that is dropped anyway, and nobody is asked to approve a removal
// that could not go through.
var (
	standaloneChecks = []rule{(*trial).checkDuplicates, (*trial).checkSecrets}
	ownChecks        = []rule{(*trial).checkSecrets, (*trial).checkReferences, (*trial).checkExpiry, (*trial).checkOrphans, (*trial).checkPatches}
	jointChecks      = []rule{(*trial).checkDuplicates, (*trial).checkAddresses, (*trial).checkGRPC, (*trial).checkKinds, (*trial).checkClaims, (*trial).checkHosts}
	fullChecks       = [][]rule{
		ownChecks,
		jointChecks,
		{(*trial).checkStillUsed},
		{(*trial).checkHalfMoves},
		{(*trial).checkMassRemoval, (*trial).checkDoubts, (*trial).checkEmptied, (*trial).checkInPlace, (*trial).checkWithholding},
	}
)

func (g *Gate) beginTrial(members []*pending) *trial {
	g.repatch()
	t := &trial{
		gate:     g,
		members:  members,
		byDoc:    make(map[docID]*pending, len(members)),
		rewrites: map[*entry]rewrite{},
		gone:     multimap[discovery.Key]{},
		verdicts: map[*pending]*verdict{},

		connectedBy: map[string][]revision.Group{},
	}
	for _, p := range members {
		t.byDoc[p.doc.docID] = p
		for _, r := range p.edits {
			t.rewrites[r.new] = r
		}
		for _, e := range p.gone {
			t.gone.list(e.key, e, true)
		}
		g.index.swap(p.out, p.in)
	}
	t.adoptResults()
	return t
}

// end gives the results back to the documents of their patches.
func (t *trial) end() {
	for k := range t.replaced {
		t.gate.index.outdate(k)
	}
}

func (t *trial) undo() {
	for _, p := range slices.Backward(t.members) {
		t.gate.index.swap(p.in, p.out)
	}
}

func (t *trial) run(checks []rule) {
	for _, rule := range checks {
		rule(t)
	}
}

// record leaves each verdict with its document.
func (t *trial) record() {
	for p, v := range t.verdicts {
		p.verdict = *v
		t.gate.outcome.touched[p.doc] = true
	}
}

func (t *trial) blame(doc docID, problem config.Problem, suggestion string) *verdict {
	p := t.byDoc[doc]
	if t.verdicts[p] == nil {
		t.verdicts[p] = &verdict{}
	}
	problem.Suggestion = cmp.Or(suggestion, problem.Suggestion)
	v := t.verdicts[p]
	v.problems = append(v.problems, problem)
	return v
}

// edits yields the resources that the trial adds or alters.
func (t *trial) edits() iter.Seq[rewrite] {
	return func(yield func(rewrite) bool) {
		for _, p := range t.members {
			for _, r := range p.edits {
				if r.new.Resource != nil && !yield(r) {
					return
				}
			}
		}
		slices.Values(t.results)(yield)
	}
}

// firstEdits yields those of the edits that no replica and no earlier release has accepted.
func (t *trial) firstEdits() iter.Seq[rewrite] {
	return func(yield func(rewrite) bool) {
		for r := range t.edits() {
			if !t.byDoc[r.new.doc].content.vouched && !yield(r) {
				return
			}
		}
	}
}

// removals yields the entries whose slots their documents leave.
func (t *trial) removals() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, p := range t.members {
			for _, e := range p.gone {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// uncovered yields the entries that a removed definition or patch may have been hiding, each with
// what was removed. It leaves out those that the trial edits, and what a source had built.
func (t *trial) uncovered() iter.Seq2[*entry, *entry] {
	return func(yield func(e, gone *entry) bool) {
		for gone := range t.removals() {
			for _, e := range t.gate.index.versions(gone.subject(), gone.Selector) {
				if e.Resource != nil && t.rewrites[e].new == nil && !gone.built() && !yield(e, gone) {
					return
				}
			}
		}
	}
}

func (t *trial) isNew(e *entry) bool {
	r, ok := t.rewrites[e]
	return ok && r.old == nil
}

// moved reports whether the trial defines the key of a removed entry somewhere else.
func (t *trial) moved(e *entry) bool {
	if t.arrived == nil {
		t.arrived = map[discovery.Key]bool{}
		for _, r := range t.rewrites {
			if r.old == nil && r.new.result == nil {
				t.arrived[r.new.key] = true
			}
		}
	}
	return t.arrived[e.key]
}

// follows orders entries by place. Of two newcomers that clash, the later is at fault.
func follows(a, b *entry) bool {
	x, y := a.origin(), b.origin()
	return cmp.Or(a.doc.compare(b.doc), cmp.Compare(x.Line, y.Line), cmp.Compare(x.Column, y.Column)) >= 0
}

func describe(k discovery.Key) string {
	if k.Type == discovery.Endpoint {
		return fmt.Sprintf("assignment %q", k.Name)
	}
	return fmt.Sprintf("%s %q", k.Type, k.Name)
}

func (t *trial) checkDuplicates() {
	for r := range t.edits() {
		if r.old != nil || r.new.result != nil {
			continue
		}
		e := r.new
		for _, other := range t.gate.index.providers[e.key].Wider(e.Selector) {
			if other != e && other.slot() == e.slot() && (!t.isNew(other) || follows(e, other)) {
				hint := "rename or remove one, or let one override the other by an EnvoyConfig with a higher priority"
				if e.isPatch() {
					hint = "their EnvoyConfigs have one name, so neither goes first; rename one"
				}
				t.blame(e.doc, e.origin().Errorf("", "%s is defined twice: here and at %s", e.describe(), other.origin()), hint).clashes = true
				break
			}
		}
	}
}

// clients groups the connected proxies. That is costly, so a check calls it only after it has found
// a cause for doubt.
func (t *trial) clients() []revision.Group {
	if t.connected == nil && t.gate.opts.Proxies != nil {
		var selectors []*revision.Selector
		for r := range t.edits() {
			selectors = append(selectors, r.new.Selector)
		}
		t.connected = t.gate.pipeline.config.Groups(t.gate.opts.Proxies(), selectors)
	}
	return t.connected
}

// clientsOf returns those of the clients that a selector selects.
func (t *trial) clientsOf(s *revision.Selector) []revision.Group {
	groups, known := t.connectedBy[s.ID]
	if !known {
		groups = slices.DeleteFunc(slices.Clone(t.clients()), func(g revision.Group) bool { return !g.Sees(s) })
		t.connectedBy[s.ID] = groups
	}
	return groups
}

// forGroup says in a problem whom it concerns, unless that is everyone.
func forGroup(problem config.Problem, g revision.Group) config.Problem {
	if g.Name != (&revision.Selector{}).Describe() {
		problem.Message += ", for " + g.Name
	}
	return problem
}

// askApproval holds a document until an operator approves it, unless one has.
func (t *trial) askApproval(doc docID, problem config.Problem, suggestion string) *verdict {
	if t.byDoc[doc].approved {
		return &verdict{}
	}
	v := t.blame(doc, problem, suggestion)
	v.needsApproval = true
	return v
}

// served returns what a group of proxies had before the trial.
func (t *trial) served(g revision.Group) discovery.Snapshot {
	return t.gate.pipeline.config.ViewOf(g).Apart()
}
