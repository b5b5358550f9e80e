package e2e_test

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/wire"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
)

// A greeter is a gRPC service that clients dial as xds:///greeter.
type greeter struct {
	t           *testing.T
	server      xdsServer
	serial      int
	main, spare upstream
	split       bool
	inline      bool // the routes lie within the listener
	tap         *wire.Tap
}

// Each edit gives main a backend that has not answered since the edit before.
var greeterEdits = []func(*greeter){
	func(g *greeter) { g.main = g.newUpstream() },                    // move, and delete the old cluster
	func(g *greeter) { g.main, g.spare = g.spare, g.main },           // move between clusters that stay
	func(g *greeter) { g.main, g.split = g.newUpstream(), true },     // start a weighted split
	func(g *greeter) { g.main, g.split = g.newUpstream(), false },    // end it
	func(g *greeter) { g.main = g.newUpstreamNamed(g.main.cluster) }, // replace all endpoints
}

func startGreeter(t *testing.T, start serverStarter) (g *greeter, bootstrap string) {
	t.Helper()
	g = &greeter{t: t}
	g.main, g.spare = g.newUpstream(), g.newUpstream()
	g.server = start(t, g.resources()...)
	g.tap = wire.NewTap(t, g.server.addr)
	return g, xdsgrpc.Bootstrap(g.tap.Addr, "client")
}

func (g *greeter) newUpstream() upstream { return g.newUpstreamNamed(fmt.Sprint("cluster-", g.serial)) }

func (g *greeter) newUpstreamNamed(cluster string) upstream {
	backend := xdsgrpc.StartBackend(g.t, fmt.Sprint("backend-", g.serial))
	g.serial++
	return upstream{cluster: cluster, backend: backend.Name, addrs: []string{backend.Addr}}
}

func (g *greeter) resources() []string {
	action := conf.To(g.main.cluster)
	if g.split {
		action = conf.Split(g.main.cluster, 50, g.spare.cluster)
	}
	routes := conf.RDS("greeter")
	if g.inline {
		routes = conf.Inline(action)
	}
	return []string{
		conf.GRPCListener("greeter", routes), conf.Route("greeter", action),
		conf.Cluster(g.main.cluster), conf.Assignment(g.main.cluster, g.main.addrs...),
		conf.Cluster(g.spare.cluster), conf.Assignment(g.spare.cluster, g.spare.addrs...),
	}
}

func (g *greeter) edit(i int, traffic *harness.Traffic) {
	g.t.Helper()
	greeterEdits[i%len(greeterEdits)](g)
	g.server.serve(g.resources()...)
	traffic.AwaitBackend(g.main.backend)
}

func (g *greeter) requireHitless(edits int, traffic *harness.Traffic) {
	g.t.Helper()
	for i := range edits {
		g.edit(i, traffic)
	}
	traffic.AwaitMore(20)
	traffic.RequireNoFailures()
	g.t.Log(traffic.Report())
}

func busyGRPCTraffic(t *testing.T, bootstrap string) *harness.Traffic {
	t.Helper()
	caller := xdsgrpc.Caller(xdsgrpc.Dial(t, bootstrap, "greeter"))
	return harness.StartBusyTraffic(t, slices.Repeat([]harness.Caller{caller}, 4)...)
}

func TestHitlessGRPC(t *testing.T) {
	t.Parallel()
	g, bootstrap := startGreeter(t, pilotOnFiles())
	g.requireHitless(max(fullSeries(), 3*len(greeterEdits)), busyGRPCTraffic(t, bootstrap))
}

func TestHitlessGRPCWithInlineRoutes(t *testing.T) {
	t.Parallel()
	g, bootstrap := startGreeter(t, pilotOnFiles())
	g.inline = true
	g.requireHitless(2*len(greeterEdits), busyGRPCTraffic(t, bootstrap))
}

func TestHitlessGRPCWhenTheStreamBreaksMidChange(t *testing.T) {
	t.Parallel()
	g, bootstrap := startGreeter(t, pilotOnFiles())
	traffic := busyGRPCTraffic(t, bootstrap)
	for _, typ := range []discovery.Type{discovery.Route, discovery.Cluster, discovery.Endpoint} {
		for _, response := range []bool{true, false} {
			awaitCut := g.tap.CutAt(typ, response)
			g.edit(0, traffic)
			awaitCut()
		}
	}
	g.requireHitless(1, traffic)
}

func TestHitlessGRPCFailsWithoutOrder(t *testing.T) {
	t.Parallel()
	g, bootstrap := startGreeter(t, snapshotCache(false))
	traffic := busyGRPCTraffic(t, bootstrap)
	for i := 0; i < fullSeries() || i < 500 && traffic.Report().Failed == 0; i++ {
		g.edit(i, traffic)
	}
	report := traffic.Stop()
	t.Log(report)
	if report.Failed == 0 {
		t.Error("the test sees no failure even without order")
	}
}

func TestGRPCServerFollowsItsListener(t *testing.T) {
	t.Parallel()
	addr := harness.Addr(t)
	listener := conf.Listener("grpc/server?xds.resource.listening_address="+addr, addr, conf.HTTP(conf.RDS("inbound")))
	server := quickPilot(t, listener, conf.Route("inbound", "non_forwarding_action: {}"))
	bootstrap := harness.RunPilot(t, "bootstrap", "--grpc", "--xds-addr", server.addr).OK(t)
	xdsgrpc.StartXDSBackend(t, "xds", addr, bootstrap)
	call := xdsgrpc.Caller(harness.Dial(t, addr))
	awaitCode := func(want codes.Code) {
		t.Helper()
		harness.Eventually(t, "calls to end with "+want.String(), func() error {
			if _, err := call(t.Context()); status.Code(err) != want {
				return fmt.Errorf("they end with %v", status.Convert(err))
			}
			return nil
		})
	}
	awaitCode(codes.OK)

	// An Envoy that took this listener would try to bind the gRPC server's port.
	envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: server.addr}.YAML())
	if got := envoy.Stat("listener_manager.listener_added") + envoy.Rejections(); got > 0 {
		t.Error("Envoy was sent the gRPC server's listener")
	}

	denyAll := "{name: rbac, typed_config: " + conf.Typed("extensions.filters.http.rbac.v3.RBAC", "rules: {action: ALLOW}") + "}"
	server.serve(conf.Listener("grpc/server?xds.resource.listening_address="+addr, addr, conf.HTTP(conf.RDS("inbound"), denyAll)),
		conf.Route("inbound", "non_forwarding_action: {}"))
	awaitCode(codes.PermissionDenied)
}
