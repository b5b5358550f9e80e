package vm_test

import (
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/registry"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
)

func TestSRVRecordsUnderTraffic(t *testing.T) {
	t.Parallel()
	addrs := map[string][2]string{}
	for _, name := range []string{"a", "b", "spare"} {
		addrs[name] = [2]string{harness.StartBackend(t, name).Addr, xdsgrpc.StartBackend(t, name).Addr}
	}
	record := func(name string, priority, weight int) string {
		return registry.SRV("_http._tcp", priority, weight, addrs[name][0]) + "\n" + registry.SRV("_grpc._tcp", priority, weight, addrs[name][1])
	}
	server := registry.StartDNS(t, record("a", 10, 3), record("b", 10, 1), record("spare", 20, 1))
	resources := []string{
		clusterOf("web", "srv:///_http._tcp.test"), clusterOf("rpc", "srv:///_grpc._tcp.test"), conf.GRPCListener("rpc", conf.Inline(conf.To("rpc"))),
	}
	s := newSite(t, "web", resources...)
	pilot := harness.StartPilot(t, "--config", s.file, "--dns-server", server.Addr, "--drain-time", "0s")
	harness.StartEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr}.YAML())
	both := []*harness.Traffic{
		harness.StartTraffic(t, s.callers()...),
		harness.StartTraffic(t, xdsgrpc.Caller(xdsgrpc.Dial(t, xdsgrpc.Bootstrap(pilot.XDSAddr, "client"), "rpc"))),
	}
	expect := func(backends ...string) {
		t.Helper()
		for _, traffic := range both {
			awaitOnly(t, traffic, backends...)
		}
	}
	expect("a", "b")
	for _, traffic := range both {
		harness.Until(t, "enough requests", func() bool { return traffic.Report().Requests >= 600 })
		if r := traffic.Report(); r.Backends["a"] < 2*r.Backends["b"] || r.Backends["a"] > 5*r.Backends["b"] || r.Backends["spare"] > 0 {
			t.Errorf("with weights of 3 and 1, the answers came from %v", r.Backends)
		}
	}

	server.Set(record("b", 10, 1), record("spare", 10, 1))
	expect("b", "spare")

	server.Kill()
	awaitOutput(t, pilot, "status", 0, "dns: stale", "srv:///_grpc._tcp.test and 1 more")
	awaitOutput(t, pilot, "wait", 1, "source dns cannot be read")
	pilot.Stop()
	pilot.Start()
	pilot.AwaitReady()
	awaitOutput(t, pilot, "status", 0, "dns: stale", "client", "envoy")
	expect("b", "spare")
	server.Set(record("a", 10, 1), record("b", 10, 1))
	server.Restart()
	pilot.Run("wait").OK(t)
	expect("a", "b")

	// A misspelt name is held, and once it is mended its failure matters to nobody.
	s.routeTo("next", append(resources, clusterOf("next", "srv:///_http._tcp.tset"))...)
	must(t, hasOutput(pilot.Run("wait"), 1, "is held", "REFUSED"))
	s.routeTo("next", append(resources, clusterOf("next", "srv:///_http._tcp.test"))...)
	pilot.Run("wait").OK(t)
	expect("a", "b")
	for _, traffic := range both {
		t.Log(traffic.Stop())
		traffic.RequireNoFailures()
	}
}
