// Package lookup makes a source out of a system that is asked about one name at a time, such as
// Consul or DNS. The system says what the endpoints of a name are. This package decides which names
// are followed, retries, saves the answers and reports health.
//
// # Guarantees
//
//   - A name is followed from when a document or a gRPC client first needs it, until nothing has
//     needed it for a minute.
//   - A failure removes nothing. The last answer stays in service, across a restart too.
//   - A server with no saved config is not ready while a name in its config has had no answer.
//   - An answer costs its own size, however many names are followed.
package lookup

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

// An Assignment is the endpoints of one name.
type Assignment = endpointv3.ClusterLoadAssignment

// An Answer is what the system says of a name.
type Answer struct {
	// Assignment is nil if there is no such thing, and Missing then says so in the system's terms.
	Assignment *Assignment
	Missing    string
	// Warning says what the assignment leaves out, if anything.
	Warning string
	// TTL is the time until the next read. It is zero for a read that itself waits for a change.
	TTL time.Duration
}

// A Read asks the system about one name. Calls do not overlap, and last is the assignment in service
// or nil. The first call, and one after an error, must not wait for a change.
type Read func(last *Assignment) (Answer, error)

// A System describes one outside system, such as Consul or DNS.
type System struct {
	// Kind is that of the source, and Title is the system's name in a sentence.
	Kind, Title string
	// Owns reports whether a name has the form of this system's names, whether or not it exists.
	Owns func(name string) bool
	// Companions, if set, returns the cluster, listener and route that go with an assignment.
	Companions func(name string) []proto.Message
	// Follow returns the Read of a name. The context ends when the name is no longer followed.
	Follow func(ctx context.Context, name string) Read
	// Close, if set, is called at the end of Run.
	Close func()
	Log   *zap.Logger
}

// A Source is a [source.Source] and a [source.Resolver] for a System.
type Source struct {
	// Serves, if set before Run, reports whether a config in service needs a name. Failures of other
	// names do no harm, unless a client has dialled them. It is called with the config gate locked.
	Serves func(name string) bool

	system  System
	log     *zap.Logger
	synced  *source.Latch
	changed wake.Signal
	// started is closed once the saved names are followed, and running has been set.
	started chan struct{}
	running context.Context
	readers sync.WaitGroup

	// mu is taken with the config gate locked, so the sink is never called under it.
	mu       sync.Mutex
	entries  map[string]*entry
	troubled map[*entry]bool // those with an error or a warning
	dirty    []*entry        // those that the sink has yet to hear of
	unsaved  map[string]bool
	heard    time.Time // when a read that was awaited last ended
}

// New returns a source that follows no name yet.
func New(system System) *Source {
	return &Source{
		system: system, log: cmp.Or(system.Log, zap.NewNop()),
		synced: source.NewLatch(), changed: wake.NewSignal(), started: make(chan struct{}),
		entries: map[string]*entry{}, troubled: map[*entry]bool{}, unsaved: map[string]bool{},
	}
}

// Describe implements [source.Source].
func (s *Source) Describe() source.Description {
	return source.Description{Kind: s.system.Kind, Independent: true, Discovers: s.discovers, NoClusters: s.system.Companions == nil}
}

// Synced implements [source.Source]. It need not wait for answers, since the source of a document
// that needs them does.
func (s *Source) Synced() krt.Syncer { return s.synced }

func (s *Source) owns(k discovery.Key) bool {
	return (k.Type == discovery.Endpoint || k.Type == discovery.Cluster && s.system.Companions != nil) && s.system.Owns(k.Name)
}

func (s *Source) discovers(k discovery.Key) (source.Discoverable, bool) {
	if !s.owns(k) {
		return source.Discoverable{}, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	why := s.system.Title + " has not been asked for it"
	if e := s.entries[k.Name]; e != nil && e.err != nil {
		why = fmt.Sprintf("%s gives no answer for it: %v", s.system.Title, e.err)
	} else if e != nil {
		why = cmp.Or(e.answer.Missing, s.system.Title+" has yet to answer for it")
	}
	return source.Discoverable{Missing: why}, true
}
