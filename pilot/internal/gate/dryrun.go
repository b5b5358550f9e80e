package gate

import (
	"slices"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// A Result is what would come of some documents.
type Result struct {
	Config   *revision.Config // nil if any would be held for an error
	Problems config.Problems  // errors and warnings, by position
}

// Check runs the gate's checks on documents as a first start would, and reports every problem. Of
// the options, it ignores the sources and the callbacks.
func Check(opts Options, docs []Document) Result {
	const source = "documents"
	opts.Sources = []Source{{Name: source, AllowEmpty: true}}
	opts.Proxies, opts.Amend, opts.Publish, opts.Report = nil, nil, nil, nil
	g := New(opts)
	g.offline = true
	g.Apply(Batch{Source: source, Changed: docs})
	return g.result(func(string) bool { return true })
}

// Try returns what would be served if the batches were applied to the accepted content, and the
// problems of their documents. It changes nothing. A need for approval counts as a warning.
func (g *Gate) Try(batches ...Batch) Result {
	trial := g.clone()
	trial.Apply(batches...)
	named := map[string]bool{}
	for _, b := range batches {
		for _, d := range b.Changed {
			named[d.Name] = true
		}
	}
	var warnings config.Problems
	for _, status := range trial.Status().Documents {
		for _, problem := range status.Problems {
			if status.NeedsApproval && problem.Severity == config.Error {
				problem.Severity, problem.Suggestion = config.Warning, "it will be held until pilot approve"
				warnings = append(warnings, problem)
			}
		}
	}
	trial.Approve()
	result := trial.result(func(name string) bool { return named[name] || trial.held[name] != nil })
	result.Problems = append(result.Problems, warnings...)
	result.Problems.Sort()
	return result
}

// clone returns a ready gate with the same accepted content, which neither saves nor publishes.
func (g *Gate) clone() *Gate {
	opts := g.opts
	opts.Amend, opts.Publish, opts.Report = nil, nil, nil
	clone := New(opts)

	g.mu.Lock()
	var docs []*document
	for _, doc := range g.docs {
		if doc.accepted != nil {
			docs = append(docs, &document{name: doc.name, source: doc.source, namespace: doc.namespace, accepted: doc.accepted})
		}
	}
	generated := g.pipeline.generated.List()
	g.mu.Unlock()

	for _, doc := range docs {
		clone.install(doc)
	}
	for _, s := range clone.sources {
		s.reported, s.listed = true, true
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
