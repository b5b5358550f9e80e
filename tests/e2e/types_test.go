package e2e_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/wire"
)

// A transport is one of the ways in which Envoy can fetch its config.
type transport struct {
	source string // the config source of everything
	delta  bool
}

var transports = map[string]transport{
	"ads":            {source: conf.ADS},
	"ads delta":      {source: conf.ADS, delta: true},
	"per type":       {source: "{api_config_source: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: xds}}]}}"},
	"per type delta": {source: "{api_config_source: {api_type: DELTA_GRPC, grpc_services: [{envoy_grpc: {cluster_name: xds}}]}}", delta: true},
	"rest":           {source: "{api_config_source: {api_type: REST, cluster_names: [xds], refresh_delay: 0.05s, request_timeout: 60s}}"},
}

// A typeProbe is some config of a type, and a way to see it at work in Envoy.
// The config has a version, 0 or 1, that shows in what Envoy does.
type typeProbe struct {
	name      string
	resources func(version int) []string
	check     func(envoy *harness.Envoy, version int) error
}

func typeProbes(t *testing.T, via transport) []typeProbe {
	t.Helper()
	backends := []*harness.Backend{harness.StartBackend(t, "v0"), harness.StartBackend(t, "v1")}
	source := via.source

	// behind makes a probe of a listener that answers a host with "v0" or "v1".
	behind := func(name, host, filter string, resources func(version int) []string) typeProbe {
		addr := harness.Addr(t)
		return typeProbe{
			name:      name,
			resources: func(v int) []string { return append(resources(v), conf.Listener(name, addr, filter)) },
			check: func(_ *harness.Envoy, v int) error {
				got, err := fetchHost(addr, host)
				if err == nil && got != backends[v].Name {
					return fmt.Errorf("the answer is %q", got)
				}
				return err
			},
		}
	}
	reply := func(v int) string { return conf.Reply(backends[v].Name) }

	const lua = "extensions.filters.http.lua.v3.Lua"
	probes := []typeProbe{
		runtimeProbe(),
		secretProbe(t, source),
		behind("cds", "any", conf.HTTP(conf.Inline(conf.To("static"))), func(v int) []string {
			return []string{staticCluster("static", backends[v].Addr)}
		}),
		behind("eds", "any", conf.HTTP(conf.Inline(conf.To("eds"))), func(v int) []string {
			return []string{conf.ClusterFrom(source, "eds"), conf.Assignment("eds", backends[v].Addr)}
		}),
		behind("rds", "any", conf.HTTP(conf.RDSFrom(source, "rds")), func(v int) []string {
			return []string{conf.Route("rds", reply(v))}
		}),
		behind("ecds", "any", conf.HTTP(conf.Inline(conf.Reply("no filter")), extensionFilter(source, "script", lua)), func(v int) []string {
			script := fmt.Sprintf(`function envoy_on_request(r) r:respond({[":status"] = "200"}, "v%d") end`, v)
			return []string{extension("script", conf.Typed(lua, fmt.Sprintf("default_source_code: {inline_string: %q}", script)))}
		}),
		behind("srds", "tenant", conf.HTTP(scopedRoutes(source)), func(v int) []string {
			route := fmt.Sprint("scoped-", v)
			return []string{scope("tenant", route), conf.Route(route, reply(v))}
		}),
	}
	if !via.delta {
		return probes
	}
	vhds := func(name string) typeProbe {
		return behind(name, "shop.test", conf.HTTP(conf.RDSFrom(source, name), onDemandFilter), func(v int) []string {
			return []string{onDemandRoute(name, source), virtualHost(name+"/shop", "shop.test", reply(v))}
		})
	}
	return append(probes, vhds("vhds"), vhds("second-vhds"),
		behind("leds", "any", conf.HTTP(conf.Inline(conf.To("leds"))), func(v int) []string {
			return append(ledsAssignment(source, "leds", backends[v].Name, backends[v].Addr), conf.ClusterFrom(source, "leds"))
		}))
}

func runtimeLayer(version int) string {
	return conf.Typed("service.runtime.v3.Runtime", fmt.Sprintf("name: flags, layer: {probe: flag-v%d}", version))
}

func runtimeFrom(source string) string {
	return "layered_runtime: {layers: [{name: flags, rtds_layer: {name: flags, rtds_config: " + source + "}}]}"
}

