package discovery

import (
	"context"
	"net"
	"sync"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A testServer speaks real gRPC over pipes in memory, so it runs under synctest.
type testServer struct {
	*Server
	t        *testing.T
	view     *View
	listener *bufconn.Listener

	mu     sync.Mutex
	events []Event
}

func startServer(t *testing.T, config Config, options ...grpc.ServerOption) *testServer {
	s := &testServer{t: t, view: NewView(), listener: bufconn.Listen(64 << 10)}
	if config.Select == nil {
		config.Select = func(*Proxy) (*View, error) { return s.view, nil }
	}
	config.Observe = func(e Event) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.events = append(s.events, e)
	}
	s.Server = NewServer(config)
	g := s.GRPCServer(options...)
	go func() { _ = g.Serve(s.listener) }()
	t.Cleanup(func() {
		s.Close()
		g.Stop()
	})
	return s
}

func (s *testServer) seen(kind EventKind) (found []Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.events {
		if e.Kind == kind {
			found = append(found, e)
		}
	}
	return found
}

func (s *testServer) dial() *grpc.ClientConn {
	conn := must(grpc.NewClient("passthrough:///pipe",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(64<<10),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return s.listener.DialContext(ctx) })))
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

type testStream struct {
	testPeer
	t      *testing.T
	conn   *grpc.ClientConn
	stream grpc.ClientStream
}

func (s *testServer) open(f framing, id string) *testStream {
	if f == delta {
		return s.openMethod(f, id, discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResources_FullMethodName)
	}
	return s.openMethod(f, id, discoveryv3.AggregatedDiscoveryService_StreamAggregatedResources_FullMethodName)
}

func (s *testServer) openMethod(f framing, id, method string) *testStream {
	c := &testStream{t: s.t, conn: s.dial()}
	c.stream = must(c.conn.NewStream(s.t.Context(), &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, method))
	c.testPeer = testPeer{framing: f, node: &corev3.Node{Id: id}, emit: func(m proto.Message) { _ = c.stream.SendMsg(m) }}
	return c
}

func (c *testStream) next() update {
	c.t.Helper()
	m := newResponse(c.framing)
	if err := c.stream.RecvMsg(m); err != nil {
		c.t.Fatalf("the stream ended: %v", err)
	}
	return toUpdate(m)
}

// sync subscribes, and accepts the answer.
func (c *testStream) sync(t Type, names ...string) update {
	c.t.Helper()
	c.watch(t, names...)
	u := c.next()
	c.ack(u)
	return u
}

func (c *testStream) endsWith(want codes.Code) {
	c.t.Helper()
	for {
		if err := c.stream.RecvMsg(newResponse(c.framing)); err != nil {
			if status.Code(err) != want {
				c.t.Fatalf("the stream ended with %v, want %v", err, want)
			}
			return
		}
	}
}
