package canary_test

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
)

func TestBadRoutesHaltAtOneGRPCClient(t *testing.T) {
	t.Parallel()
	// This server has no services, so it fails every call.
	wrong := grpc.NewServer()
	listener, err := net.Listen("tcp", harness.Loopback(0))
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = wrong.Serve(listener) }()
	t.Cleanup(wrong.Stop)

	const reports = "lrs_server: {self: {}}"
	right, dead := xdsgrpc.StartBackend(t, "right").Addr, harness.Addr(t)
	config := func(route string) string {
		return conf.File(conf.GRPCListener("rpc", conf.RDS("rpc")), route,
			conf.Cluster("right", reports), conf.Assignment("right", right),
			conf.Cluster("wrong", reports), conf.Assignment("wrong", listener.Addr().String()),
			conf.Cluster("dead", reports), conf.Assignment("dead", dead))
	}
	good := conf.Route("rpc", conf.To("right"))
	c, clients := startControl(t, 2, config(good), "--rollout", "1,50%", "--rollout-pause", "30s"), 3
	edits := []struct{ name, route, reason string }{
		{"a route to the wrong service", conf.Route("rpc", conf.To("wrong")), "failed calls on cluster wrong"},
		{"a prefix that no longer matches", strings.Replace(good, "prefix: /", "prefix: /other", 1), "request rate"},
	}
	if full {
		clients = 10
		edits = append(edits, struct{ name, route, reason string }{"a route to a dead cluster", conf.Route("rpc", conf.To("dead")), "request rate"})
	}

	var ls loads
	for i := range clients {
		call, l := xdsgrpc.Caller(xdsgrpc.Dial(t, c.bootstrap(i, "--grpc"), "rpc")), new(load)
		l.run(t, 100, func(ctx context.Context, _ int) error {
			_, err := call(ctx)
			return err
		})
		ls = append(ls, l)
	}
	ls.settle(t, 600)
	for _, edit := range edits {
		start := time.Now()
		c.edit(config(edit.route))
		state := c.awaitEnd()
		if state.Phase != "halted" {
			t.Fatalf("%s went to everyone: %+v", edit.name, state)
		}
		failed, last := ls.settle(t, 200)
		t.Logf("%s: undone after %.1f s and %d failed calls: %s", edit.name, last.Sub(start).Seconds(), sum(failed), state.Message)
		if expectHalt(t, edit.name, state, failed, edit.reason); full && last.Sub(start) > 10*time.Second {
			t.Errorf("%s was not undone within 10 s", edit.name)
		}
		c.edit(config(good))
		c.awaitEnd()
		ls.settle(t, 200)
	}
}
