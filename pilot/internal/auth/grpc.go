package auth

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
)

// ServerOptions returns what puts a gRPC server under the guard.
func (g *Guard) ServerOptions() []grpc.ServerOption {
	options := []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			ctx, cancel, err := g.intercept(ctx, info.FullMethod)
			if err != nil {
				return nil, err
			}
			defer cancel()
			return handler(ctx, request)
		}),
		grpc.ChainStreamInterceptor(func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			ctx, cancel, err := g.intercept(stream.Context(), info.FullMethod)
			if err != nil {
				return err
			}
			defer cancel()
			return handler(server, &admittedStream{stream, ctx})
		}),
	}
	if g.tls != nil {
		options = append(options, grpc.Creds(&transport{credentials.NewTLS(g.tls.config("h2")), g}))
	}
	return options
}

// needOf returns the rights, any one of which opens a method; none for health.
func needOf(method string) rights {
	service, _, _ := strings.Cut(strings.TrimPrefix(method, "/"), "/")
	switch {
	case service == "grpc.health.v1.Health":
		return 0
	case strings.HasPrefix(service, "grpc.reflection."):
		return mayDiscover | mayRead
	case strings.HasPrefix(service, "envoy.service.status."): // CSDS shows every proxy's config
		return mayRead
	case strings.HasPrefix(service, "envoy.service.") && strings.HasSuffix(service, "DiscoveryService"):
		return mayDiscover
	case service == "envoy.service.metrics.v3.MetricsService", service == "envoy.service.load_stats.v3.LoadReportingService":
		return mayDiscover // a proxy reports its own traffic
	}
	return mayRead
}

// intercept admits a call, and gives it a context that holds the caller's identity. That context ends when
// the credential expires, with a gRPC status as its cause.
func (g *Guard) intercept(ctx context.Context, method string) (context.Context, context.CancelFunc, error) {
	need := needOf(method)
	if need == 0 {
		return ctx, func() {}, nil
	}
	c := call{target: method}
	if p, ok := peer.FromContext(ctx); ok {
		c.address, c.local, c.onThisHost = p.Addr.String(), isLocal(p.Addr), isLocal(p.Addr)
		if info, ok := p.AuthInfo.(credentials.TLSInfo); ok {
			c.tls = &info.State
		}
	}
	if values := metadata.ValueFromIncomingContext(ctx, "authorization"); len(values) > 0 {
		c.authorization = values[0]
	}
	cred, r := g.admit(ctx, c, need)
	if r != nil {
		return nil, nil, r.grpcError()
	}
	if cred.expires.IsZero() {
		return ctx, func() {}, nil
	}
	ctx, cancel := context.WithDeadlineCause(context.WithValue(ctx, identityKey{}, cred.identity), cred.expires, expired(cred.expires).grpcError())
	return ctx, cancel, nil
}

// admittedStream stops sending once its credential has expired, even for a
// handler that never looks at its context.
type admittedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s *admittedStream) Context() context.Context { return s.ctx }

func (s *admittedStream) SendMsg(message any) error {
	if s.ctx.Err() != nil && s.ServerStream.Context().Err() == nil {
		return context.Cause(s.ctx)
	}
	return s.ServerStream.SendMsg(message)
}

// closeDelay lets the streams of an expired certificate end with their status,
// before their connection is closed.
const closeDelay = 3 * time.Second

// transport is TLS that reports failed handshakes, and closes a connection when
// its client's certificate expires. Clients retry a refused stream on the same
// connection, so otherwise they would never present their new certificate.
type transport struct {
	credentials.TransportCredentials
	guard *Guard
}

func (t *transport) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := t.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		t.guard.handshakeFailed(raw, err)
		return nil, nil, err
	}
	if chains := info.(credentials.TLSInfo).State.VerifiedChains; len(chains) > 0 {
		timer := time.AfterFunc(time.Until(chainExpiry(chains[0]).Add(closeDelay)), func() { _ = raw.Close() })
		conn = &expiringConn{conn, timer}
	}
	return conn, info, nil
}

func (t *transport) Clone() credentials.TransportCredentials {
	return &transport{t.TransportCredentials.Clone(), t.guard}
}

func (g *Guard) handshakeFailed(conn net.Conn, err error) {
	if !errors.Is(err, io.EOF) { // a TCP health check connects and leaves
		g.report(call{target: "TLS", address: conn.RemoteAddr().String()}, refuse(reasonHandshake, "%v", err))
	}
}

type expiringConn struct {
	net.Conn
	timer *time.Timer
}

func (c *expiringConn) Close() error {
	c.timer.Stop()
	return c.Conn.Close()
}
