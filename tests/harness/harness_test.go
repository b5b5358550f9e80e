package harness_test

import (
	"fmt"
	"net"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
)

// Every claim of "no failed request" rests on these callers noticing one.
func TestEveryCallerCountsFailures(t *testing.T) {
	callers := map[string]func(url string) harness.Caller{
		"HTTP1":          func(url string) harness.Caller { return harness.HTTP1(url, nil) },
		"HTTP2":          func(url string) harness.Caller { return harness.HTTP2(url, nil) },
		"NewConnections": func(url string) harness.Caller { return harness.NewConnections(url, nil) },
	}
	for name, caller := range callers {
		t.Run(name, func(t *testing.T) {
			backend := harness.StartBackendAt(t, "a", harness.Addr(t))
			traffic := harness.StartTraffic(t, caller("http://"+backend.Addr))
			traffic.AwaitBackend("a")
			if report := traffic.Report(); report.Failed != 0 {
				t.Fatalf("while the backend is up, %v", report)
			}
			backend.Close()
			traffic.AwaitMore(2)
			if report := traffic.Stop(); report.Failed == 0 {
				t.Fatalf("after the backend closed, %v", report)
			}
		})
	}
}

func TestEnvoyReportsStats(t *testing.T) {
	backend, addr := harness.StartBackend(t, "a"), harness.Addr(t)
	envoy := harness.StartEnvoy(t, fmt.Sprintf(`static_resources:
  clusters: [%s]
  listeners:
  - address: %s
    filter_chains:
    - filters:
      - name: tcp
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
          stat_prefix: tcp
          cluster: a
`, harness.HTTP2Cluster("a", backend.Addr), harness.SocketAddress(addr)))
	if got := harness.Get(t, "http://"+addr); got != "a" {
		t.Errorf("the answer came from %q, want a", got)
	}
	envoy.AwaitStat("cluster.a.upstream_cx_total", 1)
}

func TestNamespaceHasOnlyLocalAddresses(t *testing.T) {
	t.Setenv("PILOT_BIN", "unused")
	if !harness.InNamespace(t, "10.244.0.0/16") {
		return
	}
	devices, err := net.Interfaces()
	if err != nil {
		t.Fatal(err)
	}
	for _, device := range devices {
		if device.Flags&net.FlagUp != 0 && device.Flags&net.FlagLoopback == 0 {
			t.Fatalf("%s is up", device.Name)
		}
	}
	backend := harness.StartBackendAt(t, "pod", "10.244.3.7:8080")
	harness.AwaitBody(t, "http://"+backend.Addr, "pod")
}
