package gate

import (
	"slices"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// CheckAlone returns the problems that a document has whatever other documents say. It reads the
// gate's options and none of its content, so it costs the size of the document, and its answer
// tells nothing of what is served.
func (g *Gate) CheckAlone(kind string, d source.Document) config.Problems {
	opts := g.opts
	opts.Proxies = nil
	// With --secrets-to, another document may define a secret that is named like one of Kubernetes.
	opts.Secrets.Open = opts.Secrets.Open || len(opts.Secrets.To) > 0
	alone := detached(opts)
	read := readDocument(opts.Reader, kind, d)
	alone.stageDocument(alone.partOf(kind, source.Batch{}), d, read)

	problems := slices.Clone(read.content.problems)
	if staged := alone.joinChange(); !problems.HasErrors() {
		alone.attempt(staged, [][]rule{standaloneChecks, {(*trial).checkAddresses, (*trial).checkClaims}})
		for _, p := range staged {
			problems = append(problems, p.problems...)
		}
	}
	problems.Sort()
	return slices.Compact(problems)
}
