package gate

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// A part is one of the places that a source reads.
type part struct {
	source.Description
	name     string
	source   source.Source // nil for documents that are only being checked
	complete bool          // it has submitted all that it has
	err      error
}

func partsOf(s source.Source) (parts []*part) {
	d := s.Describe()
	if d.Parts == nil {
		d.Parts = []string{d.Kind}
	}
	for _, name := range d.Parts {
		parts = append(parts, &part{Description: d, name: name, source: s})
	}
	return parts
}

// part returns nil for a part that the server no longer reads.
func (g *Gate) part(kind, name string) *part {
	if i := slices.IndexFunc(g.parts, func(p *part) bool { return p.Kind == kind && p.name == name }); i >= 0 {
		return g.parts[i]
	}
	return nil
}

// partOf returns the part that a batch is from. Documents that are only being checked have no
// source, and get a part of their own.
func (g *Gate) partOf(kind string, b source.Batch) *part {
	name := cmp.Or(b.Part, kind)
	if g.part(kind, name) == nil {
		g.parts = append(g.parts, &part{Description: source.Description{Kind: kind, AllowEmpty: true}, name: name})
	}
	return g.part(kind, name)
}

func (g *Gate) independent(doc *document) bool {
	p := g.part(doc.kind, doc.part)
	return p != nil && p.Independent
}

// guarded reports whether the guards against large losses watch a document.
func (g *Gate) guarded(id docID) bool {
	return !slices.ContainsFunc(g.parts, func(p *part) bool { return p.Kind == id.kind && p.Unguarded })
}

// stageBatch makes the documents of a batch pending.
func (g *Gate) stageBatch(from *part, b source.Batch, read []reading) {
	first := len(g.staged)
	from.err = b.Err
	for _, name := range b.Removed {
		if doc := g.docs[docID{from.Kind, name}]; doc != nil {
			g.stageRemoval(doc)
		}
	}
	for i, d := range b.Changed {
		g.stageDocument(from, d, read[i])
	}
	if b.Complete && !from.complete {
		from.complete = true
		g.removeUnseen()
	}
	for _, p := range g.staged[first:] {
		p.author, p.commit, p.doubt = b.Author, b.Commit, b.Doubt
	}
}

// removeUnseen removes the restored documents that no source turned out to have.
func (g *Gate) removeUnseen() {
	allComplete := !slices.ContainsFunc(g.parts, func(p *part) bool { return !p.complete })
	for _, doc := range g.docs {
		if p := g.part(doc.kind, doc.part); doc.unseen && (allComplete || p != nil && p.complete) {
			g.stageRemoval(doc)
		}
	}
}

func (g *Gate) stageRemoval(doc *document) {
	doc.lastGood = nil
	g.stage(doc, &content{deleted: true})
}

func (g *Gate) stageDocument(from *part, d source.Document, r reading) {
	id := docID{from.Kind, d.Name}
	doc := g.docs[id]
	if doc == nil {
		doc = &document{docID: id}
		g.docs[id] = doc
	}
	doc.part, doc.namespace = from.name, d.Namespace
	// A Service that is missing at start may have been deleted after the document was accepted. So the
	// document is excused, unless saved content or another replica shows that it is new.
	doc.excused = bytes.Equal(d.LastGood, d.Data) || d.LastGood == nil && !g.restored && !g.offline
	if doc.lastGood = r.lastGood; g.ready && doc.accepted != nil && !doc.accepted.restored {
		doc.lastGood = nil // what this replica accepted is at least as new
	}
	c, old := r.content, doc.accepted
	asSaved := old != nil && old.restored && old.digest == c.digest
	if asSaved || d.Data != nil && bytes.Equal(d.LastGood, d.Data) {
		c.vouch()
	}
	if asSaved && d.Data == nil {
		c.entries = old.entries // which saved revisions share; only text has positions that saving loses
	}
	if len(d.Problems) > 0 {
		c.problems, c.remarks = append(c.problems, d.Problems...), fmt.Sprint(d.Problems)
	}
	switch {
	case old == nil || c.problems.HasErrors():
	case !c.isConfig && len(old.entries) > 0:
		// A file is empty for a moment while it is written, and a wrong file can land in its place.
		c.problems = append(c.problems, documentProblem(config.Error, d.Name,
			"the file is empty or holds no Envoy config, though it used to",
			`to remove its resources, delete the file or write "resources: []"`))
	case old.bootstrap != "" && c.bootstrap != "" && old.bootstrap != c.bootstrap:
		c.problems = append(c.problems, documentProblem(config.Warning, d.Name,
			"a part of this bootstrap that is not served has changed, so proxies need a restart to follow it",
			"run pilot bootstrap again, and restart Envoy with the result"))
	}
	g.stage(doc, c)
}

func (g *Gate) stage(doc *document, c *content) {
	doc.unseen = false
	g.outcome.touched[doc] = true
	p, old := doc.pending, doc.accepted
	switch {
	case p != nil && p.content.deleted == c.deleted && p.content.digest == c.digest && p.content.remarks == c.remarks && (c.digest != "" || c.deleted):
		return
	case old != nil && !old.restored && old.digest == c.digest && old.remarks == c.remarks, old == nil && c.deleted:
		if p != nil { // the edit is undone, and removals may have waited for it
			g.endPending(doc)
			g.outcome.retry = true
		}
		return
	case p == nil:
		p = g.newPending(doc)
	default:
		g.outcome.retry = true
	}
	p.content, p.verdict, p.approved = c, verdict{}, false
	p.compare()
	g.staged = append(g.staged, p)
}

// joinChange records that the staged documents were edited together, and returns them.
func (g *Gate) joinChange() []*pending {
	staged := slices.Compact(slices.SortedFunc(slices.Values(g.staged), byName))
	staged = slices.DeleteFunc(staged, func(p *pending) bool { return p.over })
	g.staged = nil
	together := &change{}
	for _, p := range staged {
		p.changes = slices.DeleteFunc(p.changes, func(c *change) bool {
			return !slices.ContainsFunc(c.members, func(other *pending) bool { return other != p && !other.over })
		})
		hold := p.doc.savedHold
		p.doc.savedHold = nil
		switch {
		case hold != nil && hold.Digest == p.content.digest: // it belongs to a change before the restart
			p.since, p.doubt = hold.Since, cmp.Or(p.doubt, hold.Doubt)
			if other := g.held[docID{p.doc.kind, hold.WaitsFor}]; other != nil {
				p.changes = append(p.changes, &change{[]*pending{p, other}})
			}
		case !g.independent(p.doc):
			together.members = append(together.members, p)
			p.changes = append(p.changes, together)
		}
	}
	return staged
}
