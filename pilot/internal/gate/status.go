package gate

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// Status is the state of a gate. Its size follows the number of problems, not of documents.
type Status struct {
	Ready   bool
	Reason  string // why it is not ready
	Sources []SourceStatus
	// Total counts the documents, and Documents lists those that are held or have warnings.
	Total     int
	Documents []DocumentStatus
}

// SourceStatus is the state of a source.
type SourceStatus struct {
	Name string
	// Synced says that the source has been read, or that saved content stands in for it.
	Synced bool
	// Error says why it is not synced. If it is, what it last had is in service.
	Error string
}

// DocumentStatus is the verdict on a document.
type DocumentStatus struct {
	Source, Name string
	// Digest names the newest content, and AcceptedDigest the content in service; see [Digest].
	// Either is empty where there is none.
	Digest, AcceptedDigest string
	Resources              int // in service

	Held          bool
	Since         time.Time // when it was first held
	NeedsApproval bool
	// Deleted says that the source no longer has it. Unless it is held, it is forgotten.
	Deleted  bool
	Problems config.Problems // of the newest content, warnings included
}

func (s DocumentStatus) equal(other DocumentStatus) bool {
	return s.Name == other.Name && s.Digest == other.Digest && s.AcceptedDigest == other.AcceptedDigest &&
		s.Held == other.Held && s.Deleted == other.Deleted && slices.Equal(s.Problems, other.Problems)
}

// Status returns the state of the gate.
func (g *Gate) Status() Status {
	g.mu.Lock()
	defer g.mu.Unlock()
	status := Status{Ready: g.ready, Total: len(g.docs)}
	if !g.ready {
		status.Reason = g.whyNotSynced()
	}
	for _, s := range g.sources {
		source := SourceStatus{Name: s.Name, Synced: g.ready}
		if s.err != nil {
			source.Error = s.err.Error()
		} else if !g.ready {
			source.Error = g.whyNotSyncedIs(s)
			source.Synced = source.Error == ""
		}
		status.Sources = append(status.Sources, source)
	}
	for _, name := range slices.Sorted(maps.Keys(g.notable)) {
		status.Documents = append(status.Documents, g.docs[name].reported)
	}
	return status
}

// Document returns the verdict on one document, if there is one yet.
func (g *Gate) Document(name string) (DocumentStatus, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if doc := g.docs[name]; doc != nil && doc.reported.Name != "" {
		return doc.reported, true
	}
	return DocumentStatus{}, false
}

// Documents returns every verdict, by name.
func (g *Gate) Documents() []DocumentStatus {
	g.mu.Lock()
	defer g.mu.Unlock()
	var all []DocumentStatus
	for _, name := range slices.Sorted(maps.Keys(g.docs)) {
		if status := g.docs[name].reported; status.Name != "" {
			all = append(all, status)
		}
	}
	return all
}

// whyNotSynced says what keeps the gate from starting, or nothing.
func (g *Gate) whyNotSynced() string {
	var reasons []string
	for _, s := range g.sources {
		if why := g.whyNotSyncedIs(s); why != "" {
			reasons = append(reasons, s.Name+": "+strings.TrimPrefix(why, s.Name+": "))
		}
	}
	return strings.Join(reasons, "; ")
}

func (g *Gate) whyNotSyncedIs(s *source) string {
	switch {
	case !s.reported:
		return "it has not been read yet"
	case g.restored:
		return ""
	case s.err != nil:
		return s.err.Error()
	case s.Independent:
		return ""
	}
	empty := !s.AllowEmpty
	var invalid []string
	for _, doc := range g.docs {
		if doc.source != s.Name {
			continue
		}
		if p := doc.pending; p != nil && p.held() {
			invalid = append(invalid, doc.name)
		} else if c := doc.newest(); c != nil && c.isConfig {
			empty = false
		}
	}
	switch slices.Sort(invalid); {
	case invalid != nil:
		return fmt.Sprintf("there are errors in %s, and no saved config to serve instead", listSome(invalid))
	case empty:
		return errEmpty.Error()
	}
	return ""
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
func (g *Gate) updateStatuses(touched map[*document]bool) []DocumentStatus {
	var changed []DocumentStatus
	for doc := range touched {
		status := g.statusOf(doc)
		if delete(g.notable, doc.name); len(status.Problems) > 0 {
			g.notable[doc.name] = true
		}
		if doc.newest() == nil {
			delete(g.docs, doc.name)
		}
		if !status.equal(doc.reported) {
			g.store.holdsChanged = g.store.holdsChanged || status.Held || doc.reported.Held
			doc.reported = status
			changed = append(changed, status)
		}
	}
	slices.SortFunc(changed, func(a, b DocumentStatus) int { return strings.Compare(a.Name, b.Name) })
	return changed
}

func (g *Gate) statusOf(doc *document) DocumentStatus {
	status := DocumentStatus{Source: doc.source, Name: doc.name, Deleted: true}
	if c := doc.newest(); c != nil {
		status.Digest, status.Deleted, status.Problems = c.digest, c.deleted, slices.Clone(c.problems)
	}
	if c := doc.accepted; c != nil {
		status.AcceptedDigest, status.Resources = c.digest, len(c.resources())
	}
	if p := doc.pending; p == nil {
		status.Problems = slices.Concat(status.Problems, g.missingWarnings(doc.accepted), g.grpcWarnings(doc.accepted))
	} else if p.held() {
		status.Held, status.Since, status.NeedsApproval = true, p.since, p.needsApproval
		status.Problems = append(status.Problems, p.problems...)
	}
	status.Problems.Sort()
	return status
}
