package routing_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
)

// Configs and requests are drawn from the same few words, so that they often fit and often nearly do.
var (
	clusters    = []string{"c0", "c1", "c2", "c3"}
	serverNames = []string{"a.test", "b.test", "x.a.test", "y.x.a.test", "other"}
	domains     = []string{"a.test", "B.test", "*.test", "*.a.test", "*-b.test", "a.*", "a.te*", "x.a.*", "a.test:8080", "*:8080", "a.test."}
	hosts       = []string{"a.test", "a.test", "b.test", "A.Test", "x.a.test", "x-b.test", "-b.test", "a.other", "a.test.", "a.test:8080", "b.test:80", "a.test.:443", "[::1]:8080"}
	segments    = []string{"a", "a", "a", "b", "b", "ab", "A", "v1"}
	oddSegments = []string{"", ".", "..", "%2e%2E", "a%2Fb", "%5cb", "%61", "%7e", "a;p=1", "..;x", `a\b`, "a*", "a|b", "%zz", "a=b", "a.b", "{a}", "a%2eb", ".;x", "%2e%2e;x", "a^b", "%2D%40", "[a]"}
	headerNames = []string{"x-a", "x-b"}
	values      = []string{"1", "1", "5", "10", "-3", "+5", "on", "On", "only", "", "1,on"}
	patterns    = []string{"[0-9]+", "o.*", "on|1", ".*", "(?i)ON", "1,.*"}
)

type object = map[string]any

func typed(name string, fields object) object {
	fields["@type"] = "type.googleapis.com/" + name
	return fields
}

func extension(name string, fields object) object {
	return object{"name": strings.ToLower(name[strings.LastIndexByte(name, '.')+1:]), "typed_config": typed(name, fields)}
}

// A generator makes random config and requests.
type generator struct {
	*rand.Rand
	names     int
	resources []object // those that the listener in the making refers to
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g *generator) name(prefix string) string {
	g.names++
	return fmt.Sprint(prefix, g.names)
}

// sometimes adds each of the fields to o, with a chance of one in n.
func (g *generator) sometimes(n int, o, fields object) object {
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if g.oneIn(n) {
			o[key] = fields[key]
		}
	}
	return o
}

func several[T any](g *generator, least, most int, next func() T) (items []T) {
	for range least + g.IntN(most-least+1) {
		items = append(items, next())
	}
	return items
}

func socket(ip string, port int) object {
	return object{"socket_address": object{"address": ip, "port_value": port}}
}

func (g *generator) ranges() []object {
	return []object{pick(g, object{"address_prefix": "127.0.0.0", "prefix_len": 8}, object{"address_prefix": "127.0.0.2", "prefix_len": 31},
		object{"address_prefix": "127.0.0.2", "prefix_len": 32}, object{"address_prefix": "127.0.0.1", "prefix_len": 32})}
}

// listener returns a listener on 127.0.0.1 and 127.0.0.2, and all that it refers to but clusters.
func (g *generator) listener(port int) []object {
	g.resources = nil
	l := typed("envoy.config.listener.v3.Listener", object{
		"name": g.name("listener"), "address": socket("127.0.0.1", port), "additional_addresses": []object{{"address": socket("127.0.0.2", port)}},
	})
	filters := []object{extension("envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector", object{})}
	if g.oneIn(3) {
		filters = append(filters, extension("envoy.extensions.filters.listener.http_inspector.v3.HttpInspector", object{}))
	}
	l["listener_filters"] = filters
	byMatcher := g.oneIn(5)
	var chains []object
	var names []string
	taken := map[string]bool{}
	for range 1 + g.IntN(5) {
		match := g.sometimes(6, object{}, object{
			"destination_port": port + g.IntN(2), "prefix_ranges": g.ranges(), "source_prefix_ranges": g.ranges(), "direct_source_prefix_ranges": g.ranges(),
			"transport_protocol": pick(g, "tls", "raw_buffer"), "application_protocols": []string{pick(g, "h2", "http/1.1")},
			"source_type": pick(g, "SAME_IP_OR_LOOPBACK", "EXTERNAL"),
		})
		g.sometimes(3, match, object{"server_names": []string{pick(g, "a.test", "*.test", "*.a.test", "x.a.test")}})
		g.sometimes(20, match, object{"source_ports": []int{1}})
		if taken[fmt.Sprint(match)] {
			continue
		}
		taken[fmt.Sprint(match)] = true
		wantsTLS := match["server_names"] != nil || match["transport_protocol"] == "tls" || fmt.Sprint(match["application_protocols"]) == "[h2]"
		chain := g.chain(wantsTLS && !byMatcher)
		if !byMatcher {
			chain["filter_chain_match"] = match
		}
		chains, names = append(chains, chain), append(names, chain["name"].(string))
	}
	if l["filter_chains"] = chains; byMatcher {
		l["filter_chain_matcher"] = g.matcher(2, g.connectionInput, func() object {
			return extension("google.protobuf.StringValue", object{"value": pick(g, names...)})
		})
	}
	if !g.oneIn(10) {
		l["default_filter_chain"] = g.chain(false)
	}
	return append(g.resources, l)
}

