// Package conf writes the Envoy resources that tests use most, each as one
// line of YAML. Where a function takes fields, each is a further "key: value".
package conf

import (
	"fmt"
	"strings"

	"github.com/xdspilot/xdspilot/tests/harness"
)

// ADS is the config source of the aggregated stream.
const ADS = "{ads: {}}"

// File returns a config file that lists the resources, from its second line on.
func File(resources ...string) string {
	if len(resources) == 0 {
		return "resources: []\n"
	}
	return "resources:\n- " + strings.Join(resources, "\n- ") + "\n"
}

// Typed returns an Any. Its type is given without the leading "envoy.".
func Typed(name string, fields ...string) string {
	return mapping(`"@type": type.googleapis.com/envoy.`+name, fields)
}

// Cluster returns a cluster whose endpoints come by ADS.
func Cluster(name string, fields ...string) string {
	return ClusterFrom(ADS, name, fields...)
}

// ClusterFrom returns a cluster whose endpoints come from a config source.
func ClusterFrom(source, name string, fields ...string) string {
	return Typed("config.cluster.v3.Cluster", with(fields,
		"name: %q, type: EDS, eds_cluster_config: {eds_config: %s}", name, source)...)
}

// Assignment returns a cluster's endpoints, in a form that gRPC accepts too.
func Assignment(cluster string, addrs ...string) string {
	endpoints := make([]string, len(addrs))
	for i, addr := range addrs {
		endpoints[i] = "{endpoint: {address: " + harness.SocketAddress(addr) + "}}"
	}
	return Typed("config.endpoint.v3.ClusterLoadAssignment", fmt.Sprintf(
		"cluster_name: %q, endpoints: [{locality: {zone: z}, load_balancing_weight: 1, lb_endpoints: %s}]",
		cluster, list(endpoints)))
}

// To is the route action for one cluster.
func To(cluster string) string { return fmt.Sprintf("route: {cluster: %q}", cluster) }

// Split is the route action that sends a percentage to a, and the rest to b.
func Split(a string, percent int, b string) string {
	return fmt.Sprintf("route: {weighted_clusters: {clusters: [{name: %q, weight: %d}, {name: %q, weight: %d}]}}",
		a, percent, b, 100-percent)
}

// Reply is the route action that answers with a fixed body.
func Reply(body string) string {
	return fmt.Sprintf("direct_response: {status: 200, body: {inline_string: %q}}", body)
}

// Route returns a route configuration with one action for all requests.
func Route(name, action string) string {
	return Typed("config.route.v3.RouteConfiguration", fmt.Sprintf("name: %q", name), virtualHosts(action))
}

// RDS is the connection manager's field for a [Route] that comes by ADS.
func RDS(route string) string { return RDSFrom(ADS, route) }

// RDSFrom is [RDS] for any config source.
func RDSFrom(source, route string) string {
	return fmt.Sprintf("rds: {route_config_name: %q, config_source: %s}", route, source)
}

// Inline is the connection manager's field for a route that lies within it.
func Inline(action string) string { return "route_config: {" + virtualHosts(action) + "}" }

func virtualHosts(action string) string {
	return `virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, ` + action + "}]}]"
}

// HTTP returns a connection manager with the given routes and HTTP filters. It
// adds the router.
func HTTP(routes string, filters ...string) string {
	router := "{name: router, typed_config: " + Typed("extensions.filters.http.router.v3.Router") + "}"
	return Typed("extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
		"stat_prefix: http", routes, "http_filters: "+list(append(filters, router)))
}

// TCP returns a TCP proxy.
func TCP(cluster string) string {
	return Typed("extensions.filters.network.tcp_proxy.v3.TcpProxy", fmt.Sprintf("stat_prefix: tcp, cluster: %q", cluster))
}

// Listener returns a listener with one chain, of one filter such as [HTTP] or
// [TCP]. The fields are the chain's.
func Listener(name, addr, filter string, fields ...string) string {
	chain := mapping("filters: [{name: main, typed_config: "+filter+"}]", fields)
	return Typed("config.listener.v3.Listener",
		fmt.Sprintf("name: %q, address: %s, filter_chains: [%s]", name, harness.SocketAddress(addr), chain))
}

// GRPCListener returns the listener for clients that dial xds:///name.
func GRPCListener(name, routes string) string {
	return Typed("config.listener.v3.Listener", fmt.Sprintf("name: %q, api_listener: {api_listener: %s}", name, HTTP(routes)))
}

// TLS is the chain's field that terminates TLS with a [Secret] from a source.
func TLS(source, secret string) string {
	return "transport_socket: {name: tls, typed_config: " + Typed("extensions.transport_sockets.tls.v3.DownstreamTlsContext",
		fmt.Sprintf("common_tls_context: {alpn_protocols: [h2, http/1.1], tls_certificate_sds_secret_configs: [{name: %q, sds_config: %s}]}",
			secret, source)) + "}"
}

// Secret returns a certificate with its key inline.
func Secret(name string, cert harness.Cert) string {
	return Typed("extensions.transport_sockets.tls.v3.Secret", fmt.Sprintf(
		"name: %q, tls_certificate: {certificate_chain: {inline_string: %q}, private_key: {inline_string: %q}}",
		name, cert.CertPEM, cert.KeyPEM))
}

// Wrap gives a resource a name and, by a field, a TTL.
func Wrap(name, resource string, fields ...string) string {
	return Typed("service.discovery.v3.Resource", with(fields, "name: %q, resource: %s", name, resource)...)
}

func with(fields []string, format string, args ...any) []string {
	return append([]string{fmt.Sprintf(format, args...)}, fields...)
}

func mapping(first string, rest []string) string {
	return "{" + strings.Join(append([]string{first}, rest...), ", ") + "}"
}

func list(items []string) string { return "[" + strings.Join(items, ", ") + "]" }
