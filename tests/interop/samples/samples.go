// Package samples has a small config for each row of docs/grpc-rules.md. One test gives them to
// validation, and another to the real clients.
package samples

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// The backends that samples route to. Each has a cluster of its name, and answers with that name.
const (
	Main  = "main" // answers "changed" to a call with another method or the header x-added
	Other = "other"
	Slow  = "slow"  // takes longer than any timeout here
	Flaky = "flaky" // fails the first attempt of each call
	TLS   = "tls"   // has the identity spiffe://example.test/tls
)

// A Sample adds one thing to a config that sends all calls to [Main].
type Sample struct {
	// Honoured is how a call ends if the client does as Envoy would, and Ignored is how it ends if
	// that has no effect or fails it. Each is a backend or a status code, and is empty for the usual one.
	Honoured, Ignored string
	// Server says that the sample is for a gRPC server, which answers as [Main].
	Server bool

	listener, chain, network string // further fields, and the whole filter
	manager, routing         string // further fields, and the one for routes
	filters                  string // all of them
	route                    string // goes before the one for all calls
	discovery, cluster       string // how it finds endpoints, and further fields
	groups                   string // of endpoints, where $main and $other stand for those backends'
	backend                  string // in place of Main
}

// Resources returns the sample's config. A client dials name, and a server binds addr.
func (s Sample) Resources(name, addr string, backends map[string]string) []string {
	fields := func(all ...string) string {
		return strings.Join(strings.Fields(strings.Join(nonEmpty(all), ", ")), " ")
	}
	routes := func(last string) string {
		return `virtual_hosts: [{name: all, domains: ["*"], routes: [` + fields(s.route, "{match: {prefix: /}, "+last+"}") + "]}]"
	}
	manager := func(routing string) string {
		return conf.Typed("extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
			fields("stat_prefix: s", cmp.Or(s.routing, routing), s.manager, "http_filters: "+cmp.Or(s.filters, before())))
	}
	if s.Server {
		network := cmp.Or(s.network, manager("route_config: {"+routes("non_forwarding_action: {}")+"}"))
		return []string{conf.Typed("config.listener.v3.Listener", fields(fmt.Sprintf("name: %q", ServerListener(addr)), s.listener,
			"filter_chains: [{"+fields("name: all, filters: [{name: main, typed_config: "+network+"}]", s.chain)+"}]"))}
	}
	endpoints := func(backend string) string {
		return "lb_endpoints: [{endpoint: {address: " + harness.SocketAddress(backends[backend]) + "}}]"
	}
	expand := strings.NewReplacer("$main", endpoints(cmp.Or(s.backend, Main)), "$other", endpoints(Other)).Replace
	return []string{
		conf.Typed("config.listener.v3.Listener", "name: "+name, "api_listener: {api_listener: "+manager(conf.RDS(name))+"}"),
		conf.Typed("config.route.v3.RouteConfiguration", "name: "+name, routes(conf.To(name))),
		conf.Typed("config.cluster.v3.Cluster", expand(fields("name: "+name, cmp.Or(s.discovery, "type: EDS, eds_cluster_config: {eds_config: {ads: {}}}"), s.cluster))),
		conf.Typed("config.endpoint.v3.ClusterLoadAssignment", "cluster_name: "+name, "endpoints: ["+expand(cmp.Or(s.groups, group+"$main}"))+"]"),
	}
}

// ServerListener names the listener for every address with the port of addr.
func ServerListener(addr string) string {
	return "grpc/server?xds.resource.listening_address=*" + addr[strings.LastIndexByte(addr, ':'):]
}

func nonEmpty(all []string) (some []string) {
	for _, s := range all {
		if s != "" {
			some = append(some, s)
		}
	}
	return some
}

const (
	group       = "{locality: {zone: a}, load_balancing_weight: 1, "
	elsewhere   = "{path_config_source: {path: /none.yaml}}"
	provider    = "{instance_name: default}"
	trusted     = "ca_certificate_provider_instance: " + provider
	identity    = "tls_certificate_provider_instance: " + provider
	stranger    = `{exact: "spiffe://example.test/stranger"}`
	unavailable = "Unavailable"
)

