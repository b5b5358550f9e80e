package translate

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

const (
	forWeb = `parentRefs: [{group: "", kind: Service, name: web, port: 80}], `
	toV1   = "backendRefs: [{name: v1, port: 80}]"
)

func newMeshRig(t *testing.T) *rig {
	r := newEmptyRig(t)
	r.put("Service a/web", "spec: {ports: [{name: grpc, port: 80}, {name: admin, port: 81}, {name: dns, port: 53, protocol: UDP}]}")
	for _, name := range []string{"a/v1", "a/v2", "b/v1"} {
		r.put("Service "+name, "spec: {ports: [{port: 80}]}")
	}
	return r
}

func (r *rig) meshConfig() *source.Config {
	r.t.Helper()
	result := gate.Check(gate.Options{ExternalClusters: []string{"v*.a:80"}}, slices.Collect(maps.Values(r.documents)))
	if result.Config == nil {
		r.t.Fatalf("the gate holds a document: %v", result.Problems.Err())
	}
	return result.Config
}

// meshRoutes describes the routes of web.a:80, which must suit every gRPC.
func (r *rig) meshRoutes() string {
	r.t.Helper()
	r.meshConfig()
	d, ok := r.documents["Service a/web port 80"]
	if !ok {
		return ""
	}
	routes := d.Messages[0].Resource.(*routev3.RouteConfiguration)
	if resource, _ := check.Built(routes, nil); check.GRPC(resource) != nil {
		r.t.Errorf("some gRPC would not take the routes: %v", check.GRPC(resource))
	}
	var lines []string
	for _, route := range routes.GetVirtualHosts()[0].GetRoutes() {
		match, action := route.GetMatch(), route.GetRoute()
		words := []string{match.GetPrefix() + match.GetPath() + match.GetSafeRegex().GetRegex()}
		for _, h := range match.GetHeaders() {
			words = append(words, h.GetName()+"="+h.GetStringMatch().GetExact())
		}
		words = append(words, ">"+action.GetCluster())
		for _, c := range action.GetWeightedClusters().GetClusters() {
			words = append(words, fmt.Sprint(c.GetName(), "*", c.GetWeight().GetValue()))
		}
		if limit := action.GetMaxStreamDuration(); limit != nil {
			words = append(words, "within", limit.GetMaxStreamDuration().AsDuration().String())
		}
		if retry := action.GetRetryPolicy(); retry != nil {
			words = append(words, fmt.Sprint("retry ", retry.GetNumRetries().GetValue(), " on ", retry.GetRetryOn()))
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return strings.Join(lines, "; ")
}

func TestRoutesOfAServiceAreWrittenForGRPC(t *testing.T) {
	const (
		dropped     = "PartiallyInvalid=True/UnsupportedValue"
		unsupported = "Accepted=False/UnsupportedValue"
		filter      = "filters: [{type: RequestHeaderModifier, requestHeaderModifier: {remove: [x]}}]"
	)
	for name, c := range map[string]struct{ kind, rules, routes, reasons, message string }{
		"weights":   {KindGRPCRoute, "{backendRefs: [{name: v1, port: 80, weight: 9}, {name: v2, port: 80}, {name: v1, port: 80}]}", "/ > v1.a:80*10 v2.a:80*1", "", ""},
		"no weight": {KindGRPCRoute, "{backendRefs: [{name: v1, port: 80, weight: 0}, {name: v2, port: 80}]}", "/ >v2.a:80", "", ""},
		"methods and headers": {KindGRPCRoute, "{matches: [{}, {method: {service: a.S}}, {method: {method: M}}, {method: {service: a.S, method: M}, headers: [{name: X-A, value: b}]}], " + toV1 + "}",
			"/a.S/M x-a=b >v1.a:80; /a.S/ >v1.a:80; /[^/]+/M >v1.a:80; / >v1.a:80", "", ""},
		"paths":                {KindHTTPRoute, "{matches: [{path: {value: /a.S/M}, method: POST}, {path: {value: /a.S/}}], " + toV1 + "}", "/a.S/M >v1.a:80; /a.S/ >v1.a:80", "", ""},
		"timeouts and retries": {KindHTTPRoute, "{timeouts: {request: 2s}, retry: {attempts: 2, codes: [500, 503]}, " + toV1 + "}", "/ >v1.a:80 within 2s retry 2 on unavailable,internal", "", ""},
		"a timeout for each attempt": {KindHTTPRoute, "{timeouts: {backendRequest: 1s}, retry: {codes: [404]}, " + toV1 + "}", "/ >v1.a:80 retry 1 on unavailable",
			fullySupported + "=False/Ignored", "no timeout for each attempt; spec.rules[0].retry.codes"},
		"a missing backend": {KindGRPCRoute, "{backendRefs: [{name: v1, port: 80}, {name: v3, port: 80}]}", "/ > v1.a:80*1 web.a:80/nowhere*1", "ResolvedRefs=False/BackendNotFound", "backendRefs[1]"},
		"another namespace": {KindGRPCRoute, "{backendRefs: [{namespace: b, name: v1, port: 80}]}", "/ >web.a:80/nowhere", "ResolvedRefs=False/RefNotPermitted", ""},
		"a filter on one rule": {KindGRPCRoute, "{matches: [{method: {service: a.S}}], " + filter + ", " + toV1 + "}, {" + toV1 + "}", "/a.S/ >web.a:80/nowhere; / >v1.a:80",
			dropped, "spec.rules[0]: gRPC cannot apply the filter RequestHeaderModifier"},
		"a filter on every rule": {KindGRPCRoute, "{" + filter + ", " + toV1 + "}", "", unsupported, "gRPC cannot apply"},
		"a query":                {KindHTTPRoute, "{matches: [{queryParams: [{name: q, value: a}]}], " + toV1 + "}, {" + toV1 + "}", "/ >v1.a:80", dropped, "gRPC cannot match on queryParams"},
		"a GET":                  {KindHTTPRoute, "{matches: [{method: GET}], " + toV1 + "}", "", unsupported, "gRPC cannot match on :method"},
		"a page":                 {KindHTTPRoute, "{matches: [{path: {value: /api/v1/users}}], " + toV1 + "}", "", unsupported, "fits no gRPC call"},
	} {
		t.Run(name, func(t *testing.T) {
			r, route := newMeshRig(t), c.kind+" a/r"
			r.put(route, "spec: {"+forWeb+"rules: ["+c.rules+"]}")
			if got := r.meshRoutes(); got != c.routes {
				t.Errorf("the routes are %q, want %q", got, c.routes)
			}
			r.wantReasons(route, c.reasons)
			if status := fmt.Sprint(r.outcomes[ParseID(route)].(*Route).Parents[0].Conditions); !strings.Contains(status, c.message) {
				t.Errorf("want %q in %s", c.message, status)
			}
		})
	}
}

func TestWhichPortsOfAServiceTakeARoute(t *testing.T) {
	for ref, want := range map[string]string{
		"name: web":                     "80 81",
		"name: web, sectionName: admin": "81",
		"name: web, port: 53":           "Accepted=False/NoMatchingParent",
		"name: none":                    "Accepted=False/NoMatchingParent",
		"name: v1, namespace: b":        "Accepted=False/UnsupportedValue",
	} {
		r := newMeshRig(t)
		r.put("GRPCRoute a/r", `spec: {parentRefs: [{group: "", kind: Service, `+ref+"}], rules: [{"+toV1+"}]}")
		ports := strings.ReplaceAll(strings.Join(slices.Sorted(maps.Keys(r.documents)), " "), "Service a/web port ", "")
		if got := ports + reasons(r.outcomes[ParseID("GRPCRoute a/r")].(*Route).Parents[0].Conditions); got != want {
			t.Errorf("%s: got %q, want %q", ref, got, want)
		}
	}
}

func TestRoutesOfOneServiceAreMergedAndToldApart(t *testing.T) {
	r := newMeshRig(t)
	r.put("GRPCRoute a/older", "spec: {"+forWeb+"rules: [{"+toV1+"}]}")
	before := r.meshConfig()
	r.put("GRPCRoute a/newer", "spec: {"+forWeb+"rules: [{matches: [{}, {method: {service: a.S}}], backendRefs: [{name: v2, port: 80}]}]}")
	if got, want := r.meshRoutes(), "/a.S/ >v2.a:80; / >v1.a:80; / >v2.a:80"; got != want {
		t.Errorf("the routes are %q, want %q", got, want)
	}
	if differ := Differing(before, r.meshConfig()); len(differ) != 1 || !differ[ParseID("GRPCRoute a/newer")] {
		t.Errorf("these differ: %v", differ)
	}
	r.delete("GRPCRoute a/older")
	if r.delete("GRPCRoute a/newer"); len(r.documents) > 0 {
		t.Error("the Service does not get its own route back")
	}
}
