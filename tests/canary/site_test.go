package canary_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// backendLatency is how long the backend takes, unless a request asks for longer.
const backendLatency = 20 * time.Millisecond

// A backend serves every service, by TLS.
type backend struct {
	addr string
	ca   *harness.CA
	down atomic.Bool
}

func startBackend(t testing.TB) *backend {
	b := &backend{ca: harness.NewCA(t)}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		latency, err := time.ParseDuration(r.Header.Get("X-Latency"))
		if err != nil {
			latency = backendLatency
		}
		time.Sleep(latency)
		w.Header().Set("X-Latency", latency.String())
		if b.down.Load() || r.URL.Path == "/broken" {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{b.ca.Issue("127.0.0.1").TLS}}
	server.StartTLS()
	t.Cleanup(server.Close)
	b.addr = server.Listener.Addr().String()
	return b
}

// A site is a config: an HTTPS listener in front of some services, and a TCP proxy. The listeners are
// Unix sockets with relative paths, so that Envoys on one machine can all have the same config.
type site struct {
	services      int
	backend, dead string // addresses
	cert          harness.Cert
	upstreamCA    string // a file

	domain      string
	httpFilters []string
	hostFields  string
	// action returns the route action of a service.
	action         func(service string) string
	connectTimeout string
	tcpCluster     string
}

func newSite(t testing.TB, services int, b *backend, ca *harness.CA) site {
	return site{
		services: services, backend: b.addr, dead: harness.Addr(t), cert: ca.Issue("site.test"), upstreamCA: b.ca.CertFile,
		domain: "site.test", action: func(service string) string { return "cluster: " + service }, connectTimeout: "5s", tcpCluster: "db",
	}
}

func serviceName(i int) string { return fmt.Sprint("service-", i) }

func (s site) String() string {
	cluster := func(name, addr string, fields ...string) string {
		return conf.Typed("config.cluster.v3.Cluster", append(fields, "name: "+name, "connect_timeout: "+s.connectTimeout, fmt.Sprintf(
			"load_assignment: {cluster_name: %s, endpoints: [{lb_endpoints: [{endpoint: {address: %s}}]}]}", name, harness.SocketAddress(addr)))...)
	}
	tlsSocket := func(side, context string) string {
		return "transport_socket: {name: tls, typed_config: " +
			conf.Typed("extensions.transport_sockets.tls.v3."+side+"TlsContext", "common_tls_context: {"+context+"}") + "}"
	}
	listener := func(name, filter, fields string) string {
		return conf.Typed("config.listener.v3.Listener", fmt.Sprintf(
			"name: %s, address: {pipe: {path: %[1]s.sock}}, filter_chains: [{filters: [{name: main, typed_config: %s}], %s}]", name, filter, fields))
	}

	upstream := tlsSocket("Upstream", fmt.Sprintf("validation_context: {trusted_ca: {filename: %q}}", s.upstreamCA))
	resources := []string{
		listener("web", conf.HTTP(conf.RDS("web"), s.httpFilters...), tlsSocket("Downstream", fmt.Sprintf(
			"tls_certificates: [{certificate_chain: {filename: %q}, private_key: {filename: %q}}]", s.cert.CertFile, s.cert.KeyFile))),
		listener("db", conf.TCP(s.tcpCluster), ""),
		cluster("db", s.backend), cluster("dead", s.dead), cluster("spare", s.backend, upstream),
	}
	var routes strings.Builder
	for i := range s.services {
		resources = append(resources, cluster(serviceName(i), s.backend, upstream))
		fmt.Fprintf(&routes, "\n    {match: {path: /%s}, route: {%s}},", serviceName(i), s.action(serviceName(i)))
	}
	return conf.File(append(resources, conf.Typed("config.route.v3.RouteConfiguration",
		fmt.Sprintf("name: web, virtual_hosts: [{name: all, domains: [%s], %s routes: [%s]}]", s.domain, s.hostFields, routes.String())))...)
}
