package auth

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	edge        = "spiffe://example.test/edge"
	shortLife   = 5 * time.Second
	readToken   = "token-that-may-only-read"
	changeToken = "token-that-may-also-change"
	adsMethod   = "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources"
)

func tempFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	harness.WriteFile(t, path, content)
	return path
}

func mutualTLS(ca *harness.CA) Options {
	cert := ca.Issue("127.0.0.1")
	return Options{CertFile: cert.CertFile, KeyFile: cert.KeyFile, ClientCAFile: ca.CertFile}
}

// checkAccess tries every method and route. The outcome is given by one letter
// each for discovery, reading and changing: y for yes, u for unauthenticated, f
// for forbidden, and - for no connection.
func checkAccess(t *testing.T, s *server, c caller, identity, overGRPC, overHTTP string) {
	t.Helper()
	grpcCode := map[byte]codes.Code{'y': codes.AlreadyExists, 'u': codes.Unauthenticated, 'f': codes.PermissionDenied, '-': codes.Unavailable}
	conn := harness.Dial(t, s.xds, c.dialOption())
	methods := s.methods()
	if len(methods) < 25 {
		t.Fatalf("the server lists only %v", methods)
	}
	for _, method := range methods {
		want, wantIdentity := overGRPC[0], identity
		switch {
		case want == '-':
		case strings.HasPrefix(method, "/grpc.health.v1.Health/"):
			want, wantIdentity = 'y', ""
		case strings.Contains(method, "ClientStatus") || strings.Contains(method, "future"):
			want = overGRPC[1]
		case strings.Contains(method, "Reflection") && overGRPC[1] == 'y':
			want = 'y'
		}
		if got := s.call(conn, c, method); got.Code() != grpcCode[want] || want == 'y' && got.Message() != wantIdentity {
			t.Errorf("%s: got %v, want %c", method, got, want)
		}
	}
	httpCode := map[byte]int{'y': http.StatusOK, 'u': http.StatusUnauthorized, 'f': http.StatusForbidden, '-': 0}
	for i, path := range []string{"/discovery", "/read", "/change"} {
		if code, body := s.post(c, path); code != httpCode[overHTTP[i]] || code == http.StatusOK && body != identity {
			t.Errorf("%s: got %d %s, want %c", path, code, body, overHTTP[i])
		}
	}
}

