package gate

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// Options configures a [Gate]. The callbacks are optional. They are called one at a time and with
// the gate locked, so they must not call it.
type Options struct {
	Reader  *check.Reader
	Sources []source.Source
	// ExternalClusters and ExternalSecrets hold glob patterns for what proxies have in their bootstrap.
	ExternalClusters []string
	ExternalSecrets  []string
	Secrets          revision.SecretPolicy
	// Removals is the size of removal that needs approval. The zero value never asks.
	Removals RemovalLimit

	// Proxies lists the connected proxies, whose views an edit is checked for.
	Proxies func() []revision.Client
	// Publish receives each Config. The first call means that the gate is ready.
	Publish func(Update)
	// Report receives the verdict on a document whenever it changes.
	Report func(source.Verdict)
}

// A Gate owns the last good content of every document. It is safe for concurrent use.
type Gate struct {
	opts        Options
	discoverers []func(discovery.Key) (source.Discoverable, bool)

	mu sync.Mutex
	// synced joins the Syncers of the sources. Until it syncs, documents are only staged, since one
	// may need what another source has.
	synced   krt.Syncer
	parts    []*part
	docs     map[docID]*document
	held     map[docID]*pending // all that are pending; after a change has settled, that means held
	notable  map[docID]bool     // documents whose verdict has problems
	index    *index
	pipeline *pipeline
	store    store
	outbox   outbox
	alarm    alarm
	recent   recentChanges
	ready    bool
	restored bool // saved content stands in for whatever is missing or invalid at start
	offline  bool // no proxy is waiting, so a missing Service is an error even at start

	staged  []*pending // edited since the last settling
	outcome outcome    // of the settling under way
}

// New returns a gate for the sources. It does not run them.
func New(opts Options) *Gate {
	opts.Reader = remembering(opts.Reader)
	g := &Gate{
		opts:    opts,
		docs:    map[docID]*document{},
		held:    map[docID]*pending{},
		notable: map[docID]bool{},
		index:   newIndex(),
		outcome: newOutcome(),
	}
	var syncers []krt.Syncer
	policy := revision.Policy{Secrets: opts.Secrets}
	for _, s := range opts.Sources {
		syncers = append(syncers, s.Synced())
		g.parts = append(g.parts, partsOf(s)...)
		if d := s.Describe(); d.Discovers != nil {
			g.discoverers = append(g.discoverers, d.Discovers)
			policy.Services = policy.Services || !d.NoClusters
		}
	}
	g.synced = krt.AllSynced(syncers...)
	g.pipeline = newPipeline(policy, g.isDiscoverable)
	return g
}

// Start waits until every source has synced, and then judges what they have submitted.
func (g *Gate) Start(ctx context.Context) error {
	if err := g.synced.WaitUntilSynced(ctx); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.unlockAndPublish()
	g.settle("")
	return nil
}

// discoverable reports whether k is the kind of name that some source gives to what it discovers.
func (g *Gate) discoverable(k discovery.Key) (source.Discoverable, bool) {
	for _, discovers := range g.discoverers {
		if d, ok := discovers(k); ok && !g.isExternal(k) {
			return d, true
		}
	}
	return source.Discoverable{}, false
}

func (g *Gate) isDiscoverable(k discovery.Key) bool {
	_, ok := g.discoverable(k)
	return ok
}

func (g *Gate) isExternal(k discovery.Key) bool {
	fits := func(pattern string) bool { return config.Glob(pattern, k.Name) }
	return k.Type == discovery.Cluster && slices.ContainsFunc(g.opts.ExternalClusters, fits) ||
		k.Type == discovery.Secret && slices.ContainsFunc(g.opts.ExternalSecrets, fits)
}

// Approve lets through the named documents that wait for approval, or all of them if none is named,
// and returns their names. A later edit needs an approval of its own.
func (g *Gate) Approve(names ...string) []string {
	g.mu.Lock()
	defer g.unlockAndPublish()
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

// Resources returns the newest config, and the resources that each document of a source has in it.
// The config is nil until the gate is ready.
func (g *Gate) Resources(kind string) (*revision.Config, map[string][]*discovery.Resource) {
	g.mu.Lock()
	defer g.mu.Unlock()
	resources := map[string][]*discovery.Resource{}
	for id, doc := range g.docs {
		if id.kind == kind {
			resources[id.name] = doc.accepted.resources()
		}
	}
	return g.outbox.latest, resources
}

func (g *Gate) newPending(doc *document) *pending {
	doc.pending = &pending{doc: doc, since: time.Now()}
	g.held[doc.docID] = doc.pending
	return doc.pending
}

func (g *Gate) endPending(doc *document) {
	doc.pending.over = true
	doc.pending = nil
	delete(g.held, doc.docID)
}
