package gate

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// A Document is a config file or an EnvoyConfig object. Its name is unique among all sources.
type Document struct {
	Name string
	Data []byte // the gate keeps it
	// Err says why the document could not be read. It is then held.
	Err error
	// Namespace is set for a Kubernetes object, which may refer only to Secrets of its namespace.
	Namespace string
	// LastGood is what other replicas last accepted, and is served while Data is held. Empty but
	// not nil, it says that they accepted nothing, so a Service missing at start is no excuse.
	LastGood []byte
}

// Digest names the content of a document in a [DocumentStatus]. It is the SHA-256, in hex.
func Digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// A document is what the gate knows under one name.
type document struct {
	name, source, namespace string

	accepted *content // in service; nil if there never was any
	pending  *pending // newer than accepted, and not let through yet
	lastGood *content // from Document.LastGood, if that is not the newest content
	excused  bool     // while the gate starts, it may name Services and Secrets that are missing

	unseen    bool        // restored, and not reported by its source since
	savedHold *storedHold // why it was held before the restart
	reported  DocumentStatus
}

// content is one version of a document. It does not change once it is staged.
type content struct {
	digest    string
	entries   []*entry
	problems  config.Problems // of this content alone; with an error it is never accepted
	isConfig  bool            // it has Envoy config, even if an empty list
	bootstrap string          // stands for the part of a bootstrap that is not served
	restored  bool
	deleted   bool
	unread    []byte // the text, if errors may have hidden some of its resources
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
	doc string
	listenerFacts
}

func newEntry(doc string, p revision.Placement) *entry {
	return &entry{Placement: p, key: p.Key(), doc: doc, listenerFacts: factsOf(p.Resource)}
}

func (e *entry) origin() *config.Origin { return config.OriginOf(e.Resource) }

func (e *entry) references() []discovery.Key {
	if e.Resource == nil {
		return nil
	}
	return e.References()
}

// A slot is what only one entry may have.
type slot struct {
	key      discovery.Key
	selector string
	priority int
	static   bool
}

func (e *entry) slot() slot { return slot{e.key, e.Selector.ID, e.Rank.Priority, e.Resource == nil} }

func readContent(reader *check.Reader, name string, data []byte) *content {
	c := &content{digest: Digest(data)}
	if len(data) == 0 {
		return c
	}
	file, problems := reader.Read(name, data)
	c.problems, c.isConfig, c.bootstrap = problems, len(file.Groups) > 0, file.Bootstrap
	if problems.HasErrors() {
		c.unread = data
	}
	for _, group := range file.Groups {
		at := revision.Placement{Selector: revision.NewSelector(group.Match), Rank: revision.Rank{Tier: revision.Written, Priority: group.Priority}}
		for _, at.Resource = range group.Resources {
			c.entries = append(c.entries, newEntry(name, at))
		}
	}
	for _, k := range file.Static {
		c.entries = append(c.entries, staticEntry(name, k))
	}
	return c
}

func staticEntry(doc string, k discovery.Key) *entry {
	return &entry{Placement: revision.Placement{Selector: &revision.Selector{}}, key: k, doc: doc}
}

func documentProblem(severity config.Severity, doc, message, suggestion string) config.Problem {
	return config.Problem{Severity: severity, Position: config.Position{File: doc}, Message: message, Suggestion: suggestion}
}

// A pending is a document's way from an edit to its acceptance. It lasts through further edits.
type pending struct {
	doc     *document
	content *content
	since   time.Time
	changes []*change // those that it was part of, while others of them are held
	over    bool      // accepted, or undone by the author

	verdict  // of its last trial
	approved bool

	// How content differs from what is accepted.
	in, out []*entry // to put in the index, and to take out
	edits   []rewrite
	gone    []*entry // their slots are left empty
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

// structural reports whether p changes what is defined, what is referred to or where proxies listen:
// all that another document can be held for.
func (p *pending) structural() bool {
	return len(p.gone) > 0 || slices.ContainsFunc(p.edits, func(r rewrite) bool {
		return r.old == nil || !slices.Equal(r.old.references(), r.new.references()) || !slices.Equal(r.old.addresses, r.new.addresses)
	})
}

// touchesOnly reports whether all that p adds, alters or removes has one of the given types.
func (p *pending) touchesOnly(types ...discovery.Type) bool {
	other := func(e *entry) bool { return !slices.Contains(types, e.key.Type) }
	return !slices.ContainsFunc(p.gone, other) && !slices.ContainsFunc(p.edits, func(r rewrite) bool { return other(r.new) })
}
