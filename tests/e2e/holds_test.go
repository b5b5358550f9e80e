package e2e_test

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// requireHeld reads the files now, and fails unless status shows a held one with all the parts.
func requireHeld(t *testing.T, p *harness.Pilot, parts ...string) {
	t.Helper()
	p.Run("wait", "--timeout", "10s")
	status := p.Run("status").Stdout
	for _, part := range append(parts, "Held") {
		if !strings.Contains(status, part) {
			t.Fatalf("the status lacks %q:\n%s", part, status)
		}
	}
}

// mutualListener asks clients for a certificate, and verifies it with the named secret.
func mutualListener(addr, ca string) string {
	return conf.Listener("main", addr, conf.HTTP(conf.Inline(conf.Reply("in"))),
		"transport_socket: {name: tls, typed_config: "+conf.Typed("extensions.transport_sockets.tls.v3.DownstreamTlsContext",
			"require_client_certificate: true, common_tls_context: {tls_certificate_sds_secret_configs: [{name: cert, sds_config: {ads: {}}}], "+
				"validation_context_sds_secret_config: {name: "+ca+", sds_config: {ads: {}}}}")+"}")
}

func TestACertificateNamedAsACAIsHeldAndVerificationStaysOn(t *testing.T) {
	t.Parallel()
	dir, ca, stranger := newConfigDir(t), harness.NewCA(t), harness.NewCA(t)
	dir.write("secrets.yaml", conf.Secret("cert", ca.Issue("127.0.0.1")), conf.Secret("pair", ca.Issue("other")),
		conf.Typed("extensions.transport_sockets.tls.v3.Secret", fmt.Sprintf("name: ca, validation_context: {trusted_ca: {filename: %q}}", ca.CertFile)))
	dir.write("main.yaml", mutualListener(dir.addr, "ca"))
	p := harness.StartPilot(t, "--config", dir.root)
	attachEnvoy(t, p)

	dir.write("main.yaml", mutualListener(dir.addr, "pair"))
	requireHeld(t, p, "main.yaml:2", "holds a certificate, and this place needs a CA")
	call := func(cert harness.Cert) error {
		config := ca.ClientConfig()
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert.TLS, nil }
		_, err := harness.NewConnections("https://"+dir.addr, config)(t.Context())
		return err
	}
	if good, bad := call(ca.Issue("client")), call(stranger.Issue("client")); good != nil || bad == nil {
		t.Errorf("a client of the CA got %v, and a stranger %v", good, bad)
	}
}

func TestAnExpiredCertificateIsNotPushedOverAValidOne(t *testing.T) {
	t.Parallel()
	dir, ca := newConfigDir(t), harness.NewCA(t)
	dir.write("main.yaml", conf.Listener("main", dir.addr, conf.HTTP(conf.Inline(conf.Reply("hi"))), conf.TLS(conf.ADS, "cert")))
	dir.write("cert.yaml", conf.Secret("cert", ca.Issue("127.0.0.1")))
	p := harness.StartPilot(t, "--config", dir.root)
	attachEnvoy(t, p)
	traffic := harness.StartTraffic(t, harness.NewConnections("https://"+dir.addr, ca.ClientConfig()))

	dir.write("cert.yaml", conf.Secret("cert", ca.IssueUntil(time.Now().Add(-time.Minute), "127.0.0.1")))
	requireHeld(t, p, "cert.yaml", "expired at")
	traffic.AwaitMore(5)
	traffic.RequireNoFailures()
}

func TestAnEmptiedAssignmentWaitsForApproval(t *testing.T) {
	t.Parallel()
	dir, backend := newConfigDir(t), harness.StartBackend(t, "web")
	dir.write("main.yaml", dir.listener(), conf.Route("main", conf.To("web")), conf.Cluster("web"))
	dir.write("endpoints.yaml", conf.Assignment("web", backend.Addr))
	p := harness.StartPilot(t, "--config", dir.root)
	envoy := attachEnvoy(t, p)
	traffic := harness.StartTraffic(t, harness.HTTP1(dir.url(), nil))

	dir.write("endpoints.yaml", conf.Assignment("web"))
	requireHeld(t, p, "0 of its 1 usable endpoints", "pilot approve")
	traffic.AwaitMore(5)
	traffic.RequireNoFailures()
	p.Run("approve").OK(t)
	envoy.AwaitStat("cluster.web.membership_total", 0)
}

