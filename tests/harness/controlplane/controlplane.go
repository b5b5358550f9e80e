// Package controlplane runs a real Kubernetes control plane on loopback for
// tests: etcd, kube-apiserver with RBAC and service account tokens, and on
// request some of its controllers.
//
// There is no scheduler and no kubelet, so tests create Nodes and set the
// status of Pods themselves. Every process ends with the test that started it.
package controlplane

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// Issuer is the issuer of the cluster's service account tokens.
const Issuer = "https://kubernetes.default.svc.cluster.local"

// The IPv4 addresses of Services, and that of the Service "kubernetes".
const (
	ServiceNetwork = "10.96.0.0/16"
	ServiceIP      = "10.96.0.1"
)

// ControlPlane is one running cluster.
type ControlPlane struct {
	// Config and the file Kubeconfig both reach the cluster as its administrator.
	Config     *rest.Config
	Kubeconfig string

	dir, etcdURL string
	client       *http.Client
	arguments    []string // of the API server, kept for Restart
	apiServer    *harness.Process
}

// Start runs etcd and the API server, and returns once they answer.
func Start(t testing.TB) *ControlPlane {
	t.Helper()
	return startOn(t, "127.0.0.1", "--endpoint-reconciler-type", "none", "--disable-admission-plugins", "ServiceAccount")
}

// StartForPods is [Start] for a cluster whose Pods run. They get service
// account tokens, and the Service "kubernetes" leads them to host, which must
// be a local address in a network namespace of the test's own.
func StartForPods(t testing.TB, host string) *ControlPlane {
	t.Helper()
	return startOn(t, host)
}

func startOn(t testing.TB, host string, flags ...string) *ControlPlane {
	t.Helper()
	c := &ControlPlane{dir: t.TempDir()}
	etcdURL, peerURL, port := "http://"+harness.Addr(t), "http://"+harness.Addr(t), strconv.Itoa(harness.Port(t))
	c.etcdURL = etcdURL
	start(t, "etcd",
		"--data-dir", filepath.Join(c.dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls", etcdURL, "--advertise-client-urls", etcdURL,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL,
		"--initial-cluster", "default="+peerURL)

	certificate, key, err := cert.GenerateSelfSignedCertKey(host, []net.IP{net.ParseIP(ServiceIP)}, nil)
	must(t, err)
	adminToken := rand.Text()
	c.Config = &rest.Config{
		Host:            "https://" + net.JoinHostPort(host, port),
		BearerToken:     adminToken,
		TLSClientConfig: rest.TLSClientConfig{CAData: certificate},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
	c.client, err = rest.HTTPClientFor(c.Config)
	must(t, err)
	t.Cleanup(c.client.CloseIdleConnections)
	c.Kubeconfig = c.KubeconfigFor(t, adminToken)

	signingKey := c.write(t, "signing.key", newSigningKey(t))
	c.arguments = append(flags,
		"--etcd-servers", etcdURL,
		"--bind-address", host, "--advertise-address", host, "--secure-port", port,
		"--tls-cert-file", c.write(t, "serving.crt", certificate),
		"--tls-private-key-file", c.write(t, "serving.key", key),
		"--token-auth-file", c.write(t, "tokens.csv", []byte(adminToken+",admin,admin,system:masters\n")),
		"--authorization-mode", "RBAC",
		"--service-account-issuer", Issuer,
		"--service-account-key-file", signingKey, "--service-account-signing-key-file", signingKey,
		"--service-cluster-ip-range", ServiceNetwork+",fd00:96::/112",
		"--enable-priority-and-fairness=false",
	)
	c.Restart(t)
	return c
}

// StartEndpointSliceController runs the controller that turns Services and
// Pods into EndpointSlices.
func (c *ControlPlane) StartEndpointSliceController(t testing.TB) {
	t.Helper()
	c.StartControllers(t, "endpointslice-controller")
}

// StartControllers runs a controller manager with the named controllers.
func (c *ControlPlane) StartControllers(t testing.TB, names ...string) {
	t.Helper()
	start(t, "kube-controller-manager",
		"--kubeconfig", c.Kubeconfig, "--controllers", strings.Join(names, ","),
		"--leader-elect=false", "--secure-port", "0", "--kube-api-qps", "500")
}

// Stop kills the API server, as an outage would. Its data stays in etcd.
func (c *ControlPlane) Stop() {
	if c.apiServer != nil {
		c.apiServer.Kill()
		c.apiServer = nil
	}
}

// Restart brings the API server back on the same address, until t ends.
func (c *ControlPlane) Restart(t testing.TB) {
	t.Helper()
	c.Stop()
	c.apiServer = start(t, "kube-apiserver", c.arguments...)
	c.apiServer.Await("the API server to be ready", func() error {
		if _, err := c.request(t.Context(), http.MethodGet, "/readyz", "", nil); err != nil {
			return err
		}
		_, err := c.request(t.Context(), http.MethodGet, "/api/v1/namespaces/default", "", nil)
		return err
	})
}

// KubeconfigFor writes a self-contained kubeconfig that presents token, and
// returns its path.
func (c *ControlPlane) KubeconfigFor(t testing.TB, token string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: c.Config.Host, CertificateAuthorityData: c.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, path))
	return path
}

func (c *ControlPlane) request(ctx context.Context, method, path, contentType string, body io.Reader) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.Config.Host+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", contentType)
	response, err := c.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return answer, err
}

func (c *ControlPlane) write(t testing.TB, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(c.dir, name)
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

func start(t testing.TB, program string, arguments ...string) *harness.Process {
	t.Helper()
	cmd := exec.Command(tools.Find(t, program), arguments...)
	cmd.Env = append(os.Environ(), "GOGC=400") // short-lived, so memory is traded for a quicker start
	return harness.Start(t, cmd)
}

func newSigningKey(t testing.TB) []byte {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	encoded, err := keyutil.MarshalPrivateKeyToPEM(key)
	must(t, err)
	return encoded
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