func hasRuntimeLayer(envoy *harness.Envoy, version int) bool {
	return strings.Contains(envoy.Admin("/runtime"), fmt.Sprint("flag-v", version))
}

func runtimeProbe() typeProbe {
	return typeProbe{
		name:      "rtds",
		resources: func(v int) []string { return []string{runtimeLayer(v)} },
		check: func(envoy *harness.Envoy, v int) error {
			if !hasRuntimeLayer(envoy, v) {
				return errors.New(envoy.Admin("/runtime"))
			}
			return nil
		},
	}
}

func secretProbe(t *testing.T, source string) typeProbe {
	t.Helper()
	addr, authorities := harness.Addr(t), []*harness.CA{harness.NewCA(t), harness.NewCA(t)}
	return typeProbe{
		name: "sds",
		resources: func(v int) []string {
			return []string{
				conf.Secret("cert", authorities[v].Issue("127.0.0.1")),
				conf.Listener("sds", addr, conf.HTTP(conf.Inline(conf.Reply("ok"))), conf.TLS(source, "cert")),
			}
		},
		check: func(_ *harness.Envoy, v int) error {
			_, err := harness.NewConnections("https://"+addr, authorities[v].ClientConfig())(t.Context())
			return err
		},
	}
}

func (via transport) bootstrap(pilot *harness.Pilot, grpcAddr string) string {
	if via.source == conf.ADS {
		return harness.Bootstrap{Server: grpcAddr, Delta: via.delta, Extra: runtimeFrom(conf.ADS)}.YAML()
	}
	cluster := harness.HTTP2Cluster("xds", grpcAddr)
	if strings.Contains(via.source, "REST") {
		cluster = "{name: xds, load_assignment: {cluster_name: xds, endpoints: [{lb_endpoints: [{endpoint: {address: " +
			harness.SocketAddress(pilot.HTTPAddr) + "}}]}]}}"
	}
	return fmt.Sprintf("node: {id: envoy, cluster: test}\ndynamic_resources: {cds_config: %[1]s, lds_config: %[1]s}\n"+
		"static_resources: {clusters: [%s]}\n%s\n", via.source, cluster, runtimeFrom(via.source))
}

func TestEnvoyGetsEveryType(t *testing.T) {
	t.Parallel()
	for name, via := range transports {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			probes := typeProbes(t, via)
			all := func(version int) (resources []string) {
				for _, probe := range probes {
					resources = append(resources, probe.resources(version)...)
				}
				return resources
			}
			server := pilotOnFiles("--external-cluster", "xds")(t, all(0)...)
			envoy := harness.StartEnvoy(t, via.bootstrap(server.pilot, wire.NewTap(t, server.addr).Addr))
			for version := range 2 {
				if version > 0 {
					server.serve(all(version)...)
				}
				for _, probe := range probes {
					envoy.Await(fmt.Sprintf("%s version %d", probe.name, version), func() error { return probe.check(envoy, version) })
				}
			}
			requireCleanUpdates(t, envoy)
		})
	}
}

func TestUnknownVirtualHostIsAnswered(t *testing.T) {
	t.Parallel()
	addr := harness.Addr(t)
	base := []string{conf.Listener("web", addr, conf.HTTP(conf.RDS("web"), onDemandFilter)), onDemandRoute("web", conf.ADS)}
	server := quickPilot(t, base...)
	envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: wire.NewTap(t, server.addr).Addr, Delta: true}.YAML())
	if _, err := fetchHost(addr, "shop.test"); err == nil || !strings.HasPrefix(err.Error(), "404") {
		t.Errorf("an unknown host gets %v, want 404", err)
	}
	server.serve(append(base, virtualHost("web/shop", "shop.test", conf.Reply("shop")))...)
	envoy.Await("the host to appear", func() error {
		_, err := fetchHost(addr, "shop.test")
		return err
	})
	requireCleanUpdates(t, envoy)
}

// requireCleanUpdates fails if Envoy refused anything, or gave up waiting for it.
func requireCleanUpdates(t *testing.T, envoy *harness.Envoy) {
	t.Helper()
	for stat, count := range envoy.Stats(`\.(update_rejected|init_fetch_timeout)$`) {
		if count > 0 {
			t.Errorf("%s = %d", stat, count)
		}
	}
}

