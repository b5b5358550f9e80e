package translate

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestRulesAreInTheOrderOfPrecedence(t *testing.T) {
	r := newRig(t, plain)
	rules := ""
	for _, match := range []string{
		"", "queryParams: [{name: q, value: v}]", "headers: [{name: h, value: v}]", "method: GET", "path: {value: /a}", "path: {value: /a/b/}",
		"path: {type: RegularExpression, value: /.*}", "path: {type: Exact, value: /}",
	} {
		rules += "{matches: [{" + match + "}], " + toWeb + "},"
	}
	r.route("HTTPRoute b/older", "hostnames: [x.example.com], rules: ["+rules+"]")
	r.route("HTTPRoute a/newer", "hostnames: [x.example.com], rules: [{matches: [{path: {value: /a}}], "+toWeb+"}]")
	r.route("HTTPRoute a/any", "rules: [{matches: [{path: {type: Exact, value: /z}}], "+toWeb+"}]")
	r.route("HTTPRoute a/wild", `hostnames: ["*.com"], rules: [{`+toWeb+"}]")
	r.wantRoutes("http-80/x.example.com",
		"b/older[7]>b/web:80", "b/older[6]>b/web:80", "b/older[5]>b/web:80", "b/older[4]>b/web:80", "a/newer[0]>a/web:80",
		"b/older[3]>b/web:80", "b/older[2]>b/web:80", "b/older[1]>b/web:80", "b/older[0]>b/web:80", "a/wild[0]>a/web:80", "a/any[0]>a/web:80")
}

func TestGRPCMatchesRankByServiceAndThenMethod(t *testing.T) {
	r := newRig(t, plain)
	r.route("GRPCRoute a/calls", `rules: [{`+toWeb+`}, {matches: [{method: {method: Get}}], `+toWeb+`},
		{matches: [{method: {service: S}}], `+toWeb+`}, {matches: [{method: {service: S, method: Get}}], backendRefs: [{name: gone, port: 80}]}]`)
	r.wantRoutes("http-80/*", "a/calls[3]>503", "a/calls[2]>a/web:80/grpc", "a/calls[1]>a/web:80/grpc", "a/calls[0]>a/web:80/grpc")
	r.wantIn("cluster a/web:80/grpc", "http2_protocol_options", `"service_name":"web.a:80"`)
}

func TestAListenerGetsOnlyItsOwnHosts(t *testing.T) {
	r := newRig(t, plain, `{name: own, port: 80, protocol: HTTP, hostname: "*.own.com"}`)
	r.route("HTTPRoute a/thief", "hostnames: [x.own.com, other.com], rules: [{"+toWeb+"}]")
	r.wantRoutes("http-80/other.com", "a/thief[0]>a/web:80")
	r.wantRoutes("http-80/*.own.com")
	if r.json("host http-80/x.own.com") != "" {
		t.Error("a route has a host of a listener that does not allow its namespace")
	}
}

