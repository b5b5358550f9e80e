package gate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// Status is the state of a gate. Its size follows the number of problems, not of documents.
type Status struct {
	Ready   bool
	Reason  string // why it is not ready
	Sources []SourceStatus
	// Warnings are the sources' own.
	Warnings []string
	// Total counts the documents, and Documents lists those that are held or have warnings.
	Total     int
	Documents []source.Verdict
}

// SourceStatus is the state of one part of a source. A part that keeps the gate from being ready
// is not Synced, and its Error says why.
type SourceStatus struct {
	Kind string
	source.PartHealth
}

// Status returns the state of the gate.
func (g *Gate) Status() Status {
	g.mu.Lock()
	defer g.mu.Unlock()
	status := Status{Ready: g.ready && len(g.outbox.waiting) == 0 || g.outbox.published > 0, Total: len(g.docs)}
	var reasons []string
	for _, s := range g.opts.Sources {
		kind, health := s.Describe().Kind, s.Health()
		status.Warnings = append(status.Warnings, health.Warnings...)
		for _, h := range health.Parts {
			if p := g.part(kind, h.Name); p != nil {
				why := g.whyPartIsNotReady(p)
				if h.Synced = why == ""; !h.Synced {
					h.Error = cmp.Or(h.Error, why)
					reasons = append(reasons, h.Name+": "+strings.TrimPrefix(h.Error, h.Name+": "))
				}
			}
			status.Sources = append(status.Sources, SourceStatus{kind, h})
		}
	}
	if !status.Ready {
		status.Reason = cmp.Or(strings.Join(reasons, "; "), "the config is being checked and saved")
	}
	for _, id := range slices.SortedFunc(maps.Keys(g.notable), docID.compare) {
		status.Documents = append(status.Documents, g.docs[id].reported)
	}
	return status
}

// Documents returns every verdict, by name.
func (g *Gate) Documents() []source.Verdict {
	g.mu.Lock()
	defer g.mu.Unlock()
	var all []source.Verdict
	for _, id := range slices.SortedFunc(maps.Keys(g.docs), docID.compare) {
		if verdict := g.docs[id].reported; verdict.Name != "" {
			all = append(all, verdict)
		}
	}
	return all
}

// whyPartIsNotReady says how a part keeps the gate from starting, or nothing.
func (g *Gate) whyPartIsNotReady(p *part) string {
	switch {
	case g.ready:
		return ""
	case p.source != nil && !p.source.Synced().HasSynced():
		return "it has not been read yet"
	case g.restored:
		return ""
	case p.err != nil:
		return p.err.Error()
	case p.Independent:
		return ""
	}
	empty := !p.AllowEmpty
	var invalid []string
	for _, doc := range g.docs {
		if doc.kind != p.Kind || doc.part != p.name {
			continue
		}
		if doc.pending != nil && doc.pending.held() {
			invalid = append(invalid, doc.name)
		} else if c := doc.newest(); c != nil && c.isConfig {
			empty = false
		}
	}
	switch slices.Sort(invalid); {
	case invalid != nil:
		return fmt.Sprintf("there are errors in %s, and no saved config to serve instead", ListSome(invalid))
	case empty:
		return "it holds no config; --allow-empty serves it all the same"
	}
	return ""
}

func sameVerdict(a, b source.Verdict) bool {
	return a.Name == b.Name && a.Digest == b.Digest && a.AcceptedDigest == b.AcceptedDigest &&
		a.Held == b.Held && a.Deleted == b.Deleted && a.Lacks == b.Lacks && slices.Equal(a.Problems, b.Problems)
}

// held tells a document at fault from one that only waits for the gate to start.
func (p *pending) held() bool { return p.broken() || len(p.problems) > 0 }

func (d *document) newest() *content {
	if d.pending != nil {
		return d.pending.content
	}
	return d.accepted
}

// updateStatuses returns the statuses that have changed, by name, and forgets deleted documents.
func (g *Gate) updateStatuses(touched map[*document]bool) []source.Verdict {
	var changed []source.Verdict
	for doc := range touched {
		status := g.statusOf(doc)
		if delete(g.notable, doc.docID); len(status.Problems) > 0 {
			g.notable[doc.docID] = true
		}
		if doc.newest() == nil {
			delete(g.docs, doc.docID)
		}
		if !sameVerdict(status, doc.reported) {
			g.store.holdsChanged = g.store.holdsChanged || status.Held || doc.reported.Held
			doc.reported = status
			changed = append(changed, status)
		}
	}
	slices.SortFunc(changed, func(a, b source.Verdict) int { return strings.Compare(a.Name, b.Name) })
	return changed
}

func (g *Gate) statusOf(doc *document) source.Verdict {
	status := source.Verdict{Kind: doc.kind, Part: doc.part, Name: doc.name, Deleted: true}
	if c := doc.newest(); c != nil {
		status.Digest, status.Deleted, status.Problems = c.digest, c.deleted, slices.Clone(c.problems)
	}
	if c := doc.accepted; c != nil {
		status.AcceptedDigest, status.Resources = c.digest, len(c.resources())
	}
	g.watchValidity(doc.newest())
	if p := doc.pending; p == nil {
		g.judgeInService(doc.accepted, &status)
	} else if p.held() {
		status.Held, status.Since, status.NeedsApproval = true, p.since, p.needsApproval
		status.Problems = append(status.Problems, p.problems...)
	}
	status.Problems.Sort()
	return status
}

// judgeInService adds to a verdict what accepted content has to do without, and its other warnings.
func (g *Gate) judgeInService(c *content, status *source.Verdict) {
	patching, results := g.patchProblems(c)
	if results != nil {
		c = &content{entries: slices.Concat(c.entries, results)}
	}
	isWarning := func(p config.Problem) bool { return p.Severity == config.Warning }
	lacks := slices.Concat(slices.DeleteFunc(slices.Clone(patching), isWarning), g.hostProblems(c), g.missing(c), expiryWarnings(c))
	if len(lacks) > 0 {
		status.Lacks = lacks[0].Message
	}
	status.Lacking = asWarnings(slices.DeleteFunc(slices.Clone(lacks), isWarning)...)
	status.Problems = slices.Concat(status.Problems, asWarnings(lacks...),
		slices.DeleteFunc(patching, func(p config.Problem) bool { return !isWarning(p) }), g.mismatchWarnings(c), g.grpcWarnings(c))
}
