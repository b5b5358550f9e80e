package gate

import (
	"bytes"
	"errors"
	"slices"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

type source struct {
	Source
	reported bool // it has sent a batch
	listed   bool // it has sent all that it has
	err      error
}

var errEmpty = errors.New("it holds no config; --allow-empty serves it all the same")

func (g *Gate) source(name string) *source {
	if i := slices.IndexFunc(g.sources, func(s *source) bool { return s.Name == name }); i >= 0 {
		return g.sources[i]
	}
	return nil
}

func (g *Gate) independent(doc *document) bool {
	s := g.source(doc.source)
	return s != nil && s.Independent
}

// stageBatch makes the documents of a batch pending.
func (g *Gate) stageBatch(b Batch, read []reading) {
	s := g.source(b.Source)
	if s == nil {
		s = &source{Source: Source{Name: b.Source}}
		g.sources = append(g.sources, s)
	}
	s.reported, s.err = true, b.Err
	for _, name := range b.Removed {
		if doc := g.docs[name]; doc != nil {
			g.stageRemoval(doc)
		}
	}
	for i, d := range b.Changed {
		g.stageDocument(s, d, read[i])
	}
	if s.err != nil || s.listed && !b.Complete {
		return
	}
	s.listed = true
	present := map[string]bool{}
	for _, d := range b.Changed {
		present[d.Name] = true
	}
	allListed := !slices.ContainsFunc(g.sources, func(s *source) bool { return !s.listed })
	for _, doc := range g.docs {
		missing := doc.source == s.Name && !present[doc.name] && (b.Complete || doc.unseen)
		if dropped := allListed && g.source(doc.source) == nil; missing || dropped {
			g.stageRemoval(doc)
		}
	}
}

func (g *Gate) stageRemoval(doc *document) {
	doc.lastGood = nil
	g.stage(doc, &content{deleted: true})
}

func (g *Gate) stageDocument(s *source, d Document, r reading) {
	doc := g.docs[d.Name]
	if doc == nil {
		doc = &document{name: d.Name}
		g.docs[d.Name] = doc
	}
	doc.source, doc.namespace = s.Name, d.Namespace
	// What is missing may have been deleted after the document was accepted, unless we know better.
	doc.excused = bytes.Equal(d.LastGood, d.Data) || d.LastGood == nil && !g.restored && !g.offline
	if doc.lastGood = r.lastGood; g.ready && doc.accepted != nil && !doc.accepted.restored {
		doc.lastGood = nil // what this replica accepted is at least as new
	}
	c, old := r.content, doc.accepted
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
	case p != nil && p.content.deleted == c.deleted && p.content.digest == c.digest && (c.digest != "" || c.deleted):
		return
	case old != nil && !old.restored && old.digest == c.digest, old == nil && c.deleted:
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
			p.since = hold.Since
			if other := g.held[hold.WaitsFor]; other != nil {
				p.changes = append(p.changes, &change{[]*pending{p, other}})
			}
		case !g.independent(p.doc):
			together.members = append(together.members, p)
			p.changes = append(p.changes, together)
		}
	}
	return staged
}