func filter(kind string, fields ...string) string {
	name, _, _ := strings.Cut(kind, ".")
	return "{name: " + name + ", typed_config: " + conf.Typed("extensions.filters.http."+kind, fields...) + "}"
}

// before lists filters, and then the router.
func before(filters ...string) string {
	return "[" + strings.Join(append(filters, filter("router.v3.Router")), ", ") + "]"
}

// toOther is a route that takes the calls which match.
func toOther(match string) string { return "{match: {" + match + "}, " + conf.To(Other) + "}" }

// via is a route for all calls.
func via(backend, fields string) string {
	return "{match: {prefix: /}, route: {cluster: " + backend + ", " + fields + "}}"
}

func socket(name, context, fields string) string {
	return "transport_socket: {name: " + name + ", typed_config: " + conf.Typed("extensions.transport_sockets.tls.v3."+context, fields) + "}"
}

func clientTLS(common string) string {
	return socket("envoy.transport_sockets.tls", "UpstreamTlsContext", "common_tls_context: {"+common+"}")
}

func serverTLS(fields string) string {
	return socket("envoy.transport_sockets.tls", "DownstreamTlsContext", fields)
}

func policy(kind string) string {
	return "load_balancing_policy: {policies: [{typed_extension_config: {name: p, typed_config: " + conf.Typed("extensions.load_balancing_policies."+kind) + "}}]}"
}

var (
	abortAll = filter("fault.v3.HTTPFault", "abort: {grpc_status: 10, percentage: {numerator: 100}}")
	denyAll  = filter("rbac.v3.RBAC", "rules: {action: ALLOW}")
)