func TestFilesDeletedOneByOneCountTogether(t *testing.T) {
	t.Parallel()
	dir := newConfigDir(t)
	for i := range 20 {
		dir.write(fmt.Sprint(i, ".yaml"), conf.Cluster(fmt.Sprint("c", i)))
	}
	p := harness.StartPilot(t, "--config", dir.root)
	for i := range 12 {
		if dir.remove(fmt.Sprint(i, ".yaml")); i%4 == 3 {
			p.Run("wait", "--timeout", "10s")
		}
	}
	requireHeld(t, p, "within a minute remove 12 of the 20 clusters")
}

func TestValidateFindsClashesBetweenFiles(t *testing.T) {
	t.Parallel()
	onDemand := func(addr string, filters ...string) string {
		return conf.Listener("main", addr, conf.HTTP(conf.RDS("main"), filters...))
	}
	hosts := onDemandRoute("main", conf.ADS)
	for name, test := range map[string]struct {
		a, b []string
		want []string
		exit int
	}{
		"one domain in two virtual hosts": {
			[]string{onDemand("127.0.0.1:80", onDemandFilter), hosts, virtualHost("main/a", "shop.test", conf.Reply("a"))},
			[]string{virtualHost("main/b", "shop.test", conf.Reply("b"))},
			[]string{"b.yaml:2", "a.yaml:4", "shop.test"}, 1,
		},
		"one key in two scopes": {
			[]string{conf.Route("main", conf.Reply("a")), scope("tenant", "main")},
			[]string{strings.Replace(scope("tenant", "main"), "name: scope", "name: second", 1)},
			[]string{"b.yaml:2", "a.yaml:3", "scope key"}, 1,
		},
		"VHDS without the filter": {[]string{onDemand("127.0.0.1:80")}, []string{hosts}, []string{"a.yaml:2", "warning", "on_demand"}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			dir := newConfigDir(t)
			dir.write("a.yaml", test.a...)
			dir.write("b.yaml", test.b...)
			result := harness.RunPilot(t, "validate", dir.root)
			for _, part := range test.want {
				if output := result.Stdout + result.Stderr; result.Code != test.exit || !strings.Contains(output, part) {
					t.Fatalf("want exit %d and %q, got %d:\n%s", test.exit, part, result.Code, output)
				}
			}
		})
	}
}

func TestAChangeThatARunningEnvoyRefusesIsHeldWithTheWayRound(t *testing.T) {
	t.Parallel()
	dir := newConfigDir(t)
	forward := func(cache string, hosts int) string {
		return conf.Typed("config.cluster.v3.Cluster", "name: forward, lb_policy: CLUSTER_PROVIDED, cluster_type: {name: envoy.clusters.dynamic_forward_proxy, typed_config: "+
			conf.Typed("extensions.clusters.dynamic_forward_proxy.v3.ClusterConfig", fmt.Sprintf("dns_cache_config: {name: %s, max_hosts: %d}", cache, hosts))+"}")
	}
	dir.write("main.yaml", forward("first", 100))
	p := harness.StartPilot(t, "--config", dir.root)
	envoy := attachEnvoy(t, p)

	dir.write("main.yaml", forward("first", 200))
	requireHeld(t, p, `DNS cache "first"`, "also change its name")
	dir.write("main.yaml", forward("second", 200))
	p.Run("wait").OK(t)
	if envoy.AwaitStat("cluster_manager.cluster_modified", 1); envoy.Rejections() != 0 {
		t.Error("Envoy was sent the change that it refuses")
	}
}

func TestAnUpgradeKeepsServingWhatANewRuleRefuses(t *testing.T) {
	t.Parallel()
	dir, ca := newConfigDir(t), harness.NewCA(t)
	dir.write("main.yaml", conf.Secret("cert", ca.Issue("127.0.0.1")), conf.Secret("pair", ca.Issue("other")), mutualListener(dir.addr, "pair"))
	dir.write("filter.yaml", conf.Listener("filter", harness.Addr(t), conf.HTTP(conf.Inline(conf.Reply("hi")), "{name: f, typed_config: {}}")))
	p := harness.NewPilot(t, "--config", dir.root, "--drain-time", "0")
	p.Binary = harness.ReleasedBinary(t)
	p.Start()
	p.AwaitReady()
	p.Stop()

	p.Binary = ""
	p.Start()
	p.AwaitReady()
	status := p.Run("status").Stdout
	if strings.Contains(status, "Held") || !strings.Contains(status, "needs a CA") || !strings.Contains(status, "filter.yaml:2") {
		t.Errorf("want both files served, each with its problem shown:\n%s", status)
	}
}
