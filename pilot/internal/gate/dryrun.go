package gate

import (
	"slices"
	"strings"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// A Result is what would come of some documents.
type Result struct {
	Config   *revision.Config // nil if any would be held for an error
	Problems config.Problems  // errors and warnings, by position
}

// Check runs the gate's checks on documents as a first start would, and reports every problem. Of
// the options, it ignores the callbacks, and takes from the sources only the names that they discover.
func Check(opts Options, docs []source.Document) Result {
	g := detached(opts)
	g.offline, g.parts = true, nil
	g.Inlet("documents").Submit(source.Batch{Changed: docs})
	return g.result(func(string) bool { return true })
}

// detached returns a gate that waits for no source, and neither publishes nor reports.
func detached(opts Options) *Gate {
	opts.Publish, opts.Report = nil, nil
	g := New(opts)
	g.synced = krt.AllSynced()
	return g
}

// Try returns what would be served if the source of the given kind submitted the batch, and the
// problems of its documents. It changes nothing. A need for approval counts as a warning.
func (g *Gate) Try(kind string, batch source.Batch) Result {
	batches := []source.Batch{batch}
	read := g.read(kind, batches) // first, so that the clone has what this resolves
	trial := g.clone()
	trial.submit(kind, batches, read)
	named := map[string]bool{}
	for _, d := range batch.Changed {
		named[d.Name] = true
	}
	var warnings config.Problems
	for _, status := range trial.Status().Documents {
		for _, problem := range status.Problems {
			if status.NeedsApproval && problem.Severity == config.Error {
				suggestion := problem.Suggestion
				problem.Severity, problem.Suggestion = config.Warning, "it will be held until pilot approve"
				problem.Suggestion += strings.TrimSuffix("; "+suggestion, "; "+approveHint)
				warnings = append(warnings, problem)
			}
		}
	}
	trial.Approve()
	result := trial.result(func(name string) bool { return named[name] || trial.held[docID{kind, name}] != nil })
	result.Problems = append(result.Problems, warnings...)
	result.Problems.Sort()
	return result
}

// clone returns a ready gate with the same accepted content, which neither saves nor publishes.
func (g *Gate) clone() *Gate {
	clone := detached(g.opts)

	g.mu.Lock()
	var docs []*document
	for _, doc := range g.docs {
		if doc.accepted != nil {
			docs = append(docs, &document{docID: doc.docID, part: doc.part, namespace: doc.namespace, accepted: doc.accepted})
		}
	}
	clone.recent = slices.Clone(g.recent)
	generated := g.pipeline.generated.List()
	g.mu.Unlock()

	for _, doc := range docs {
		clone.install(doc)
	}
	clone.pipeline.commit(clone.pipeline.generated, nil, generated)
	clone.commit()
	clone.ready = true
	return clone
}

func (g *Gate) result(wanted func(doc string) bool) Result {
	var result Result
	for _, status := range g.Status().Documents {
		if wanted(status.Name) {
			result.Problems = append(result.Problems, status.Problems...)
		}
	}
	result.Problems.Sort()
	result.Problems = slices.Compact(result.Problems)
	if len(g.held) == 0 {
		result.Config = g.pipeline.config
	}
	return result
}
