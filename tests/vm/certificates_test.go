package vm_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// A secured site terminates TLS with a certificate from a directory, and wants one from each client.
type secured struct {
	*harness.Pilot
	envoy     *harness.Envoy
	ca        *harness.CA
	client    *tls.Config
	dir, addr string
}

func startSecured(t *testing.T) secured {
	s := secured{ca: harness.NewCA(t), dir: t.TempDir(), addr: harness.Addr(t)}
	s.client = s.ca.ClientConfig(s.ca.Issue("client"))
	s.write(t, s.ca.Issue("127.0.0.1"))
	harness.WriteFile(t, filepath.Join(s.dir, "clients-ca.pem"), s.ca.CertPEM)
	socket := "transport_socket: {name: tls, typed_config: " + conf.Typed("extensions.transport_sockets.tls.v3.DownstreamTlsContext",
		"require_client_certificate: true", `common_tls_context: {alpn_protocols: [h2, http/1.1], `+
			`tls_certificate_sds_secret_configs: [{name: shop.test, sds_config: {ads: {}}}], `+
			`validation_context_sds_secret_config: {name: clients-ca.pem, sds_config: {ads: {}}}}`) + "}"
	file := filepath.Join(t.TempDir(), "site.yaml")
	harness.WriteFile(t, file, conf.File(conf.Listener("web", s.addr, conf.HTTP(conf.Inline(conf.Reply("ok"))), socket)))
	s.Pilot = harness.StartPilot(t, "--config", file, "--secret-dir", s.dir)
	s.envoy = harness.StartEnvoy(t, harness.Bootstrap{Server: s.XDSAddr}.YAML())
	return s
}

func (s secured) path(file string) string { return filepath.Join(s.dir, "shop.test", file) }

func (s secured) write(t *testing.T, cert harness.Cert) {
	harness.WriteFile(t, s.path("privkey.pem"), cert.KeyPEM)
	harness.WriteFile(t, s.path("fullchain.pem"), cert.CertPEM)
}

func (s secured) startTraffic(t *testing.T) *harness.Traffic {
	return harness.StartTraffic(t, harness.NewConnections("https://"+s.addr, s.client), harness.HTTP2("https://"+s.addr, s.client))
}

func (s secured) awaitPresented(t *testing.T, cert harness.Cert) {
	t.Helper()
	harness.Eventually(t, "Envoy to present the certificate", func() error {
		conn, err := (&tls.Dialer{Config: s.client}).DialContext(context.Background(), "tcp", s.addr)
		if err != nil {
			return err
		}
		defer conn.Close()
		if got := conn.(*tls.Conn).ConnectionState().PeerCertificates[0]; !got.Equal(cert.TLS.Leaf) {
			return fmt.Errorf("it presents %v", got.SerialNumber)
		}
		return nil
	})
}

func TestFiftyRotationsUnderTLSTraffic(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	traffic := s.startTraffic(t)
	// The server is made to look between any two steps, which is the worst that its timer could do.
	look := func() {
		_, err := harness.Fetch(http.MethodPost, s.URL("/api/v1/reload"))
		must(t, err)
	}
	ways := []func(file, content string){
		func(file, content string) { harness.WriteFile(t, s.path(file), content) },
		func(file, content string) { // in place, and in two parts
			must(t, os.WriteFile(s.path(file), []byte(content[:len(content)/2]), 0o600))
			look()
			must(t, os.WriteFile(s.path(file), []byte(content), 0o600))
		},
		func(file, content string) { // as certbot does: a new file elsewhere, and a new link to it
			archived := filepath.Join(t.TempDir(), file)
			harness.WriteFile(t, archived, content)
			must(t, os.Remove(s.path(file)))
			look()
			must(t, os.Symlink(archived, s.path(file)))
		},
	}
	for i := range 50 {
		cert, write := s.ca.Issue("127.0.0.1"), ways[i%len(ways)]
		files := [][2]string{{"privkey.pem", cert.KeyPEM}, {"fullchain.pem", cert.CertPEM}}
		write(files[i%2][0], files[i%2][1])
		look()
		traffic.AwaitMore(2)
		write(files[1-i%2][0], files[1-i%2][1])
		if i%10 != 0 { // the others are left to the timer
			look()
		}
		s.awaitPresented(t, cert)
	}
	s.Run("wait").OK(t)
	t.Log(traffic.Stop())
	traffic.RequireNoFailures()
	if n := s.envoy.Rejections(); n > 0 {
		t.Errorf("Envoy refused %d updates", n)
	}
	if n := s.envoy.Stat("sds.shop.test.update_success"); n != 51 {
		t.Errorf("Envoy got %d certificates, want the first and 50 more", n)
	}
}

