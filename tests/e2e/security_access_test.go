package e2e_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func onOtherHost(t *testing.T) string {
	return net.JoinHostPort(otherHost, fmt.Sprint(harness.Port(t)))
}

// postsOfReaders are what pilot wait and pilot diff send. None changes what is served.
var postsOfReaders = []string{"POST /api/v1/reload", "POST /api/v1/preview", "POST /api/v1/settle", "POST /api/v1/replicas/{name}/{route}"}

// rightFor says what a route must need, without regard to what it declares.
func rightFor(route string) string {
	switch {
	case slices.Contains([]string{"GET /ready", "GET /healthz", "GET /metrics", "GET /", "GET /assets/"}, route):
		return "open"
	case strings.Contains(route, "/v3/discovery:"):
		return "proxy"
	case strings.HasPrefix(route, "GET ") || slices.Contains(postsOfReaders, route):
		return "read"
	}
	return "change"
}

// Package auth has the same table for every gRPC method.
func TestEveryRouteAgainstEveryCallerFromAnotherHost(t *testing.T) {
	t.Parallel()
	if !harness.InNamespace(t, otherHostPrefix) {
		return
	}
	const token = "a-token-that-may-read"
	tokenFile := filepath.Join(t.TempDir(), "tokens")
	harness.WriteFile(t, tokenFile, token)
	s := newSecuredPilot(t, "--allow-proxy", edgeIdentity, "--allow-read", "*.ops.example.test", "--allow-change", "admin.example.test", "--read-token-file", tokenFile)
	s.Args = append(s.Args, "--tls-client-ca", s.ca.CertFile)
	s.XDSAddr, s.HTTPAddr = onOtherHost(t), onOtherHost(t)
	s.write("main.yaml", conf.File(conf.Cluster("a")))
	s.Start()
	s.AwaitReady()

	presenting := func(cert harness.Cert) httpCaller {
		config := s.ca.ClientConfig()
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert.TLS, nil }
		return httpCaller{tls: config}
	}
	routes := append(declaredRoutes(t), "POST /v3/discovery:clusters", "POST /v3/discovery:secrets")
	for name, tc := range map[string]struct {
		caller    httpCaller
		rights    string
		otherwise int
	}{
		"none":               {httpCaller{}, "open", http.StatusUnauthorized},
		"none, by TLS":       {httpCaller{tls: s.ca.ClientConfig()}, "open", http.StatusUnauthorized},
		"wrong CA":           {presenting(harness.NewCA(t).Issue("admin.example.test")), "", 0},
		"expired":            {presenting(s.ca.IssueUntil(time.Now().Add(-time.Minute), "admin.example.test")), "", 0},
		"wrong identity":     {presenting(s.ca.Issue("stranger.example.test")), "open", http.StatusForbidden},
		"proxy":              {presenting(s.ca.Issue(edgeIdentity)), "open proxy", http.StatusForbidden},
		"reader":             {presenting(s.ca.Issue("a.ops.example.test")), "open read", http.StatusForbidden},
		"changer":            {presenting(s.ca.Issue("admin.example.test")), "open read change", http.StatusForbidden},
		"token":              {httpCaller{s.ca.ClientConfig(), token}, "open read", http.StatusForbidden},
		"token in plaintext": {httpCaller{token: token}, "open", http.StatusUnauthorized},
	} {
		for _, route := range routes {
			allowed := strings.Contains(tc.rights, rightFor(route))
			if allowed && (strings.HasSuffix(route, "/profile") || strings.HasSuffix(route, "/trace")) {
				continue // they would record for seconds
			}
			code, body := tc.caller.call(t, s.HTTPAddr, route, "{}")
			refused := code == 0 || code == http.StatusUnauthorized || code == http.StatusForbidden
			if allowed == refused || refused && code != tc.otherwise {
				t.Errorf("%s, %s: got %d %.200s", name, route, code, body)
			}
		}
	}
	if seriesValue(s.Pilot, `pilot_auth_failures_total{reason="forbidden"}`) == 0 {
		t.Error("no refusal was counted")
	}

	admin := s.ca.Issue("admin.example.test")
	s.Run("status", "--tls-ca", s.ca.CertFile, "--token-file", tokenFile).OK(t)
	s.Run("status", "--tls-ca", s.ca.CertFile, "--tls-cert", admin.CertFile, "--tls-key", admin.KeyFile).OK(t)
	if r := s.Run("approve", "--tls-ca", s.ca.CertFile, "--token-file", tokenFile); r.Code == 0 || !strings.Contains(r.Stderr, "--change-token-file") {
		t.Errorf("a reader's approval gave %+v", r)
	}
}

