package gate

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// A docID tells a document from all others. Two sources may use the same name.
type docID struct{ kind, name string }

func (id docID) String() string { return id.name }

func (id docID) compare(other docID) int {
	return cmp.Or(strings.Compare(id.name, other.name), strings.Compare(id.kind, other.kind))
}

// A document is what the gate knows of one [source.Document].
type document struct {
	docID
	part, namespace string

	accepted *content // in service; nil if there never was any
	pending  *pending // newer than accepted, and not let through yet
	lastGood *content // from Document.LastGood, if that is not the newest content
	excused  bool     // at start, it is not held for naming a Service or Secret that is missing

	unseen    bool        // restored, and not reported by its source since
	inPieces  bool        // it was restored from pieces
	savedHold *storedHold // why it was held before the restart
	reported  source.Verdict
}

// content is one version of a document. It does not change once it is staged.
type content struct {
	digest    string
	remarks   string // the problems that the source found, as text; the digest does not cover them
	entries   []*entry
	problems  config.Problems // of this content alone; with an error it is never accepted
	isConfig  bool            // it has Envoy config, even if an empty list
	bootstrap string          // a hash of the part of a bootstrap that is not served
	restored  bool
	// vouched says that this content has been accepted before, by another replica or by an earlier
	// release. What a newer rule finds in it is a warning, so that an upgrade takes nothing away.
	vouched bool
	whole   bool // all of the text could be read, so any error comes from a rule
	deleted bool
	unread  []byte // the text, if errors may have hidden some of its resources
}

// mayDefine guesses whether a resource with this name is among those that errors have hidden.
func (c *content) mayDefine(name string) bool {
	return c.unread != nil && bytes.Contains(c.unread, []byte(name)) &&
		regexp.MustCompile(`\bname["']?\s*:\s*["']?`+regexp.QuoteMeta(name)+`(["',}\s]|$)`).Match(c.unread)
}

func (c *content) all() []*entry {
	if c == nil {
		return nil
	}
	return c.entries
}

func (c *content) resources() []*discovery.Resource {
	var all []*discovery.Resource
	for _, e := range c.all() {
		if e.Resource != nil {
			all = append(all, e.Resource)
		}
	}
	return all
}

// An entry is a definition in a document. Its Resource is nil for what the proxy's own bootstrap has.
type entry struct {
	revision.Placement
	key discovery.Key
	doc docID
	facts

	target discovery.Key // of a patch
	result *result       // set if patches made the entry, and no document has it
}

func newEntry(doc docID, p revision.Placement) *entry {
	e := &entry{Placement: p, key: p.Key(), doc: doc, facts: factsOf(p.Resource)}
	if e.isPatch() {
		e.target = revision.UnpackPatch(p.Resource).Target
	}
	return e
}

func (e *entry) isPatch() bool { return e.Rank.Tier == revision.Patching }

// subject returns the key that e defines or patches.
func (e *entry) subject() discovery.Key {
	if e.isPatch() {
		return e.target
	}
	return e.key
}

func (e *entry) describe() string {
	if e.isPatch() {
		return "a patch of " + describe(e.target)
	}
	return describe(e.key)
}

// built reports whether a source made e from something else. What people write is on a line of a
// file, or in an EnvoyConfig.
func (e *entry) built() bool {
	if e.Resource == nil {
		return false
	}
	at := e.origin().Address()
	return at.Line == 0 && at.Group == ""
}

func (e *entry) origin() *config.Origin { return config.OriginOf(e.Resource) }

func (e *entry) references() []discovery.Key {
	if e.Resource == nil {
		return nil
	}
	return e.References()
}

// ownReferences leaves out those that a patched resource has from its definition.
func (e *entry) ownReferences() []discovery.Key {
	if e.result == nil {
		return e.references()
	}
	keys := make([]discovery.Key, len(e.result.added))
	for i, w := range e.result.added {
		keys[i] = w.key
	}
	return keys
}

// mayName is like references, but for a patch it returns all that the result may need.
func (e *entry) mayName() []discovery.Key {
	if !e.isPatch() {
		return e.references()
	}
	keys := []discovery.Key{e.target}
	for _, word := range revision.UnpackPatch(e.Resource).Words() {
		keys = append(keys, discovery.Key{Type: discovery.Cluster, Name: word}, discovery.Key{Type: discovery.Endpoint, Name: word})
	}
	return keys
}

// A slot is a key under one selector and priority. Two entries in one slot are duplicates.
type slot struct {
	key      discovery.Key
	selector string
	priority int
	static   bool
}

func (e *entry) slot() slot {
	return slot{e.key, e.Selector.ShortID(), e.Rank.Priority, e.Resource == nil}
}

func staticEntry(doc docID, k discovery.Key) *entry {
	return &entry{Placement: revision.Placement{Selector: &revision.Selector{}}, key: k, doc: doc}
}

func documentProblem(severity config.Severity, doc, message, suggestion string) config.Problem {
	return config.Problem{Severity: severity, Position: config.Position{File: doc}, Message: message, Suggestion: suggestion}
}

// A pending is a document whose newest content has not been accepted. It lasts through further
// edits, until one is accepted or the author undoes them.
type pending struct {
	doc     *document
	content *content
	since   time.Time
	changes []*change // the changes that it was part of, as long as other members of those are held
	over    bool      // accepted, or undone by the author

	author, commit string // of the latest edit, if known

	verdict  // of its last trial
	approved bool
	// doubt says why its removals need approval whatever their size. Unlike a verdict, it lasts until
	// the next edit.
	doubt string

	// How content differs from what is accepted.
	in, out []*entry // to put in the index, and to take out
	edits   []rewrite
	gone    []*entry // accepted entries that the new content has nothing in place of
}

// A change is the documents that were edited together.
type change struct{ members []*pending }

// A rewrite is an entry with new content, and the entry that had its slot, if any.
type rewrite struct{ old, new *entry }

func (p *pending) broken() bool { return p.content.problems.HasErrors() }

// compare works out how the content differs from what is accepted.
func (p *pending) compare() {
	p.in, p.out, p.edits, p.gone = p.content.entries, p.doc.accepted.all(), nil, nil
	old := make(map[slot]*entry, len(p.out))
	for _, e := range p.out {
		old[e.slot()] = e
	}
	for _, e := range p.in {
		was := old[e.slot()]
		delete(old, e.slot())
		if was == nil || !was.Equal(e.Resource) {
			p.edits = append(p.edits, rewrite{was, e})
		}
	}
	for _, e := range p.out {
		if old[e.slot()] == e {
			p.gone = append(p.gone, e)
		}
	}
}

// structural reports whether p changes what is defined, what is referred to or where proxies listen,
// which is all that most documents can be held for.
func (p *pending) structural() bool {
	return len(p.gone) > 0 || slices.ContainsFunc(p.edits, func(r rewrite) bool {
		return r.old == nil || r.new.isPatch() || !slices.Equal(r.old.references(), r.new.references()) || !slices.Equal(r.old.addresses, r.new.addresses)
	})
}

// touchesOnly reports whether all that p adds, alters or removes has one of the given types.
func (p *pending) touchesOnly(types ...discovery.Type) bool {
	other := func(e *entry) bool { return !slices.Contains(types, e.key.Type) }
	return !slices.ContainsFunc(p.gone, other) && !slices.ContainsFunc(p.edits, func(r rewrite) bool { return other(r.new) })
}
