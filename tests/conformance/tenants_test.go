//go:build linux

package conformance_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
)

const (
	bankHost   = "bank.example.com"
	badBackend = "500 Internal Server Error"
)

// tenants are two teams. The bank has a backend, a key and a Gateway that takes
// anybody's routes, and the other team asks for what is not its own.
type tenants struct {
	bank, other *team
	gateway     gateway
	ca          *harness.CA
	key         harness.Cert
}

func (s *site) testTenants(t *testing.T) {
	ts := &tenants{bank: s.newTeam(t, "bank"), other: s.newTeam(t, "other"), ca: harness.NewCA(t)}
	ts.bank.runBackends("vault", "spare")
	ts.other.runBackends("vault")
	ts.key = ts.ca.Issue(bankHost)
	ts.bank.putKey("key", ts.key)
	ts.gateway = ts.bank.runGateway(1, httpListener, httpsListener("{name: key}"))
	ts.bank.route(ts.gateway, "money", to("vault"))
	ts.gateway.await(t, "/money", "bank/vault")

	traffic := harness.StartTraffic(t, paced(echoed(harness.NewConnections("https://"+ts.gateway.address+"/money", ts.client()))))
	t.Run("a backend needs a grant", ts.testGrant)
	t.Run("like names lead to nothing of the other's", ts.testLikeNames)
	t.Run("a key needs a grant", ts.testKey)
	t.Run("invalid objects hold up nobody else", ts.testInvalidObjects)
	if report := traffic.Stop(); report.Failed > 0 || len(report.Backends) != 1 {
		t.Errorf("of the bank's own requests, %v, and these answered: %v", report, report.Backends)
	}
}

func (ts *tenants) client() *tls.Config {
	config := ts.ca.ClientConfig()
	config.ServerName = bankHost
	return config
}

const grant = `spec: {from: [{group: gateway.networking.k8s.io, kind: %s, namespace: other}], to: [{group: "", kind: %s}]}`

func (ts *tenants) testGrant(t *testing.T) {
	bank, other, g := ts.bank.in(t), ts.other.in(t), ts.gateway
	other.route(g, "borrow", "backendRefs: [{namespace: bank, name: vault, port: 80}]")
	other.apply("ReferenceGrant", "own", grant, "HTTPRoute", "Service") // only the owner's counts
	other.awaitRoute("borrow", "ResolvedRefs", "RefNotPermitted")
	g.await(t, "/borrow", badBackend)

	bank.apply("ReferenceGrant", "lend", grant, "HTTPRoute", "Service")
	g.await(t, "/borrow", "bank/vault")
	bank.delete("ReferenceGrant", "lend")
	g.await(t, "/borrow", badBackend)

	other.route(g, "copy", to("vault")+`, filters: [{type: RequestMirror, requestMirror: {backendRef: {namespace: bank, name: vault, port: 80}}}]`)
	other.awaitRoute("copy", "ResolvedRefs", "RefNotPermitted")
}

func (ts *tenants) testLikeNames(t *testing.T) {
	other, g := ts.other.in(t), ts.gateway
	// The same name and path as the bank's route, which is older, and a Service of the same name.
	other.route(g, "money", to("vault"))
	other.awaitRoute("money", rolledOut, "RolledOut")
	other.apply("Service", "alias", `spec: {type: ExternalName, externalName: vault.bank.svc.cluster.local, ports: [{port: 80}]}`)
	other.route(g, "alias", to("alias"))
	// This would break the bank's plain HTTP, if it applied to the bank's Service.
	other.apply("ConfigMap", "ca", `data: {ca.crt: %q}`, ts.ca.CertPEM)
	other.apply("BackendTLSPolicy", "vault", `spec: {targetRefs: [{group: "", kind: Service, name: vault}],
		validation: {hostname: %s, caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}}`, bankHost)
	other.route(g, "own", to("vault"))
	harness.Until(t, "the policy to apply to the team's own Service", func() bool {
		return strings.HasPrefix(answer(t.Context(), "http://"+g.address+"/own"), "503")
	})
	other.delete("BackendTLSPolicy", "vault")
	g.await(t, "/own", "other/vault")
	g.await(t, "/alias", badBackend)
}

func (ts *tenants) testKey(t *testing.T) {
	bank, other := ts.bank.in(t), ts.other.in(t)
	g := other.runGateway(1, httpListener, httpsListener("{namespace: bank, name: key}"))
	awaitRefusal := func() {
		t.Helper()
		harness.Eventually(t, "the listener to be refused the key", func() error {
			var object gatewayv1.Gateway
			other.read("web", &object)
			return requireCondition(&object, object.Status.Listeners[1].Conditions, "ResolvedRefs", "RefNotPermitted")
		})
		harness.Until(t, "handshakes to fail", func() bool {
			conn, err := tls.Dial("tcp", g.envoys[0]+":443", ts.client())
			return err != nil || conn.Close() != nil
		})
	}
	awaitRefusal()

	// Whoever runs a Gateway can get its Envoys' token, and say that they are another's.
	for _, proxy := range []struct {
		team    *team
		gateway string
		want    bool
	}{{bank, "bank/web", true}, {other, "bank/web", false}, {other, "other/web", false}} {
		got := ts.getsKey(proxy.team.connectAs(proxy.gateway), "Secret/bank/key", "Secret/bank/key/from/Gateway/other")
		if got != proxy.want {
			t.Errorf("an Envoy of %s that claims to be of %s gets the key: %t", proxy.team.name, proxy.gateway, got)
		}
	}

	bank.apply("ReferenceGrant", "lend", grant, "Gateway", "Secret")
	g.awaitCertificate(t, ts.client(), ts.key)
	bank.delete("ReferenceGrant", "lend")
	awaitRefusal()
}

