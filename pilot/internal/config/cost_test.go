package config_test

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// These tests are not parallel, since they count what the whole process allocates.

func allocatedBy(f func()) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc - before.TotalAlloc)
}

// mostHeldBy returns the most memory that a collection finds in use while f runs, beyond what was before.
func mostHeldBy(f func()) float64 {
	live := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	defer debug.SetGCPercent(debug.SetGCPercent(25))
	runtime.GC()
	before := live()
	var most atomic.Uint64
	var over atomic.Bool
	var atNextCollection func(struct{})
	atNextCollection = func(struct{}) {
		if now := live(); !over.Load() {
			most.Store(max(most.Load(), now))
			runtime.AddCleanup(new([64]byte), atNextCollection, struct{}{})
		}
	}
	atNextCollection(struct{}{})
	f()
	over.Store(true)
	return float64(max(most.Load(), live()) - before)
}

// repeat joins n texts, in each of which # stands for its number.
func repeat(n int, text, separator string) string {
	texts := make([]string, n)
	for i := range texts {
		texts[i] = strings.ReplaceAll(text, "#", fmt.Sprint(i+1))
	}
	return strings.Join(texts, separator)
}

var types = strings.NewReplacer(
	"$Cluster", `"@type": "type.googleapis.com/envoy.config.cluster.v3.Cluster"`,
	"$Assignment", `"@type": "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"`,
	"$Listener", `"@type": "type.googleapis.com/envoy.config.listener.v3.Listener"`,
	"$Routes", `"@type": "type.googleapis.com/envoy.config.route.v3.RouteConfiguration"`,
	"$Host", `"@type": "type.googleapis.com/envoy.config.route.v3.VirtualHost"`,
	"$Extension", `"@type": "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig"`,
	"$Runtime", `"@type": "type.googleapis.com/envoy.service.runtime.v3.Runtime"`,
	"$Struct", `"@type": "type.googleapis.com/xds.type.v3.TypedStruct"`,
	"$Manager", `"@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager"`,
	"$Router", `{name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}`,
	"$Echo", `{name: echo, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.network.echo.v3.Echo}}`,
	"$Address", `address: {socket_address: {address: 127.0.0.1, port_value: 80}}`,
	"$Inspector", `listener_filters: [{name: tls, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector}}]`,
	"$T", "type.googleapis.com/envoy.extensions",
)

// judge passes a file through the gate, and checks that it gets the expected problem, or none.
func judge(t testing.TB, data []byte, problem string) {
	t.Helper()
	problems := gate.Check(gate.Options{}, []source.Document{{Name: "test.yaml", Data: data}}).Problems
	if problem == "" && len(problems) > 0 || problem != "" && !strings.Contains(fmt.Sprint(problems), problem) {
		t.Fatalf("want %q, got %.500s", problem, fmt.Sprint(problems))
	}
}

func undefinedClusters(n int, separator string) string {
	return `{"resources": [{$Routes, "name": "web", "virtual_hosts": [{"name": "a", "domains": ["a"], "routes": [` +
		repeat(n, `{"match": {"prefix": "/#"}, "route": {"cluster": "undefined-#"}}`, separator) + `]}]}]}`
}

func TestProblemsOnOneLongLineCostNoMoreThanOnMany(t *testing.T) {
	cost := func(separator string) float64 {
		data := []byte(types.Replace(undefinedClusters(1000, separator)))
		return allocatedBy(func() { judge(t, data, `cluster "undefined-1000" is not defined`) })
	}
	if many, one := cost(",\n"), cost(", "); one > 2*many {
		t.Errorf("one line takes %.0f bytes, and many take %.0f", one, many)
	}
}

func nested(depth int, inner string) string {
	return "resources: [" + strings.Repeat("{$Extension, name: a, typed_config: ", depth) + inner + strings.Repeat("}", depth) + "]"
}

func filterChains(chains, values int, name, port string) string {
	var b strings.Builder
	b.WriteString("resources:\n- $Listener\n  name: a\n  $Address\n  $Inspector\n  filter_chains:\n")
	for i := range chains {
		own := strings.NewReplacer("@", fmt.Sprintf("%03d", i))
		fmt.Fprintf(&b, "  - filters: [$Echo]\n    filter_chain_match: {server_names: [%s], source_ports: [%s]}\n",
			repeat(values, own.Replace(name), ","), repeat(values, own.Replace(port), ","))
	}
	return b.String()
}

func hosts(n int, indent string) string {
	return repeat(n, indent+"- name: host-#\n"+indent+"  domains: [host-#.example.com]\n"+indent+"  routes: [{match: {prefix: /#/}, route: {cluster: a, timeout: 5s}}]\n", "")
}

