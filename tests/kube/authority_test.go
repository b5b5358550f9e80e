package kube_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func (s *space) caSecret(name, bundle string) {
	s.t.Helper()
	s.secret(name, "xdspilot.dev/sds", "Opaque", map[string]string{"ca.crt": bundle})
}

func (s *space) caConfigMap(name, bundle string) {
	s.t.Helper()
	s.apply("v1", "ConfigMap", name, `labels: {xdspilot.dev/sds: "true"}`, fmt.Sprintf("data: {ca.crt: %q}", bundle))
}

// mutualTLS returns a listener that answers only clients whose certificate the CA signed.
func mutualTLS(addr, certificate, ca string) string {
	return conf.Listener(addr, addr, conf.HTTP(conf.Inline(conf.Reply("ok"))), "transport_socket: {name: tls, typed_config: "+
		conf.Typed("extensions.transport_sockets.tls.v3.DownstreamTlsContext", "require_client_certificate: true", fmt.Sprintf(
			"common_tls_context: {tls_certificate_sds_secret_configs: [{name: %q, sds_config: %s}], %s}", certificate, conf.ADS, trusting(ca)))+"}")
}

func trusting(ca string) string {
	return fmt.Sprintf("validation_context_sds_secret_config: {name: %q, sds_config: %s}", ca, conf.ADS)
}

// verifiedUpstream starts a server with the certificate. It returns the resources that lead to it if
// the CA signed that, and a caller for which Envoy makes a full handshake each time.
func verifiedUpstream(t *testing.T, certificate harness.Cert, ca string) ([]string, harness.Caller) {
	t.Helper()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
		_, _ = io.WriteString(w, "ok")
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate.TLS}, SessionTicketsDisabled: true}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	door, name := newFrontDoor(t), strings.ReplaceAll(server.Listener.Addr().String(), ":", "-")
	return []string{
		door.listener(conf.To(name)), conf.Assignment(name, server.Listener.Addr().String()),
		conf.Cluster(name, "transport_socket: {name: tls, typed_config: "+
			conf.Typed("extensions.transport_sockets.tls.v3.UpstreamTlsContext", "common_tls_context: {"+trusting(ca)+"}")+"}"),
	}, harness.HTTP1(door.url, nil)
}

func (c *cluster) testAuthorities(t *testing.T) {
	s, other := c.newSpace(t, "ca"), c.newSpace(t, "other-ca")
	own, old, next := harness.NewCA(t), harness.NewCA(t), harness.NewCA(t)
	serving := own.Issue("127.0.0.1")
	publish := func(bundle string) {
		s.secret("edge", "xdspilot.dev/sds", "kubernetes.io/tls", map[string]string{"tls.crt": serving.CertPEM, "tls.key": serving.KeyPEM, "ca.crt": bundle})
		s.caConfigMap("edge", bundle)
	}
	publish(old.CertPEM)

	// Each peer is a client or an upstream, which Envoy checks by the Secret or by the ConfigMap.
	var resources []string
	peers := map[*harness.CA][]harness.Caller{}
	for _, name := range []string{"ca/edge/ca.crt", "ca/configmap/edge/ca.crt"} {
		addr := harness.Addr(t)
		resources = append(resources, mutualTLS(addr, "ca/edge", name))
		for _, signer := range []*harness.CA{old, next} {
			upstream, call := verifiedUpstream(t, signer.Issue("127.0.0.1"), name)
			resources = append(resources, upstream...)
			peers[signer] = append(peers[signer], call, harness.NewConnections("https://"+addr, own.ClientConfig(signer.Issue("client"))))
		}
	}
	await := func(signer *harness.CA, accepted bool) {
		t.Helper()
		for i, call := range peers[signer] {
			harness.Eventually(t, fmt.Sprintf("peer %d to be accepted: %t", i, accepted), func() error {
				if _, err := call(t.Context()); (err == nil) != accepted {
					return errors.Join(errors.New("it is otherwise"), err)
				}
				return nil
			})
		}
	}
	s.envoyConfig("edge", resources...)
	p := s.serve("--config-namespace", other.name)
	s.awaitCondition("edge", "Accepted", "Accepted", "")
	envoy := startEnvoy(t, p)
	await(old, true)
	await(next, false)

	// A damaged bundle is never sent. A rotation that trusts both for a while fails no request.
	traffic := harness.StartTraffic(t, peers[old]...)
	publish(next.CertPEM + old.CertPEM[:100])
	awaitPage(t, p, statusPath, "ca.crt of Secret ca/edge is served in its last good", "ca.crt of ConfigMap ca/edge is served in its last good")
	publish(old.CertPEM + next.CertPEM)
	await(next, true)
	traffic.RequireNoFailures()
	traffic = harness.StartTraffic(t, peers[next]...)
	publish(next.CertPEM)
	await(old, false)
	traffic.RequireNoFailures()
	if n := envoy.Rejections(); n > 0 {
		t.Errorf("Envoy refused %d updates", n)
	}

	// The last good bundle outlasts a restart.
	publish("none")
	envoy.Kill()
	p.Stop()
	p.Restart()
	startEnvoy(t, p)
	await(next, true)
	await(old, false)

	upstream, _ := verifiedUpstream(t, serving, "ca/configmap/edge/ca.crt")
	other.envoyConfig("stranger", upstream...)
	other.awaitCondition("stranger", "Accepted", "Invalid", "another namespace")
}

