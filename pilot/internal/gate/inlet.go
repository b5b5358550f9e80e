package gate

import (
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// Inlet returns the way into the gate for the source of the given kind.
func (g *Gate) Inlet(kind string) source.Inlet { return inlet{g, kind} }

type inlet struct {
	gate *Gate
	kind string
}

func (in inlet) Submit(batches ...source.Batch) {
	in.gate.submit(in.kind, batches, in.gate.read(in.kind, batches))
}

func (g *Gate) submit(kind string, batches []source.Batch, read [][]reading) {
	g.mu.Lock()
	defer g.unlockAndPublish()
	for i, b := range batches {
		if b.Ahead && !g.mayOvertake(kind, b, read[i]) {
			return
		}
	}
	for i, b := range batches {
		g.stageBatch(g.partOf(kind, b), b, read[i])
	}
	g.settle("")
}

// mayOvertake reports whether a batch only edits assignments, so that no earlier batch needs to come first.
func (g *Gate) mayOvertake(kind string, b source.Batch, read []reading) bool {
	for i, d := range b.Changed {
		doc, c := g.docs[docID{kind, d.Name}], read[i].content
		if doc == nil || doc.accepted == nil || doc.pending != nil || c.problems.HasErrors() || c.bootstrap != doc.accepted.bootstrap {
			return false
		}
		p := &pending{doc: doc, content: c}
		if p.compare(); len(p.gone) > 0 || !p.touchesOnly(assignments...) {
			return false
		}
	}
	return g.ready && len(b.Removed) == 0
}

// read parses and checks the documents of each batch, on all cores and before the gate is locked.
// It also has the names that they refer to resolved.
func (g *Gate) read(kind string, batches []source.Batch) [][]reading {
	var readers errgroup.Group
	readers.SetLimit(runtime.GOMAXPROCS(0))
	all := make([][]reading, len(batches))
	for i, b := range batches {
		all[i] = make([]reading, len(b.Changed))
		for j, d := range b.Changed {
			read := func() error {
				all[i][j] = readDocument(g.opts.Reader, kind, d)
				g.warnOfStaticSecrets(all[i][j].content)
				return nil
			}
			if j == len(b.Changed)-1 || !readers.TryGo(read) {
				_ = read()
			}
		}
	}
	_ = readers.Wait()
	g.resolve(slices.Concat(all...))
	return all
}

func (in inlet) SubmitLive(pull func() source.LiveBatch) {
	g := in.gate
	g.mu.Lock()
	defer g.unlockAndPublish()
	batch := pull()
	put, drop := placeLive(batch.Set), placeLive(batch.Removed)
	for _, p := range slices.Concat(put, drop) {
		g.index.outdate(p.Key())
		if _, existed := g.pipeline.generated.Get(placementID(p)); !existed {
			g.outcome.retry = true
			g.reviewReferrers(p.Key(), p.Selector)
		}
	}
	for _, p := range drop {
		g.reviewReferrers(p.Key(), p.Selector)
	}
	g.pipeline.commit(g.pipeline.generated, drop, put)
	if g.ready || g.outcome.retry { // a start is costly, and new endpoints cannot make it succeed
		g.settle(batch.Reason)
	}
}

func placeLive(all []source.Live) []revision.Placement {
	base := &revision.Selector{}
	placements := make([]revision.Placement, len(all))
	for i, live := range all {
		placements[i] = revision.Placement{Resource: live.Resource, Selector: base, Rank: revision.Rank{Tier: revision.Generated, Priority: live.Priority}}
		if live.Override {
			placements[i].Rank = revision.Overriding
		}
		if live.Match != nil {
			placements[i].Selector = revision.NewSelector(*live.Match)
		}
	}
	return placements
}

func (in inlet) Verdicts() map[string]source.Verdict {
	verdicts := map[string]source.Verdict{}
	for _, v := range in.gate.Documents() {
		if v.Kind == in.kind {
			verdicts[v.Name] = v
		}
	}
	return verdicts
}

func (in inlet) Verdict(name string) (source.Verdict, bool) {
	in.gate.mu.Lock()
	defer in.gate.mu.Unlock()
	if doc := in.gate.docs[docID{in.kind, name}]; doc != nil && doc.reported.Name != "" {
		return doc.reported, true
	}
	return source.Verdict{}, false
}
