package e2e_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
)

func TestMutualTLSClientsOutliveRotations(t *testing.T) {
	t.Parallel()
	addr, siteCA := harness.Addr(t), harness.NewCA(t)
	config := func(stage string, cert harness.Cert) string {
		return envoyConfigFor("edge", "identity: ["+edgeIdentity+"*]",
			conf.Listener("web", addr, conf.HTTP(conf.RDS("web")), conf.TLS(conf.ADS, "site")), conf.Secret("site", cert),
			conf.Route("web", conf.To("web")), conf.Cluster("web"), conf.Assignment("web", harness.StartBackend(t, stage).Addr),
		) + envoyConfigFor("rpc", "identity: [client.example.test]",
			conf.GRPCListener("rpc", conf.RDS("rpc")),
			conf.Route("rpc", conf.To("rpc")), conf.Cluster("rpc"), conf.Assignment("rpc", xdsgrpc.StartBackend(t, stage).Addr))
	}
	// Short connections make both clients meet the server's new certificate.
	s := startMutualTLSPilot(t, config("before", siteCA.Issue("127.0.0.1")), "--max-connection-age", "1s")
	edge, client := s.ca.Issue(edgeIdentity), s.ca.Issue("client.example.test")
	envoy := harness.StartEnvoy(t, s.bootstrap("--tls-cert", edge.CertFile, "--tls-key", edge.KeyFile, "--tls-sds-file", filepath.Join(t.TempDir(), "sds.yaml")))
	rpc := xdsgrpc.Dial(t, s.bootstrap("--grpc", "--tls-cert", client.CertFile, "--tls-key", client.KeyFile), "rpc")
	webTraffic := harness.StartTraffic(t, harness.HTTP2("https://"+addr, siteCA.ClientConfig()), harness.NewConnections("https://"+addr, siteCA.ClientConfig()))
	rpcTraffic := harness.StartTraffic(t, xdsgrpc.Caller(rpc))

	awaitCertificate := func(addr string, ca *harness.CA, want harness.Cert) {
		harness.Until(t, "the new certificate at "+addr, func() bool {
			config := ca.ClientConfig()
			config.NextProtos = []string{"h2"}
			conn, err := tls.Dial("tcp", addr, config)
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			return conn.ConnectionState().PeerCertificates[0].Equal(want.TLS.Leaf)
		})
	}
	connections := func(identity string) (n int) {
		for line := range strings.Lines(s.Logs()) {
			if strings.Contains(line, `"connected"`) && strings.Contains(line, identity) {
				n++
			}
		}
		return n
	}
	serverCert := s.ca.Issue("127.0.0.1")
	harness.WriteFile(t, s.cert.KeyFile, serverCert.KeyPEM)
	awaitCertificate(s.XDSAddr, s.ca, s.cert) // half a pair is not taken
	harness.WriteFile(t, s.cert.CertFile, serverCert.CertPEM)
	awaitCertificate(s.XDSAddr, s.ca, serverCert)
	byEnvoy, byGRPC := connections(edgeIdentity), connections("client.example.test")
	harness.Until(t, "both clients to reconnect", func() bool {
		return connections(edgeIdentity) > byEnvoy && connections("client.example.test") > byGRPC
	})

	renewed := s.ca.Issue(edgeIdentity + "-renewed")
	harness.WriteFile(t, edge.KeyFile, renewed.KeyPEM)
	harness.WriteFile(t, edge.CertFile, renewed.CertPEM)
	s.AwaitLog(`"connected"`, edgeIdentity+"-renewed")

	siteCert := siteCA.Issue("127.0.0.1")
	s.write("main.yaml", config("after", siteCert))
	awaitCertificate(addr, siteCA, siteCert)
	for _, traffic := range []*harness.Traffic{webTraffic, rpcTraffic} {
		traffic.AwaitBackend("after")
		traffic.RequireNoFailures()
	}
	if n := envoy.Rejections(); n > 0 {
		t.Errorf("Envoy refused %d updates", n)
	}
}

