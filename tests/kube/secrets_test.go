package kube_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func (s *space) tlsSecret(name, certificate, key string) {
	s.t.Helper()
	s.secret(name, "xdspilot.dev/sds", "kubernetes.io/tls", map[string]string{"tls.crt": certificate, "tls.key": key})
}

func (c *cluster) testSecrets(t *testing.T) {
	s, other := c.newSpace(t, "secrets"), c.newSpace(t, "other-secrets")
	ca := harness.NewCA(t)
	issue := func(secret string) harness.Cert {
		cert := ca.Issue("127.0.0.1")
		s.tlsSecret(secret, cert.CertPEM, cert.KeyPEM)
		return cert
	}
	awaitCertificate := func(addr string, want harness.Cert) {
		t.Helper()
		harness.Eventually(t, "a certificate at "+addr, func() error {
			conn, err := tls.Dial("tcp", addr, ca.ClientConfig())
			if err != nil {
				return err
			}
			defer conn.Close()
			if !bytes.Equal(conn.ConnectionState().PeerCertificates[0].Raw, want.TLS.Certificate[0]) {
				return errors.New("it has another")
			}
			return nil
		})
	}
	listener := func(addr, secret string) string {
		return conf.Listener(addr, addr, conf.HTTP(conf.Inline(conf.Reply("ok"))), conf.TLS(conf.ADS, secret))
	}
	a, b, addrA, addrB := issue("a"), issue("b"), harness.Addr(t), harness.Addr(t)
	s.secret("unlabelled", "other", "kubernetes.io/tls", map[string]string{"tls.crt": a.CertPEM, "tls.key": a.KeyPEM})
	s.envoyConfig("edge", listener(addrA, "secrets/a"), listener(addrB, "secrets/b"))
	other.envoyConfig("stranger", listener(harness.Addr(t), "secrets/a"))
	p := s.serve("--config-namespace", other.name, "--log-level", "debug")
	envoy := startEnvoy(t, p)
	awaitCertificate(addrA, a)
	awaitCertificate(addrB, b)

	// A new key with the old certificate is never sent, and holds up no other.
	strayKey := ca.Issue("127.0.0.1").KeyPEM
	s.tlsSecret("a", a.CertPEM, strayKey)
	awaitCertificate(addrB, issue("b"))
	awaitCertificate(addrA, a)
	awaitPage(t, p, statusPath, "Secret secrets/a is served in its last good version", "does not match")
	if n := envoy.Rejections(); n > 0 {
		t.Errorf("Envoy refused %d updates", n)
	}
	s.envoyConfig("unlabelled", listener(harness.Addr(t), "secrets/unlabelled"))
	s.awaitCondition("unlabelled", "Accepted", "Invalid", "secrets/unlabelled")
	other.awaitCondition("stranger", "Accepted", "Invalid", "namespace")

	shown := p.Logs() + p.Get("/debug/krtz") + p.Get("/debug/configz") + p.Get(statusPath)
	for _, key := range []string{a.KeyPEM, strayKey} {
		if strings.Contains(shown, strings.Split(key, "\n")[2]) {
			t.Error("a private key is in the log or on a page")
		}
	}

	// The last good version outlasts a restart.
	envoy.Kill()
	p.Stop()
	p.Restart()
	startEnvoy(t, p)
	awaitCertificate(addrA, a)
	awaitCertificate(addrA, issue("a"))
}

func (c *cluster) testSecretsByIdentity(t *testing.T) {
	const owner, stranger = "spiffe://example.test/edge", "spiffe://example.test/other"
	s, ca := c.newSpace(t, "identities"), harness.NewCA(t)
	cert, serving := ca.Issue("edge.example.test"), ca.Issue("127.0.0.1")
	s.tlsSecret("edge", cert.CertPEM, cert.KeyPEM)
	s.apply("xdspilot.dev/v1", "EnvoyConfig", "edge", "", fmt.Sprintf("spec: {match: {identity: [%q]}, resources: [%s]}", owner,
		conf.Listener("edge", harness.Addr(t), conf.HTTP(conf.Inline(conf.Reply("ok"))), conf.TLS(conf.ADS, "identities/edge"))))
	p := s.serve("--tls-cert", serving.CertFile, "--tls-key", serving.KeyFile, "--tls-client-ca", ca.CertFile)

	// Both claim the same node, and the stranger comes second, when anything shared is cached.
	for _, identity := range []string{owner, stranger} {
		as := grpc.WithTransportCredentials(credentials.NewTLS(ca.ClientConfig(ca.Issue(identity))))
		client := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: owner}, as)
		// A withheld secret gets no answer, but any answer comes before that to a later request.
		client.Subscribe(discovery.Secret.URL(), "identities/edge")
		client.Subscribe(discovery.Listener.URL())
		var sent []byte
		for response := client.Recv(); response.GetTypeUrl() == discovery.Secret.URL(); response = client.Recv() {
			for _, secret := range response.GetResources() {
				sent = append(sent, secret.GetValue()...)
			}
		}
		if got := bytes.Contains(sent, []byte(cert.KeyPEM)); got != (identity == owner) {
			t.Errorf("%s got the key: %t", identity, got)
		}
	}
}
