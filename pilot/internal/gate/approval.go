package gate

import (
	"cmp"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// TryApproval returns what would be served after [Gate.Approve] of all documents. It changes nothing.
func (g *Gate) TryApproval() *revision.Config {
	trial := g.clone()
	try := func(wanted func(*pending) bool) {
		trial.mu.Lock()
		defer trial.mu.Unlock()
		g.mu.Lock()
		for _, p := range g.candidates() {
			if id := p.doc.docID; wanted(p) {
				trial.docs[id] = cmp.Or(trial.docs[id], &document{docID: id, part: p.doc.part, namespace: p.doc.namespace})
				trial.stage(trial.docs[id], p.content)
			}
		}
		g.mu.Unlock()
		trial.settle("")
	}
	try(func(p *pending) bool { return p.needsApproval })
	trial.Approve()
	// Other held edits may pass once the removals have. They are a change of their own, or an invalid
	// one would hold up the removals.
	try(func(p *pending) bool { return !p.needsApproval && p.waitsFor == "" })
	return trial.pipeline.config
}