func TestEveryMethodAndRouteAgainstEveryCaller(t *testing.T) {
	ca, cluster := harness.NewCA(t), newFakeCluster(t)
	core, logs := observer.New(zap.DebugLevel)
	opts := mutualTLS(ca)
	opts.Log = zap.New(core)
	opts.Tokens = cluster.checker(memoryStore{})
	opts.Proxies = func(identity string) bool { return identity == edge || identity == account }
	opts.Readers, opts.Changers = is("viewer.example.test"), is("spiffe://example.test/admin")
	opts.ReadTokenFile, opts.ChangeTokenFile = tempFile(t, "# the dashboard\n"+readToken+"\n"), tempFile(t, changeToken)
	remote, local := serve(t, opts, true, true), serve(t, opts, false, true)

	cert := func(names ...string) caller { return presenting(ca, ca.Issue(names...)) }
	token := func(token string) caller { return caller{ca.ClientConfig(), token} }
	for _, tc := range []struct {
		name             string
		caller           caller
		identity, access string
	}{
		{"wrong CA", presenting(ca, harness.NewCA(t).Issue(edge)), "", "---"},
		{"expired certificate", presenting(ca, ca.IssueUntil(time.Now().Add(-time.Minute), edge)), "", "---"},
		{"certificate without a name", cert(), "", "uuu"},
		{"certificate with two SPIFFE ids", cert(edge, "spiffe://example.test/admin"), "", "uuu"},
		{"DNS name that poses as an account", cert(account), "", "uuu"},
		{"wrong identity", cert("spiffe://example.test/other", "viewer.example.test"), "", "fff"},
		{"proxy", cert(edge), edge, "yff"},
		{"reader", cert("Viewer.example.test"), "viewer.example.test", "fyf"},
		{"changer", cert("spiffe://example.test/admin"), "spiffe://example.test/admin", "fyy"},
		{"read token", token(readToken), "", "fyf"},
		{"change token", token(changeToken), "", "fyy"},
		{"unknown token", token("token-that-nobody-issued"), "", "uuu"},
		{"bad token beside a good certificate", caller{cert(edge).tls, "token-that-nobody-issued"}, "", "uuu"},
		{"account", token(cluster.token(account, audience, time.Hour)), account, "yff"},
		{"wrong account", token(cluster.token(account+"2", audience, time.Hour)), "", "fff"},
		{"wrong audience", token(cluster.token(account, "other", time.Hour)), "", "uuu"},
		{"expired token", token(cluster.token(account, audience, -time.Minute)), "", "uuu"},
		{"token of another cluster", token(newFakeCluster(t).token(account, audience, time.Hour)), "", "uuu"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			checkAccess(t, remote, tc.caller, tc.identity, tc.access, tc.access)
			checkAccess(t, local, tc.caller, tc.identity, tc.access, tc.access)
		})
	}
	t.Run("none", func(t *testing.T) {
		checkAccess(t, remote, token(""), "", "uuu", "uuu")
		checkAccess(t, local, token(""), "", "uuu", "uyy")
	})
	t.Run("plaintext", func(t *testing.T) {
		checkAccess(t, remote, caller{token: changeToken}, "", "---", "uuu")
		checkAccess(t, local, caller{}, "", "---", "uyy")
	})
	if logged := fmt.Sprint(logs.All()); !strings.Contains(logged, "refused a caller") || strings.Contains(logged, "token-that") || strings.Contains(logged, "eyJ") {
		t.Errorf("the log lacks refusals, or holds a token: %s", logged)
	}
}

func TestAccessWithoutAuthentication(t *testing.T) {
	checkAccess(t, serve(t, Options{}, false, true), caller{}, "", "yyy", "yyy")

	open := Options{XDSAddr: ":0", HTTPAddr: ":0", Insecure: true, ReadTokenFile: tempFile(t, readToken)}
	s := serve(t, open, true, true)
	checkAccess(t, s, caller{}, "", "yuu", "yuu")
	checkAccess(t, s, caller{token: readToken}, "", "yyf", "yyf")

	// Secrets are open while xDS is on loopback, so REST must not be a way round.
	open.XDSAddr = "127.0.0.1:0"
	if code, body := serve(t, open, true, true).post(caller{}, "/discovery"); code != http.StatusForbidden {
		t.Errorf("REST from another host gave %d %s", code, body)
	}
}

func TestAWebPageCannotDriveALocalServer(t *testing.T) {
	s := serve(t, Options{}, false, true)
	for _, tc := range []struct {
		headers []string
		want    string // for the page, reading, changing and discovery
	}{
		{nil, "200 200 200 200"},
		{[]string{"Host: localhost:15014", "Origin: http://localhost:15014", "Sec-Fetch-Site: same-origin"}, "200 200 200 403"},
		{[]string{"Host: [::1]:15014", "Origin: http://[::1]:15014"}, "200 200 200 403"},
		{[]string{"Origin: https://site.example"}, "200 403 403 403"},
		{[]string{"Origin: null"}, "200 403 403 403"},
		{[]string{"Host: localhost:15014", "Origin: http://localhost:3000"}, "200 403 403 403"},
		{[]string{"Sec-Fetch-Site: cross-site"}, "200 403 403 403"},
		{[]string{"Host: rebound.example:15014", "Origin: http://rebound.example:15014", "Sec-Fetch-Site: same-origin"}, "403 403 403 403"},
		{[]string{"Host: localhost.rebound.example"}, "403 403 403 200"},
		{[]string{"Host: xds_cluster", "X-Forwarded-For: 192.0.2.1"}, "200 401 401 200"},
		{[]string{"x-forwarded-port: 443"}, "200 401 401 200"},
	} {
		var got []string
		for _, path := range []string{"/page", "/read", "/change", "/discovery"} {
			code, _ := s.post(caller{}, path, tc.headers...)
			got = append(got, fmt.Sprint(code))
		}
		if strings.Join(got, " ") != tc.want {
			t.Errorf("%q: got %v, want %s", tc.headers, got, tc.want)
		}
	}
}