// matcher returns one of Envoy's generic matchers. An input comes with values that it may have.
func (g *generator) matcher(depth int, input func() (object, []string), action func() object) object {
	onMatch := func() object {
		if depth > 1 && g.oneIn(3) {
			return object{"matcher": g.matcher(depth-1, input, action)}
		}
		return object{"action": action()}
	}
	single := func() object {
		in, values := input()
		return object{"single_predicate": object{"input": in, "value_match": object{pick(g, "exact", "prefix", "suffix", "contains"): pick(g, values...)}}}
	}
	m := object{}
	if in, values := input(); g.oneIn(2) {
		cases := object{}
		for range 3 {
			cases[pick(g, values...)] = onMatch()
		}
		m["matcher_tree"] = object{"input": in, pick(g, "exact_match_map", "prefix_match_map"): object{"map": cases}}
	} else {
		m["matcher_list"] = object{"matchers": several(g, 1, 3, func() object {
			both := object{"predicate": []object{single(), single()}}
			return object{"predicate": pick(g, single(), object{"not_matcher": single()}, object{"or_matcher": both}, object{"and_matcher": both}), "on_match": onMatch()}
		})}
	}
	if !g.oneIn(3) {
		m["on_no_match"] = onMatch()
	}
	return m
}

func (g *generator) connectionInput() (object, []string) {
	ips := []string{"127.0.0.1", "127.0.0.2", "127.0"}
	inputs := map[string][]string{
		"ServerNameInput": serverNames, "TransportProtocolInput": {"tls", "raw_buffer"}, "SourceIPInput": ips, "DirectSourceIPInput": ips,
		"DestinationIPInput": ips, "SourceTypeInput": {"local", "remote"}, "ApplicationProtocolInput": {"'h2','http/1.1'", "'http/1.1'", "'h2'"},
	}
	name := pick(g, slices.Sorted(maps.Keys(inputs))...)
	return extension("envoy.extensions.matching.common_inputs.network.v3."+name, object{}), inputs[name]
}

func (g *generator) requestInput() (object, []string) {
	if g.oneIn(2) {
		return extension("envoy.type.matcher.v3.HttpRequestHeaderMatchInput", object{"header_name": ":path"}), []string{"/", "/a", "/a/", "/b", "/a/b"}
	}
	return extension("envoy.type.matcher.v3.HttpRequestHeaderMatchInput", object{"header_name": pick(g, headerNames...)}), []string{"1", "on", "o", "10"}
}

func (g *generator) chain(withTLS bool) object {
	name := g.name("chain")
	chain := object{"name": name}
	if withTLS {
		chain["transport_socket"] = extension("envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext", object{
			"common_tls_context": object{"tls_certificate_sds_secret_configs": []object{{"name": "cert", "sds_config": ads}}},
		})
	}
	if g.oneIn(12) {
		proxy := pick(g, object{"cluster": pick(g, clusters...)}, object{"weighted_clusters": object{"clusters": []object{{"name": "c0", "weight": 1}, {"name": "c1", "weight": 2}}}})
		proxy["stat_prefix"] = "tcp"
		chain["filters"] = []object{extension("envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy", proxy)}
	} else {
		chain["filters"] = []object{extension("envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager", g.manager(name))}
	}
	return chain
}

var ads = object{"ads": object{}}

