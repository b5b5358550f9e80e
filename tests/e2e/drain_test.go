package e2e_test

import (
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
)

// inZones returns the fields of an assignment. A backend's zone is the first letter of its name.
func inZones(addrs map[string]string, names ...string) string {
	zones := map[string][]string{}
	for _, name := range names {
		zones[name[:1]] = append(zones[name[:1]], "{endpoint: {address: "+harness.SocketAddress(addrs[name])+"}}")
	}
	var localities []string
	for _, zone := range slices.Sorted(maps.Keys(zones)) {
		localities = append(localities, fmt.Sprintf("{locality: {zone: %s}, load_balancing_weight: 1, lb_endpoints: [%s]}", zone, strings.Join(zones[zone], ", ")))
	}
	return "cluster_name: hosts, endpoints: [" + strings.Join(localities, ", ") + "]"
}

// awaitAnswering waits for a run of requests that exactly these backends answer.
func awaitAnswering(t *testing.T, traffic *harness.Traffic, want ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("answers from only ", want), func() error {
		before := traffic.Report().Backends
		traffic.AwaitMore(60)
		after := traffic.Report().Backends
		maps.DeleteFunc(after, func(name string, n int) bool { return n == before[name] })
		if got := slices.Sorted(maps.Keys(after)); !slices.Equal(got, want) {
			return fmt.Errorf("they come from %v", got)
		}
		return nil
	})
}

func TestDrainedEndpointsGetNoRequests(t *testing.T) {
	t.Parallel()
	const eds = `type: EDS, eds_cluster_config: {service_name: hosts, eds_config: {ads: {}}}`
	const checked = `, health_checks: [{timeout: 10s, interval: 0.1s, no_traffic_interval: 0.1s, unhealthy_threshold: 5, healthy_threshold: 1, tcp_health_check: {}}]`
	for name, c := range map[string]struct {
		cluster      string
		inline, grpc bool
	}{
		"by EDS":               {cluster: eds},
		"with health checks":   {cluster: eds + checked},
		"inline":               {cluster: "type: STATIC", inline: true},
		"inline, by DNS":       {cluster: "type: STRICT_DNS", inline: true},
		"for a client of gRPC": {cluster: eds, grpc: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			front, addrs := harness.Addr(t), map[string]string{}
			for _, name := range []string{"a1", "a2", "b1"} {
				if c.grpc {
					addrs[name] = xdsgrpc.StartBackend(t, name).Addr
				} else {
					addrs[name] = harness.StartBackend(t, name).Addr
				}
			}
			config := func(timeout string, backends ...string) string {
				listener, cluster := conf.Listener("front", front, conf.HTTP(conf.RDS("web"))), "name: web, connect_timeout: "+timeout+", "+c.cluster
				if c.grpc {
					listener = conf.GRPCListener("web", conf.RDS("web"))
				}
				resources := []string{listener, conf.Route("web", conf.To("web"))}
				if c.inline {
					cluster += ", load_assignment: {" + inZones(addrs, backends...) + "}"
				} else {
					resources = append(resources, conf.Typed("config.endpoint.v3.ClusterLoadAssignment", inZones(addrs, backends...)))
				}
				return conf.File(append(resources, conf.Typed("config.cluster.v3.Cluster", cluster))...)
			}
			pilot, file := opsServe(t, config("30s", "a1", "a2", "b1"))
			call := harness.HTTP1("http://"+front, nil)
			if c.grpc {
				call = xdsgrpc.Caller(xdsgrpc.Dial(t, xdsgrpc.Bootstrap(pilot.XDSAddr, "client"), "web"))
			} else {
				harness.StartEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr}.YAML())
			}
			traffic := harness.StartTraffic(t, call)
			awaitAnswering(t, traffic, "a1", "a2", "b1")

			// With two of three out, Envoy would panic and use them all if they counted as unhealthy.
			opsExpect(t, pilot.Run("endpoint", "drain", "--zone", "a", "--cluster", "web", "--reason", "power cut"), 0, "zone a of cluster web (2 endpoints in")
			awaitAnswering(t, traffic, "b1")
			opsExpect(t, pilot.Run("endpoint", "drain", addrs["b1"]), 1, "would leave no usable endpoint", "--force")

			harness.WriteFile(t, file, config("31s", "a1", "a2", "b1"))
			pilot.Run("wait").OK(t)
			pilot.Run("rollback").OK(t)
			pilot.Restart()
			pilot.Run("rollback", "--clear").OK(t)
			pilot.Run("wait", "--min-proxies", "1").OK(t)
			awaitAnswering(t, traffic, "b1")
			opsExpect(t, pilot.Run("status"), 0, "Drained", "zone a", "power cut")

			pilot.Run("endpoint", "restore", "--zone", "a").OK(t)
			pilot.Run("endpoint", "drain", addrs["a1"]).OK(t)
			awaitAnswering(t, traffic, "a2", "b1")

			if c.cluster == eds+checked { // Envoy keeps an endpoint that is removed while it passes its checks
				traffic.RequireNoFailures()
				return
			}
			harness.WriteFile(t, file, config("31s", "a1"))
			awaitAnswering(t, traffic, "a1")
			harness.Until(t, "status to show the drain as suspended", func() bool { return strings.Contains(pilot.Run("status").OK(t), "is suspended in") })
			traffic.RequireNoFailures()

			pilot.Run("endpoint", "drain", addrs["a1"], "--force").OK(t)
			harness.Until(t, "requests to fail", func() bool {
				_, err := call(t.Context())
				return err != nil
			})
		})
	}
}