const routesHead = "resources:\n- {$Cluster, name: a}\n- $Routes\n  name: web\n  virtual_hosts:\n"

// The limits are in multiples of the file's size. A process's peak is up to twice what it holds.
func TestLargeFilesTakeLittleMemory(t *testing.T) {
	for _, c := range []struct {
		name, text, problem string
		held, allocated     float64
	}{
		{"a list of services", "resources:\n" + strings.Join(services(600), ""), "", 16, 110},
		{"virtual hosts", routesHead + hosts(5000, "  "), "", 18, 170},
		{"stray JSON, a list", "[" + repeat(20000, `{"id": #, "tags": ["a", "b"], "at": {"x": 1.5, "y": null}}`, ",") + "]", "skipped", 6, 8},
		{"stray JSON, a mapping", "{" + repeat(100000, `"key-#": #`, ",") + "}", "skipped", 6, 8},
		{"stray YAML", "records:\n" + repeat(10000, "- {id: #, tags: [a, b], at: {x: 1.5, y: null}}\n", ""), "skipped", 18, 150},
		{"numbers in a runtime layer", "resources: [{$Runtime, name: a, layer: {a: [" + repeat(150000, "1", ",") + "]}}]", "", 120, 450},
		{"nested typed_configs", nested(100, `{$Runtime, name: `+strings.Repeat("a", 1<<20)+`}`), "", 30, 500},
		{"filter chains", filterChains(150, 100, "#.@.test", "#"), "", 50, 220},
	} {
		data := []byte(types.Replace(c.text))
		size := float64(len(data))
		var allocated float64
		held := mostHeldBy(func() { allocated = allocatedBy(func() { judge(t, data, c.problem) }) })
		t.Logf("%s: %.0f bytes hold %.1f times that, and allocate %.0f times", c.name, size, held/size, allocated/size)
		if held > c.held*size || allocated > c.allocated*size {
			t.Errorf("%s: the limits are %.0f and %.0f times", c.name, c.held, c.allocated)
		}
	}
}

func TestAnEditReadsLittleMoreThanItChanges(t *testing.T) {
	const n = 3000
	for name, text := range map[string]string{
		"routes":    routesHead + hosts(n, "  "),
		"resources": "resources:\n" + repeat(n, "- {$Host, name: web/host-#, domains: [host-#], routes: [{match: {prefix: /#/}, route: {cluster: a}}]}\n", ""),
		"JSON":      `{"resources": [{$Routes, "name": "web", "virtual_hosts": [` + repeat(2*n, `{"name": "#", "domains": ["#"], "routes": [{"match": {"prefix": "/#/"}, "route": {"cluster": "a"}}]}`, ",") + "]}]}",
		"bootstrap": "static_resources:\n  listeners:\n  - $Address\n    filter_chains:\n    - filters:\n      - name: http\n        typed_config:\n" +
			"          $Manager\n          stat_prefix: a\n          http_filters: [$Router]\n          route_config:\n            virtual_hosts:\n" + hosts(n, "            "),
	} {
		reader := check.Reader{Memory: new(config.Memory)}
		read := func(text string) (file *config.File, allocated float64) {
			data := []byte(types.Replace(text))
			allocated = allocatedBy(func() {
				var problems config.Problems
				if file, problems = reader.Read("test.yaml", data); len(problems) > 0 {
					t.Fatalf("%s: %v", name, problems[0])
				}
			})
			return file, allocated
		}
		first, start := read(text)
		if _, edit := read(strings.Replace(text, "/7/", "/a/longer/path", 1)); edit > start/4 {
			t.Errorf("%s: an edit allocates %.0f bytes, and the start %.0f", name, edit, start)
		}
		runtime.KeepAlive(first)
	}
}

func TestALargeFileIsKeptInLessThanItsSizeAndStillPlacesProblems(t *testing.T) {
	const n = 9000
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	data := []byte(types.Replace(routesHead + hosts(n, "  ")))
	size := int64(len(data))
	file, problems := check.Reader{}.Read("test.yaml", data)
	if len(problems) > 0 {
		t.Fatal(problems[0])
	}
	runtime.GC()
	runtime.ReadMemStats(&after)
	if kept := int64(after.HeapAlloc) - int64(before.HeapAlloc); kept > size {
		t.Errorf("%d bytes are kept of a file of %d", kept, size)
	}
	p := config.OriginOf(file.Groups[0].Resources[1]).Errorf("virtual_hosts[8999].domains[0]", "taken")
	if p.Line != 5+3*8999+2 || p.Column != 15 || p.Source != "    domains: [host-9000.example.com]" {
		t.Errorf("got %s", p.Detail())
	}
}