func TestABadRuleAffectsNoOtherRule(t *testing.T) {
	const dropped = "PartiallyInvalid=True/UnsupportedValue"
	for name, test := range map[string]struct {
		rule, reasons string
		answers       bool // it still matches, and answers 500
	}{
		"a broken expression":         {`matches: [{path: {type: RegularExpression, value: "("}}]`, dropped, false},
		"a huge expression":           {`matches: [{headers: [{type: RegularExpression, name: h, value: "[a-cx-z0-9]{999}"}]}]`, dropped, false},
		"a Unicode class":             {`matches: [{path: {type: RegularExpression, value: '/\pL'}}]`, dropped, false},
		"a query in a prefix":         {`matches: [{path: {value: "/a?b"}}]`, dropped, false},
		"a change of Host":            {`filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: Host, value: x}]}}], ` + toWeb, dropped, true},
		"a line break in a header":    {`filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {add: [{name: h, value: "a\nb"}]}}], ` + toWeb, dropped, true},
		"external authorization":      {`filters: [{type: ExternalAuth}], ` + toWeb, dropped, true},
		"a filter without settings":   {`filters: [{type: CORS}], ` + toWeb, dropped, true},
		"a timeout without a unit":    {`timeouts: {request: "5"}, ` + toWeb, dropped, true},
		"a redirect and a rewrite":    {`filters: [{type: RequestRedirect, requestRedirect: {}}, {type: URLRewrite, urlRewrite: {}}]`, dropped, true},
		"an unknown extension":        {`filters: [{type: ExtensionRef, extensionRef: {group: x.io, kind: Auth, name: a}}], ` + toWeb, "ResolvedRefs=False/InvalidKind", true},
		"a missing Service":           {`backendRefs: [{name: gone, port: 80}]`, "ResolvedRefs=False/BackendNotFound", true},
		"a missing port":              {`backendRefs: [{name: web, port: 81}]`, "ResolvedRefs=False/BackendNotFound", true},
		"a UDP port":                  {`backendRefs: [{name: web, port: 53}]`, "ResolvedRefs=False/UnsupportedProtocol", true},
		"an ExternalName":             {`backendRefs: [{name: outside, port: 80}]`, "ResolvedRefs=False/InvalidKind", true},
		"another namespace's Service": {`backendRefs: [{namespace: b, name: web, port: 80}]`, "ResolvedRefs=False/RefNotPermitted", true},
		"no backend":                  {`backendRefs: []`, "", true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, plain)
			r.put("Service a/outside", "spec: {type: ExternalName, externalName: web.b.svc, ports: [{port: 80}]}")
			r.route("HTTPRoute a/bad", "rules: [{"+test.rule+"}, {"+toWeb+"}]")
			r.route("HTTPRoute b/good", "rules: [{"+toWeb+"}]")
			want := []string{"a/bad[1]>a/web:80", "b/good[0]>b/web:80"}
			if test.answers {
				want = slices.Insert(want, 0, "a/bad[0]>500")
			}
			r.wantRoutes("http-80/*", want...)
			r.wantReasons("HTTPRoute a/bad", test.reasons)
			r.wantReasons("HTTPRoute b/good", "")
		})
	}
}

func TestARouteThatIsNotAcceptedSaysWhy(t *testing.T) {
	r := newRig(t, `{name: http, port: 80, protocol: HTTP, hostname: x.com, allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {k: v}}}}}`)
	r.put("Namespace /a", "metadata: {labels: {k: v}}")
	r.put("Namespace /b", "")
	r.route("HTTPRoute b/outsider", "")
	r.route("TCPRoute a/kind", "")
	r.route("HTTPRoute a/host", "hostnames: [y.com]")
	r.route("HTTPRoute a/rules", "rules: [{filters: [{type: ExternalAuth}]}]")
	r.put("HTTPRoute a/section", "spec: {parentRefs: [{namespace: infra, name: edge, sectionName: https}]}")
	for route, reason := range map[string]string{
		"HTTPRoute b/outsider": "NotAllowedByListeners", "TCPRoute a/kind": "NotAllowedByListeners", "HTTPRoute a/host": "NoMatchingListenerHostname",
		"HTTPRoute a/rules": "UnsupportedValue", "HTTPRoute a/section": "NoMatchingParent",
	} {
		r.wantReasons(route, "Accepted=False/"+reason)
	}
	r.wantRoutes("http-80/x.com", "a/rules[0]>500")

	r.put("Namespace /b", "metadata: {labels: {k: v}}")
	r.wantRoutes("http-80/x.com", "b/outsider[0]>500", "a/rules[0]>500")
	if n := r.Attached(r.outcomes[ParseID("Gateway infra/edge")].(*Gateway).Listeners[0]); n != 1 {
		t.Errorf("%d routes are attached, want 1", n)
	}
}

func TestABackendThatIsMissingFailsItsShare(t *testing.T) {
	r := newRig(t, plain, "{name: tcp, port: 81, protocol: TCP, "+anyNamespace+"}")
	const split = "rules: [{backendRefs: [{name: web, port: 80, weight: 3}, {name: gone, port: 80}]}]"
	r.route("HTTPRoute a/split", split)
	r.route("TCPRoute a/split", split)
	r.wantRoutes("http-80/*", "a/split[0]>500", "a/split[0]>a/web:80")
	r.wantIn("host http-80/*", `"numerator":250000`)
	r.wantIn("port tcp-81", `{"name":"a/web:80/tcp","weight":3},{"name":"no-backend","weight":1}`)
}

