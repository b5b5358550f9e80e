package translate

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
)

func https(name, hostname, secret string) string {
	return fmt.Sprintf("{name: %s, port: 443, protocol: HTTPS, hostname: %q, tls: {certificateRefs: [{name: %s}]}, %s}", name, hostname, secret, anyNamespace)
}

func TestListenersSayWhyTheyAreNotServed(t *testing.T) {
	r := newRig(t, plain, https("no-key", "x.com", "gone"),
		"{name: quic, port: 1, protocol: QUIC}", "{name: admin, port: 19000, protocol: HTTP}",
		"{name: one, port: 2, protocol: HTTP}", "{name: other, port: 2, protocol: TCP}", "{name: udp, port: 2, protocol: UDP}",
		"{name: kinds, port: 3, protocol: TCP, allowedRoutes: {kinds: [{kind: HTTPRoute}]}}")
	const conflict = "Accepted=False/ProtocolConflict Conflicted=True/ProtocolConflict"
	for name, want := range map[string]string{
		"http": "", "udp": "", "one": conflict, "other": conflict,
		"no-key": "ResolvedRefs=False/InvalidCertificateRef", "kinds": "ResolvedRefs=False/InvalidRouteKinds",
		"quic": "Accepted=False/UnsupportedProtocol", "admin": "Accepted=False/PortUnavailable",
	} {
		r.wantReasons("listener "+name, want)
	}
	r.wantReasons("Gateway infra/edge", "Accepted=True/ListenersNotValid ResolvedRefs=False/ListenersNotResolved")
	r.wantRoutes("http-80/*")
}

func TestAListenerSetCannotTakeAnOlderListenersPlace(t *testing.T) {
	r := newRig(t)
	r.gateway("allowedListeners: {namespaces: {from: All}}", https("own", "own.com", "tls"))
	set := func(name string, listeners ...string) {
		r.put("ListenerSet "+name, "spec: {parentRef: {namespace: infra, name: edge}, listeners: ["+strings.Join(listeners, ",")+"]}")
	}
	r.put("Secret b/tls", keyPair())
	set("b/older", https("first", "b.com", "tls"))
	set("a/newer", https("second", "b.com", "tls"), https("gateways", "own.com", "tls"),
		"{name: key, port: 443, protocol: HTTPS, hostname: a.com, tls: {certificateRefs: [{namespace: infra, name: tls}]}}")
	const lost = "Accepted=False/HostnameConflict ResolvedRefs=False/InvalidCertificateRef Conflicted=True/HostnameConflict"
	for name, want := range map[string]string{"own": "", "first": "", "second": lost, "gateways": lost, "key": "ResolvedRefs=False/RefNotPermitted"} {
		r.wantReasons("listener "+name, want)
	}
	if r.accepted(); r.overrides["Secret/infra/tls"] {
		t.Error("a ListenerSet without a grant has disabled the Gateway's own key")
	}
}

func TestAListenerWithoutAKeyDoesNotFallToAWiderOne(t *testing.T) {
	r := newRig(t, https("wide", "*.com", "tls"), https("narrow", "x.com", "gone"))
	r.route("HTTPRoute a/web", "hostnames: [x.com], rules: [{"+toWeb+"}]")
	r.wantRoutes("https-443-*.com/*.com")
	r.wantIn("port tcp-443", `"name":"norouteforx.com"`, `"domains":["x.com"]`, `"status":421`)
	r.wantReasons("listener wide", "OverlappingTLSConfig=True/OverlappingHostnames")
}

func TestClientsAreNotLetInForWantOfACA(t *testing.T) {
	r := newRig(t)
	r.gateway(`tls: {frontend: {default: {validation: {caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}}}}`, https("mutual", "x.com", "tls"))
	r.wantReasons("listener mutual", "Accepted=False/NoValidCACertificate ResolvedRefs=False/InvalidCACertificateRef")
	r.wantIn("port tcp-443", "!http_connection_manager")
	r.put("ConfigMap infra/ca", fmt.Sprintf("data: {ca.crt: %q}", Throwaway().Certificate))
	r.wantIn("port tcp-443", `"require_client_certificate":true`)
	r.accepted()
}