// manager returns a connection manager that gives a name in the server header.
func (g *generator) manager(name string) object {
	m := g.sometimes(3, object{"stat_prefix": "http", "server_name": name}, object{
		"normalize_path": true, "merge_slashes": true, "strip_trailing_host_dot": true, "use_remote_address": true,
		pick(g, "strip_any_host_port", "strip_matching_host_port"): true,
		"path_with_escaped_slashes_action":                         pick(g, "KEEP_UNCHANGED", "REJECT_REQUEST", "UNESCAPE_AND_REDIRECT", "UNESCAPE_AND_FORWARD"),
		"internal_address_config":                                  object{"cidr_ranges": g.ranges()},
		"upgrade_configs":                                          []object{{"upgrade_type": pick(g, "websocket", "CONNECT"), "enabled": !g.oneIn(4)}},
	})
	g.sometimes(10, m, object{"xff_num_trusted_hops": 1, "scheme_header_transformation": object{"scheme_to_overwrite": "https"}})
	filters := []object{extension("envoy.extensions.filters.http.router.v3.Router", object{})}
	switch g.IntN(10) {
	case 0:
		m["scoped_routes"] = g.scopes()
	case 1: // the hosts come by VHDS, when a request asks for one
		table, hosts := g.table()
		table["vhds"] = object{"config_source": ads}
		for i, host := range hosts[:min(len(hosts), 3)] {
			// Envoy asks for no host while one that it has fits, so these domains do not overlap.
			host["name"] = fmt.Sprint(table["name"], "/", host["name"])
			host["domains"] = []string{[]string{"a.test", "b.test", "*.a.test"}[i]}
			g.resources = append(g.resources, typed("envoy.config.route.v3.VirtualHost", host))
		}
		delete(table, "ignore_port_in_host_matching")
		m["rds"] = object{"route_config_name": g.publish(table), "config_source": ads}
		filters = slices.Insert(filters, 0, extension("envoy.extensions.filters.http.on_demand.v3.OnDemand", object{}))
	case 2: // the server joins the hosts to the table
		table, hosts := g.table()
		for _, host := range hosts {
			host["name"] = fmt.Sprint(table["name"], "/", host["name"])
			g.resources = append(g.resources, typed("envoy.config.route.v3.VirtualHost", host))
		}
		m["rds"] = object{"route_config_name": g.publish(table), "config_source": ads}
	case 3, 4, 5:
		m["route_config"] = g.wholeTable()
	default:
		m["rds"] = object{"route_config_name": g.publish(g.wholeTable()), "config_source": ads}
	}
	m["http_filters"] = filters
	return m
}

func (g *generator) publish(table object) (name any) {
	g.resources = append(g.resources, typed("envoy.config.route.v3.RouteConfiguration", table))
	return table["name"]
}

func (g *generator) scopes() object {
	extractor := pick(g, object{"name": "x-scope", "element_separator": ";", "index": 1}, object{"name": "x-scope", "element_separator": ";", "element": object{"separator": "=", "key": "k"}})
	var scopes []object
	for _, key := range []string{"1", "k=1", "2"} {
		scopes = append(scopes, object{"name": g.name("scope"), "key": object{"fragments": []object{{"string_key": key}}}, "route_configuration": g.wholeTable()})
	}
	return object{
		"name": g.name("scopes"), "scope_key_builder": object{"fragments": []object{{"header_value_extractor": extractor}}}, "rds_config_source": ads,
		"scoped_route_configurations_list": object{"scoped_route_configurations": scopes},
	}
}

func (g *generator) wholeTable() object {
	table, hosts := g.table()
	table["virtual_hosts"] = hosts
	return table
}

func (g *generator) table() (table object, hosts []object) {
	table = g.sometimes(5, object{"name": g.name("routes")}, object{
		"ignore_port_in_host_matching": true, "ignore_path_parameters_in_path_matching": true, "internal_only_headers": []string{"x-b"},
	})
	left := slices.Clone(domains)
	g.Shuffle(len(left), func(i, j int) { left[i], left[j] = left[j], left[i] })
	if !g.oneIn(8) {
		left[0] = "*"
	}
	for own := range slices.Chunk(left[:2+g.IntN(7)], 2) {
		host := g.sometimes(12, object{"name": g.name("host"), "domains": own}, object{"require_tls": pick(g, "ALL", "EXTERNAL_ONLY")})
		if g.oneIn(8) {
			host["matcher"] = g.matcher(2, g.requestInput, func() object {
				return pick(g, extension("envoy.config.route.v3.Route", g.route()), extension("envoy.config.route.v3.RouteList", object{"routes": g.routes(3)}))
			})
		} else {
			host["routes"] = g.routes(12)
		}
		hosts = append(hosts, host)
	}
	return table, hosts
}

func (g *generator) routes(most int) []object {
	routes := several(g, most/2, most, g.route)
	if g.oneIn(2) {
		routes = append(routes, g.routeFor(object{"prefix": "/"}))
	}
	return routes
}

