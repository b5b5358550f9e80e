package discovery

import (
	"cmp"
	"context"
	"iter"
	"runtime"
	"time"
)

// Config configures a [Server]. Only Select is required; a zero number or
// duration takes its value from [DefaultConfig].
type Config struct {
	// Select returns the view that a proxy is to follow, or an error to end its
	// stream with. It is called when the proxy connects, and again after a
	// Reselect. The proxy's node is only a claim: decide by its Identity which
	// secrets it may have.
	Select func(*Proxy) (*View, error)

	// Observe is told what happens on every stream. It holds up that stream,
	// so it must be quick.
	//
	// For one proxy, calls of Select and Observe never overlap, and the last is
	// a Disconnected event. Both may call any method of a Proxy or a View.
	Observe func(Event)

	// Identify returns the verified identity in the context of a stream or a
	// REST request, which an interceptor or middleware has put there. If that
	// context ends with a gRPC status as its cause, so does the stream.
	Identify func(context.Context) string

	// Prepare is given the listeners that a stream asks for by name, as gRPC
	// does, before the request is answered. It may block while it adds them to
	// views, which holds up only that stream. It is also called for requests
	// that only repeat the names, and may be nil.
	Prepare func(listeners iter.Seq[string])

	// Journal keeps recent resource sets across restarts.
	Journal Journal

	// Recall returns the snapshots that a proxy would have been served lately,
	// oldest first. It lets the server work out what a proxy has that comes from
	// another replica in the middle of a change. It may be nil.
	//
	// It is called a few times for a proxy that has reconnected: for each type whose
	// version the server does not know, and before the first removal. The stream is
	// locked meanwhile, so Recall must not wait for I/O, or for anything that calls
	// Status, Held or Subscription.
	Recall func(*Proxy) []Snapshot

	// Debounce is how long views must be left alone before a change is pushed,
	// and DebounceMax is the longest that this may delay it. A change to the
	// live layer alone does not wait. While changes of any kind keep coming, a large
	// fleet gets them merged, about every 140 ms or DebounceMax if that is less.
	Debounce, DebounceMax time.Duration

	// AckTimeout is how long a proxy may take to answer before it counts as stuck.
	AckTimeout time.Duration
	// RemovalGrace is how long a cluster stays after the last route to it has gone.
	RemovalGrace time.Duration
	// ClusterRetention is how long a cluster stays for a draining listener or a
	// gRPC call. It should be at least Envoy's drain time.
	ClusterRetention time.Duration

	// MaxConnectionAge, give or take a tenth, is when a connection is closed so
	// that proxies spread over new replicas. Zero is never.
	MaxConnectionAge time.Duration

	// PushConcurrency bounds the proxies whose responses are being worked out.
	PushConcurrency int
	// CacheBytes bounds the memory for encoded responses, and for the steps that lead to them.
	CacheBytes int

	Limits Limits
}

// Limits protects a server from its clients. A stream that passes one ends with
// a gRPC status that names it, and no other stream is affected.
type Limits struct {
	// Streams bounds the open streams.
	Streams int
	// StreamsPerIdentity bounds them for one verified identity, which a whole
	// fleet may share.
	StreamsPerIdentity int
	// RequestBytes bounds the size of a request.
	RequestBytes int
	// Names bounds the names in one subscription.
	Names int
	// Types bounds the type URLs on one stream.
	Types int
	// RequestRate bounds a stream's requests per second, averaged over ten
	// seconds. Answers to responses do not count.
	RequestRate int
	// FirstRequest bounds the time from opening a stream to its first request.
	FirstRequest time.Duration
	// BlockedSend bounds how long a response may wait behind ones that a proxy has not read.
	BlockedSend time.Duration
}

// DefaultConfig returns the values that a Config's zero fields take.
func DefaultConfig() Config { return Config{}.withDefaults() }

func (c Config) withDefaults() Config {
	c.Debounce = cmp.Or(c.Debounce, 20*time.Millisecond)
	c.DebounceMax = cmp.Or(c.DebounceMax, time.Second)
	c.AckTimeout = cmp.Or(c.AckTimeout, 30*time.Second)
	c.RemovalGrace = cmp.Or(c.RemovalGrace, 5*time.Second)
	c.ClusterRetention = cmp.Or(c.ClusterRetention, 10*time.Minute)
	c.PushConcurrency = cmp.Or(c.PushConcurrency, 16)
	c.CacheBytes = cmp.Or(c.CacheBytes, 64<<20)

	l := &c.Limits
	l.Streams = cmp.Or(l.Streams, 100_000)
	l.StreamsPerIdentity = cmp.Or(l.StreamsPerIdentity, 50_000)
	l.RequestBytes = cmp.Or(l.RequestBytes, 32<<20)
	l.Names = cmp.Or(l.Names, 250_000)
	l.Types = cmp.Or(l.Types, 64)
	l.RequestRate = cmp.Or(l.RequestRate, 1000)
	l.FirstRequest = cmp.Or(l.FirstRequest, 30*time.Second)
	l.BlockedSend = cmp.Or(l.BlockedSend, 2*time.Minute)
	return c
}

// workers is how many goroutines serve the push queue. They only compute, so
// more than there are processors would add nothing but contention.
func (c Config) workers() int { return min(c.PushConcurrency, runtime.GOMAXPROCS(0)) }