// keysIn names the certificates whose private keys a response holds.
func keysIn(response *discoveryv3.DiscoveryResponse, certs map[string]harness.Cert) (names []string) {
	for name, cert := range certs {
		for _, resource := range response.GetResources() {
			if strings.Contains(string(resource.GetValue()), cert.KeyPEM) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return names
}

// keysSentTo asks for secrets and for all clusters, and names the keys in them.
func keysSentTo(client *harness.XDSClient, certs map[string]harness.Cert, secrets ...string) []string {
	client.Subscribe(discovery.Secret.URL(), secrets...)
	// A withheld secret gets no answer. But requests are handled in order, so any
	// answer is in before the second one for clusters.
	var inSecrets, inClusters []string
	for _, names := range [][]string{nil, {"*", "plain"}} {
		client.Subscribe(discovery.Cluster.URL(), names...)
		response := client.Recv()
		for ; response.GetTypeUrl() != discovery.Cluster.URL(); response = client.Recv() {
			inSecrets = append(inSecrets, keysIn(response, certs)...)
		}
		inClusters = keysIn(response, certs)
		client.Ack(response)
	}
	return append(inSecrets, inClusters...)
}

func inlineKey(cert harness.Cert) string {
	return "transport_socket: {name: tls, typed_config: " + conf.Typed("extensions.transport_sockets.tls.v3.UpstreamTlsContext", fmt.Sprintf(
		"common_tls_context: {tls_certificates: [{certificate_chain: {inline_string: %q}, private_key: {inline_string: %q}}]}", cert.CertPEM, cert.KeyPEM)) + "}"
}

func TestOnlyAVerifiedIdentityUnlocksASecret(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	certs := map[string]harness.Cert{"own": ca.Issue("a"), "claimed": ca.Issue("b"), "shared": ca.Issue("c"), "inline": ca.Issue("d")}
	s := startMutualTLSPilot(t,
		conf.File(conf.Secret("shared", certs["shared"]), conf.Cluster("inline", inlineKey(certs["inline"])), conf.Cluster("plain"))+
			envoyConfigFor("own", "identity: ["+edgeIdentity+"]", conf.Secret("own", certs["own"]))+
			envoyConfigFor("claimed", "cluster: [edge]", conf.Secret("claimed", certs["claimed"])),
		"--secrets-to", "*.trusted.example.test")

	// All claim the same node, and each follows one who got more, so that anything
	// cached for the one before would show.
	node := &corev3.Node{Id: edgeIdentity, Cluster: "edge"}
	for _, tc := range [][2]string{
		{"a.trusted.example.test", "[claimed shared inline]"},
		{edgeIdentity, "[own]"},
		{"stranger.example.test", "[]"},
	} {
		identity, want := tc[0], tc[1]
		client := harness.ConnectXDS(t, s.XDSAddr, node, s.as(identity))
		if got := fmt.Sprint(keysSentTo(client, certs, "own", "claimed", "shared")); got != want {
			t.Errorf("%s got the keys %s, want %s", identity, got, want)
		}

		code, body := httpCaller{tls: s.ca.ClientConfig(s.ca.Issue(identity))}.call(t, s.HTTPAddr, "POST /v3/discovery:secrets",
			fmt.Sprintf(`{"node": {"id": %q, "cluster": "edge"}, "resource_names": ["own", "claimed", "shared"]}`, edgeIdentity))
		for _, name := range []string{"own", "claimed", "shared"} {
			if code >= http.StatusBadRequest || strings.Contains(body, keyLine(certs[name])) != strings.Contains(want, name) {
				t.Errorf("%s, by REST, for %s: got %d %.200s", identity, name, code, body)
			}
		}
	}
	if shown := s.Run("status", edgeIdentity).OK(t); !strings.Contains(shown, "--secrets-to") || !strings.Contains(shown, "inline") {
		t.Errorf("status does not say what is withheld, and why:\n%s", shown)
	}
}

func TestASecretThatWouldReachNobodyIsHeld(t *testing.T) {
	t.Parallel()
	s := startMutualTLSPilot(t, conf.File(conf.Cluster("a")))
	client := harness.ConnectXDS(t, s.XDSAddr, &corev3.Node{Id: "edge"}, s.as(edgeIdentity))
	before := client.Fetch(discovery.Cluster.URL())
	s.write("main.yaml", conf.File(conf.Cluster("a", inlineKey(s.ca.Issue("a")))))
	s.AwaitLog("held", "main.yaml:2", "no proxy is allowed")
	after := harness.ConnectXDS(t, s.XDSAddr, &corev3.Node{Id: "edge"}, s.as(edgeIdentity)).Fetch(discovery.Cluster.URL())
	if len(after.GetResources()) != 1 || after.GetVersionInfo() != before.GetVersionInfo() {
		t.Errorf("the clusters went from %v to %v", before, after)
	}
}

func TestAnOpenAddressMustBeAskedFor(t *testing.T) {
	t.Parallel()
	if !harness.InNamespace(t, otherHostPrefix) {
		return
	}
	dir, certs := t.TempDir(), map[string]harness.Cert{"inline": harness.NewCA(t).Issue("a")}
	harness.WriteFile(t, filepath.Join(dir, "main.yaml"), conf.File(conf.Cluster("plain")))
	start := func(args ...string) *harness.Pilot {
		p := harness.NewPilot(t, append(args, "--config", dir)...)
		p.XDSAddr, p.HTTPAddr = onOtherHost(t), onOtherHost(t)
		p.Start()
		return p
	}
	if p := start(); p.Wait() == 0 || !strings.Contains(p.Logs(), "--insecure") || !strings.Contains(p.Logs(), "--tls-client-ca") {
		t.Errorf("without authentication, the server said:\n%s", p.Logs())
	}

	withheld, open := start("--insecure"), start("--insecure", "--insecure-secrets")
	withheld.AwaitReady()
	open.AwaitReady()
	harness.WriteFile(t, filepath.Join(dir, "key.yaml"), conf.File(conf.Cluster("inline", inlineKey(certs["inline"]))))
	withheld.AwaitLog("held", "key.yaml")
	open.AwaitLog("accepted", "key.yaml")
	for p, want := range map[*harness.Pilot]string{withheld: "[]", open: "[inline]"} {
		clusters := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "anyone"}).Fetch(discovery.Cluster.URL())
		if got := fmt.Sprint(keysIn(clusters, certs)); got != want || len(clusters.GetResources()) == 0 {
			t.Errorf("with %v, a proxy got the keys %s, want %s", p.Args, got, want)
		}
		_, err := statusv3.NewClientStatusDiscoveryServiceClient(harness.Dial(t, p.XDSAddr)).FetchClientStatus(t.Context(), &statusv3.ClientStatusRequest{})
		if code, _ := (httpCaller{}).call(t, p.HTTPAddr, "GET /debug/configz", ""); code != http.StatusUnauthorized || status.Code(err) != codes.Unauthenticated {
			t.Errorf("with %v, another host got %d from a dump, and %v from CSDS", p.Args, code, err)
		}
	}
}
