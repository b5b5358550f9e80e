package vm_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/hashicorp/consul/api"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/registry"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
)

func TestInstancesComeAndGoAndConsulRestartsWithNoFailedRequest(t *testing.T) {
	t.Parallel()
	agent := registry.StartConsul(t, registry.ConsulOptions{})
	// Each machine runs an instance of two services, one for Envoy and one for gRPC's client.
	type machine struct {
		ids   []string
		probe *harness.Backend // what Consul checks
		stop  func()
	}
	join := func(name string) machine {
		web, rpc, probe := harness.StartBackend(t, name), xdsgrpc.StartBackend(t, name), harness.StartBackend(t, "probe")
		check := &api.AgentServiceCheck{HTTP: "http://" + probe.Addr, Interval: "1s", Timeout: harness.Patience.String()}
		agent.RegisterChecked("web", web.Addr, check)
		agent.RegisterChecked("rpc", rpc.Addr, check, "v2")
		return machine{[]string{web.Addr, rpc.Addr}, probe, func() { web.Close(); rpc.Stop() }}
	}
	a := join("a")
	harness.Until(t, "the first checks to pass", func() bool {
		failing, _, err := agent.Health().State(api.HealthCritical, nil)
		return err == nil && len(failing) == 0
	})
	s := newSite(t, "web.service.consul")
	pilot := harness.StartPilot(t, "--config", s.file, "--consul", agent.Addr, "--drain-time", "0s")
	envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr}.YAML())
	both := []*harness.Traffic{
		harness.StartTraffic(t, s.callers()...),
		harness.StartTraffic(t, xdsgrpc.Caller(xdsgrpc.Dial(t, xdsgrpc.Bootstrap(pilot.XDSAddr, "client"), "v2.rpc.service.dc1.consul"))),
	}
	expect := func(backends ...string) {
		t.Helper()
		for _, traffic := range both {
			awaitOnly(t, traffic, backends...)
		}
	}

	b, c := join("b"), join("c")
	expect("a", "b", "c")
	for _, id := range a.ids {
		must(t, agent.Agent().EnableServiceMaintenance(id, "upgrade"))
	}
	expect("b", "c")
	// With two of three out, Envoy's own default would be to panic and use them all.
	b.probe.Close()
	expect("c")
	b.stop()
	for _, id := range a.ids {
		must(t, agent.Agent().DisableServiceMaintenance(id))
	}
	for _, id := range b.ids {
		agent.Deregister(id)
	}
	expect("a", "c")
	pilot.Run("wait").OK(t)

	agent.Kill()
	awaitOutput(t, pilot, "status", 0, "consul: stale")
	awaitOutput(t, pilot, "wait", 1, "source consul cannot be read")
	pilot.Stop()
	pilot.Start()
	pilot.AwaitReady()
	awaitOutput(t, pilot, "status", 0, "consul: stale", "client", "envoy")
	expect("a", "c")

	// Consul comes back with every check critical, until it has run them again.
	agent.Restart(t)
	awaitOutput(t, pilot, "wait --min-proxies 2", 0)
	join("d")
	for _, id := range c.ids {
		agent.Deregister(id)
	}
	expect("a", "d")
	c.stop()
	expect("a", "d")
	for _, traffic := range both {
		t.Log(traffic.Stop())
		traffic.RequireNoFailures()
	}
	if n := envoy.Rejections(); n > 0 {
		t.Errorf("Envoy refused %d updates", n)
	}
}

func TestANameThatConsulLacksIsNeverGreen(t *testing.T) {
	t.Parallel()
	agent := registry.StartConsul(t, registry.ConsulOptions{})
	web, shop := harness.StartBackend(t, "web"), harness.StartBackend(t, "shop")
	agent.Register("web", web.Addr)
	agent.Register("shop", shop.Addr)
	s := newSite(t, "web.service.consul")
	pilot := harness.StartPilot(t, "--config", s.file, "--consul", "http://"+agent.Addr)
	harness.StartEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr, Delta: true}.YAML())
	traffic := harness.StartTraffic(t, s.callers()...)

	// The server looks a new name up for a preview, and for an edit before it judges it.
	draft := site{t, filepath.Join(t.TempDir(), "site.yaml"), s.addr}
	draft.routeTo("shp.service.consul")
	must(t, hasOutput(pilot.Run("diff", draft.file), 1, "site.yaml:3", `Consul has no instance of the service "shp"`))
	draft.routeTo("shop.service.dc1.consul")
	must(t, hasOutput(pilot.Run("diff", draft.file), 0, "+ shop.service.dc1.consul"))
	s.routeTo("shop.service.consul")
	pilot.Run("wait").OK(t)
	awaitOnly(t, traffic, "shop")
	if strings.Contains(pilot.Logs(), "is not defined") {
		t.Error("the edit was held for a moment")
	}

	s.routeTo("new.service.consul")
	must(t, hasOutput(pilot.Run("wait"), 1, "is held", `Consul has no instance of the service "new"`))
	added := harness.StartBackend(t, "new")
	agent.Register("new", added.Addr)
	awaitOnly(t, traffic, "new")
	pilot.Run("wait").OK(t)
	traffic.RequireNoFailures()

	agent.Deregister(added.Addr)
	awaitOutput(t, pilot, "wait", 1, `Consul has no instance of the service "new"`)
	awaitOutput(t, pilot, "status", 0, "site.yaml:3", "it is served with no endpoints")
	s.routeTo("web.service.consul")
	pilot.Run("wait").OK(t)
	harness.AwaitBody(t, "http://"+s.addr, "web")
}