func TestEnvoyConnectsByTokenThroughRotationAndOutage(t *testing.T) {
	t.Parallel()
	cluster := controlplane.Start(t)
	cluster.Apply(t, `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: pilot}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects: [{kind: ServiceAccount, namespace: default, name: pilot}]`)
	const account = "system:serviceaccount:default:envoy"
	newToken := func() string { return cluster.Token(t, "default", "envoy", "xdspilot") }
	s := newSecuredPilot(t, "--token-audience", "xdspilot", "--allow-proxy", account,
		"--kubeconfig", cluster.KubeconfigFor(t, cluster.Token(t, "default", "pilot")))
	addr, tokenFile := harness.Addr(t), filepath.Join(t.TempDir(), "token")
	s.write("main.yaml", replyingAt(addr, "first token"))
	s.Start()
	s.AwaitReady()
	harness.WriteFile(t, tokenFile, newToken())
	harness.StartEnvoy(t, s.bootstrap("--token-file", tokenFile))
	traffic := harness.StartTraffic(t, harness.HTTP1("http://"+addr, nil))
	s.AwaitLog("connected", account)

	outcome := func(token string) codes.Code {
		client := s.connectByToken(token)
		defer client.Close()
		client.Subscribe(discovery.Cluster.URL())
		_, err := client.Stream.Recv()
		return status.Code(err)
	}
	// Only the API server can know that this well-signed token was revoked.
	revoked := newToken()
	cluster.Delete(t, "/api/v1/namespaces/default/serviceaccounts/envoy")
	harness.WriteFile(t, tokenFile, newToken())
	harness.Until(t, "the revoked token to be refused", func() bool { return outcome(revoked) == codes.Unauthenticated })
	stranger, forTheAPIServer := cluster.Token(t, "default", "stranger", "xdspilot"), cluster.Token(t, "default", "envoy")
	checkOthers := func() {
		t.Helper()
		if got := fmt.Sprint(outcome(stranger), outcome(forTheAPIServer)); got != "PermissionDenied Unauthenticated" {
			t.Errorf("another account and another audience got %s", got)
		}
	}
	checkOthers()
	s.Restart()
	s.write("main.yaml", replyingAt(addr, "second token"))
	traffic.AwaitBackend("second token")
	checkKubernetesSecretAccess(t, cluster)

	// A restarted server meets a token that it has never seen, with nobody to ask.
	harness.WriteFile(t, tokenFile, newToken())
	harness.Until(t, "the keys to be saved", func() bool {
		saved, _ := filepath.Glob(filepath.Join(s.StateHome, "*", "*", "state.db"))
		return len(saved) > 0 && strings.Contains(harness.ReadFile(t, saved[0]), "token-keys")
	})
	cluster.Stop()
	s.Restart()
	s.write("main.yaml", replyingAt(addr, "outage"))
	traffic.AwaitBackend("outage")
	s.AwaitLog("saved signing keys")
	checkOthers()
	traffic.RequireNoFailures()
}

// checkKubernetesSecretAccess shares the cluster of the test above.
func checkKubernetesSecretAccess(t *testing.T, cluster *controlplane.ControlPlane) {
	s := newSecuredPilot(t, "--kube", "--kubeconfig", cluster.Kubeconfig, "--token-audience", "xdspilot", "--secrets-to", "*:trusted")
	certs := map[string]harness.Cert{"used": s.ca.Issue("a"), "unused": s.ca.Issue("b")}
	for name, cert := range certs {
		cluster.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Secret, type: kubernetes.io/tls, stringData: {tls.crt: %q, tls.key: %q},
metadata: {namespace: default, name: %s, labels: {xdspilot.dev/sds: "true"}}}`, cert.CertPEM, cert.KeyPEM, name))
	}
	listener := conf.Listener("web", harness.Addr(t), conf.HTTP(conf.Inline(conf.Reply("ok"))), conf.TLS(conf.ADS, "default/used"))
	s.write("main.yaml", envoyConfigFor("edge", `identity: ["system:serviceaccount:default:owner"]`, listener))
	s.Start()
	s.AwaitReady()
	for account, want := range map[string]string{"owner": "[used]", "trusted": "[]", "stranger": "[]"} {
		client := s.connectByToken(cluster.Token(t, "default", account, "xdspilot"))
		if got := fmt.Sprint(keysSentTo(client, certs, "default/used", "default/unused")); got != want {
			t.Errorf("%s got the keys %s, want %s", account, got, want)
		}
	}
	s.Kill()
}

func (s *securedPilot) connectByToken(token string) *harness.XDSClient {
	return harness.ConnectXDS(s.t, s.XDSAddr, &corev3.Node{Id: "probe"},
		grpc.WithTransportCredentials(credentials.NewTLS(s.ca.ClientConfig())), grpc.WithPerRPCCredentials(bearerToken(token)))
}

type bearerToken string

func (b bearerToken) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

func (bearerToken) RequireTransportSecurity() bool { return true }

func TestEnvoyAndCommandsConnectByUnixSockets(t *testing.T) {
	t.Parallel()
	sockets, err := os.MkdirTemp("", "xds") // t.TempDir may be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(sockets) })
	addr, ca, path := harness.Addr(t), harness.NewCA(t), filepath.Join(t.TempDir(), "main.yaml")
	harness.WriteFile(t, path, conf.File(conf.Secret("site", ca.Issue("127.0.0.1")),
		conf.Listener("web", addr, conf.HTTP(conf.Inline(conf.Reply("hello"))), conf.TLS(conf.ADS, "site"))))
	p := harness.NewPilot(t, "--config", path)
	p.XDSAddr, p.HTTPAddr = "unix:"+filepath.Join(sockets, "xds"), "unix:"+filepath.Join(sockets, "http")
	p.Start()
	p.AwaitLog("ready")
	p.Kill() // which leaves the sockets behind
	p.Start()
	p.AwaitLog("ready")

	harness.StartEnvoy(t, harness.RunPilot(t, "bootstrap", "--xds-addr", p.XDSAddr).OK(t))
	if body, err := harness.NewConnections("https://"+addr, ca.ClientConfig())(t.Context()); body != "hello" {
		t.Errorf("got %q, %v", body, err)
	}
	p.Run("wait", "--min-proxies", "1").OK(t)
}