func TestOptionsLeaveNothingOpenByAccident(t *testing.T) {
	full := mutualTLS(harness.NewCA(t))
	withTLS := func(o *Options) { o.CertFile, o.KeyFile = full.CertFile, full.KeyFile }
	withCA := func(o *Options) { o.ClientCAFile = full.ClientCAFile }
	withTokens := func(o *Options) { o.Tokens = &Tokens{} }
	insecure := func(o *Options) { o.Insecure = true }
	secrets := func(o *Options) { o.InsecureSecrets = true }
	type with = []func(*Options)
	const local, all = "127.0.0.1:1", "0.0.0.0:1"
	for _, tc := range []struct {
		xds, http string
		with      with
		want      string
	}{
		{local, "[::1]:1", nil, "secrets open"},
		{"unix:/run/xds", "localhost:1", nil, "secrets open"},
		{local, local, with{withTLS}, "secrets open"},
		{local, local, with{withTokens}, "secrets closed"},
		{all, local, nil, "--tls-client-ca FILE"},
		{":1", local, nil, "--insecure"},
		{"[::]:1", local, with{withTLS}, "--xds-addr [::]:1 can be reached"},
		{all, local, with{withTokens}, "needs TLS"},
		{local, all, nil, "--http-addr 0.0.0.0:1 can be reached"},
		{all, all, with{withTLS, withCA}, "secrets closed"},
		{all, all, with{withTLS, withTokens}, "secrets closed"},
		{all, all, with{insecure}, "secrets closed"},
		{all, all, with{insecure, secrets}, "secrets open"},
		{all, all, with{secrets}, "needs --insecure"},
		{all, all, with{insecure, secrets, withTokens}, "--secrets-to"},
		{local, local, with{withCA}, "needs --tls-cert"},
		{local, local, with{withTLS, func(o *Options) { o.KeyFile = "" }}, "go together"},
		{local, local, with{withTLS, func(o *Options) { o.ClientCAFile = full.KeyFile }}, "holds no PEM certificate"},
		{local, local, with{func(o *Options) { o.Proxies = is(edge) }}, "need --tls-client-ca"},
		{local, local, with{func(o *Options) { o.ReadTokenFile = tempFile(t, "\nshort") }}, "file:2: a token needs"},
		{"15010", local, nil, "want host:port"},
		{"unix:@abstract", local, nil, "needs the path of a file"},
	} {
		opts := Options{XDSAddr: tc.xds, HTTPAddr: tc.http}
		for _, apply := range tc.with {
			apply(&opts)
		}
		got := "secrets closed"
		if g, err := New(opts); err != nil {
			got = err.Error()
		} else if g.SecretsOpen() {
			got = "secrets open"
		}
		if !strings.Contains(got, tc.want) {
			t.Errorf("%+v: got %q, want %q", opts, got, tc.want)
		}
	}
}

func TestFilesAreReloaded(t *testing.T) {
	oldCA, newCA := harness.NewCA(t), harness.NewCA(t)
	opts := mutualTLS(oldCA)
	opts.ReadTokenFile = tempFile(t, readToken)
	s := serve(t, opts, true, true)
	check := func(step string, c caller, path string, want int) {
		t.Helper()
		if code, body := s.post(c, path); code != want {
			t.Errorf("%s: got %d %s, want %d", step, code, body, want)
		}
	}
	next := newCA.Issue("127.0.0.1")
	harness.WriteFile(t, opts.KeyFile, next.KeyPEM)
	check("a key without its certificate", presenting(oldCA, oldCA.Issue(edge)), "/discovery", 200)
	harness.WriteFile(t, opts.CertFile, next.CertPEM)
	check("the whole pair", presenting(newCA, oldCA.Issue(edge)), "/discovery", 200)
	must(t, os.Remove(opts.ClientCAFile))
	check("no CA file", presenting(newCA, oldCA.Issue(edge)), "/discovery", 200)
	harness.WriteFile(t, opts.ClientCAFile, newCA.CertPEM)
	check("a client of the old CA", presenting(newCA, oldCA.Issue(edge)), "/discovery", 0)
	checkAccess(t, s, presenting(newCA, newCA.Issue(edge)), edge, "yff", "yff")

	check("a token", caller{newCA.ClientConfig(), readToken}, "/read", 200)
	harness.WriteFile(t, opts.ReadTokenFile, "")
	check("a revoked token", caller{newCA.ClientConfig(), readToken}, "/read", 401)
}