// ByRule has the samples, by the first cell of their rows.
var ByRule = map[string]Sample{
	"a connection manager with no HTTP filter": {filters: "[]"},
	"two HTTP filters of one name":             {filters: before(abortAll, abortAll)},
	"the `fault` filter on a client":           {filters: before(abortAll), Honoured: "Aborted"},
	"the `rbac` filter on a client":            {filters: before(denyAll)},
	"the `stateful_session` filter":            {filters: before(filter("stateful_session.v3.StatefulSession"))},
	"the filters `ext_proc`, `ext_authz`, `gcp_authn` and `composite`": {
		filters: before(filter("ext_authz.v3.ExtAuthz", "grpc_service: {google_grpc: {target_uri: 'unix:/none', stat_prefix: s}}")),
	},
	"an HTTP filter that only Envoy has, such as `cors`":            {filters: before(filter("cors.v3.Cors"))},
	"`xff_num_trusted_hops` and `original_ip_detection_extensions`": {manager: "xff_num_trusted_hops: 1"},
	"`scoped_routes`": {routing: `scoped_routes: {name: s, rds_config_source: {ads: {}}, scoped_rds: {scoped_rds_config_source: {ads: {}}},
		scope_key_builder: {fragments: [{header_value_extractor: {name: x-scope, index: 0}}]}}`},
	"routes from another config source": {routing: conf.RDSFrom(elsewhere, "r")},
	"a listener's `max_stream_duration`": {
		manager: "common_http_protocol_options: {max_stream_duration: 0.05s}", backend: Slow, Honoured: "DeadlineExceeded", Ignored: Slow,
	},

	"a match by `prefix`, `path` or `safe_regex`":                                  {route: toOther(`safe_regex: {regex: "/[^/]+/Na.e"}`), Honoured: Other},
	"a match by `path_separated_prefix`, `connect_matcher` or `path_match_policy`": {route: toOther("path_separated_prefix: /test.Backend")},
	"a match on headers":                         {route: toOther("prefix: /, headers: [{name: x-caller, string_match: {exact: driver}}]"), Honoured: Other},
	"a header's `contains_match`":                {route: toOther("prefix: /, headers: [{name: x-caller, contains_match: rive}]"), Honoured: Other},
	"a match by `runtime_fraction`":              {route: toOther("prefix: /, runtime_fraction: {default_value: {numerator: 0}}"), Ignored: Other},
	"a route that matches on `query_parameters`": {route: toOther("prefix: /, query_parameters: [{name: q, present_match: true}]")},
	"a route that matches on `tls_context`, `dynamic_metadata` or `filter_state`": {route: toOther("prefix: /, tls_context: {presented: true}")},
	"`weighted_clusters`":                                    {route: "{match: {prefix: /}, " + conf.Split(Other, 100, Main) + "}", Honoured: Other},
	"a route by `cluster_header`":                            {route: "{match: {prefix: /}, route: {cluster_header: x-caller}}"},
	"`redirect` and `direct_response`":                       {route: "{match: {prefix: /}, direct_response: {status: 200}}"},
	"a route's `max_stream_duration`":                        {route: via(Slow, "max_stream_duration: {max_stream_duration: 0.05s}"), Honoured: "DeadlineExceeded"},
	"a route's `timeout`":                                    {route: via(Slow, "timeout: 0.05s"), Ignored: Slow},
	"`retry_on` with gRPC's codes":                           {route: via(Flaky, `retry_policy: {retry_on: "5xx,unavailable"}`), Honoured: Flaky},
	"`retry_on` with only conditions of HTTP, such as `5xx`": {route: via(Flaky, "retry_policy: {retry_on: 5xx}"), Ignored: unavailable},
	"`num_retries: 0`":                                       {route: via(Main, "retry_policy: {retry_on: unavailable, num_retries: 0}"), Ignored: "Unknown"},
	"`per_try_timeout`":                                      {route: via(Slow, "retry_policy: {retry_on: unavailable, per_try_timeout: 0.05s}"), Ignored: Slow},
	"a route that picks a subset by `metadata_match`":        {route: via(Other, "metadata_match: {filter_metadata: {envoy.lb: {version: none}}}")},
	"changes to headers":                                     {route: "{match: {prefix: /}, route: {cluster: main}, request_headers_to_add: [{header: {key: x-added, value: a}}]}"},
	"rewrites of the path or host":                           {route: via(Main, "prefix_rewrite: /v2.")},
	"`request_mirror_policies`":                              {route: via(Main, "request_mirror_policies: [{cluster: other}]")},
	"`typed_per_filter_config` for an unknown filter":        {route: "{match: {prefix: /}, route: {cluster: main}, typed_per_filter_config: {cors: " + conf.Typed("extensions.filters.http.cors.v3.CorsPolicy") + "}}"},

	"a `LOGICAL_DNS` cluster": {discovery: "type: LOGICAL_DNS, load_assignment: {cluster_name: c, endpoints: [{$main}]}"},
	"an aggregate cluster": {
		discovery: "cluster_type: {name: envoy.clusters.aggregate, typed_config: " + conf.Typed("extensions.clusters.aggregate.v3.ClusterConfig", "clusters: [other, main]") + "}",
		Honoured:  Other,
	},
	"a cluster that is not `EDS`, `LOGICAL_DNS` or aggregate":              {discovery: "type: STATIC, load_assignment: {cluster_name: c, endpoints: [{$main}]}"},
	"endpoints from another config source":                                 {discovery: "type: EDS, eds_cluster_config: {eds_config: " + elsewhere + "}"},
	"load reports to another server":                                       {cluster: "lrs_server: {ads: {}}"},
	"balancing by `RING_HASH`":                                             {cluster: "lb_policy: RING_HASH"},
	"a `hash_function` other than `XX_HASH`":                               {cluster: "lb_policy: RING_HASH, ring_hash_lb_config: {hash_function: MURMUR_HASH_2}"},
	"balancing by `LEAST_REQUEST`":                                         {cluster: "lb_policy: LEAST_REQUEST"},
	"balancing by `pick_first` or `client_side_weighted_round_robin`":      {cluster: policy("pick_first.v3.PickFirst")},
	"balancing that only Envoy has, such as `MAGLEV` or `RANDOM`":          {cluster: "lb_policy: MAGLEV"},
	"an `lb_policy` that only Envoy has, beside a `load_balancing_policy`": {cluster: "lb_policy: RANDOM, " + policy("round_robin.v3.RoundRobin")},
	"`lb_subset_config`":                                                   {cluster: "lb_subset_config: {fallback_policy: NO_FALLBACK, subset_selectors: [{keys: [version]}]}"},
	"`health_checks`":                                                      {cluster: "health_checks: [{timeout: 1s, interval: 1s, healthy_threshold: 1, unhealthy_threshold: 1, http_health_check: {path: /}}]"},
	"ejection after consecutive errors":                                    {cluster: "outlier_detection: {consecutive_5xx: 1}"},

	"a group of endpoints with no `locality`":       {groups: "{load_balancing_weight: 1, $main}"},
	"a group of endpoints with no weight":           {groups: "{locality: {zone: b}, $other}, " + group + "$main}"},
	"a locality that is repeated within a priority": {groups: group + "$main}, " + group + "$other}"},
	"an address that is repeated":                   {groups: group + "$main}, {locality: {zone: b}, load_balancing_weight: 1, $main}"},
	"a gap in priorities":                           {groups: group + "$main}, " + group + "priority: 2, $other}"},

	"a check of the server by `match_subject_alt_names`": {
		cluster: clientTLS("validation_context: {" + trusted + ", match_subject_alt_names: [" + stranger + "]}"), backend: TLS, Honoured: unavailable,
	},
	"a check of the server by `match_typed_subject_alt_names` alone": {
		cluster: clientTLS("validation_context: {" + trusted + ", match_typed_subject_alt_names: [{san_type: URI, matcher: " + stranger + "}]}"), backend: TLS, Ignored: TLS,
	},
	"TLS with no certificate provider":                 {cluster: clientTLS("validation_context: {trusted_ca: {filename: /ca.pem}}")},
	"`system_root_certs`":                              {cluster: clientTLS("validation_context: {system_root_certs: {}}"), backend: TLS, Honoured: unavailable},
	"`tls_params` and `custom_handshaker`":             {cluster: clientTLS("validation_context: {" + trusted + "}, tls_params: {tls_minimum_protocol_version: TLSv1_2}")},
	"`crl`, pinned certificates and custom validators": {cluster: clientTLS("validation_context: {" + trusted + ", crl: {filename: /crl.pem}}")},
	"a transport socket that is not TLS": {
		cluster: "transport_socket: {name: raw, typed_config: " + conf.Typed("extensions.transport_sockets.raw_buffer.v3.RawBuffer") + "}",
	},
	"a TLS transport socket with a `name` of your own": {
		cluster: socket("tls", "UpstreamTlsContext", "common_tls_context: {validation_context: {"+trusted+"}}"), backend: TLS, Honoured: TLS,
	},
	"`transport_socket_matches`": {cluster: "transport_socket_matches: [{name: all, " + clientTLS("validation_context: {"+trusted+"}") + "}]"},

	"the `rbac` filter on a server":                         {Server: true, filters: before(denyAll), Honoured: "PermissionDenied"},
	"the `fault` filter on a server":                        {Server: true, filters: before(abortAll)},
	"`listener_filters` and `use_original_dst` on a server": {Server: true, listener: "use_original_dst: true"},
	"a network filter other than the connection manager":    {Server: true, network: conf.TCP(Main)},
	"a route to a cluster, on a server":                     {Server: true, route: toOther("prefix: /")},
	"`require_sni`":                                         {Server: true, chain: serverTLS("require_sni: true, common_tls_context: {" + identity + "}")},
	"a check of clients by `match_subject_alt_names`": {Server: true, chain: serverTLS("require_client_certificate: true, common_tls_context: {" + identity +
		", validation_context: {" + trusted + ", match_subject_alt_names: [" + stranger + "]}}")},
}

// TLSOnly reports whether the sample is for a server that demands TLS.
func (s Sample) TLSOnly() bool { return s.chain != "" }
