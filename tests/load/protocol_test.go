package load_test

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"

	"github.com/xdspilot/xdspilot/tests/bench/baseline"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/load"
)

// A recorder notes the requests that a server gets, as the protobuf library decodes them.
type recorder struct {
	mu       sync.Mutex
	requests []string
	orders   map[string]bool // of the names in state-of-the-world requests
}

type recordedStream struct {
	grpc.ServerStream
	*recorder
}

func (r *recorder) option() grpc.ServerOption {
	r.orders = map[string]bool{}
	return grpc.StreamInterceptor(func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		return handle(server, recordedStream{stream, r})
	})
}

func (s recordedStream) RecvMsg(m any) error {
	if err := s.ServerStream.RecvMsg(m); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	request := m.(interface {
		GetTypeUrl() string
		GetResponseNonce() string
		GetNode() *corev3.Node
	})
	words := []string{"ask", strings.TrimPrefix(path.Ext(request.GetTypeUrl()), ".")}
	if request.GetResponseNonce() != "" {
		words[0] = "ack"
	}
	switch m := m.(type) {
	case *discoveryv3.DiscoveryRequest:
		words = append(words, fmt.Sprint("names=", len(m.ResourceNames)))
		if len(m.ResourceNames) > 1 {
			s.orders[strings.Join(m.ResourceNames, " ")] = true
		}
	case *discoveryv3.DeltaDiscoveryRequest:
		words = append(words, fmt.Sprint("subscribe=", len(m.ResourceNamesSubscribe)), fmt.Sprint("held=", len(m.InitialResourceVersions)))
	}
	if node := request.GetNode(); node != nil {
		words = append(words, "from", node.UserAgentName)
	}
	s.requests = append(s.requests, strings.Join(words, " "))
	return nil
}

// take waits for n requests, and returns them.
func (r *recorder) take(t *testing.T, n int) (requests []string) {
	t.Helper()
	harness.Until(t, fmt.Sprint(n, " requests"), func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.requests) < n {
			return false
		}
		requests, r.requests = slices.Clone(r.requests[:n]), r.requests[n:]
		return true
	})
	return requests
}

func (r *recorder) expect(t *testing.T, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, r.take(t, len(want))); diff != "" {
		t.Fatalf("requests differ (-want +got):\n%s", diff)
	}
}

func TestEnvoyRequestsOnStateOfTheWorld(t *testing.T) {
	var r recorder
	mesh, dir := newMesh(t, load.MeshOptions{Services: 3})
	fleet := syncFleet(t, load.Options{Server: serve(t, baseline.LinearCache, dir, r.option()), Proxies: 1, FetchTimeout: harness.Patience})
	r.expect(t,
		"ask Cluster names=0 from envoy",
		"ask ClusterLoadAssignment names=3",
		"ack ClusterLoadAssignment names=3",
		"ack Cluster names=0",
		"ask Listener names=0",
		"ask RouteConfiguration names=1",
		"ack Listener names=0",
		"ack RouteConfiguration names=1",
	)

	// A changed cluster warms, and is not acknowledged, until its assignment comes again.
	_, err := mesh.ChangeCluster(0, fleet, &load.Histogram{})
	check(t, err)
	r.expect(t, "ack ClusterLoadAssignment names=3")
	_, err = mesh.ChangeEndpoint(0, fleet, &load.Histogram{})
	check(t, err)
	r.expect(t, "ack ClusterLoadAssignment names=3", "ack Cluster names=0")
}

func TestEnvoyRequestsOnDelta(t *testing.T) {
	var r recorder
	_, dir := newMesh(t, load.MeshOptions{Services: 3})
	fleet := syncFleet(t, load.Options{Server: serve(t, baseline.LinearCache, dir, r.option()), Proxies: 1, Delta: true})
	r.expect(t,
		"ask Cluster subscribe=0 held=0 from envoy",
		"ask ClusterLoadAssignment subscribe=3 held=0",
		"ack ClusterLoadAssignment subscribe=0 held=0",
		"ack Cluster subscribe=0 held=0",
		"ask Listener subscribe=0 held=0",
		"ask RouteConfiguration subscribe=1 held=0",
		"ack Listener subscribe=0 held=0",
		"ack RouteConfiguration subscribe=0 held=0",
	)
	fleet.Reconnect()
	r.expect(t,
		"ask Cluster subscribe=0 held=3 from envoy",
		"ask ClusterLoadAssignment subscribe=3 held=3",
		"ask Listener subscribe=0 held=1",
		"ask RouteConfiguration subscribe=1 held=1",
	)
}

func TestGRPCRequests(t *testing.T) {
	var r recorder
	mesh, dir := newMesh(t, load.MeshOptions{Services: 5, Dialled: 2})
	syncFleet(t, load.Options{Server: serve(t, baseline.LinearCache, dir, r.option()), Proxies: 1, Listeners: mesh.Listeners})
	r.expect(t,
		"ask Listener names=2 from gRPC Go",
		"ask RouteConfiguration names=2",
		"ack Listener names=2",
		"ask Cluster names=2",
		"ack RouteConfiguration names=2",
		"ask ClusterLoadAssignment names=2",
		"ack Cluster names=2",
		"ack ClusterLoadAssignment names=2",
	)
}

func TestEachProxyOrdersNamesItsOwnWay(t *testing.T) {
	const proxies, requestsToSync = 10, 8
	var r recorder
	_, dir := newMesh(t, load.MeshOptions{Services: 20})
	syncFleet(t, load.Options{Server: serve(t, baseline.LinearCache, dir, r.option()), Proxies: proxies})
	r.take(t, proxies*requestsToSync)
	if len(r.orders) != proxies {
		t.Errorf("%d proxies used %d orders", proxies, len(r.orders))
	}
}