func TestTextInFiltersStaysText(t *testing.T) {
	r := newRig(t, plain)
	r.route("HTTPRoute a/text", `rules: [{`+toWeb+`, filters: [
		{type: ResponseHeaderModifier, responseHeaderModifier: {set: [{name: h, value: "%HOSTNAME%"}]}},
		{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: '/\1'}}},
		{type: CORS, cors: {allowOrigins: ["https://*.a.com"]}}]}]`)
	r.wantReasons("HTTPRoute a/text", "")
	r.wantIn("host http-80/*", `"%%HOSTNAME%%"`, `"/\\\\1"`, `\\.a\\.com"`)
}

func TestARevokedGrantOverridesOnlyWhatItGranted(t *testing.T) {
	r := newRig(t, plain, "{name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{namespace: b, name: tls}]}}")
	r.put("Secret b/tls", keyPair())
	r.put("ReferenceGrant b/grant", `spec: {to: [{group: "", kind: Service, name: web}, {group: "", kind: Secret}], from: [
		{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: a}, {group: gateway.networking.k8s.io, kind: Gateway, namespace: infra}]}`)
	r.route("HTTPRoute a/guest", "rules: [{backendRefs: [{namespace: b, name: web, port: 80}]}]")
	r.route("HTTPRoute b/owner", "rules: [{"+toWeb+"}]")
	const cluster, key = "b/web:80/from/HTTPRoute/a", "Secret/b/tls/from/Gateway/infra"
	r.wantRoutes("http-80/*", "a/guest[0]>"+cluster, "b/owner[0]>b/web:80")
	r.wantIn("port tcp-443", key)
	if len(r.overrides) > 0 {
		t.Errorf("with the grant, the overrides are %v", r.overrides)
	}

	r.delete("ReferenceGrant b/grant")
	r.wantRoutes("http-80/*", "a/guest[0]>500", "b/owner[0]>b/web:80")
	r.wantReasons("listener https", "ResolvedRefs=False/RefNotPermitted")
	r.wantIn("port tcp-443", "!"+key, noBackend)
	if want := map[string]bool{cluster: true, key: true}; !maps.Equal(r.overrides, want) || r.json("secret "+key) != "" {
		t.Errorf("the overrides are %v, want %v, and the key must be gone", r.overrides, want)
	}
}

func TestBackendTLSNeverFallsBackToPlaintext(t *testing.T) {
	r := newRig(t, plain)
	policy := func(name, section string) {
		r.put("BackendTLSPolicy a/"+name, `spec: {targetRefs: [{group: "", kind: Service, name: web, `+section+`}],
			validation: {hostname: `+name+`.com, caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}}`)
	}
	r.route("HTTPRoute a/web", "rules: [{"+toWeb+"}]")
	policy("whole", "")
	r.wantReasons("BackendTLSPolicy a/whole", "Accepted=False/NoValidCACertificate ResolvedRefs=False/InvalidCACertificateRef")
	r.wantIn("cluster a/web:80", "a/web:80", "!eds_cluster_config")

	r.put("ConfigMap a/ca", fmt.Sprintf("data: {ca.crt: %q}", Throwaway().Certificate))
	policy("later", "")
	r.wantReasons("BackendTLSPolicy a/whole", "")
	r.wantReasons("BackendTLSPolicy a/later", "Accepted=False/Conflicted")
	r.wantIn("cluster a/web:80", `"sni":"whole.com"`, `"exact":"whole.com"`)

	policy("port", "sectionName: http")
	policy("typo", "sectionName: htp")
	r.wantReasons("BackendTLSPolicy a/typo", "Accepted=False/TargetNotFound")
	r.wantIn("cluster a/web:80", `"sni":"port.com"`)
	r.accepted()
}

