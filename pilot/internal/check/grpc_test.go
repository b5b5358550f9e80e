package check

import "testing"

func TestWhatGRPCDemandsOfAListener(t *testing.T) {
	const manager = "{$Manager, rds: {route_config_name: r, config_source: {ads: {}}}, http_filters: $Router}"
	server := func(address, fields string) string {
		return "{$Listener, name: 'grpc/server?xds.resource.listening_address=" + address + "', " + fields + "filter_chains: {filters: {name: http, typed_config: " + manager + "}}}"
	}
	// None needs the stat_prefix that Envoy demands.
	for text, want := range map[string]string{
		"{$Listener, name: svc, api_listener: {api_listener: " + manager + "}}":                     "",
		"{$Listener, name: svc, api_listener: {}}":                                                  "error: gRPC needs an HttpConnectionManager",
		server("127.0.0.1:80", "address: {socket_address: {address: 127.0.0.1, port_value: 80}}, "): "",
		server("127.0.0.1:80", ""):                                                                  "error: a listener needs an address",
		server("*", ""):                                                                             "",
		server("*:80", ""):                                                                          "",
	} {
		_, problems := read(text)
		requireProblem(t, problems, want)
	}
}

func TestGRPCProblemsNameTheLanguagesAndWhatWorks(t *testing.T) {
	const eds = "{$Cluster, name: c, type: EDS, eds_cluster_config: {eds_config: {ads: {}}}, "
	policy := func(kind string) string {
		return `{typed_extension_config: {name: p, typed_config: {"@type": $T.load_balancing_policies.` + kind + "}}}"
	}
	route := func(action string) string {
		return "{$Routes, name: r, virtual_hosts: {name: h, domains: svc, routes: {match: {prefix: /}, route: {cluster: c, " + action + "}}}}"
	}
	for text, want := range map[string][]string{
		eds + "lb_policy: MAGLEV}":        {"error: gRPC refuses balancing", "at: lb_policy"},
		eds + "lb_policy: LEAST_REQUEST}": {"warning: gRPC for Python and Node refuses balancing by LEAST_REQUEST", "with round_robin after it"},
		eds + "load_balancing_policy: {policies: [" + policy("least_request.v3.LeastRequest") + ", " + policy("round_robin.v3.RoundRobin") + "]}}": {""},
		route("timeout: 1s"): {"warning: gRPC ignores a route's timeout", "hint: write max_stream_duration"},
		// A route that Envoy shares may have both forms.
		route("timeout: 1s, max_stream_duration: {max_stream_duration: 1s}"): {""},
		route("timeout: 0s, retry_policy: {retry_on: '5xx,unavailable'}"):    {""},
	} {
		requireProblem(t, GRPC(resource(t, text)), want...)
	}
}

func TestAVirtualHostMustFitTheDialledName(t *testing.T) {
	const hosts = "virtual_hosts: {name: h, domains: '*.prod:80'}"
	routes := resource(t, "{$Routes, name: r, "+hosts+"}")
	requireProblem(t, GRPC(routes, "pay.prod:80", "pay.prod"), `warning: no virtual host has the domain "pay.prod"`)

	_, problems := read("{$Listener, name: pay, api_listener: {api_listener: {$Manager, http_filters: $Router, route_config: {" + hosts + "}}}}")
	requireProblem(t, problems, `warning: no virtual host has the domain "pay"`)
}
