package discovery

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/service/cluster/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/service/endpoint/v3"
	extensionv3 "github.com/envoyproxy/go-control-plane/envoy/service/extension/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/service/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/service/route/v3"
	runtimev3 "github.com/envoyproxy/go-control-plane/envoy/service/runtime/v3"
	secretv3 "github.com/envoyproxy/go-control-plane/envoy/service/secret/v3"
	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
)

const (
	// admissionLease is how long a new stream keeps its admission slot if it sends no
	// request.
	admissionLease = 100 * time.Millisecond
	// receiveWindow is the HTTP/2 flow control window. With a fixed size, gRPC sends no
	// pings to estimate one.
	receiveWindow = 1 << 20
)

// services maps each generated service to the type that it serves.
var services = map[*grpc.ServiceDesc]string{
	&discoveryv3.AggregatedDiscoveryService_ServiceDesc:      "",
	&runtimev3.RuntimeDiscoveryService_ServiceDesc:           Runtime.URL(),
	&clusterv3.ClusterDiscoveryService_ServiceDesc:           Cluster.URL(),
	&endpointv3.EndpointDiscoveryService_ServiceDesc:         Endpoint.URL(),
	&endpointv3.LocalityEndpointDiscoveryService_ServiceDesc: LocalityEndpoint.URL(),
	&secretv3.SecretDiscoveryService_ServiceDesc:             Secret.URL(),
	&listenerv3.ListenerDiscoveryService_ServiceDesc:         Listener.URL(),
	&extensionv3.ExtensionConfigDiscoveryService_ServiceDesc: Extension.URL(),
	&routev3.ScopedRoutesDiscoveryService_ServiceDesc:        ScopedRoute.URL(),
	&routev3.RouteDiscoveryService_ServiceDesc:               Route.URL(),
	&routev3.VirtualHostDiscoveryService_ServiceDesc:         VirtualHost.URL(),
}

// GRPCServer returns a gRPC server with ADS, the service of each type, CSDS,
// health and reflection. The options, such as credentials and interceptors,
// apply after its own. More services may be registered on it, but its codec
// must not be replaced: it is what sends shared bytes without copying them.
func (s *Server) GRPCServer(options ...grpc.ServerOption) *grpc.Server {
	g := grpc.NewServer(append([]grpc.ServerOption{
		grpc.ForceServerCodecV2(newCodec()),
		grpc.MaxRecvMsgSize(s.config.Limits.RequestBytes),
		grpc.StaticStreamWindowSize(receiveWindow),
		grpc.StaticConnWindowSize(receiveWindow),
		// By default, gRPC hangs up on a client that pings more often than
		// every five minutes, and takes two hours to notice a dead one.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second / 2, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time:                  30 * time.Second,
			Timeout:               20 * time.Second,
			MaxConnectionAge:      s.config.MaxConnectionAge,
			MaxConnectionAgeGrace: time.Second, // GOAWAY alone ends no stream
		}),
	}, options...)...)

	for generated, typeURL := range services {
		g.RegisterService(s.describeService(generated, typeURL), nil)
	}
	statusv3.RegisterClientStatusDiscoveryServiceServer(g, clientStatus{server: s})
	healthpb.RegisterHealthServer(g, s.health)
	reflection.Register(g)
	return g
}

// describeService puts our handlers behind a generated service's methods.
func (s *Server) describeService(generated *grpc.ServiceDesc, typeURL string) *grpc.ServiceDesc {
	desc := &grpc.ServiceDesc{ServiceName: generated.ServiceName, Metadata: generated.Metadata}
	for _, method := range generated.Streams {
		svc := service{sotw, typeURL}
		if strings.HasPrefix(method.StreamName, "Delta") {
			svc.framing = delta
		}
		method.Handler = func(_ any, transport grpc.ServerStream) error { return s.serve(transport, svc) }
		desc.Streams = append(desc.Streams, method)
	}
	for _, method := range generated.Methods {
		info := &grpc.UnaryServerInfo{FullMethod: "/" + desc.ServiceName + "/" + method.MethodName}
		method.Handler = s.fetchHandler(info, typeURL)
		desc.Methods = append(desc.Methods, method)
	}
	return desc
}

// serve is the handler of every stream. It reads and writes on other goroutines and
// itself only waits, because gRPC interrupts a blocked read or write only when the
// handler returns.
func (s *Server) serve(transport grpc.ServerStream, svc service) error {
	ctx, end := context.WithCancelCause(transport.Context())
	defer end(nil)
	st := &stream{
		server: s, service: svc, identity: s.identify(ctx), address: peerAddress(ctx), ctx: ctx, end: end,
		send: func(r *response) error { return transport.SendMsg(r) },
	}
	if err := s.register(st); err != nil {
		s.observeLimit(nil, err)
		return err
	}
	defer s.running.Done()
	s.running.Go(func() {
		defer st.contain()
		end(st.read(transport))
	})

	<-ctx.Done()
	err := context.Cause(ctx)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	st.close(err)
	return err
}

// read takes a turn for each request, until the stream ends.
func (s *stream) read(transport grpc.ServerStream) error {
	limits := &s.server.config.Limits
	if err := s.server.admissions.Acquire(s.ctx); err != nil {
		return err
	}
	admitted := sync.OnceFunc(s.server.admissions.Release)
	defer admitted()
	lease := time.AfterFunc(admissionLease, admitted)
	defer lease.Stop()
	silence := time.AfterFunc(limits.FirstRequest, func() {
		s.end(timedOut("first_request", "no request came within the limit of %v", limits.FirstRequest))
	})
	defer silence.Stop()

	in := &inbound{decoder: decoder{framing: s.framing, wantNode: true, maxNames: limits.Names}}
	for s.ctx.Err() == nil {
		err := transport.RecvMsg(in)
		switch {
		case status.Code(err) == codes.ResourceExhausted:
			s.observeTooManyBytes()
			return err
		case err != nil:
			return err
		case errors.Is(in.err, errTooManyNames):
			return tooManyNames(limits.Names)
		case in.err != nil:
			return status.Errorf(codes.InvalidArgument, "malformed request: %v", in.err)
		}
		if in.wantNode {
			silence.Stop()
		}
		s.prepare(&in.request)
		s.turn(&in.request)
		if in.wantNode {
			admitted()
		}
		in.request, in.wantNode = request{}, false
	}
	return nil
}

// observeTooManyBytes reports a request over the size limit, which gRPC enforces itself.
// gRPC has already told the client and ended the stream's context, so the stream may be
// closed by now.
func (s *stream) observeTooManyBytes() {
	s.turnMu.Lock()
	defer s.turnMu.Unlock()
	p := s.proxy.Load()
	if s.closed {
		p = nil // no event of a proxy follows its Disconnected
	}
	s.server.observeLimit(p, tooManyBytes(s.server.config.Limits.RequestBytes))
}

func peerAddress(ctx context.Context) string {
	if p, ok := peer.FromContext(ctx); ok && p.Addr != nil {
		return p.Addr.String()
	}
	return ""
}
