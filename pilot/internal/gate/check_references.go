package gate

import (
	"fmt"
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// maxSuggestions bounds the searches for a similar name in one trial, as each reads every name.
const maxSuggestions = 25

// provides reports whether every proxy that gets e also gets k.
func (g *Gate) provides(k discovery.Key, e *entry) bool {
	if g.index.defines(k, e.Selector) || g.isExternal(k) {
		return true
	}
	if k.Type == discovery.Route && !e.dialled {
		return false // generated routes are for gRPC
	}
	return g.pipeline.config.Generated().Get(k) != nil
}

// unresolved returns the places where e names something that is not provided. It looks only at
// the keys that keep accepts.
func (g *Gate) unresolved(e *entry, keep func(discovery.Key) bool) []discovery.Reference {
	keys := map[discovery.Key]bool{}
	for _, k := range e.ownReferences() {
		if keep(k) && !g.provides(k, e) {
			keys[k] = true
		}
	}
	if len(keys) == 0 {
		return nil
	}
	return slices.DeleteFunc(referencesOf(e), func(ref discovery.Reference) bool { return !keys[ref.Key] })
}

func referencesOf(e *entry) []discovery.Reference {
	m, _ := e.Message() // it was encoded from this very type
	return discovery.References(m)
}

// mustExist leaves out the one thing that may be named before it is written: an assignment, which
// is served empty. One that a source should have found is more likely to be misspelt.
func (g *Gate) mustExist(k discovery.Key) bool {
	return k.Type != discovery.Endpoint || g.isDiscoverable(k)
}

func (t *trial) checkReferences() {
	var namedBefore map[discovery.Key]bool
	for r := range t.edits() {
		e := r.new
		if e.result != nil && t.byDoc[e.doc].content.vouched {
			continue
		}
		for _, ref := range t.gate.unresolved(e, t.gate.mustExist) {
			k := ref.Key
			if ref.Optional || t.remover(k, e) != nil || t.mayBeInBrokenFile(k) {
				continue
			}
			if t.gate.isDiscoverable(k) {
				// If the Service or Secret was deleted while in use, that is no fault of this edit.
				if namedBefore == nil {
					namedBefore = t.namedBefore()
				}
				if namedBefore[k] || !t.gate.ready && t.gate.docs[e.doc].excused {
					continue
				}
			}
			t.blame(e.doc, e.origin().Errorf(ref.Path, "%s", t.gate.describeMissing(k)), t.suggest(k, e))
		}
	}
}

func (t *trial) namedBefore() map[discovery.Key]bool {
	named := map[discovery.Key]bool{}
	for _, p := range t.members {
		for _, e := range p.out {
			for _, k := range e.references() {
				named[k] = true
			}
		}
	}
	for _, before := range t.replaced {
		for _, w := range before.wanted() {
			named[w.key] = true
		}
	}
	return named
}

// mayBeInBrokenFile reports whether k seems to be defined in a document that could not be read in
// full. That happens only after a failed start, when all documents are tried to list their errors.
func (t *trial) mayBeInBrokenFile(k discovery.Key) bool {
	return !t.gate.ready && slices.ContainsFunc(t.members, func(p *pending) bool { return p.content.mayDefine(k.Name) })
}

// remover returns the entry that provided k to e until this trial took it away.
func (t *trial) remover(k discovery.Key, e *entry) *entry {
	for _, gone := range t.gone[k].Wider(e.Selector) {
		if e.Selector.Implies(gone.Selector) {
			return gone
		}
	}
	return nil
}

func (g *Gate) describeMissing(k discovery.Key) string {
	if d, ok := g.discoverable(k); ok {
		return describe(k) + " is not defined, and " + d.Missing
	}
	return describe(k) + " is not defined"
}

func (t *trial) suggest(k discovery.Key, e *entry) string {
	g := t.gate
	for _, other := range g.index.providers[k] {
		return fmt.Sprintf("%s defines it only for %s, and this is for %s", other.origin(), other.Selector.Describe(), e.Selector.Describe())
	}
	hint := t.suggestName(k)
	if hint == "" && k.Type == discovery.Cluster && !g.isDiscoverable(k) {
		return "if the proxies have it in their bootstrap, name it with --external-cluster"
	}
	return hint
}

// suggestName looks for k in the held documents, and then for a name like it.
func (t *trial) suggestName(k discovery.Key) string {
	if t.suggested++; t.suggested > maxSuggestions {
		return ""
	}
	var held []string
	for id, p := range t.gate.held {
		if t.byDoc[id] == nil && (p.content.mayDefine(k.Name) || slices.ContainsFunc(p.in, func(e *entry) bool { return e.key == k })) {
			held = append(held, id.name)
		}
	}
	if held != nil {
		return "it is in " + slices.Min(held) + ", which is held"
	}
	return config.Suggest(k.Name, slices.Values(t.namesOf(k.Type)))
}

func (t *trial) namesOf(typ discovery.Type) []string {
	if names, ok := t.names[typ]; ok {
		return names
	}
	var names []string
	for k := range t.gate.index.providers {
		if k.Type == typ {
			names = append(names, k.Name)
		}
	}
	// Secrets are left out: their names belong to other namespaces too.
	if typ == discovery.Cluster {
		for r := range t.gate.pipeline.config.Generated().All(typ) {
			names = append(names, r.Key().Name)
		}
	}
	slices.Sort(names)
	if t.names == nil {
		t.names = map[discovery.Type][]string{}
	}
	t.names[typ] = names
	return names
}

func (t *trial) checkStillUsed() {
	const maxUsers = 5 // listed for one resource
	for gone := range t.removals() {
		users := 0
		for _, e := range t.gate.index.referrers[gone.key].Near(gone.Selector) {
			if !e.Selector.Implies(gone.Selector) || users == maxUsers {
				continue
			}
			for _, ref := range t.gate.unresolved(e, func(k discovery.Key) bool { return k == gone.key }) {
				if !ref.Optional {
					t.blame(gone.doc, e.origin().Errorf(ref.Path, "%s is removed from %s, but %s still uses it", describe(gone.key), gone.doc, describe(e.key)),
						stillUsedHint(gone.key)).clashes = t.byDoc[e.doc] != nil
					users++
					break
				}
			}
		}
	}
}

func stillUsedHint(k discovery.Key) string {
	if k.Type == discovery.Endpoint {
		return "to serve no endpoints, keep the assignment with an empty list"
	}
	return "put it back, or remove this use too"
}

// missing lists what an accepted document names and has to do without. That is only a warning where
// a proxy may have it from elsewhere.
func (g *Gate) missing(c *content) (problems config.Problems) {
	for _, e := range c.all() {
		for _, ref := range g.unresolved(e, g.mustExist) {
			message := g.describeMissing(ref.Key)
			if ref.Key.Type != discovery.Secret && g.isDiscoverable(ref.Key) {
				message += "; it is served with no endpoints"
			}
			problem := e.origin().Errorf(ref.Path, "%s", message)
			if ref.Optional {
				problem.Severity = config.Warning
			}
			problems = append(problems, problem)
		}
	}
	return problems
}