func TestEachLossOfAFileIsLoggedOnce(t *testing.T) {
	core, logs := observer.New(zap.WarnLevel)
	path := tempFile(t, readToken)
	tokens, err := loadTokenSet(path, zap.New(core))
	must(t, err)
	for losses := 1; losses <= 2; losses++ {
		must(t, os.Rename(path, path+".away"))
		tokens.get()
		tokens.get()
		must(t, os.Rename(path+".away", path))
		tokens.get()
		if logs.Len() != losses {
			t.Errorf("%d warnings after %d losses", logs.Len(), losses)
		}
	}
}

func TestAStreamEndsWithItsCertificate(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	s := serve(t, mutualTLS(ca), false, false)
	c := presenting(ca, ca.IssueUntil(time.Now().Add(shortLife), edge))
	client := harness.ConnectXDS(t, s.xds, nil, c.dialOption())
	client.Fetch(discovery.Cluster.URL())
	if _, err := client.Stream.Recv(); status.Code(err) != codes.Unauthenticated || !strings.Contains(err.Error(), "expired") {
		t.Errorf("the stream ended with %v", err)
	}
}

func TestAnExpiredCertificateLosesItsConnection(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	s := serve(t, mutualTLS(ca), false, true)
	c := presenting(ca, ca.IssueUntil(time.Now().Add(shortLife), edge))
	conn := harness.Dial(t, s.xds, c.dialOption(), grpc.WithIdleTimeout(0))
	if got := s.call(conn, c, adsMethod); got.Message() != edge {
		t.Fatalf("got %v", got)
	}
	harness.Until(t, "the connection to close", func() bool { return conn.GetState() != connectivity.Ready })
}

func TestASilentClientDelaysNoOther(t *testing.T) {
	ca := harness.NewCA(t)
	s := serve(t, mutualTLS(ca), false, true)
	silent, err := net.Dial("tcp", s.web)
	must(t, err)
	defer silent.Close()
	if code, body := s.post(caller{}, "/read"); code != http.StatusOK {
		t.Errorf("got %d %s", code, body)
	}
	// Had the server waited for the first, it would have hung up on it by now.
	_, err = fmt.Fprint(silent, "GET /page HTTP/1.0\r\nHost: localhost\r\n\r\n")
	must(t, err)
	_, err = silent.Read(make([]byte, 1))
	must(t, err)
}

func TestUnixSockets(t *testing.T) {
	t.Chdir(t.TempDir()) // the path of a socket must be short
	first, err := Listen("unix:socket")
	must(t, err)
	if info, err := os.Stat("socket"); err != nil || info.Mode().Perm() != 0o660 {
		t.Errorf("the socket is %v, %v", info, err)
	}
	if _, err := Listen("unix:socket"); err == nil {
		t.Fatal("a socket in use was taken over")
	}
	first.(*net.UnixListener).SetUnlinkOnClose(false) // as after kill -9
	must(t, first.Close())
	second, err := Listen("unix:socket")
	must(t, err)
	must(t, second.Close())

	must(t, os.WriteFile("file", []byte("precious"), 0o600))
	if _, err := Listen("unix:file"); err == nil || harness.ReadFile(t, "file") != "precious" {
		t.Error("a file was replaced by a socket")
	}
}
