package publish_test

import (
	"context"
	"fmt"
	"net"
	"testing"
	"testing/synctest"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/test/bufconn"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/publish"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// clusters returns an input of names, and a cluster for each.
func clusters(t *testing.T, g *krt.Graph) (*krt.Input[string], krt.Collection[*discovery.Resource]) {
	names := krt.NewInput(g, "names", func(name string) string { return name }, func(a, b string) bool { return a == b })
	return names, krt.NewCollection(names, "clusters", publish.Key, (*discovery.Resource).Equal, func(_ *krt.Context, name string) (*discovery.Resource, bool) {
		r, err := discovery.NewResource(&clusterv3.Cluster{Name: name}, nil)
		must(t, err)
		return r, true
	})
}

func TestARestartedServerDeletesNothingWhileItLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := krt.NewGraph()
		names, resources := clusters(t, g)
		server := publish.NewServer(resources, discovery.Config{})
		listener, rpc := bufconn.Listen(1<<20), server.GRPCServer()
		go func() { _ = rpc.Serve(listener) }()
		defer rpc.Stop()
		defer server.Close()
		conn, err := grpc.NewClient("passthrough:server", grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return listener.Dial() }))
		must(t, err)
		defer conn.Close()

		stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(t.Context())
		must(t, err)
		must(t, stream.Send(&discoveryv3.DeltaDiscoveryRequest{
			Node: &corev3.Node{Id: "back"}, TypeUrl: discovery.Cluster.URL(),
			InitialResourceVersions: map[string]string{"a": "earlier", "b": "earlier"},
		}))
		responses := make(chan *discoveryv3.DeltaDiscoveryResponse, 10)
		go func() {
			for response, err := stream.Recv(); err == nil; response, err = stream.Recv() {
				responses <- response
			}
		}()
		step := func(write func(*krt.Tx)) string {
			must(t, g.Update(write))
			time.Sleep(time.Minute)
			health, err := healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{})
			must(t, err)
			return fmt.Sprint(health.GetStatus(), " ", len(responses))
		}

		if got := step(func(tx *krt.Tx) { names.Set(tx, "a") }); got != "NOT_SERVING 0" {
			t.Fatalf("half loaded, the health and the count of responses are %s", got)
		}
		if got := step(func(tx *krt.Tx) { names.Set(tx, "b"); names.MarkSynced(tx) }); got != "SERVING 1" {
			t.Fatalf("loaded, the health and the count of responses are %s", got)
		}
		if first := <-responses; len(first.GetResources()) != 2 || len(first.GetRemovedResources()) > 0 {
			t.Errorf("the first response is %v", first)
		}
	})
}

func TestAViewFollowsItsCollectionEvenIfThatSyncsEmpty(t *testing.T) {
	g := krt.NewGraph()
	names, resources := clusters(t, g)
	early := publish.NewView(resources)
	must(t, g.Update(names.MarkSynced))
	for _, next := range [][]string{nil, {"a", "b"}, {"b", "c"}} {
		must(t, g.Update(func(tx *krt.Tx) { names.Replace(tx, next) }))
		for _, view := range []*discovery.View{early, publish.NewView(resources)} {
			if got, set := view.Snapshot(); !set || !got.Equal(discovery.NewSnapshot(resources.List()...)) {
				t.Errorf("for %v, the view has %d clusters (set: %t)", next, got.Len(discovery.Cluster), set)
			}
		}
	}
}
