package load

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

const (
	envoyWindow   = 16 << 20 // Envoy's HTTP/2 windows are large and fixed
	stalledWindow = 64 << 10 // the least that HTTP/2 starts with, so the server soon blocks

	firstBackoff = 500 * time.Millisecond // as in Envoy
	maxBackoff   = 30 * time.Second
)

var errReconnect = errors.New("told to reconnect")

// A proxy is one simulated client. This file has its connection; protocol.go has what it says.
type proxy struct {
	fleet *Fleet
	index int
	node  *corev3.Node
	envoy bool

	received atomic.Int64
	hangUp   atomic.Pointer[context.CancelCauseFunc]

	// The goroutine of run owns these.
	started time.Time
	lost    time.Time // when a stream ended; zero once the next has answered

	mu       sync.Mutex
	stream   grpc.ClientStream // nil between streams
	sentNode bool
	watches  [kinds]watch
	heldAcks []string    // nonces of the cluster responses that are still warming
	timeout  *time.Timer // runs while any resource is awaited
	synced   bool
}

func newProxy(f *Fleet, index int) *proxy {
	p := &proxy{fleet: f, index: index, node: proto.CloneOf(f.opts.Node(index)), envoy: f.opts.Listeners == nil}
	agent := "gRPC Go"
	if p.envoy {
		agent = "envoy"
	}
	if p.node.UserAgentName == "" {
		p.node.UserAgentName = agent
	}
	return p
}

// run keeps a stream open until ctx ends.
func (p *proxy) run(ctx context.Context) {
	p.started = time.Now()
	p.begin()
	backoff := firstBackoff
	for {
		before := p.received.Load()
		err := p.connect(ctx)
		if ctx.Err() != nil {
			return
		}
		if p.received.Load() > before {
			backoff, p.lost = firstBackoff, time.Now()
		}
		if errors.Is(err, errReconnect) {
			p.lost = time.Now()
			continue
		}
		p.fleet.failures.Add(1)
		p.fleet.noteError(err)
		if !sleep(ctx, rand.N(backoff)) {
			return
		}
		backoff = min(2*backoff, maxBackoff)
	}
}

func (p *proxy) disconnect() {
	if hangUp := p.hangUp.Load(); hangUp != nil {
		(*hangUp)(errReconnect)
	}
}

// connect serves one connection, and returns why it ended.
func (p *proxy) connect(ctx context.Context) (err error) {
	ctx, hangUp := context.WithCancelCause(ctx)
	p.hangUp.Store(&hangUp)
	defer func() {
		hangUp(err)
		err = context.Cause(ctx)
	}()

	opts := &p.fleet.opts
	conn, err := grpc.NewClient(opts.Server, p.dialOptions()...)
	if err != nil {
		return err
	}
	defer conn.Close()

	method := discoveryv3.AggregatedDiscoveryService_StreamAggregatedResources_FullMethodName
	if opts.Delta {
		method = discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResources_FullMethodName
	}
	if opts.Token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+opts.Token)
	}
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method,
		grpc.ForceCodecV2(codec{}), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return err
	}
	p.fleet.connected.Add(1)
	defer p.fleet.connected.Add(-1)
	if opts.Report {
		p.fleet.running.Go(func() { p.report(ctx, conn) })
	}
	p.attach(stream)
	defer p.detach()
	return p.receive(ctx, stream)
}

func (p *proxy) receive(ctx context.Context, stream grpc.ClientStream) error {
	opts := &p.fleet.opts
	for {
		var r response
		if err := stream.RecvMsg(&r); err != nil {
			return err
		}
		p.received.Add(int64(r.buffer.Len()))
		p.fleet.responses.Add(1)
		if !p.lost.IsZero() {
			p.fleet.Resume.Record(time.Since(p.lost))
			p.lost = time.Time{}
		}
		if opts.Delay > 0 {
			sleep(ctx, opts.Delay)
		}
		synced := p.handle(&r)
		r.buffer.Free()
		if synced && opts.Stall {
			<-ctx.Done()
			return ctx.Err()
		}
	}
}

func (p *proxy) dialOptions() []grpc.DialOption {
	opts := &p.fleet.opts
	creds := insecure.NewCredentials()
	if opts.TLS != nil {
		creds = credentials.NewTLS(opts.TLS)
	}
	dial := []grpc.DialOption{
		grpc.WithTransportCredentials(creds),
		grpc.WithNoProxy(),
		grpc.WithDisableServiceConfig(),
		grpc.WithDisableRetry(),
	}
	if opts.Dial != nil {
		dial = append(dial, grpc.WithContextDialer(opts.Dial))
	}
	switch {
	case opts.Stall:
		dial = append(dial, grpc.WithStaticStreamWindowSize(stalledWindow), grpc.WithStaticConnWindowSize(stalledWindow))
	case p.envoy:
		dial = append(dial, grpc.WithStaticStreamWindowSize(envoyWindow), grpc.WithStaticConnWindowSize(envoyWindow))
	}
	return dial
}