func (g *generator) route() object {
	path := "/" + strings.Join(several(g, 1, 2, func() string { return pick(g, segments...) }), "/")
	match := object{"prefix": pick(g, "/", "/", "/", path, path, path+"/")}
	switch g.IntN(16) {
	case 0, 1:
		match = object{"path": path}
	case 2, 3:
		match = object{"path_separated_prefix": path}
	case 4, 5:
		match = object{"safe_regex": object{"regex": pick(g, "/a.*", "/[ab]+", "/a|/b/.*", "/(a|b)/[^/]*", "a", ".*b")}}
	case 6, 7:
		template := pick(g, "/{x}", "/a/{x}", "/{x=a/*}/**", "/*/{x=**}", "/{x=**}.b")
		match = object{"path_match_policy": extension("envoy.extensions.path.match.uri_template.v3.UriTemplateMatchConfig", object{"path_template": template})}
	case 8:
		match = object{"connect_matcher": object{}}
	}
	if g.oneIn(4) {
		match["case_sensitive"] = false
	}
	if match["prefix"] == "/" || g.oneIn(4) {
		switch g.IntN(10) {
		case 0, 1:
			match["query_parameters"] = []object{pick(g, object{"name": "q"}, object{"name": "q", "present_match": g.oneIn(2)}, object{"name": "q", "string_match": g.text()})}
		case 2:
			match["cookies"] = []object{{"name": "c", "string_match": g.text(), "invert_match": g.oneIn(4)}}
		case 3:
			match["runtime_fraction"] = g.sometimes(3, object{"default_value": object{"numerator": pick(g, 0, 30, 100)}}, object{"runtime_key": pick(g, "route.never", "route.always", "route.unset")})
		case 4:
			match["grpc"] = object{}
		default:
			match["headers"] = several(g, 1, 2, g.header)
		}
	}
	return g.routeFor(match)
}

func (g *generator) text() object {
	if g.oneIn(4) {
		return object{"safe_regex": object{"regex": pick(g, patterns...)}}
	}
	return object{pick(g, "exact", "prefix", "suffix", "contains"): pick(g, "1", "on", "ON", "0", "n"), "ignore_case": g.oneIn(3)}
}

func (g *generator) header() object {
	if g.oneIn(4) {
		pair := pick(g, [2]string{":method", "POST"}, [2]string{":authority", "a.test"}, [2]string{"host", "a.test"}, [2]string{":scheme", "https"},
			[2]string{"x-forwarded-proto", "https"}, [2]string{"x-envoy-internal", "true"}, [2]string{":path", "/a"}, [2]string{"upgrade", "websocket"})
		return object{"name": pair[0], "string_match": object{"exact": pair[1]}}
	}
	h := pick(g, object{}, object{"present_match": g.oneIn(2)}, object{"string_match": g.text()}, object{"string_match": g.text()},
		object{"range_match": object{"start": pick(g, -5, 1, 5), "end": 10}}, object{"safe_regex_match": object{"regex": pick(g, patterns...)}},
		object{pick(g, "exact_match", "prefix_match", "suffix_match", "contains_match"): pick(g, "1", "on")})
	h["name"] = pick(g, "x-a", "X-A", "x-b")
	return g.sometimes(4, h, object{"invert_match": true, "treat_missing_header_as_empty": true})
}