func TestTheOldestRouteGetsTheConnections(t *testing.T) {
	r := newRig(t, "{name: tls, port: 443, protocol: TLS, tls: {mode: Passthrough}, "+anyNamespace+"}", "{name: udp, port: 53, protocol: UDP, "+anyNamespace+"}")
	for _, namespace := range []string{"b", "a"} {
		r.route("TLSRoute "+namespace+"/x", "hostnames: [x.com], rules: [{"+toWeb+"}]")
		r.route("UDPRoute "+namespace+"/x", "rules: [{backendRefs: [{name: web, port: 53, weight: 7}, {name: gone, port: 53, weight: 3}]}]")
	}
	r.wantIn("port tcp-443", "b/web:80/tcp", "!a/web", "!transport_socket")
	r.wantIn("port udp-53", "b/web:53/udp", "!a/web", `"threshold":7,"modulo":10`)
	before := r.accepted()
	r.delete("TLSRoute b/x")
	r.delete("UDPRoute b/x")
	if differing := Differing(before, r.accepted()); len(differing) != 5 {
		t.Errorf("want the four routes and the Gateway to differ: %v", differing)
	}
}

func TestAGatewayIsOnlyForProxiesThatClaimItAndProveIt(t *testing.T) {
	r := newRig(t, plain, https("https", "x.com", "tls"))
	r.route("HTTPRoute a/web", "rules: [{"+toWeb+"}]")
	want := func(match string) {
		t.Helper()
		for name, d := range r.documents {
			if d.Match.String() != match {
				t.Errorf("%s is for %s, want %s", name, d.Match, match)
			}
		}
	}
	want("cluster=infra/edge identity=system:serviceaccount:infra:edge-xdspilot")
	r.put("ConfigMap infra/own", `data: {identities: "spiffe://x/a, spiffe://x/b"}`)
	r.gateway(`infrastructure: {parametersRef: {group: "", kind: ConfigMap, name: own}}`, plain)
	want("cluster=infra/edge identity=spiffe://x/a,spiffe://x/b")
}

func TestBadParametersAreNamedAndTakeNothingAway(t *testing.T) {
	for data, want := range map[string]string{
		`replica: "2"`: "replica: unknown key", `replicas: two`: "replicas: ", `serviceType: Balancer`: "none of LoadBalancer",
		`address: localhost`: "not an IP address", `pod: "{hostNetwork: true}"`: "only the parameters of a GatewayClass", `resources: "{limit: {}}"`: `unknown field "limit"`,
	} {
		r := newRig(t)
		r.put("ConfigMap infra/own", "data: {"+data+"}")
		r.gateway(`infrastructure: {parametersRef: {group: "", kind: ConfigMap, name: own}}`, plain)
		r.wantReasons("Gateway infra/edge", "Accepted=False/InvalidParameters")
		if g := r.outcomes[ParseID("Gateway infra/edge")].(*Gateway); !strings.Contains(g.Conditions[0].Message, want) || g.Parameters.Pod != nil {
			t.Errorf("%s: the message is %q, want %q", data, g.Conditions[0].Message, want)
		}
		r.wantRoutes("http-80/*")
	}
}

func TestEveryGatewayHasItsOwnValidWorkloadName(t *testing.T) {
	seen := map[string]bool{}
	for _, name := range []string{"a-b", "a.b", "1a", strings.Repeat("a", 253), strings.Repeat("a", 252)} {
		got := (&Gateway{Object: &Object{ID: ID{Name: name}}}).WorkloadName()
		if problems := validation.IsDNS1035Label(got); problems != nil || seen[got] {
			t.Errorf("%s gives %s: %v", name, got, problems)
		}
		seen[got] = true
	}
}
