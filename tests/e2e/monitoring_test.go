package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func TestMetricsAndGraphFollowAProxy(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "clusters.yaml")
	write := func(fields ...string) {
		harness.WriteFile(t, file, conf.File(conf.Typed("config.cluster.v3.Cluster", append(fields, "name: cart")...)))
	}
	write()
	tokens := filepath.Join(t.TempDir(), "tokens")
	harness.WriteFile(t, tokens, "a-token-for-this-test-only")
	p := harness.StartPilot(t, "--config", file, "--read-token-file", tokens)
	awaitSeries := func(lines ...string) {
		t.Helper()
		harness.Eventually(t, "the metrics", func() error {
			text := p.Get("/metrics")
			for _, line := range lines {
				if !strings.Contains(text, "\n"+line+"\n") {
					return fmt.Errorf("no line %s", line)
				}
			}
			return nil
		})
	}
	awaitNode := func(state string) {
		t.Helper()
		harness.Eventually(t, "the graph", func() error {
			var graph struct {
				Nodes []struct{ Name, State string }
			}
			if err := json.Unmarshal([]byte(p.Get("/api/v1/graph?id=watched")), &graph); err != nil {
				return err
			}
			if len(graph.Nodes) != 1 || graph.Nodes[0].Name != "cart" || graph.Nodes[0].State != state {
				return fmt.Errorf("nodes %v, want cart %s", graph.Nodes, state)
			}
			return nil
		})
	}

	clusters := discovery.Cluster.URL()
	client := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "watched"})
	client.Subscribe(clusters)
	client.Ack(client.Recv())
	awaitSeries(`pilot_ready 1`, `pilot_xds 1`, `pilot_xds_connects_total 1`, `pilot_proxies{state="synced"} 1`,
		`pilot_resources{type="cds"} 1`, `pilot_push_triggers{type="proxyrequest"} 1`)

	write("connect_timeout: 2s")
	change := client.Recv()
	awaitNode("pending")
	client.Ack(change)
	awaitNode("synced")
	awaitSeries(`pilot_xds_pushes{type="cds"} 2`, `pilot_push_triggers{type="config"} 1`, `pilot_debounce_time_count 1`,
		`pilot_proxy_queue_time_count 1`, `pilot_proxy_convergence_time_count 1`, `pilot_xds_ack_seconds_count{type="cds"} 2`)

	write("connect_timeout: 3s")
	client.Nack(client.Recv(), "cart is no good")
	awaitNode("refusing")
	awaitSeries(`pilot_total_xds_rejects{type="cds"} 1`, `pilot_proxies{state="refusing"} 1`)

	write("no_such_field: 1")
	awaitSeries(`pilot_config_held{reason="invalid"} 1`)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, p.URL("/api/v1/status"), nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer a-guess")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	awaitSeries(`pilot_auth_failures_total{reason="invalid"} 1`)
	for _, name := range []string{"pilot_config_load_seconds_count", "pilot_config_revision"} {
		if !regexp.MustCompile(`\n` + name + ` [1-9]`).MatchString(p.Get("/metrics")) {
			t.Errorf("%s is missing or zero", name)
		}
	}
}
