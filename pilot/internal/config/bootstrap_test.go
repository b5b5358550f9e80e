package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/discovery"
)

// chain is a filter chain whose inline routes lead to a cluster.
func chain(fields, cluster string) string {
	return fmt.Sprintf(`{%s filters: {name: http, typed_config: {$Manager, stat_prefix: s, http_filters: $Router,
  route_config: {name: local, virtual_hosts: {name: all, domains: "*", routes: {match: {prefix: /}, route: {cluster: %s}}}}}}}`, fields, cluster)
}

func listenerWith(chains ...string) string {
	return `{static_resources: {listeners: {address: {socket_address: {address: 0.0.0.0, port_value: 80}},
  listener_filters: {name: tls, typed_config: {"@type": $T.filters.listener.tls_inspector.v3.TlsInspector}},
  default_filter_chain: ` + chain("", "fallback") + `, filter_chains: [` + strings.Join(chains, ", ") + `]}}}`
}

func TestInlineRoutesAreLifted(t *testing.T) {
	plain := chain("", "a")
	named := chain("filter_chain_match: {server_names: a.example.com},", "a")
	ported := chain("filter_chain_match: {destination_port: 81},", "a")
	before := mustRead(t, listenerWith(plain, named, ported))
	// These names are in proxies' stats and config: changing them drains listeners.
	want := "route/0.0.0.0_80/routes route/0.0.0.0_80/routes/sni/a.example.com route/0.0.0.0_80/routes/f7d192c98347 route/0.0.0.0_80/routes/default listener/0.0.0.0_80"
	if got := keysOf(before); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	requireJSON(t, messageOf(t, resourcesOf(before)[0]),
		`{"name": "0.0.0.0_80/routes", "virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [{"match": {"prefix": "/"}, "route": {"cluster": "a"}}]}]}`)

	changed := func(text string) (keys []discovery.Key) {
		for _, r := range discovery.NewSnapshot(resourcesOf(before)...).Changes(discovery.NewSnapshot(resourcesOf(mustRead(t, text))...)) {
			keys = append(keys, r.Key())
		}
		return keys
	}
	if got := fmt.Sprint(changed(listenerWith(chain("", "b"), named, ported))); got != "[route/0.0.0.0_80/routes]" {
		t.Errorf("a route edit changes %s", got)
	}
	if got := fmt.Sprint(changed(listenerWith(ported, plain, named))); got != "[listener/0.0.0.0_80]" {
		t.Errorf("reordering the chains changes %s", got)
	}
}

func TestOnlyStaticResourcesAreLifted(t *testing.T) {
	file := mustRead(t, "{$Listener, name: web, address: {pipe: {path: /web}}, filter_chains: "+chain("", "a")+"}")
	if got := keysOf(file); got != "listener/web" {
		t.Errorf("got %s", got)
	}
}

func TestUnnamedListeners(t *testing.T) {
	file := mustRead(t, `static_resources:
  listeners:
  - {address: {socket_address: {address: "::", port_value: 53}}, filter_chains: {}}
  - {address: {socket_address: {address: "::", port_value: 53, protocol: udp}}}
  - {address: {pipe: {path: /run/a.sock}}, filter_chains: {}}
  - &any {address: {socket_address: {address: 127.0.0.1, port_value: 0}}, filter_chains: {}}
  - *any
`)
	want := "listener/::_53 listener/::_53_udp listener//run/a.sock listener/127.0.0.1_0_1 listener/127.0.0.1_0_2"
	if got := keysOf(file); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

const splitBootstrap = `node: {id: one, cluster: app}
cluster_manager: {local_cluster_name: local}
stats_sinks:
- name: statsd
  typed_config: {"@type": type.googleapis.com/envoy.config.metrics.v3.StatsdSink, tcp_cluster_name: stats}
static_resources:
  secrets:
  - {name: ca, validation_context: {trusted_ca: {filename: /ca.pem}}}
  - {name: unused, validation_context: {trusted_ca: {filename: /other.pem}}}
  clusters:
  - name: app
    transport_socket: &tls
      name: tls
      typed_config:
        "@type": $T.transport_sockets.tls.v3.UpstreamTlsContext
        common_tls_context: {validation_context_sds_secret_config: {name: ca}}
  - {name: local, load_assignment: {cluster_name: app}}
  - name: stats
    lb_policy: CLUSTER_PROVIDED
    cluster_type: {name: aggregate, typed_config: {"@type": $T.clusters.aggregate.v3.ClusterConfig, clusters: [stats-eu]}}
  - {name: stats-eu, transport_socket: *tls}
  - name: discovered
    type: EDS
    eds_cluster_config: {eds_config: {api_config_source: {api_type: GRPC, grpc_services: {envoy_grpc: {cluster_name: registry}}}}}
  - name: registry
`

func TestBootstrapSplit(t *testing.T) {
	file := mustRead(t, splitBootstrap)
	if got, want := keysOf(file), "secret/ca secret/unused cluster/app cluster/discovered"; got != want {
		t.Errorf("served: got %s, want %s", got, want)
	}
	if got, want := fmt.Sprint(file.Static), "[cluster/local cluster/stats cluster/stats-eu cluster/registry]"; got != want {
		t.Errorf("static: got %s, want %s", got, want)
	}
	if got := fmt.Sprint(resourcesOf(file)[2].References()); got != "[secret/ca]" {
		t.Errorf("the served cluster fetches %s by ADS", got)
	}

	rest, problems, err := Reader{}.Unserved("test.yaml", []byte(short.Replace(splitBootstrap)))
	if err != nil {
		t.Fatal(err, problems)
	}
	static := rest.GetStaticResources()
	if len(static.GetClusters()) != 4 || len(static.GetSecrets()) != 1 || rest.GetNode().GetId() != "one" {
		t.Errorf("unserved: %v", rest)
	}
	for _, ref := range discovery.References(rest) {
		if ref.Key.Type == discovery.Secret {
			t.Errorf("a static cluster waits for ADS at %s", ref.Path)
		}
	}
}

func TestOnlyAnEditToTheUnservedPartNeedsARestart(t *testing.T) {
	before := mustRead(t, splitBootstrap).Bootstrap
	for _, c := range []struct {
		old, edited string
		restart     bool
	}{
		{"id: one", "id: two", true},
		{"name: stats-eu,", "name: stats-eu, connect_timeout: 1s,", true},
		{"/ca.pem", "/new.pem", true},
		{"/other.pem", "/new.pem", false},
		{"type: EDS", "type: EDS\n    connect_timeout: 1s", false},
		{"node:", "# a comment\nnode:", false},
	} {
		after := mustRead(t, strings.Replace(splitBootstrap, c.old, c.edited, 1)).Bootstrap
		if restart := after != before; restart != c.restart {
			t.Errorf("%q: restart = %t", c.edited, restart)
		}
	}
}
