package e2e_test

import (
	"fmt"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/wire"
)

// A shape is a way to lead from a listener at addr to a backend. Each version
// of it has another backend, and differs in what its name says.
type shape struct {
	name      string
	deltaOnly bool
	resources func(addr string, version int, backend string) []string
}

// routed returns a listener whose route, by RDS, leads to a cluster.
func routed(name, addr, cluster string, rest ...string) []string {
	return append(rest, conf.Listener(name, addr, conf.HTTP(conf.RDS(name))), conf.Route(name, conf.To(cluster)))
}

func staticCluster(name, addr string) string {
	return conf.Typed("config.cluster.v3.Cluster", fmt.Sprintf(
		"name: %[1]s, load_assignment: {cluster_name: %[1]s, endpoints: [{lb_endpoints: [{endpoint: {address: %s}}]}]}",
		name, harness.SocketAddress(addr)))
}

func ledsAssignment(source, cluster, endpoint, addr string) []string {
	collection := "xdstp://test/envoy.config.endpoint.v3.LbEndpoint/" + cluster + "/"
	return []string{
		conf.Typed("config.endpoint.v3.ClusterLoadAssignment", fmt.Sprintf(
			`cluster_name: %s, endpoints: [{leds_cluster_locality_config: {leds_config: %s, leds_collection_name: "%s*"}}]`,
			cluster, source, collection)),
		conf.Wrap(collection+endpoint, conf.Typed("config.endpoint.v3.LbEndpoint", "endpoint: {address: "+harness.SocketAddress(addr)+"}")),
	}
}

// scopedRoutes is the connection manager's field that picks a scope by host.
func scopedRoutes(source string) string {
	return fmt.Sprintf(`scoped_routes: {name: scopes, rds_config_source: %[1]s, scoped_rds: {scoped_rds_config_source: %[1]s}, `+
		`scope_key_builder: {fragments: [{header_value_extractor: {name: ":authority", element_separator: ",", index: 0}}]}}`, source)
}

func scope(host, route string) string {
	return conf.Typed("config.route.v3.ScopedRouteConfiguration",
		fmt.Sprintf("name: scope, key: {fragments: [{string_key: %q}]}, route_configuration_name: %s", host, route))
}

// extensionFilter is an HTTP filter whose config, of the given type, comes by ECDS.
func extensionFilter(source, name, typ string) string {
	return fmt.Sprintf("{name: %s, config_discovery: {config_source: %s, type_urls: [type.googleapis.com/envoy.%s]}}", name, source, typ)
}

func extension(name, config string) string {
	return conf.Typed("config.core.v3.TypedExtensionConfig", "name: "+name, "typed_config: "+config)
}