func TestCertificatesFromFilesAreCheckedAndOutlastTheirFiles(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	traffic := s.startTraffic(t)
	if _, err := harness.NewConnections("https://"+s.addr, s.ca.ClientConfig(harness.NewCA(t).Issue("client")))(t.Context()); err == nil {
		t.Error("a client of another CA was let in")
	}

	soon := s.ca.IssueUntil(time.Now().Add(time.Hour), "127.0.0.1")
	s.write(t, soon)
	s.Run("wait").OK(t)
	must(t, hasOutput(s.Run("status"), 0, "certificates in service: 2", s.path("fullchain.pem"), `"test certificate" expires at`))

	// An old certificate that nothing uses is only worth a warning.
	expired := s.ca.IssueUntil(time.Now().Add(-time.Hour), "127.0.0.1")
	harness.WriteFile(t, filepath.Join(s.dir, "retired.pem"), expired.CertPEM+expired.KeyPEM)
	s.Run("wait").OK(t)
	must(t, hasOutput(s.Run("status"), 0, "retired.pem", "expired at"))

	s.write(t, expired)
	must(t, hasOutput(s.Run("wait"), 1, s.path("fullchain.pem")+" is held", "expired at"))
	harness.WriteFile(t, s.path("privkey.pem"), soon.KeyPEM)
	must(t, hasOutput(s.Run("wait"), 1, "cannot be served with the key in privkey.pem"))
	must(t, os.RemoveAll(s.path("")))
	must(t, hasOutput(s.Run("wait"), 1, `secret "shop.test" is removed`, "still uses it"))

	must(t, os.RemoveAll(s.dir))
	s.Restart()
	must(t, hasOutput(s.Run("wait"), 1, "source "+s.dir+" cannot be read"))
	awaitOutput(t, s.Pilot, "status", 0, "1 synced")
	s.awaitPresented(t, soon)
	traffic.RequireNoFailures()
}

func TestASecretInTheProxysBootstrap(t *testing.T) {
	t.Parallel()
	ca, addr, file := harness.NewCA(t), harness.Addr(t), filepath.Join(t.TempDir(), "site.yaml")
	socket := "transport_socket: {name: tls, typed_config: " + conf.Typed("extensions.transport_sockets.tls.v3.DownstreamTlsContext",
		"common_tls_context: {tls_certificate_sds_secret_configs: [{name: host-cert}]}") + "}"
	harness.WriteFile(t, file, conf.File(conf.Listener("web", addr, conf.HTTP(conf.Inline(conf.Reply("ok"))), socket)))
	must(t, hasOutput(harness.RunPilot(t, "validate", file), 0, "site.yaml:2", "--external-secret", "1 warning"))
	must(t, hasOutput(harness.RunPilot(t, "validate", file, "--external-secret", "host-*", "--envoy", tools.Find(t, "envoy")), 0, "valid: 1 listener in"))

	pilot, cert := harness.StartPilot(t, "--config", file, "--external-secret", "host-*"), ca.Issue("127.0.0.1")
	secrets := fmt.Sprintf("  secrets: [{name: host-cert, tls_certificate: {certificate_chain: {filename: %q}, private_key: {filename: %q}}}]", cert.CertFile, cert.KeyFile)
	harness.StartEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr, Extra: secrets}.YAML())
	harness.StartTraffic(t, harness.NewConnections("https://"+addr, ca.ClientConfig())).RequireNoFailures()
	if status := pilot.Run("status").OK(t); strings.Contains(status, "host-cert") {
		t.Errorf("the status speaks of the secret:\n%s", status)
	}
}
