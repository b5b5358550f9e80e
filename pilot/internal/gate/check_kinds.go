package gate

import (
	"iter"
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// checkKinds holds a reference that resolves by name, but to the wrong kind of thing. Envoy does
// not always notice: given a certificate where it expects a CA, it verifies nothing.
func (t *trial) checkKinds() {
	judge := func(user *entry, culprit docID, about func(discovery.Key) bool) {
		for problem := range t.gate.unmetNeeds(user, about, t.clientsOf) {
			if problem.Severity == config.Error {
				v := t.blame(culprit, problem, "")
				v.anyEditMayMend, v.clashes = true, true
			}
		}
	}
	judged := map[*entry]bool{}
	for r := range t.firstEdits() {
		judged[r.new] = true
		judge(r.new, r.new.doc, func(discovery.Key) bool { return true })
	}
	judgeUsers := func(changed *entry, kindChanged func() bool) {
		for _, user := range t.gate.index.referrers[changed.key].Near(changed.Selector) {
			if !judged[user] && user.needsKind(changed.key) && kindChanged() {
				judge(user, changed.doc, func(k discovery.Key) bool { return k == changed.key })
			}
		}
	}
	for r := range t.firstEdits() {
		judgeUsers(r.new, func() bool { return r.old == nil || r.old.kind() != r.new.kind() })
	}
	for gone := range t.removals() { // it may have been overriding one of another kind
		judgeUsers(gone, func() bool { return true })
	}
}

func (e *entry) needsKind(k discovery.Key) bool {
	return slices.ContainsFunc(e.needs, func(n check.Need) bool { return n.Key == k })
}

// unmetNeeds yields the errors and warnings for some of the references of e. For connected, see
// [index.meet].
func (g *Gate) unmetNeeds(e *entry, about func(discovery.Key) bool, connected func(*revision.Selector) []revision.Group) iter.Seq[config.Problem] {
	return func(yield func(config.Problem) bool) {
		for _, need := range e.needs {
			if !about(need.Key) {
				continue
			}
			if r := g.discovered(need.Key); r != nil && !g.index.defines(need.Key, e.Selector) && g.index.winner(need.Key, e.Selector.Group()) == nil {
				if problem, unmet := need.Unmet(check.KindOf(r)); unmet && !yield(problem) {
					return
				}
			}
			for _, provider := range g.index.versions(need.Key, e.Selector) {
				if provider.Resource == nil {
					continue
				}
				if problem, unmet := need.Unmet(provider.kind()); unmet {
					if group, ok := g.index.meet(e, provider, connected); ok && !yield(forGroup(problem, group)) {
						return
					}
				}
			}
		}
	}
}

// discovered returns the live resource with key k. For a secret that does not exist yet, it returns
// one of the kind that it will have, since nothing can be held once it appears.
func (g *Gate) discovered(k discovery.Key) *discovery.Resource {
	r := g.pipeline.config.Generated().Get(k)
	if d, ok := g.discoverable(k); r == nil && ok && d.Like != nil {
		r, _ = discovery.NewResource(d.Like, nil) // without one, the kind is not checked
	}
	return r
}

// mismatchWarnings lists where accepted content does not fit the rest of the config. That includes
// errors in content that an earlier release accepted.
func (g *Gate) mismatchWarnings(c *content) (warnings config.Problems) {
	for _, e := range c.all() {
		warnings = slices.AppendSeq(warnings, g.unmetNeeds(e, func(discovery.Key) bool { return true }, nil))
		for c := range g.index.conflicts(e, nil) {
			warnings = append(warnings, c.problem)
		}
	}
	return asWarnings(warnings...)
}