var shapes = []shape{
	{name: "a cluster that keeps its service_name is renamed", resources: func(addr string, v int, backend string) []string {
		name := fmt.Sprint("shared-", v)
		return routed("shared", addr, name, conf.Assignment("service", backend), conf.Typed("config.cluster.v3.Cluster",
			"name: "+name, "type: EDS, eds_cluster_config: {service_name: service, eds_config: {ads: {}}}"))
	}},
	{name: "a cluster changes between static and EDS", resources: func(addr string, v int, backend string) []string {
		if v%2 == 0 {
			return routed("kind", addr, "kind", staticCluster("kind", backend))
		}
		return routed("kind", addr, "kind", conf.Cluster("kind"), conf.Assignment("kind", backend))
	}},
	{name: "a route moves to a cluster with health checks", resources: func(addr string, v int, backend string) []string {
		name := fmt.Sprint("checked-", v)
		return routed("checked", addr, name, conf.Assignment(name, backend), conf.Cluster(name,
			"health_checks: [{timeout: 60s, interval: 60s, unhealthy_threshold: 1, healthy_threshold: 1, http_health_check: {path: /}}]"))
	}},
	{name: "an aggregate cluster gets another member", resources: func(addr string, v int, backend string) []string {
		member := fmt.Sprint("member-", v)
		return routed("aggregate", addr, "aggregate", conf.Cluster(member), conf.Assignment(member, backend),
			conf.Typed("config.cluster.v3.Cluster", "name: aggregate, lb_policy: CLUSTER_PROVIDED, cluster_type: {name: envoy.clusters.aggregate, "+
				"typed_config: "+conf.Typed("extensions.clusters.aggregate.v3.ClusterConfig", "clusters: ["+member+"]")+"}"))
	}},
	{name: "a listener moves to another route configuration", resources: func(addr string, v int, backend string) []string {
		name := fmt.Sprint("swapped-", v)
		return []string{
			conf.Listener("swapped", addr, conf.HTTP(conf.RDS(name))), conf.Route(name, conf.To(name)),
			conf.Cluster(name), conf.Assignment(name, backend),
		}
	}},
	{name: "a scope's route moves", resources: func(addr string, v int, backend string) []string {
		name := fmt.Sprint("scoped-", v)
		return []string{
			conf.Listener("scoped", addr, conf.HTTP(scopedRoutes(conf.ADS))), scope(addr, "scoped"), conf.Route("scoped", conf.To(name)),
			conf.Cluster(name), conf.Assignment(name, backend),
		}
	}},
	{name: "a filter by ECDS calls another cluster", resources: func(addr string, v int, backend string) []string {
		const typ = "extensions.filters.http.ext_authz.v3.ExtAuthz"
		name := fmt.Sprint("authz-", v)
		return []string{
			conf.Listener("authz", addr, conf.HTTP(conf.Inline(conf.To("guarded")), extensionFilter(conf.ADS, "authz", typ))),
			extension("authz", conf.Typed(typ, "http_service: {server_uri: {uri: authz, timeout: 60s, cluster: "+name+"}}")),
			conf.Cluster(name), conf.Assignment(name, backend), staticCluster("guarded", backend),
		}
	}},
	{name: "a virtual host by VHDS moves", deltaOnly: true, resources: func(addr string, v int, backend string) []string {
		name := fmt.Sprint("hosted-", v)
		return []string{
			conf.Listener("hosts", addr, conf.HTTP(conf.RDS("hosts"), onDemandFilter)), onDemandRoute("hosts", conf.ADS),
			virtualHost("hosts/shop", addr, conf.To(name)), conf.Cluster(name), conf.Assignment(name, backend),
		}
	}},
	{name: "a route moves to a cluster with LEDS", deltaOnly: true, resources: func(addr string, v int, backend string) []string {
		name := fmt.Sprint("leds-", v)
		return routed("leds", addr, name, append(ledsAssignment(conf.ADS, name, "only", backend), conf.Cluster(name))...)
	}},
	{name: "a cluster with LEDS changes its settings", deltaOnly: true, resources: func(addr string, v int, backend string) []string {
		cluster := conf.Cluster("tuned", fmt.Sprintf("connect_timeout: %ds", 30+v))
		return routed("tuned", addr, "tuned", append(ledsAssignment(conf.ADS, "tuned", fmt.Sprint(v), backend), cluster)...)
	}},
}

// One Envoy serves all shapes at once. The second edit is made after a
// reconnect, when the server knows only what Envoy says that it holds.
func TestHitlessInOtherShapes(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		byAddr := map[string]shape{}
		for _, s := range shapes {
			if delta || !s.deltaOnly {
				byAddr[harness.Addr(t)] = s
			}
		}
		all := func(version int) (resources []string) {
			backend := harness.StartBackend(t, fmt.Sprint("v", version))
			for addr, s := range byAddr {
				resources = append(resources, s.resources(addr, version, backend.Addr)...)
			}
			return resources
		}
		server := quickPilot(t, all(0)...)
		tap := wire.NewTap(t, server.addr)
		envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: tap.Addr, Delta: delta}.YAML())
		traffic := map[string]*harness.Traffic{}
		for addr := range byAddr {
			traffic[addr] = harness.StartTraffic(t, harness.HTTP1("http://"+addr, nil), harness.NewConnections("http://"+addr, nil))
		}

		for version := 1; version <= 2; version++ {
			if version == 2 {
				tap.Redirect(server.addr)
				tap.Await("a reconnect", 0, func(m wire.Message) bool { return m.Stream > 1 })
			}
			server.serve(all(version)...)
			for addr, s := range byAddr {
				envoy.Await(s.name, func() error { return answers("http://"+addr, fmt.Sprint("v", version)) })
			}
			envoy.AwaitStat("cluster_manager.warming_clusters", 0)
			harness.Until(t, "old clusters to be removed", func() bool { return !hasCluster(envoy, fmt.Sprint("checked-", version-1)) })
		}
		for addr, s := range byAddr {
			traffic[addr].AwaitMore(5)
			if report := traffic[addr].Stop(); report.Failed > 0 {
				t.Errorf("when %s, %v", s.name, report)
			}
		}
		requireCleanUpdates(t, envoy)
	})
}
