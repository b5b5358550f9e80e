// Package load simulates a fleet of proxies against any xDS server. It is the
// engine of pilot-load, the benchmarks and the soak test.
//
// Each proxy has a connection and an ADS stream of its own, follows references
// from clusters to assignments and from listeners to routes, and reconnects
// with what it holds when its stream ends. Other types are not requested.
//
// The fleet is cheap enough to share a machine with the server: a resource is
// decoded once, however many proxies get it. It shares no code with xdspilot's
// server, so the two cannot agree on a mistake.
//
// All proxies of a fleet behave alike. For a mix, start several fleets.
package load

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
)

// Options describe a fleet. Only Server and Proxies are required.
type Options struct {
	Server  string // host:port, or unix:PATH
	Proxies int
	Delta   bool        // use Delta instead of state of the world
	TLS     *tls.Config // nil for plaintext
	Token   string      // sent as a bearer token

	// Dial, if set, opens the connections.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// Report has each proxy offer reports of healthy traffic by LRS, on its xDS connection.
	Report bool

	// Node returns the node of a proxy, which is DefaultNode if this is nil.
	// An empty user agent is filled in.
	Node func(proxy int) *corev3.Node
	// Listeners makes the proxies gRPC-like: each asks for the listeners named
	// here, and for all else by name. If it is nil, they are Envoy-like.
	Listeners func(proxy int) []string

	// ConnectRate is how many proxies start each second. Zero starts all at once.
	ConnectRate float64
	// MaxSyncing, unless zero, is how many proxies may be fetching their first config at once.
	// Unlike a rate, it keeps thousands from outrunning the one machine that reads for them all.
	MaxSyncing int
	// FetchTimeout is how long a proxy waits for a resource that it named before
	// it goes on without. The default is Envoy's and gRPC's, 15 s.
	FetchTimeout time.Duration
	// NoRewarming makes a proxy acknowledge a changed cluster at once. Envoy
	// first waits for its assignment to be sent again, which not all servers do.
	NoRewarming bool

	Delay  time.Duration // a slow proxy takes this long over each response
	Refuse bool          // once synced, refuse every response
	Stall  bool          // once synced, stop reading
}

// DefaultNode returns the node with id "load-N" in the cluster "load".
func DefaultNode(proxy int) *corev3.Node {
	return &corev3.Node{Id: fmt.Sprintf("load-%d", proxy), Cluster: "load"}
}

// Stats are a fleet's counters.
type Stats struct {
	Connected int64  `json:"connected"` // proxies with an open stream
	Synced    int64  `json:"synced"`    // proxies that have had a full config
	Responses int64  `json:"responses"`
	Bytes     int64  `json:"bytes"`    // of all responses
	Refusals  int64  `json:"refusals"` // NACKs sent
	Timeouts  int64  `json:"timeouts"` // waits that ended with FetchTimeout
	Failures  int64  `json:"failures"` // streams that could not be opened, or that the server ended
	LastError string `json:"lastError,omitempty"`
}

// A Fleet is a set of running proxies. Its methods may be called concurrently.
type Fleet struct {
	// Sync holds the time from each proxy's start to its first full config.
	Sync Histogram
	// Spread holds, for each update of a resource, how long after the first
	// proxy each proxy had it. It needs no knowledge of when changes are made.
	Spread Histogram
	// Resume holds the time from the loss of a stream to the first response on
	// the next. A server may send none to a proxy that is up to date.
	Resume Histogram

	opts    Options
	catalog *catalog
	proxies []*proxy

	stop      context.CancelFunc
	running   sync.WaitGroup
	allSynced chan struct{}
	syncing   chan struct{} // has an element for each proxy that has started and is not yet synced

	connected, synced, responses, refusals, timeouts, failures atomic.Int64
	clusterResponses, reports                                  atomic.Int64
	lastError                                                  atomic.Pointer[string]
}