func listenerWithManager(fields string) string {
	return "resources: [{$Listener, name: a, $Address, filter_chains: [{filters: [{name: http, typed_config: {$Manager, stat_prefix: a, " + fields + "}}]}]}"
}

func envoyConfig(name, spec string) string {
	return "apiVersion: xdspilot.dev/v1\nkind: EnvoyConfig\nmetadata: {name: " + name + "}\nspec: " + spec + "\n"
}

// dimensions are the ways in which a file can be large. Each is written for a size n, and has the given problem.
var dimensions = []struct {
	name    string
	text    func(n int) string
	problem string
}{
	{"documents", func(n int) string { return repeat(n, "resources: [{$Cluster, name: c#}]\n", "---\n") }, ""},
	{"skipped documents", func(n int) string { return repeat(n, "a: #\n", "---\n") }, "skipped"},
	{"EnvoyConfigs", func(n int) string {
		return repeat(n, envoyConfig("e#", "{match: {id: n#}, resources: [{$Cluster, name: a}]}"), "---\n")
	}, ""},
	{"EnvoyConfigs between lists", func(n int) string {
		return repeat(n, envoyConfig("e#", "{}"), "---\n") + "---\n" + repeat(n, envoyConfig("f#", "{}")+"---\nresources: []\n", "---\n")
	}, ""},
	{"patterns of a match", func(n int) string {
		return envoyConfig("a", "{match: {id: ["+repeat(n, "n#", ",")+"]}, resources: ["+repeat(50, "{$Cluster, name: c#}", ",")+"]}")
	}, ""},
	{"patches", func(n int) string {
		return envoyConfig("a", "{resources: ["+repeat(n, "{$Cluster, name: c#}", ",")+"], patches: ["+repeat(n, "{type: cluster, name: c#, merge: {connect_timeout: 1s}}", ",")+"]}")
	}, ""},
	{"duplicate resources", func(n int) string { return "resources:\n" + repeat(n, "- {$Cluster, name: a}\n", "") }, `"a"`},
	{"listeners", func(n int) string {
		return "resources:\n" + repeat(n, "- {$Listener, name: l#, address: {socket_address: {address: 127.0.0.1, port_value: #}}, filter_chains: [{filters: [$Echo]}]}\n", "")
	}, ""},
	{"listeners on one port", func(n int) string {
		return "resources:\n" + repeat(n, "- {$Listener, name: l#, $Address, filter_chains: [{filters: [$Echo]}]}\n", "")
	}, "127.0.0.1"},
	{"chains with names of their own", func(n int) string { return filterChains(n, 10, "#.@.test", "#") }, ""},
	{"values of chains", func(n int) string { return filterChains(5, n, "#.@.test", "#") }, ""},
	{"equal chains", func(n int) string { return filterChains(n, 10, "#.test", "#") }, "the same connections"},
	{"chains with inline routes", func(n int) string {
		return "static_resources: {listeners: [{$Address, $Inspector, filter_chains: [" + repeat(n, "{filter_chain_match: {server_names: [n#]}, "+
			"filters: [{name: http, typed_config: {$Manager, stat_prefix: a, http_filters: [$Router], route_config: {}}}]}", ",") + "]}]}"
	}, ""},
	{"HTTP filters", func(n int) string {
		return listenerWithManager("route_config: {}, http_filters: ["+repeat(n, `{name: f#, typed_config: {"@type": $T.filters.http.cors.v3.Cors}}`, ",")+", $Router]") + "]"
	}, ""},
	{"virtual hosts", func(n int) string { return routesHead + hosts(n, "  ") }, ""},
	{"joined virtual hosts", func(n int) string {
		return "resources:\n- {$Routes, name: web}\n" + repeat(n, "- {$Host, name: web/h#, domains: [h#]}\n", "")
	}, ""},
	{"joined hosts with one domain", func(n int) string {
		return "resources:\n- {$Routes, name: web}\n" + repeat(n, "- {$Host, name: web/h#, domains: [h]}\n", "")
	}, "is taken"},
	{"domains", func(n int) string {
		return "resources: [{$Routes, name: web}, {$Host, name: web/a, domains: [" + repeat(n, "d#", ",") + "]}]"
	}, ""},
	{"duplicate domains", func(n int) string { return routesHead + repeat(n, "  - {name: h#, domains: [a]}\n", "") }, "duplicate domain"},
	{"undefined clusters", func(n int) string { return undefinedClusters(n, ",") }, "is not defined"},
	{"documents with an undefined cluster", func(n int) string {
		return repeat(n, "resources: [{$Routes, name: r#, virtual_hosts: [{name: a, domains: [a], routes: [{match: {prefix: /}, route: {cluster: c#}}]}]}]\n", "---\n")
	}, "is not defined"},
	{"members of an aggregate", func(n int) string {
		return `resources: [{$Cluster, name: a, lb_policy: CLUSTER_PROVIDED, cluster_type: {name: envoy.clusters.aggregate, typed_config: {"@type": $T.clusters.aggregate.v3.ClusterConfig, clusters: [` +
			repeat(n, "c#", ",") + "]}}}," + repeat(n, "{$Cluster, name: c#}", ",") + "]"
	}, ""},
	{"secrets of the bootstrap", func(n int) string {
		return "resources:\n" + repeat(n, `- {$Cluster, name: c#, transport_socket: {name: tls, typed_config: {"@type": $T.transport_sockets.tls.v3.UpstreamTlsContext, `+
			"common_tls_context: {tls_certificate_sds_secret_configs: [{name: s#}]}}}}\n", "")
	}, "has no sds_config"},
	{"endpoints", func(n int) string {
		return "resources: [{$Assignment, cluster_name: a, endpoints: [{lb_endpoints: [" + repeat(n, "{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: #}}}}", ",") + "]}]}]"
	}, ""},
	{"keys", func(n int) string {
		return "resources: [{$Runtime, name: a, layer: {" + repeat(n, "k#: #", ",") + "}}]"
	}, ""},
	{"repeated keys", func(n int) string { return "resources: [{$Runtime, name: a, layer: {" + repeat(n, "k: #", ",") + "}}]" }, "duplicate key"},
	{"unknown fields", func(n int) string { return "resources: [{$Cluster, name: a, " + repeat(n, "field_#: 1", ",") + "}]" }, "unknown field"},
	{"unknown types", func(n int) string {
		return "resources:\n" + repeat(n, `- {"@type": type.googleapis.com/a.T#}`+"\n", "")
	}, "unknown type"},
	{"faults in a map", func(n int) string {
		return "resources: [{$Routes, name: a, typed_per_filter_config: {" + repeat(n, "f#: {}", ",") + "}}]"
	}, `need an "@type"`},
	{"unknown JWT providers", func(n int) string {
		return `resources: [{$Extension, name: a, typed_config: {"@type": $T.filters.http.jwt_authn.v3.JwtAuthentication, providers: {` +
			repeat(n, `p#: {local_jwks: {filename: a}}`, ",") + "}, rules: [" + repeat(n, "{match: {prefix: /}, requires: {provider_name: q#}}", ",") + "]}}]"
	}, "not among the providers"},
	{"anchors", func(n int) string {
		return "resources:\n" + repeat(n, "- &a# {$Cluster, name: c#}\n- {<<: *a#, name: d#}\n", "")
	}, ""},
	{"comments", func(n int) string {
		return "resources:\n" + strings.Repeat("# a\n\n", 10*n) + "- {$Cluster, name: a}\n"
	}, ""},
	{"length of a regular expression", func(n int) string {
		return "resources: [{$Host, name: a/b, domains: [a], routes: [{redirect: {https_redirect: true}, match: {safe_regex: {regex: '" + repeat(2*n, "/#/a", "|") + "'}}}]}]"
	}, "larger than Envoy allows"},
}

