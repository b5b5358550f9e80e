package e2e_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// The new cluster warms on a secret and a health check, and all that time Envoy
// would give its endpoints to the old one too. Health checks alone would hide that,
// since by default they keep a removed host for as long as it passes.
func TestAClusterMovesToTLSAndBackWithoutAFailedRequest(t *testing.T) {
	for name, renamed := range map[string]bool{"in place": false, "under a new name": true} {
		t.Run(name, func(t *testing.T) {
			onBothFramings(t, func(t *testing.T, delta bool) {
				addr, ca, plain := harness.Addr(t), harness.NewCA(t), harness.StartBackend(t, "plain")
				secure := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "secure") }))
				secure.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Issue("127.0.0.1").TLS}, MinVersion: tls.VersionTLS12}
				secure.StartTLS()
				t.Cleanup(secure.Close)

				config := func(backend string) []string {
					name, endpoint := "api", plain.Addr
					fields := "type: EDS, eds_cluster_config: {service_name: service, eds_config: {ads: {}}}, ignore_health_on_host_removal: true, " +
						"health_checks: [{timeout: 60s, interval: 60s, unhealthy_threshold: 1, healthy_threshold: 1, http_health_check: {path: /}}]"
					if renamed {
						name = backend
					}
					if backend == "secure" {
						endpoint = secure.Listener.Addr().String()
						fields += ", transport_socket: {name: tls, typed_config: " + conf.Typed("extensions.transport_sockets.tls.v3.UpstreamTlsContext",
							"common_tls_context: {validation_context_sds_secret_config: {name: ca, sds_config: {ads: {}}}}") + "}"
					}
					return routed("web", addr, name, conf.Typed("config.cluster.v3.Cluster", "name: "+name, fields), conf.Assignment("service", endpoint),
						conf.Typed("extensions.transport_sockets.tls.v3.Secret", fmt.Sprintf("name: ca, validation_context: {trusted_ca: {inline_string: %q}}", ca.CertPEM)))
				}
				server := quickPilot(t, config("plain")...)
				envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: server.addr, Delta: delta}.YAML())
				traffic := harness.StartTraffic(t, harness.HTTP1("http://"+addr, nil), harness.HTTP2("http://"+addr, nil), harness.NewConnections("http://"+addr, nil))

				for _, backend := range []string{"secure", "plain", "secure", "plain"} {
					server.serve(config(backend)...)
					traffic.AwaitBackend(backend)
					server.pilot.Run("wait").OK(t)
					if dump := envoy.Admin("/config_dump?resource=dynamic_active_clusters"); strings.Contains(dump, "service~") {
						t.Errorf("wait passed while a stand-in is in use: %s", dump)
					}
				}
				// An edit that is undone at once may catch the proxy at any step.
				for _, backend := range []string{"secure", "plain", "secure"} {
					server.serve(config(backend)...)
					traffic.AwaitBackend(backend)
				}
				server.pilot.Run("wait").OK(t)
				traffic.RequireNoFailures()
				requireCleanUpdates(t, envoy)
			})
		})
	}
}