// Start starts a fleet and returns at once. The caller must close it.
func Start(opts Options) (*Fleet, error) {
	switch {
	case opts.Server == "":
		return nil, errors.New("load: no server address")
	case opts.Proxies < 1:
		return nil, fmt.Errorf("load: a fleet needs at least one proxy, not %d", opts.Proxies)
	case opts.ConnectRate < 0 || opts.MaxSyncing < 0 || opts.FetchTimeout < 0 || opts.Delay < 0:
		return nil, errors.New("load: rates, limits and durations cannot be negative")
	}
	if opts.Node == nil {
		opts.Node = DefaultNode
	}
	opts.FetchTimeout = cmp.Or(opts.FetchTimeout, 15*time.Second)
	return start(opts, newCatalog(opts.Delta), 0), nil
}

// start runs the proxies numbered from first.
func start(opts Options, catalog *catalog, first int) *Fleet {
	ctx, stop := context.WithCancel(context.Background())
	f := &Fleet{opts: opts, catalog: catalog, stop: stop, allSynced: make(chan struct{})}
	f.syncing = make(chan struct{}, cmp.Or(opts.MaxSyncing, opts.Proxies))
	for i := range opts.Proxies {
		f.proxies = append(f.proxies, newProxy(f, first+i))
	}
	for i, p := range f.proxies {
		f.running.Go(func() {
			if opts.ConnectRate > 0 && !sleep(ctx, time.Duration(float64(i)/opts.ConnectRate*float64(time.Second))) {
				return
			}
			select {
			case f.syncing <- struct{}{}:
				p.run(ctx)
			case <-ctx.Done():
			}
		})
	}
	return f
}

// Close disconnects all proxies and waits for them.
func (f *Fleet) Close() {
	f.stop()
	f.running.Wait()
}

// WaitSynced waits until every proxy has had a full config.
func (f *Fleet) WaitSynced(ctx context.Context) error {
	select {
	case <-f.allSynced:
		return nil
	case <-ctx.Done():
		return f.explain(fmt.Errorf("%d of %d proxies synced: %w", f.synced.Load(), len(f.proxies), context.Cause(ctx)))
	}
}

// Reconnect makes all proxies drop their connections and come straight back, keeping what they hold.
func (f *Fleet) Reconnect() {
	for _, p := range f.proxies {
		p.disconnect()
	}
}

// Stats returns the fleet's counters.
func (f *Fleet) Stats() Stats {
	s := Stats{
		Connected: f.connected.Load(),
		Synced:    f.synced.Load(),
		Responses: f.responses.Load(),
		Refusals:  f.refusals.Load(),
		Timeouts:  f.timeouts.Load(),
		Failures:  f.failures.Load(),
	}
	for _, p := range f.proxies {
		s.Bytes += p.received.Load()
	}
	if last := f.lastError.Load(); last != nil {
		s.LastError = *last
	}
	return s
}

// ClusterResponses returns how many of the responses were of clusters.
func (f *Fleet) ClusterResponses() int { return int(f.clusterResponses.Load()) }

// Reports returns how many traffic reports the proxies have sent.
func (f *Fleet) Reports() int { return int(f.reports.Load()) }

// Received returns how many bytes of responses each proxy has had.
func (f *Fleet) Received() []int64 {
	bytes := make([]int64, len(f.proxies))
	for i, p := range f.proxies {
		bytes[i] = p.received.Load()
	}
	return bytes
}

func (f *Fleet) noteSynced(took time.Duration) {
	f.Sync.Record(took)
	<-f.syncing
	if f.synced.Add(1) == int64(len(f.proxies)) {
		close(f.allSynced)
	}
}

func (f *Fleet) noteError(err error) { f.lastError.Store(new(err.Error())) }

// explain adds the likely cause to the error of a wait that ran out.
func (f *Fleet) explain(err error) error {
	if last := f.lastError.Load(); last != nil {
		return fmt.Errorf("%w; the last error was: %s", err, *last)
	}
	return err
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 {
		return ctx.Err() == nil // parking would put a caller that is late behind every busy proxy
	}
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
