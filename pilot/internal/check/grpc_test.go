package check

import "testing"

func TestWhatGRPCDemandsOfAListener(t *testing.T) {
	const rds = "rds: {route_config_name: r, config_source: {ads: {}}}"
	client := func(fields string) string {
		return "{$Listener, name: svc, api_listener: {api_listener: {$Manager, " + fields + "}}}"
	}
	server := func(fields string) string {
		return "{$Listener, name: 'grpc/server?xds.resource.listening_address=127.0.0.1:80', address: {socket_address: {address: 127.0.0.1, port_value: 80}}," +
			fields + " filter_chains: {filters: {name: http, typed_config: {$Manager, " + rds + ", http_filters: $Router}}}}"
	}
	// Neither needs the stat_prefix that Envoy demands.
	resource(t, client(rds+", http_filters: $Router"))
	resource(t, server(""))

	const fault = `{name: router, typed_config: {"@type": $T.filters.http.fault.v3.HTTPFault}}`
	const cors = `{name: cors, typed_config: {"@type": $T.filters.http.cors.v3.Cors}}`
	for text, want := range map[string]string{
		client(rds): "error: gRPC needs http_filters",
		client(rds + ", http_filters: [" + fault + ", $Router]"):                                                     "error: gRPC needs unique filter names",
		client(rds + ", http_filters: [" + cors + ", $Router]"):                                                      "warning: most gRPC clients refuse",
		client(rds + ", http_filters: $Router, xff_num_trusted_hops: 1"):                                             "error: gRPC refuses xff",
		client("rds: {route_config_name: r, config_source: {path_config_source: {path: a}}}, http_filters: $Router"): "error: gRPC fetches only",
		"{$Listener, name: svc, api_listener: {}}":                                                                   "error: gRPC needs an HttpConnectionManager",
		server("use_original_dst: true,"):                                                                            "error: a gRPC server refuses use_original_dst",
	} {
		_, problems := read(text)
		requireProblem(t, problems, want)
	}
}

func TestWhatGRPCDemandsOfTheRest(t *testing.T) {
	const eds = "{$Cluster, name: c, type: EDS, eds_cluster_config: {eds_config: {ads: {}}}, "
	const group = "load_balancing_weight: 1, lb_endpoints: {endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 1}}}}"
	assignment := func(groups string) string { return "{$Assignment, cluster_name: c, endpoints: [" + groups + "]}" }
	route := func(fields string) string {
		return "{$Routes, name: r, virtual_hosts: {name: h, domains: svc, routes: {" + fields + "}}}"
	}
	for text, want := range map[string]string{
		eds + "lb_policy: RING_HASH}":  "",
		"{$Cluster, name: c}":          "error: a gRPC listener leads to this cluster",
		eds + "lb_policy: MAGLEV}":     "error: gRPC balances only",
		eds + "lrs_server: {ads: {}}}": "error: gRPC reports load",
		eds + `transport_socket: {name: t, typed_config: {"@type": $T.transport_sockets.tls.v3.UpstreamTlsContext,
			common_tls_context: {tls_certificate_sds_secret_configs: {name: s}}}}}`: "error: gRPC takes certificates only",

		assignment("{locality: {}, " + group + "}"):                                           "",
		assignment("{" + group + "}"):                                                         "error: gRPC needs a locality",
		assignment("{locality: {}}"):                                                          "warning: gRPC skips a group",
		assignment("{locality: {}, priority: 1, " + group + "}"):                              "error: gRPC refuses a gap",
		assignment("{locality: {}, load_balancing_weight: 1}, {locality: {}, " + group + "}"): "error: gRPC refuses a locality",
		assignment("{locality: {}, " + group + "}, {locality: {zone: b}, " + group + "}"):     "error: gRPC refuses an address",

		route("match: {prefix: /}, route: {cluster: c}"):                 "",
		route("match: {prefix: /}, route: {cluster_header: c}"):          "warning: gRPC skips a route",
		route("match: {path_separated_prefix: /a}, route: {cluster: c}"): "error: gRPC matches a path only",
	} {
		problems := GRPC(resource(t, text))
		if want != "" {
			requireProblem(t, problems, "test.yaml:", want)
		} else if len(problems) > 0 {
			t.Errorf("%s: %v", text, problems)
		}
	}
}

func TestAVirtualHostMustFitTheDialledName(t *testing.T) {
	const hosts = "virtual_hosts: {name: h, domains: '*.prod:80'}"
	routes := resource(t, "{$Routes, name: r, "+hosts+"}")
	requireProblem(t, GRPC(routes, "pay.prod:80", "pay.prod"), `warning: no virtual host has the domain "pay.prod"`)

	_, problems := read("{$Listener, name: pay, api_listener: {api_listener: {$Manager, http_filters: $Router, route_config: {" + hosts + "}}}}")
	requireProblem(t, problems, `warning: no virtual host has the domain "pay"`)
}