func TestADrainNeedsTheRightToChange(t *testing.T) {
	t.Parallel()
	ca, token := harness.NewCA(t), filepath.Join(t.TempDir(), "token")
	server := ca.Issue("127.0.0.1")
	harness.WriteFile(t, token, strings.Repeat("r", 40))
	pilot, _ := opsServe(t, conf.File(conf.Cluster("web"), conf.Assignment("web", "192.0.2.1:80", "192.0.2.2:80")),
		"--tls-cert", server.CertFile, "--tls-key", server.KeyFile, "--tls-client-ca", ca.CertFile, "--read-token-file", token, "--allow-change", "alice")
	for _, verb := range []string{"drain", "restore"} {
		opsExpect(t, pilot.Run("endpoint", verb, "192.0.2.1", "--tls-ca", ca.CertFile, "--token-file", token), 1, "may not change")
	}
}

func TestADrainEndsOnTimeAndIsLogged(t *testing.T) {
	t.Parallel()
	pilot, _ := opsServe(t, conf.File(conf.Cluster("web"), conf.Assignment("web", "192.0.2.1:80", "192.0.2.1:81", "[2001:db8::1]:80")))
	pilot.Run("freeze").OK(t)
	opsExpect(t, pilot.Run("endpoint", "drain", "2001:DB8:0::1"), 0, "2001:db8::1 (1 endpoint in web)")
	opsExpect(t, pilot.Run("endpoint", "restore", "[2001:db8::1]"), 0)
	opsExpect(t, pilot.Run("endpoint", "drain", "192.0.2.1", "--for", "1h"), 0, "(2 endpoints in web), for another")
	opsExpect(t, pilot.Run("endpoint", "drain", "192.0.2.1", "--for", "1s", "--reason", "reboot"), 0)
	harness.Until(t, "the drain to end", func() bool { return strings.Contains(pilot.Run("log").OK(t), "restored 192.0.2.1, as its time was up") })
	opsExpect(t, pilot.Run("log"), 0, "drained 192.0.2.1 until", "reboot")
	if status := pilot.Run("status").OK(t); strings.Contains(status, "Drained") {
		t.Errorf("status still has the drain:\n%s", status)
	}

	opsExpect(t, pilot.Run("endpoint", "drain", "192.0.2.9"), 1, "no endpoint fits 192.0.2.9")
	opsExpect(t, pilot.Run("endpoint", "drain", "192.0.2.1", "--cluster", "wbe"), 1, "no endpoint fits")
	opsExpect(t, pilot.Run("endpoint", "restore", "192.0.2.1"), 1, "no drain is for 192.0.2.1")
	for _, wrong := range [][]string{{}, {""}, {"192.0.2.0/24"}, {"192.0.2.1:http"}, {"192.0.2.1", "--for", "-1m"}, {"192.0.2.1", "--cluster", ""}, {"--cluster", "web"}} {
		opsExpect(t, pilot.Run(append([]string{"endpoint", "drain"}, wrong...)...), 2)
	}
	if _, err := harness.Fetch(http.MethodDelete, pilot.URL("/api/v1/drains")); err == nil {
		t.Error("a restore of nothing in particular passed")
	}
}
