package discovery

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/xdspilot/xdspilot/pushqueue"
)

const (
	// fastLane is how long a change to the live layer waits for others to join it.
	fastLane = time.Millisecond
	// admissionSlots bounds the new streams whose first requests, often large,
	// are being read and answered at once.
	admissionSlots = 128
	// turnsPerYield is how often a worker yields the processor, so that the responses it
	// has made get written. Otherwise thousands would pile up, each with a goroutine and
	// a write buffer of its own.
	turnsPerYield = 64
)

var errShuttingDown = status.Error(codes.Unavailable, "the server is shutting down")

// A Server serves views to proxies. Its methods are safe for concurrent use.
type Server struct {
	config Config
	health *health.Server
	shared *commons

	debouncer  *pushqueue.Debouncer[[]*subscribers]
	queue      *pushqueue.Queue[*stream, struct{}]
	pushes     *pushqueue.Semaphore
	admissions *pushqueue.Semaphore
	lastID     atomic.Uint64
	spentUntil time.Time // how far pushes have used up the budget of time; owned by publish

	mu         sync.Mutex
	streams    map[*stream]struct{}
	byIdentity map[string]int
	draining   bool
	running    sync.WaitGroup // the streams' goroutines
}

// NewServer starts a server, which works until it is closed. It panics if
// config has no Select.
func NewServer(config Config) *Server {
	if config.Select == nil {
		panic("discovery: Config.Select is required")
	}
	config = config.withDefaults()
	s := &Server{
		config:     config,
		health:     health.NewServer(),
		shared:     newCommons(config),
		pushes:     pushqueue.NewSemaphore(config.PushConcurrency),
		admissions: pushqueue.NewSemaphore(admissionSlots),
		streams:    map[*stream]struct{}{},
		byIdentity: map[string]int{},
	}
	var turns atomic.Uint64
	s.queue = pushqueue.NewQueue(pushqueue.QueueConfig{Workers: config.workers()},
		func(_, _ struct{}) struct{} { return struct{}{} },
		func(_ context.Context, st *stream, _ struct{}) error {
			st.turn(nil)
			if turns.Add(1)%turnsPerYield == 0 {
				runtime.Gosched()
			}
			return nil
		})
	s.debouncer = pushqueue.NewDebouncer(
		pushqueue.DebounceConfig{Quiet: config.Debounce, Max: config.DebounceMax, Fast: fastLane},
		func(older, newer []*subscribers) []*subscribers { return append(older, newer...) },
		s.publish)
	return s
}

func newCommons(c Config) *commons {
	return &commons{
		cache:      &cache{limit: c.CacheBytes},
		archive:    openArchive(c.Journal),
		ackTimeout: c.AckTimeout,
		grace:      c.RemovalGrace,
		retention:  c.ClusterRetention,
	}
}

// SetReady sets what the gRPC health service answers. A new server is ready.
func (s *Server) SetReady(ready bool) {
	state := healthpb.HealthCheckResponse_NOT_SERVING
	if ready {
		state = healthpb.HealthCheckResponse_SERVING
	}
	s.health.SetServingStatus("", state)
}

// Proxies returns the proxies with an open stream, oldest first.
func (s *Server) Proxies() []*Proxy {
	var proxies []*Proxy
	for _, st := range s.openStreams() {
		if p := st.proxy.Load(); p != nil {
			proxies = append(proxies, p)
		}
	}
	slices.SortFunc(proxies, func(a, b *Proxy) int { return cmp.Compare(a.ID(), b.ID()) })
	return proxies
}

// Reselect calls [Proxy.Reselect] for every proxy.
func (s *Server) Reselect(reason string) {
	why := newCause(reason)
	for _, st := range s.openStreams() {
		st.reselectFor(why)
	}
}

// Drain turns the server unready and refuses new streams. It ends the open ones
// evenly over the given time, so that other replicas are not stampeded, or at
// once when ctx ends. Proxies keep their config and reconnect.
//
// A proxy opens its next stream on the same connection if it can. So start the
// gRPC server's GracefulStop first: it sends GOAWAY, which leaves open streams
// alone and makes the next ones go to another replica.
func (s *Server) Drain(ctx context.Context, over time.Duration) {
	s.health.Shutdown()
	s.mu.Lock()
	s.draining = true
	s.mu.Unlock()

	streams := s.openStreams()
	rand.Shuffle(len(streams), func(i, j int) { streams[i], streams[j] = streams[j], streams[i] })
	start := time.Now()
	for i, st := range streams {
		select {
		case <-time.After(time.Until(start.Add(over / time.Duration(len(streams)) * time.Duration(i)))):
		case <-st.ctx.Done():
		case <-ctx.Done():
		}
		st.end(errShuttingDown)
	}
}

// Close ends every stream and waits for the server's goroutines. A gRPC server
// can stop gracefully only after this, since open streams would hold it for ever.
func (s *Server) Close() {
	s.Drain(context.Background(), 0)
	s.running.Wait()
	s.debouncer.Close()
	_ = s.queue.Shutdown(context.Background()) // fails only if the context ends
	s.shared.archive.writer.close()
}

func (s *Server) openStreams() []*stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.streams))
}

// register counts a new stream, unless a limit is in the way.
func (s *Server) register(st *stream) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch limits := s.config.Limits; {
	case s.draining:
		return errShuttingDown
	case len(s.streams) >= limits.Streams:
		return exceeded("streams", "the server is at its limit of %d streams", limits.Streams)
	case st.identity != "" && s.byIdentity[st.identity] >= limits.StreamsPerIdentity:
		return exceeded("streams_per_identity", "this identity is at its limit of %d streams", limits.StreamsPerIdentity)
	}
	s.streams[st] = struct{}{}
	s.byIdentity[st.identity]++
	s.running.Add(1)
	return nil
}

func (s *Server) unregister(st *stream) {
	s.queue.Forget(st)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.streams, st)
	if s.byIdentity[st.identity]--; s.byIdentity[st.identity] == 0 {
		delete(s.byIdentity, st.identity)
	}
}

func (s *Server) observe(e Event) {
	if s.config.Observe != nil {
		s.config.Observe(e)
	}
}

func (s *Server) identify(ctx context.Context) string {
	if s.config.Identify == nil {
		return ""
	}
	return s.config.Identify(ctx)
}
