package gate

import (
	"bytes"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// Options configures a [Gate]. The callbacks are optional. They are called one at a time and with
// the gate locked, so they must not call it.
type Options struct {
	Reader  *check.Reader
	Sources []Source
	// ExternalClusters holds glob patterns for the clusters that proxies have in their bootstrap.
	ExternalClusters []string
	Secrets          revision.SecretPolicy
	// Removals is the size of removal that needs approval. The zero value never asks.
	Removals RemovalLimit
	// IsService reports whether a cluster name has the form of a Kubernetes Service port. It is nil
	// where nothing is generated from Kubernetes.
	IsService func(name string) bool

	// Proxies lists the connected proxies, whose views an edit is checked for.
	Proxies func() []revision.Client
	// Amend returns generated assignments to replace in next before it is published, for those that
	// depend on written clusters. The first time, prev is nil.
	Amend func(prev, next *revision.Config) []Generated
	// Publish receives each Config. The first call means that the gate is ready.
	Publish func(Update)
	// Report receives the status of a document whenever it changes.
	Report func(DocumentStatus)
}

// A Source is a place that documents come from.
type Source struct {
	Name string
	// AllowEmpty lets the source be synced with no config in it.
	AllowEmpty bool
	// Independent says that the documents have separate authors, as Kubernetes objects do. A held
	// one then keeps neither the gate from being ready nor other removals from going through, and
	// the source may be empty.
	Independent bool
}

// A Batch is news from one source. With its first one that has no Err, a source has
// reported all that it has.
type Batch struct {
	Source  string
	Changed []Document
	Removed []string
	// Complete says that documents missing from Changed have been removed.
	Complete bool
	// Err says that the source is out of reach. What it had stays in service.
	Err error
}

// An Update is a new Config.
type Update struct {
	Config *revision.Config
	// Reason is the kind of change and where it was made, as in "endpoints: a.yaml, b.yaml". The
	// kind is "config", "endpoints" or "secrets", unless [Gate.Generate] was given another.
	Reason string
	// Edited says that the resources of a document changed.
	Edited bool
}

// Generated is a resource made from Kubernetes objects. A written one overrides it.
type Generated struct {
	Resource *discovery.Resource
	Match    *config.Match // nil for every proxy
	Priority int
}

// A Gate owns the last good content of every document. It is safe for concurrent use.
type Gate struct {
	opts Options

	mu        sync.Mutex
	sources   []*source
	docs      map[string]*document
	held      map[string]*pending // all that are pending; after a change has settled, that means held
	notable   map[string]bool     // documents whose status has problems
	index     *index
	pipeline  *pipeline
	published *revision.Config
	store     store
	ready     bool
	restored  bool // saved content stands in for whatever is missing or invalid at start
	offline   bool // no proxy is waiting, so a missing Service is an error even at start

	staged  []*pending // edited since the last settling
	outcome outcome    // of the settling under way
}

// New returns a gate that is ready once each source has reported.
func New(opts Options) *Gate {
	if opts.Reader == nil {
		opts.Reader = &check.Reader{}
	}
	g := &Gate{
		opts:    opts,
		docs:    map[string]*document{},
		held:    map[string]*pending{},
		notable: map[string]bool{},
		index:   newIndex(),
		outcome: newOutcome(),
	}
	for _, s := range opts.Sources {
		g.sources = append(g.sources, &source{Source: s})
	}
	g.pipeline = newPipeline(revision.Policy{Secrets: opts.Secrets, Services: opts.IsService != nil}, g.isService)
	return g
}

func (g *Gate) isService(cluster string) bool {
	return g.opts.IsService != nil && g.opts.IsService(cluster) && !g.isExternal(cluster)
}

func (g *Gate) isExternal(cluster string) bool {
	return slices.ContainsFunc(g.opts.ExternalClusters, func(pattern string) bool { return config.Glob(pattern, cluster) })
}

// Apply takes the batches as one change, and returns once what it accepts has been published.
func (g *Gate) Apply(batches ...Batch) {
	read := g.read(batches)
	g.mu.Lock()
	defer g.mu.Unlock()
	for i, b := range batches {
		g.stageBatch(b, read[i])
	}
	g.settle("")
}

// A reading is a Document, parsed.
type reading struct{ content, lastGood *content }

func (g *Gate) read(batches []Batch) [][]reading {
	var readers errgroup.Group
	readers.SetLimit(runtime.GOMAXPROCS(0))
	all := make([][]reading, len(batches))
	for i, b := range batches {
		all[i] = make([]reading, len(b.Changed))
		for j, d := range b.Changed {
			read := func() error {
				all[i][j] = g.readDocument(d)
				return nil
			}
			if j == len(b.Changed)-1 || !readers.TryGo(read) {
				_ = read()
			}
		}
	}
	_ = readers.Wait()
	return all
}

func (g *Gate) readDocument(d Document) (r reading) {
	if d.Err != nil {
		return reading{content: &content{problems: config.Problems{documentProblem(config.Error, d.Name, d.Err.Error(), "")}}}
	}
	r.content = readContent(g.opts.Reader, d.Name, d.Data)
	if len(d.LastGood) > 0 && !bytes.Equal(d.LastGood, d.Data) {
		if c := readContent(g.opts.Reader, d.Name, d.LastGood); !c.problems.HasErrors() {
			r.lastGood = c
		}
	}
	return r
}

// Generate removes, then sets, resources made from Kubernetes objects. A Service port exists as long
// as there is a cluster of its name. It calls pull with the gate locked, so that neither its result
// nor that of [Options.Amend] can overtake the other. The reason goes into the [Update].
func (g *Gate) Generate(pull func() (set, removed []Generated, reason string)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	set, removed, reason := pull()
	put, drop := placeGenerated(set), placeGenerated(removed)
	for _, p := range slices.Concat(put, drop) {
		if _, existed := g.pipeline.generated.Get(placementID(p)); !existed {
			g.outcome.retry = true
			g.reviewReferrers(p.Key())
		}
	}
	for _, p := range drop {
		g.reviewReferrers(p.Key())
	}
	g.pipeline.commit(g.pipeline.generated, drop, put)
	if g.ready || g.outcome.retry { // a start is costly, and new endpoints cannot make it succeed
		g.settle(reason)
	}
}

func placeGenerated(all []Generated) []revision.Placement {
	base := &revision.Selector{}
	placements := make([]revision.Placement, len(all))
	for i, gen := range all {
		placements[i] = revision.Placement{Resource: gen.Resource, Selector: base, Rank: revision.Rank{Tier: revision.Generated, Priority: gen.Priority}}
		if gen.Match != nil {
			placements[i].Selector = revision.NewSelector(*gen.Match)
		}
	}
	return placements
}

// Approve lets through the held removals of the named documents, or of all if none is named. It
// returns the documents that were waiting for it. A later edit needs an approval of its own.
func (g *Gate) Approve(names ...string) []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	var approved []string
	for _, p := range g.candidates() {
		if p.needsApproval && (len(names) == 0 || slices.Contains(names, p.doc.name)) {
			p.approved, p.needsApproval = true, false
			approved = append(approved, p.doc.name)
		}
	}
	g.outcome.retry = len(approved) > 0
	g.settle("")
	return approved
}

// Resources returns the accepted resources of a document.
func (g *Gate) Resources(name string) []*discovery.Resource {
	g.mu.Lock()
	defer g.mu.Unlock()
	if doc := g.docs[name]; doc != nil {
		return doc.accepted.resources()
	}
	return nil
}

// Dump shows the gate's krt collections, with the version and origin of each resource.
func (g *Gate) Dump(limit int) []krt.CollectionDump {
	return g.pipeline.graph.Dump(krt.DumpOptions{Limit: limit, Value: func(value any) any {
		if p, ok := value.(revision.Placement); ok {
			return strings.TrimSpace(p.Version() + " " + config.OriginOf(p.Resource).String())
		}
		return nil
	}})
}

func (g *Gate) newPending(doc *document) *pending {
	doc.pending = &pending{doc: doc, since: time.Now()}
	g.held[doc.name] = doc.pending
	return doc.pending
}

func (g *Gate) endPending(doc *document) {
	doc.pending.over = true
	doc.pending = nil
	delete(g.held, doc.name)
}