// Envoy shares a subscription only among those who spell its source alike. A
// new one waits for a resource that it does not ask for, since another has it.
func TestASourceSpelledAnewIsAnswered(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		via := transport{source: conf.ADS, delta: delta}
		probes := typeProbes(t, via)
		// This cluster subscribes only once its name is resolved.
		resources := []string{conf.Typed("config.cluster.v3.Cluster", "name: dns, type: STRICT_DNS",
			"load_assignment: {cluster_name: dns, endpoints: [{lb_endpoints: [{endpoint: {address: "+harness.SocketAddress("localhost:1")+"}}]}]}",
			strings.ReplaceAll(conf.TLS(conf.ADS, "client"), "Downstream", "Upstream"),
		), conf.Secret("client", harness.NewCA(t).Issue("client"))}
		for _, probe := range probes {
			resources = append(resources, probe.resources(0)...)
		}
		server := pilotOnFiles()(t, resources...)
		envoy := harness.StartEnvoy(t, via.bootstrap(server.pilot, server.addr))

		for _, edited := range []discovery.Type{discovery.Listener, discovery.Cluster, discovery.Route} {
			for i, resource := range resources {
				if strings.Contains(resource, edited.URL()+",") {
					resources[i] = strings.ReplaceAll(resource, conf.ADS, "{ads: {}, resource_api_version: V3}")
				}
			}
			server.serve(resources...)
			server.pilot.Run("wait").OK(t)
			envoy.AwaitStatAtLeast("listener_manager.listener_modified", 1)
			envoy.AwaitStat("listener_manager.total_listeners_warming", 0)
			requireCleanUpdates(t, envoy)
			for _, probe := range probes {
				if err := probe.check(envoy, 0); err != nil {
					t.Errorf("after an edit of each %s: %s: %v", edited, probe.name, err)
				}
			}
		}
	})
}

func TestClientStatusTellsWhatEnvoyHolds(t *testing.T) {
	t.Parallel()
	good := []string{conf.Cluster("a"), conf.Assignment("a", harness.StartBackend(t, "a").Addr)}
	server := quickPilot(t, good...)
	harness.StartEnvoy(t, harness.Bootstrap{Server: server.addr}.YAML())
	csds := statusv3.NewClientStatusDiscoveryServiceClient(harness.Dial(t, server.addr))
	await := func(typ discovery.Type, name string, want statusv3.ConfigStatus) {
		t.Helper()
		harness.Eventually(t, fmt.Sprintf("%v %s to be %v", typ, name, want), func() error {
			response, err := csds.FetchClientStatus(t.Context(), &statusv3.ClientStatusRequest{Node: &corev3.Node{Id: "tool"}})
			for _, client := range response.GetConfig() {
				for _, c := range client.GetGenericXdsConfigs() {
					if client.GetNode().GetId() == "envoy" && c.GetTypeUrl() == typ.URL() && c.GetName() == name && c.GetConfigStatus() == want {
						return nil
					}
				}
			}
			return errors.Join(err, fmt.Errorf("the status is %v", response))
		})
	}
	await(discovery.Cluster, "a", statusv3.ConfigStatus_SYNCED)
	await(discovery.Endpoint, "a", statusv3.ConfigStatus_SYNCED)
	server.serve(append(good, refusedCluster("b"))...)
	await(discovery.Cluster, "b", statusv3.ConfigStatus_ERROR)
}

func TestDeltaReconnectToAnotherReplicaGetsOnlyTheDifference(t *testing.T) {
	t.Parallel()
	addr, backend := harness.Addr(t), harness.StartBackend(t, "a").Addr
	common := routed("web", addr, "same", staticCluster("same", backend))
	tap := wire.NewTap(t, quickPilot(t, append(common, staticCluster("old", backend))...).addr)
	envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: tap.Addr, Delta: true}.YAML())

	tap.Redirect(quickPilot(t, append(common, staticCluster("new", backend))...).addr)
	harness.Until(t, "the other replica's clusters", func() bool { return hasCluster(envoy, "new") && !hasCluster(envoy, "old") })
	sent := tap.Find(0, func(m wire.Message) bool { return m.Stream > 1 && m.Response && len(m.Names) > 0 })
	if len(sent) != 1 || !slices.Equal(sent[0].Names, []string{"new"}) {
		t.Errorf("the replica sent %v, want the new cluster alone", sent)
	}
}