// routeFor returns a route that gives its name in the x-route header.
func (g *generator) routeFor(match object) object {
	name := g.name("route")
	route := object{"name": name, "match": match, "response_headers_to_add": []object{{"header": object{"key": "x-route", "value": name}}}}
	regex := pick(g, object{"pattern": object{"regex": "^/([^/]*)/(.*)$"}, "substitution": `/\2/\1`}, object{"pattern": object{"regex": "b"}, "substitution": "$x"})
	rewrite := pick(g, object{}, object{}, object{"prefix_rewrite": pick(g, "/", "/new", "/new/")}, object{"regex_rewrite": regex})
	if match["connect_matcher"] != nil || match["path_match_policy"] != nil && rewrite["prefix_rewrite"] != nil {
		rewrite = object{}
	}
	switch g.IntN(8) {
	case 0:
		route["direct_response"] = object{"status": pick(g, 200, 410, 418)}
	case 1:
		route["redirect"] = g.sometimes(3, pick(g, rewrite, object{"path_redirect": pick(g, "/moved", "/moved?to=1")}), object{
			"host_redirect": "new.test", "port_redirect": 8443, "strip_query": true, "response_code": pick(g, "FOUND", "SEE_OTHER", "TEMPORARY_REDIRECT", "PERMANENT_REDIRECT"),
		})
		maps.Copy(route["redirect"].(object), pick(g, object{}, object{"https_redirect": true}, object{"scheme_redirect": "http"}))
		if len(route["redirect"].(object)) == 0 {
			route["redirect"] = object{"https_redirect": true}
		}
	default:
		action := g.destination()
		if match["path_match_policy"] != nil && g.oneIn(2) {
			rewrite = object{"path_rewrite_policy": extension("envoy.extensions.path.rewrite.uri_template.v3.UriTemplateRewriteConfig", object{"path_template_rewrite": "/new/{x}"})}
		}
		maps.Copy(action, rewrite)
		if g.oneIn(3) {
			maps.Copy(action, pick(g, object{"host_rewrite_literal": "inner.test"}, object{"host_rewrite_header": "x-cluster"},
				object{"host_rewrite_path_regex": object{"pattern": object{"regex": "^/(a?).*$"}, "substitution": `\1inner.test`}}))
		}
		route["route"] = g.sometimes(4, action, object{"upgrade_configs": []object{{"upgrade_type": pick(g, "websocket", "CONNECT"), "enabled": !g.oneIn(4)}}})
	}
	return route
}

func (g *generator) destination() object {
	switch g.IntN(8) {
	case 0:
		return g.sometimes(2, object{"cluster_header": "x-cluster"}, object{"cluster_not_found_response_code": pick(g, "NOT_FOUND", "INTERNAL_SERVER_ERROR")})
	case 1:
		split := object{"clusters": []object{
			{"name": "c0", "weight": g.IntN(3)}, {"name": "c1", "weight": 1, "host_rewrite_literal": "one.test"}, {pick(g, "name", "cluster_header"): "c2", "weight": g.IntN(3)},
		}}
		return object{"weighted_clusters": g.sometimes(2, split, object{"header_name": "x-number"})}
	}
	return object{"cluster": pick(g, clusters...)}
}

func (g *generator) request(port int) request {
	r := request{
		source: pick(g, "127.0.0.1", "127.0.0.2", "127.0.0.3", "127.0.0.9"), destination: fmt.Sprint(pick(g, "127.0.0.1:", "127.0.0.2:"), port),
		method: pick(g, "GET", "GET", "POST"), host: pick(g, hosts...),
	}
	if g.oneIn(6) {
		r.serverName = pick(g, serverNames...)
	}
	if g.oneIn(10) {
		r.host = fmt.Sprint("a.test:", port)
	}
	r.path = "/" + strings.Join(several(g, 0, 3, func() string { return pick(g, pick(g, segments, segments, segments, oddSegments)...) }), "/")
	if g.oneIn(2) {
		r.path += "?" + strings.Join(several(g, 0, 2, func() string { return pick(g, "q", "r=1", "q=%6Fn", "q="+pick(g, values...), "q="+pick(g, values...)) }), "&")
	}
	r.headers = several(g, 0, 3, func() string { return pick(g, headerNames...) + ": " + pick(g, values...) })
	for _, header := range []struct {
		oneIn int
		text  string
	}{
		{1, "x-scope: " + pick(g, "0;1", "0;k=1", "k=2;2", "k=1", "k=3;3")}, {2, "x-cluster: " + pick(g, "c0", "c3", "none")}, {2, fmt.Sprint("x-number: ", g.IntN(10))},
		{2, "cookie: " + pick(g, "c=1", "d=1; c=on", `c="on"`, "cc=1", "c=10; c=on")}, {8, "content-type: " + pick(g, "application/grpc", "application/grpc+proto", "application/grpc-web")},
		{8, "x-forwarded-proto: " + pick(g, "http", "https")}, {8, "x-forwarded-for: " + pick(g, "127.0.0.2", "127.0.0.1, 127.0.0.2")}, {20, "x-envoy-internal: true"},
	} {
		if g.oneIn(header.oneIn) {
			r.headers = append(r.headers, header.text)
		}
	}
	switch g.IntN(30) {
	case 0:
		r.method, r.host, r.path = http.MethodConnect, pick(g, "a.test:8080", "b.test:443"), ""
	case 1:
		r.method, r.headers = http.MethodGet, append(r.headers, "connection: upgrade", "upgrade: websocket")
	}
	return r
}