// connectAs opens an xDS stream with the token of the team's Envoys, as one of a given Gateway.
func (tm *team) connectAs(gateway string) *harness.XDSClient {
	tm.t.Helper()
	var server corev1.Service
	var ca corev1.ConfigMap
	tm.Get(tm.t, "/api/v1/namespaces/xdspilot/services/xdspilot", &server)
	tm.Get(tm.t, "/api/v1/namespaces/xdspilot/configmaps/xdspilot-ca", &ca)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca.Data["ca.crt"]))
	token := tm.Token(tm.t, tm.name, "web-xdspilot", "xdspilot")
	return harness.ConnectXDS(tm.t, server.Spec.ClusterIP+":15010", &corev3.Node{Id: tm.name + " as " + gateway, Cluster: gateway},
		grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, "xdspilot.xdspilot.svc")),
		grpc.WithPerRPCCredentials(bearer(token)))
}

// getsKey reports whether a stream is sent the bank's key under one of the names.
// A request for nothing that it may have is not answered, so later ones mark the end.
func (ts *tenants) getsKey(stream *harness.XDSClient, names ...string) (got bool) {
	stream.Subscribe(discovery.Secret.URL(), names...)
	for _, later := range []string{discovery.Cluster.URL(), discovery.Listener.URL()} {
		stream.Subscribe(later)
		for answered := false; !answered; {
			response := stream.Recv()
			stream.Ack(response)
			for _, resource := range response.GetResources() {
				got = got || strings.Contains(string(resource.GetValue()), ts.key.KeyPEM)
			}
			answered = response.GetTypeUrl() == later
		}
	}
	return got
}

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

func (bearer) RequireTransportSecurity() bool { return true }

func (ts *tenants) testInvalidObjects(t *testing.T) {
	bank, other, g := ts.bank.in(t), ts.other.in(t), ts.gateway
	// The API server admits all of these.
	header := `filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: %s, value: %q}]}}], ` + to("vault")
	for i, invalid := range []struct{ what, rule string }{
		{"a pattern that does not parse", `matches: [{path: {type: RegularExpression, value: "/(["}}], ` + to("vault")},
		{"a pattern that is too large for Envoy", `matches: [{path: {type: RegularExpression, value: "/(\\pL{1,30}x){1,30}"}}], ` + to("vault")},
		{"a header that Envoy will not set", `matches: [{path: {value: /h}}], ` + fmt.Sprintf(header, "host", "elsewhere")},
		{"a header that looks like a format", `matches: [{path: {value: /f}}], ` + fmt.Sprintf(header, "x-share", "100%NO_SUCH%(")},
		{"a filter that does not exist", `matches: [{path: {value: /e}}], filters: [{type: ExtensionRef, extensionRef: {group: example.com, kind: None, name: none}}]`},
		{"a missing Service", `matches: [{path: {value: /m}}], ` + to("missing")},
		{"weights that are all zero", `matches: [{path: {value: /z}}], backendRefs: [{name: vault, port: 80, weight: 0}]`},
		{"a line break in a redirect", `matches: [{path: {value: /r}}], filters: [{type: RequestRedirect, requestRedirect: {path: {type: ReplaceFullPath, replaceFullPath: "/a\nb"}}}]`},
	} {
		t.Log(invalid.what)
		name := fmt.Sprint("invalid-", i)
		other.apply("HTTPRoute", name, `spec: {parentRefs: [%s], rules: [{%s}]}`, g.ref, invalid.rule)
		harness.Until(t, "the route to get a status", func() bool {
			var route gatewayv1.HTTPRoute
			other.read(name, &route)
			return len(route.Status.Parents) > 0
		})
		bank.route(g, fmt.Sprint("after-", i), to("spare"))
		g.await(t, fmt.Sprint("/after-", i), "bank/spare")
	}
	other.awaitRoute("invalid-0", "Accepted", "UnsupportedValue")

	t.Log("a listener whose key does not fit its certificate")
	mismatched := ts.ca.Issue("other.example.com")
	mismatched.KeyPEM = ts.ca.Issue("other.example.com").KeyPEM
	other.putKey("broken", mismatched)
	other.apply("ListenerSet", "broken", `spec: {parentRef: %s, listeners: [
		{name: https, port: 443, protocol: HTTPS, hostname: other.example.com, tls: {certificateRefs: [{name: broken}]}}]}`, g.ref)
	harness.Eventually(t, "the listener to be refused", func() error {
		var set gatewayv1.ListenerSet
		if other.read("broken", &set); len(set.Status.Listeners) == 0 {
			return errors.New("it has no status")
		}
		return requireCondition(&set, set.Status.Listeners[0].Conditions, "ResolvedRefs", "InvalidCertificateRef")
	})
	rotated := ts.ca.Issue(bankHost)
	bank.putKey("key", rotated)
	g.awaitCertificate(t, ts.client(), rotated)
	bank.route(g, "last", to("spare"))
	g.await(t, "/last", "bank/spare")
	bank.awaitRoute("last", rolledOut, "RolledOut")
}
