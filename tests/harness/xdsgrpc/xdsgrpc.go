// Package xdsgrpc runs gRPC's own xDS client and server in tests. It is apart
// from harness because it links all of grpc-go's xDS support.
package xdsgrpc

import (
	"context"
	"fmt"
	"math"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	xdscredentials "google.golang.org/grpc/credentials/xds"
	"google.golang.org/grpc/xds"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xdspilot/xdspilot/tests/harness"
)

// Method takes an Empty and returns the backend's name in a StringValue.
const Method = "/test.Backend/Name"

// Bootstrap returns gRPC's bootstrap JSON for a plaintext server.
func Bootstrap(server, nodeID string) string {
	return fmt.Sprintf(`{
  "xds_servers": [{"server_uri": %q, "channel_creds": [{"type": "insecure"}], "server_features": ["xds_v3"]}],
  "node": {"id": %q, "cluster": "test"},
  "server_listener_resource_name_template": "grpc/server?xds.resource.listening_address=%%s"
}`, server, nodeID)
}

// Dial returns a channel to xds:///name that has an xDS client of its own and
// does not retry.
func Dial(t testing.TB, bootstrap, name string) *grpc.ClientConn {
	t.Helper()
	resolver, err := xds.NewXDSResolverWithConfigForTesting([]byte(bootstrap))
	if err != nil {
		t.Fatal(err)
	}
	return harness.Dial(t, "xds:///"+name, grpc.WithResolvers(resolver), grpc.WithDisableRetry(), ClientCredentials())
}

// ClientCredentials use TLS where xDS asks for it, and plaintext elsewhere.
func ClientCredentials() grpc.DialOption {
	creds, _ := xdscredentials.NewClientCredentials(xdscredentials.ClientOptions{FallbackCreds: insecure.NewCredentials()}) // fails only without a fallback
	return grpc.WithTransportCredentials(creds)
}

// ServerCredentials are [ClientCredentials] for a server.
func ServerCredentials() grpc.ServerOption {
	creds, _ := xdscredentials.NewServerCredentials(xdscredentials.ServerOptions{FallbackCreds: insecure.NewCredentials()})
	return grpc.Creds(creds)
}

// AwaitShare measures which percentage of the next 1,000 calls a backend answers. It fails the test
// if that is further from the weight than chance would have it once in a million runs.
func AwaitShare(t testing.TB, traffic *harness.Traffic, backend string, weight int) (percent float64) {
	t.Helper()
	traffic.AwaitMore(20) // a client acknowledges routes just before it uses them
	before, after := traffic.Report(), harness.Report{}
	harness.Until(t, "1,000 calls", func() bool {
		after = traffic.Report()
		return after.Requests >= before.Requests+1000
	})
	calls, p := float64(after.Requests-before.Requests), float64(weight)/100
	share := float64(after.Backends[backend]-before.Backends[backend]) / calls
	if math.Abs(share-p) > 5*math.Sqrt(p*(1-p)/calls) {
		t.Errorf("%s answered %.1f%% of %.0f calls, with a weight of %d%%", backend, 100*share, calls, weight)
	}
	return 100 * share
}

// Caller calls [Method], and does not wait for the channel to be ready.
func Caller(conn *grpc.ClientConn) harness.Caller {
	return func(ctx context.Context) (string, error) {
		var name wrapperspb.StringValue
		err := conn.Invoke(ctx, Method, new(emptypb.Empty), &name)
		return name.GetValue(), err
	}
}

// A Backend answers every unary call with its name.
type Backend struct {
	Name string
	Addr string // host:port
	// Stop ends the backend once the calls under way have finished.
	Stop func()
}

// StartBackend starts a plain gRPC server on loopback.
func StartBackend(t testing.TB, name string) *Backend {
	t.Helper()
	return StartBackendAt(t, name, harness.Loopback(0))
}

// StartBackendAt starts a plain gRPC server on a given address.
func StartBackendAt(t testing.TB, name, addr string) *Backend {
	t.Helper()
	return serve(t, grpc.NewServer(AnswerWith(name)), name, addr)
}

// StartXDSBackend starts a server that serves only while xDS gives it a
// listener for its address.
func StartXDSBackend(t testing.TB, name, addr, bootstrap string) *Backend {
	t.Helper()
	server, err := xds.NewGRPCServer(AnswerWith(name), ServerCredentials(), xds.BootstrapContentsForTesting([]byte(bootstrap)))
	if err != nil {
		t.Fatal(err)
	}
	return serve(t, server, name, addr)
}

type server interface {
	Serve(net.Listener) error
	GracefulStop()
	Stop()
}

func serve(t testing.TB, s server, name, addr string) *Backend {
	t.Helper()
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = s.Serve(listener) }()
	t.Cleanup(s.Stop)
	return &Backend{Name: name, Addr: listener.Addr().String(), Stop: s.GracefulStop}
}

// AnswerWith makes a server answer every unary call with a name.
func AnswerWith(name string) grpc.ServerOption {
	return grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		if err := stream.RecvMsg(new(emptypb.Empty)); err != nil {
			return err
		}
		return stream.SendMsg(wrapperspb.String(name))
	})
}