func TestAFallbackIsServedAndTheSpecIsJudged(t *testing.T) {
	r := newRig(t, plain)
	r.route("HTTPRoute b/other", "rules: [{"+toWeb+"}]")
	const name, parent = "HTTPRoute a/web", "spec: {parentRefs: [{namespace: infra, name: edge}], "
	good, bad := r.object(name, parent+"rules: [{"+toWeb+"}]}"), r.object(name, parent+"rules: [{backendRefs: [{name: gone, port: 80}]}]}")
	r.apply(map[ID]*Object{good.ID: good})
	stable := r.accepted()
	r.apply(map[ID]*Object{bad.ID: bad})
	if differing := Differing(stable, r.accepted()); !maps.Equal(differing, map[ID]bool{bad.ID: true}) {
		t.Errorf("these differ: %v", differing)
	}

	bad = new(*bad)
	bad.Fallback = good.Spec.(*RouteSpec)
	r.apply(map[ID]*Object{bad.ID: bad})
	r.wantReasons(name, "ResolvedRefs=False/BackendNotFound")
	if r.accepted().Revision() != stable.Revision() {
		t.Error("the fallback does not give the stable revision back")
	}
}

func TestAnEditCostsTheSameAmongManyRoutes(t *testing.T) {
	allocations := func(routes int) float64 {
		r := newRig(t, plain)
		edit := func(i, version int) Result {
			return r.route(fmt.Sprint("HTTPRoute a/r", i), fmt.Sprintf("hostnames: [h%d.com], rules: [{matches: [{path: {value: /v%d}}], %s}]", i, version, toWeb))
		}
		for i := range routes {
			edit(i, 0)
		}
		version := 0
		return testing.AllocsPerRun(5, func() {
			version++
			if result := edit(7, version); len(result.Documents.Changed) != 1 || len(result.Outcomes) != 1 {
				t.Fatalf("an edit changed %d documents and %d outcomes", len(result.Documents.Changed), len(result.Outcomes))
			}
		})
	}
	if few, many := allocations(20), allocations(200); many > 1.1*few {
		t.Errorf("an edit allocates %.0f times among 20 routes, and %.0f times among 200", few, many)
	}
}

func TestTheResultDoesNotDependOnTheOrderOfChanges(t *testing.T) {
	r := newEmptyRig(t)
	const parent = "spec: {parentRefs: [{namespace: infra, name: edge}, {namespace: a, name: set, kind: ListenerSet}], "
	const toB = "rules: [{backendRefs: [{name: web, port: 80}, {namespace: b, name: web, port: 80}]}]}"
	objects := []*Object{
		r.object("GatewayClass /xdspilot", "spec: {controllerName: "+ControllerName+"}"),
		r.object("Gateway infra/edge", "spec: {gatewayClassName: xdspilot, allowedListeners: {namespaces: {from: All}}, listeners: ["+plain+
			", {name: tls, port: 443, protocol: TLS, tls: {certificateRefs: [{name: tls}]}, "+anyNamespace+"}]}"),
		r.object("ListenerSet a/set", "spec: {parentRef: {namespace: infra, name: edge}, listeners: [{name: x, port: 80, protocol: HTTP, hostname: x.com}]}"),
		r.object("Secret infra/tls", keyPair()),
		r.object("Service a/web", "spec: {ports: [{port: 80}]}"),
		r.object("Service b/web", "spec: {ports: [{port: 80}]}"),
		r.object("ReferenceGrant b/grant", `spec: {to: [{group: "", kind: Service}], from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: a}]}`),
		r.object("BackendTLSPolicy b/tls", `spec: {targetRefs: [{group: "", kind: Service, name: web}], validation: {hostname: b.com, wellKnownCACertificates: System}}`),
		r.object("HTTPRoute a/any", parent+toB),
		r.object("HTTPRoute a/x", parent+"hostnames: [x.com, y.com], "+toB),
		r.object("GRPCRoute b/y", parent+"hostnames: [y.com], "+toB),
		r.object("TLSRoute a/y", parent+"hostnames: [y.com], "+toB),
		r.object("TLSRoute b/y", parent+"hostnames: [y.com], "+toB),
	}
	random, present := rand.New(rand.NewPCG(1, 1)), map[ID]*Object{}
	for range 150 {
		o := objects[random.IntN(len(objects))]
		if present[o.ID] = o; random.IntN(4) == 0 {
			present[o.ID] = nil
		}
		r.apply(map[ID]*Object{o.ID: present[o.ID]})
		afresh := newEmptyRig(t)
		afresh.apply(present)
		if r.accepted().Revision() != afresh.accepted().Revision() || !maps.Equal(r.overrides, afresh.overrides) || !maps.Equal(r.attached, afresh.attached) {
			t.Fatalf("after a change of %s, the result is not that of a fresh start", o.ID)
		}
	}
}
