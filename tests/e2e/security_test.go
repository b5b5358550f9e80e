package e2e_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// What the tests of security share.

const (
	edgeIdentity = "spiffe://example.test/edge"
	// In a test's own network namespace, a connection to otherHost comes from it
	// too, so the server takes it for one from another machine.
	otherHostPrefix = "10.99.0.0/24"
	otherHost       = "10.99.0.1"
)

// A securedPilot is a server with a certificate, which serves a directory.
type securedPilot struct {
	*harness.Pilot
	t    *testing.T
	dir  string
	ca   *harness.CA
	cert harness.Cert
}

// newSecuredPilot does not start the server.
func newSecuredPilot(t *testing.T, args ...string) *securedPilot {
	s := &securedPilot{t: t, dir: t.TempDir(), ca: harness.NewCA(t)}
	s.cert = s.ca.Issue("127.0.0.1", "localhost", otherHost)
	s.Pilot = harness.NewPilot(t, append(args, "--config", s.dir, "--tls-cert", s.cert.CertFile, "--tls-key", s.cert.KeyFile)...)
	return s
}

// startMutualTLSPilot starts a server whose main.yaml has the given content.
func startMutualTLSPilot(t *testing.T, content string, args ...string) *securedPilot {
	s := newSecuredPilot(t, args...)
	s.Args = append(s.Args, "--tls-client-ca", s.ca.CertFile)
	s.write("main.yaml", content)
	s.Start()
	s.AwaitReady()
	return s
}

func (s *securedPilot) write(name, content string) {
	harness.WriteFile(s.t, filepath.Join(s.dir, name), content)
}

func (s *securedPilot) as(identity string) grpc.DialOption {
	return grpc.WithTransportCredentials(credentials.NewTLS(s.ca.ClientConfig(s.ca.Issue(identity))))
}

// bootstrap returns what "pilot bootstrap" prints for a client of this server.
func (s *securedPilot) bootstrap(args ...string) string {
	s.t.Helper()
	return harness.RunPilot(s.t, append([]string{"bootstrap", "--xds-addr", s.XDSAddr, "--tls-ca", s.ca.CertFile}, args...)...).OK(s.t)
}

func envoyConfigFor(name, match string, resources ...string) string {
	return fmt.Sprintf("---\napiVersion: xdspilot.dev/v1\nkind: EnvoyConfig\nmetadata: {name: %s}\nspec:\n  match: {%s}\n  resources: [%s]\n",
		name, match, strings.Join(resources, ", "))
}

// replyingAt returns a config whose listener answers every request with body.
func replyingAt(addr, body string) string {
	return conf.File(conf.Listener("main", addr, conf.HTTP(conf.RDS("main"))), conf.Route("main", conf.Reply(body)))
}

// declaredRoutes reads the admin package's own table, as "METHOD /path", so
// that a new route is tested without anyone having to think of it.
func declaredRoutes(t *testing.T) (routes []string) {
	source := harness.ReadFile(t, filepath.Join(tools.Root(), "pilot/internal/admin/admin.go"))
	for _, match := range regexp.MustCompile(`\{"([A-Z]+ /[^"]*)",`).FindAllStringSubmatch(source, -1) {
		routes = append(routes, strings.TrimSuffix(match[1], "{$}"))
	}
	if len(routes) < 30 {
		t.Fatalf("found only the routes %q", routes)
	}
	return routes
}

// An httpCaller is a client of the HTTP address.
type httpCaller struct {
	tls   *tls.Config // nil for plaintext
	token string
}

// call returns the status and body of "METHOD /path". The status is 0 if there
// was no answer.
func (c httpCaller) call(t *testing.T, addr, route, body string) (int, string) {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	scheme := "http://"
	if c.tls != nil {
		scheme = "https://"
	}
	request, err := http.NewRequestWithContext(t.Context(), method, scheme+addr+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := (&http.Transport{TLSClientConfig: c.tls, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

// seriesValue returns a metric with exactly the given name and labels, or zero.
func seriesValue(p *harness.Pilot, series string) float64 {
	_, rest, _ := strings.Cut(p.Get("/metrics"), "\n"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, _ := strconv.ParseFloat(text, 64)
	return value
}
