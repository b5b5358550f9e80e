package check

import (
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
)

const (
	useProviders = "use `tls_certificate_provider_instance` and `ca_certificate_provider_instance`"
	useADS       = "write `ads: {}`"
	useClusters  = "give each subset a cluster, and route by `weighted_clusters`"
	useOptional  = "set `is_optional: true`"
)

// grpcRules says what each implementation of gRPC does with each thing that config can ask for.
// It is taken from their sources. docs/grpc-rules.md is printed from it, and tests/interop holds
// that page against the real clients.
var grpcRules = []grpcSection{
	{"Listeners", []grpcRule{
		{"a connection manager with no HTTP filter", byLanguage{refuses, refuses, refuses, ignores}, "end `http_filters` with the router",
			when("http_filters", func(m *hcmv3.HttpConnectionManager) bool { return len(m.GetHttpFilters()) == 0 })},
		{"two HTTP filters of one name", inAll(refuses), "", locate(repeatedFilter)},
		{"the `fault` filter on a client", inAll(accepts), "", nil},
		{"the `rbac` filter on a client", inAll(refuses), "put it in the server's listener", onClient(needsFilterNamed("rbac"))},
		{"the `stateful_session` filter", byLanguage{refuses, refuses, accepts, refuses}, useOptional, needsFilterNamed("stateful_session")},
		{"the filters `ext_proc`, `ext_authz`, `gcp_authn` and `composite`", inAll(refusesByDefault), useOptional, needsFilterNamed(experimentalFilters...)},
		{"an HTTP filter that only Envoy has, such as `cors`", inAll(refuses), useOptional,
			when("", func(f *hcmv3.HttpFilter) bool { return !f.GetIsOptional() && unknownFilter(f.GetTypedConfig()) })},
		{"`xff_num_trusted_hops` and `original_ip_detection_extensions`", byLanguage{refuses, refuses, refuses, ignores}, "",
			sets[*hcmv3.HttpConnectionManager]("xff_num_trusted_hops", "original_ip_detection_extensions")},
		{"`scoped_routes`", inAll(refuses), "", sets[*hcmv3.HttpConnectionManager]("scoped_routes")},
		{"routes from another config source", inAll(refuses), useADS,
			when("config_source", func(r *hcmv3.Rds) bool { return elsewhere(r.GetConfigSource()) })},
		{"a listener's `max_stream_duration`", byLanguage{accepts, accepts, accepts, ignores}, "set it on each route",
			onClient(when("common_http_protocol_options.max_stream_duration", func(m *hcmv3.HttpConnectionManager) bool {
				return m.GetCommonHttpProtocolOptions().GetMaxStreamDuration().AsDuration() > 0
			}))},
	}},
	{"Routes", []grpcRule{
		{"a match by `prefix`, `path` or `safe_regex`", inAll(accepts), "", nil},
		{"a match by `path_separated_prefix`, `connect_matcher` or `path_match_policy`", inAll(refuses), "use `prefix`, `path` or `safe_regex`",
			sets[*routev3.RouteMatch]("path_separated_prefix", "connect_matcher", "path_match_policy")},
		{"a match on headers", inAll(accepts), "", nil},
		{"a header's `contains_match`", byLanguage{accepts, accepts, accepts, refuses}, "write `string_match: {contains: ...}`",
			sets[*routev3.HeaderMatcher]("contains_match")},
		{"a match by `runtime_fraction`", inAll(accepts), "", nil},
		{"a route that matches on `query_parameters`", byLanguage{skips, skips, skips, widens}, "match on a header",
			sets[*routev3.RouteMatch]("query_parameters")},
		{"a route that matches on `tls_context`, `dynamic_metadata` or `filter_state`", inAll(widens), "",
			sets[*routev3.RouteMatch]("tls_context", "dynamic_metadata", "filter_state")},
		{"`weighted_clusters`", inAll(accepts), "", nil},
		{"a route by `cluster_header`", inAll(skips), "write a route for each value of the header", sets[*routev3.RouteAction]("cluster_header")},
		{"`redirect` and `direct_response`", byLanguage{fails, refuses, fails, refuses}, "route to a cluster with no endpoints",
			sets[*routev3.Route]("redirect", "direct_response")},
		{"a route's `max_stream_duration`", inAll(accepts), "", nil},
		{"a route's `timeout`", inAll(ignores), "write `max_stream_duration: {max_stream_duration: ...}`",
			when("timeout", func(a *routev3.RouteAction) bool {
				return a.GetTimeout().AsDuration() > 0 && a.GetMaxStreamDuration() == nil
			})},
		{"`retry_on` with gRPC's codes", inAll(accepts), "", nil},
		{"`retry_on` with only conditions of HTTP, such as `5xx`", inAll(ignores),
			"add `unavailable`, `cancelled`, `deadline-exceeded`, `internal` or `resource-exhausted`", when("retry_on", retriesNoCode)},
		{"`num_retries: 0`", byLanguage{refuses, fails, refuses, refuses}, "leave out the `retry_policy`",
			when("num_retries", func(p *routev3.RetryPolicy) bool {
				return p.GetNumRetries() != nil && p.GetNumRetries().GetValue() == 0
			})},
		{"`per_try_timeout`", inAll(ignores), "bound the whole call by `max_stream_duration`", sets[*routev3.RetryPolicy]("per_try_timeout")},
		{"a route that picks a subset by `metadata_match`", inAll(widens), useClusters, inRoutes(sets[proto.Message]("metadata_match"))},
		{"changes to headers", inAll(ignores), "use an interceptor",
			inRoutes(sets[proto.Message]("request_headers_to_add", "request_headers_to_remove", "response_headers_to_add", "response_headers_to_remove"))},
		{"rewrites of the path or host", inAll(ignores), "",
			inRoutes(sets[proto.Message]("prefix_rewrite", "regex_rewrite", "path_rewrite_policy", "host_rewrite_literal", "host_rewrite_header", "host_rewrite_path_regex"))},
		{"`request_mirror_policies`", inAll(ignores), "", inRoutes(sets[proto.Message]("request_mirror_policies"))},
		{"`typed_per_filter_config` for an unknown filter", inAll(refuses), "wrap it in a `FilterConfig` with `is_optional: true`", locate(unknownOverride)},
	}},
	{"Clusters", []grpcRule{
		{"a `LOGICAL_DNS` cluster", inAll(accepts), "", nil},
		{"an aggregate cluster", inAll(accepts), "", nil},
		{"a cluster that is not `EDS`, `LOGICAL_DNS` or aggregate", inAll(refuses), "", when("type", func(c *clusterv3.Cluster) bool {
			return c.GetType() != clusterv3.Cluster_EDS && c.GetType() != clusterv3.Cluster_LOGICAL_DNS && c.GetClusterType().GetName() != "envoy.clusters.aggregate"
		})},
		{"endpoints from another config source", inAll(refuses), useADS, when("eds_cluster_config.eds_config", func(c *clusterv3.Cluster) bool {
			return c.GetType() == clusterv3.Cluster_EDS && elsewhere(c.GetEdsClusterConfig().GetEdsConfig())
		})},
		{"load reports to another server", inAll(refuses), "write `self: {}`",
			when("lrs_server", func(c *clusterv3.Cluster) bool { return c.GetLrsServer() != nil && c.GetLrsServer().GetSelf() == nil })},
		{"balancing by `RING_HASH`", inAll(accepts), "", nil},
		{"a `hash_function` other than `XX_HASH`", inAll(refuses), "", sets[*clusterv3.Cluster_RingHashLbConfig]("hash_function")},
		{"balancing by `LEAST_REQUEST`", byLanguage{accepts, accepts, refuses, refuses}, "list it in `load_balancing_policy`, with `round_robin` after it",
			balancesBy("least_request")},
		{"balancing by `pick_first` or `client_side_weighted_round_robin`", byLanguage{accepts, accepts, accepts, refuses}, "list `round_robin` after it",
			balancesBy("pick_first", "client_side_weighted_round_robin")},
		{"balancing that only Envoy has, such as `MAGLEV` or `RANDOM`", inAll(refuses), "use `ROUND_ROBIN` or `RING_HASH`", balancesBy("")},
		{"an `lb_policy` that only Envoy has, beside a `load_balancing_policy`", byLanguage{refuses, accepts, accepts, accepts}, "leave out `lb_policy`",
			when("lb_policy", func(c *clusterv3.Cluster) bool {
				return c.GetLoadBalancingPolicy() != nil && !slices.Contains(grpcBalancers, strings.ToLower(c.GetLbPolicy().String()))
			})},
		{"`lb_subset_config`", inAll(ignores), useClusters, sets[*clusterv3.Cluster]("lb_subset_config")},
		{"`health_checks`", inAll(ignores), "use `outlier_detection` by success rate or failure percentage", sets[*clusterv3.Cluster]("health_checks")},
		{"ejection after consecutive errors", inAll(ignores), "set `enforcing_failure_percentage`",
			sets[*clusterv3.OutlierDetection]("consecutive_5xx", "consecutive_gateway_failure", "consecutive_local_origin_failure")},
	}},
	{"Endpoints", []grpcRule{
		{"a group of endpoints with no `locality`", byLanguage{refuses, ignores, refuses, refuses}, "add `locality: {}`",
			inAssignment(when("", func(g *endpointv3.LocalityLbEndpoints) bool { return g.GetLocality() == nil }))},
		{"a group of endpoints with no weight", inAll(skips), "add `load_balancing_weight: 1`",
			inAssignment(when("", func(g *endpointv3.LocalityLbEndpoints) bool { return g.GetLoadBalancingWeight().GetValue() == 0 }))},
		{"a locality that is repeated within a priority", inAll(refuses), "", inAssignment(locate(repeatedLocality))},
		{"an address that is repeated", byLanguage{refuses, ignores, refuses, refuses}, "", inAssignment(locate(repeatedAddress))},
		{"a gap in priorities", inAll(refuses), "number them from 0", inAssignment(locate(gapInPriorities))},
	}},
	{"TLS", []grpcRule{
		{"a check of the server by `match_subject_alt_names`", inAll(accepts), "", nil},
		{"a check of the server by `match_typed_subject_alt_names` alone", inAll(ignores), "add `match_subject_alt_names`",
			onClient(when("match_typed_subject_alt_names", func(v *tlsv3.CertificateValidationContext) bool {
				return len(v.GetMatchTypedSubjectAltNames()) > 0 && len(v.GetMatchSubjectAltNames()) == 0 //nolint:staticcheck // gRPC reads only the deprecated field.
			}))},
		{"TLS with no certificate provider", inAll(refuses), useProviders, lacksProvider},
		{"`system_root_certs`", byLanguage{refusesByDefault, accepts, accepts, refuses}, "use `ca_certificate_provider_instance`",
			when("system_root_certs", func(v *tlsv3.CertificateValidationContext) bool {
				return v.GetSystemRootCerts() != nil && v.GetCaCertificateProviderInstance() == nil
			})},
		{"`tls_params` and `custom_handshaker`", inAll(refuses), "", sets[*tlsv3.CommonTlsContext]("tls_params", "custom_handshaker")},
		{"`crl`, pinned certificates and custom validators", inAll(refuses), "",
			sets[*tlsv3.CertificateValidationContext]("crl", "verify_certificate_spki", "verify_certificate_hash", "custom_validator_config")},
		{"a transport socket that is not TLS", inAll(refuses), "leave it out", when("typed_config", func(s *corev3.TransportSocket) bool { return !isTLS(s) })},
		{"a TLS transport socket with a `name` of your own", byLanguage{refuses, refuses, accepts, accepts}, "name it `" + tlsSocketName + "`",
			when("name", func(s *corev3.TransportSocket) bool { return isTLS(s) && s.GetName() != tlsSocketName })},
		{"`transport_socket_matches`", byLanguage{refuses, refuses, ignores, ignores}, "", sets[*clusterv3.Cluster]("transport_socket_matches")},
	}},
	{"Servers", []grpcRule{
		{"the `rbac` filter on a server", byLanguage{accepts, accepts, accepts, refusesByDefault}, "", onServer(needsFilterNamed("rbac"))},
		{"the `fault` filter on a server", inAll(refuses), "put it in the clients' listener", onServer(needsFilterNamed("fault"))},
		{"`listener_filters` and `use_original_dst` on a server", inAll(refuses), "", onServer(locate(func(l *listenerv3.Listener) string {
			if l.GetUseOriginalDst().GetValue() {
				return "use_original_dst"
			}
			return firstSet(l, "listener_filters")
		}))},
		{"a network filter other than the connection manager", inAll(refuses), "", when("typed_config", func(f *listenerv3.Filter) bool {
			return f.GetTypedConfig().GetTypeUrl() != "" && !f.GetTypedConfig().MessageIs((*hcmv3.HttpConnectionManager)(nil))
		})},
		{"a route to a cluster, on a server", inAll(fails), "write `non_forwarding_action: {}`", onServer(sets[*routev3.Route]("route"))},
		{"`require_sni`", inAll(refuses), "", when("require_sni", func(c *tlsv3.DownstreamTlsContext) bool { return c.GetRequireSni().GetValue() })},
		{"a check of clients by `match_subject_alt_names`", byLanguage{refuses, refuses, refuses, ignores}, "use the `rbac` filter",
			onServer(sets[*tlsv3.CertificateValidationContext]("match_subject_alt_names"))},
	}},
}