// Envoy would take a key pair in place of a CA, and then verify nothing.
func (c *cluster) testKeyPairAsAuthority(t *testing.T) {
	s := c.newSpace(t, "wrong-kind")
	ca := harness.NewCA(t)
	cert := ca.Issue("127.0.0.1")
	s.tlsSecret("edge", cert.CertPEM, cert.KeyPEM)
	s.caSecret("root", ca.CertPEM)
	s.serve()
	s.envoyConfig("pair-as-ca", mutualTLS(harness.Addr(t), "wrong-kind/edge", "wrong-kind/edge"))
	s.envoyConfig("ca-as-pair", mutualTLS(harness.Addr(t), "wrong-kind/root/ca.crt", "wrong-kind/root/ca.crt"))
	s.awaitCondition("pair-as-ca", "Accepted", "Invalid", "wrong-kind/edge")
	s.awaitCondition("ca-as-pair", "Accepted", "Invalid", "wrong-kind/root/ca.crt")
}

func (c *cluster) testWithoutConfigMaps(t *testing.T) {
	s := c.newSpace(t, "no-configmaps")
	const rbac = "rbac.authorization.k8s.io/v1"
	s.Delete(t, "/apis/"+rbac+"/namespaces/"+s.name+"/rolebindings/xdspilot-config")
	grant := func(resources string) {
		s.apply(rbac, "Role", "narrow", "", `rules: [{apiGroups: ["", xdspilot.dev], resources: [`+resources+`], verbs: [list, watch, patch]}]`)
	}
	grant("secrets, envoyconfigs, envoyconfigs/status")
	s.apply(rbac, "RoleBinding", "narrow", "", "roleRef: {kind: Role, name: narrow}, subjects: [{kind: ServiceAccount, namespace: xdspilot, name: xdspilot}]")
	s.caConfigMap("root", harness.NewCA(t).CertPEM)
	s.envoyConfig("edge", conf.Cluster("a"))
	p := s.serve()
	s.awaitCondition("edge", "Synced", "Synced", "")
	p.Run("wait").OK(t)
	expectContains(t, p.Run("status").Stdout, "no CA is read from ConfigMaps", `cannot list resource "configmaps"`)

	grant("secrets, envoyconfigs, envoyconfigs/status, configmaps")
	client := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "observer"})
	client.Subscribe(discovery.Secret.URL(), "no-configmaps/configmap/root/ca.crt")
	for len(client.Next(discovery.Secret.URL()).GetResources()) == 0 {
		t.Log("the CA is not served yet")
	}
}

func (c *cluster) testExpiredCertificate(t *testing.T) {
	s, ca := c.newSpace(t, "expired"), harness.NewCA(t)
	valid, expired := ca.Issue("127.0.0.1"), ca.IssueUntil(time.Now().Add(-time.Hour), "127.0.0.1")
	addr := harness.Addr(t)
	s.tlsSecret("edge", valid.CertPEM, valid.KeyPEM)
	s.envoyConfig("edge", conf.Listener(addr, addr, conf.HTTP(conf.Inline(conf.Reply("ok"))), conf.TLS(conf.ADS, "expired/edge")))
	p := s.serve()
	startEnvoy(t, p)
	traffic := harness.StartTraffic(t, harness.NewConnections("https://"+addr, ca.ClientConfig()))

	s.tlsSecret("edge", expired.CertPEM, expired.KeyPEM)
	awaitPage(t, p, statusPath, "Secret expired/edge is served in its last good version: it expired at")
	traffic.AwaitMore(20)
	traffic.RequireNoFailures()
}