func TestCostGrowsNoFasterThanTheFile(t *testing.T) {
	for _, d := range dimensions {
		t.Run(d.name, func(t *testing.T) {
			var sizes, costs [2]float64
			for i, n := range []int{50, 500} {
				data := []byte(types.Replace(d.text(n)))
				sizes[i], costs[i] = float64(len(data)), allocatedBy(func() { judge(t, data, d.problem) })
			}
			if size, cost := sizes[1]/sizes[0], costs[1]/costs[0]; cost > 2.5*max(size, 10) { // only the larger is folded, and some parts of it are parsed twice
				t.Errorf("%.1f times the text allocates %.1f times the bytes", size, cost)
			}
		})
	}
}

// BenchmarkDimensions shows what allocations cannot: work that grows faster than the file and allocates nothing.
func BenchmarkDimensions(b *testing.B) {
	for _, d := range dimensions {
		b.Run(d.name, func(b *testing.B) {
			var cpu [2]float64
			for b.Loop() {
				for i, n := range []int{1000, 10000} {
					data := []byte(types.Replace(d.text(n)))
					start := cpuTime(b)
					judge(b, data, d.problem)
					cpu[i] += (cpuTime(b) - start).Seconds()
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(1e3*cpu[0]/float64(b.N), "cpu-ms/1000")
			b.ReportMetric(cpu[1]/cpu[0], "x-cpu")
		})
	}
}