func TestGRPCStopsCallingTheLastInstanceOnceItHasLeft(t *testing.T) {
	t.Parallel()
	agent := registry.StartConsul(t, registry.ConsulOptions{})
	first, second := xdsgrpc.StartBackend(t, "first"), xdsgrpc.StartBackend(t, "second")
	agent.Register("rpc", first.Addr)
	pilot := harness.StartPilot(t, "--consul", agent.Addr)
	traffic := harness.StartTraffic(t, xdsgrpc.Caller(xdsgrpc.Dial(t, xdsgrpc.Bootstrap(pilot.XDSAddr, "client"), "rpc.service.consul")))
	awaitOnly(t, traffic, "first")
	agent.Deregister(first.Addr)
	harness.Until(t, "calls to fail", func() bool { return traffic.Report().Failed > 0 })
	agent.Register("rpc", second.Addr)
	awaitOnly(t, traffic, "second")
}

func TestAReplicaFindsTheEndpointsOfARevisionThatItHasNotRead(t *testing.T) {
	t.Parallel()
	agent := registry.StartConsul(t, registry.ConsulOptions{})
	for _, service := range []string{"old", "new"} {
		agent.Register(service, harness.StartBackend(t, service).Addr)
	}
	ahead := newSite(t, "old.service.consul")
	behind := site{t, filepath.Join(t.TempDir(), "site.yaml"), ahead.addr}
	behind.routeTo("old.service.consul")
	replica := func(s site) *harness.Pilot {
		return harness.StartPilot(t, "--config", s.file, "--consul", agent.Addr, "--store", "consul:///fleet", "--drain-time", "0s")
	}
	first, lagging := replica(ahead), replica(behind)
	harness.StartEnvoy(t, harness.Bootstrap{Server: lagging.XDSAddr}.YAML())
	traffic := harness.StartBusyTraffic(t, ahead.callers()...)
	first.Run("wait").OK(t)

	ahead.routeTo("new.service.consul")
	awaitOnly(t, traffic, "new")

	// A replica with nothing saved has never read the revision that a rollback returns to.
	behind.routeTo("new.service.consul")
	first.Run("wait").OK(t)
	lagging.Stop()
	must(t, os.RemoveAll(filepath.Join(lagging.StateHome, "xdspilot")))
	lagging.Start()
	lagging.AwaitReady()
	awaitOutput(t, lagging, "wait --min-proxies 1", 0)
	first.Run("rollback").OK(t)
	awaitOnly(t, traffic, "old")
	traffic.RequireNoFailures()
}

func TestANewReplicaWaitsForConsul(t *testing.T) {
	t.Parallel()
	agent := registry.StartConsul(t, registry.ConsulOptions{})
	agent.Register("web", "127.0.0.1:1")
	agent.Register("rpc", "127.0.0.1:2")
	agent.Kill()
	pilot := harness.NewPilot(t, "--config", newSite(t, "web.service.consul").file, "--consul", agent.Addr)
	pilot.Start()
	pilot.AwaitLog("not ready", "web.service.consul", "out of reach")
	if _, err := harness.Fetch(http.MethodGet, pilot.URL("/ready")); err == nil {
		t.Fatal("it is ready, with no endpoints to serve")
	}
	agent.Restart(t)
	pilot.AwaitReady()

	// An answer without the listener would delete it from a client that comes from another replica.
	client := harness.ConnectXDS(t, pilot.XDSAddr, &corev3.Node{Id: "client", UserAgentName: "gRPC Go"})
	if got := client.Fetch(discovery.Listener.URL(), "rpc.service.consul").GetResources(); len(got) != 1 {
		t.Errorf("the first answer has %d listeners", len(got))
	}
}
