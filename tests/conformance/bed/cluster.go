//go:build linux

package bed

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/xdspilot/xdspilot/tests/conformance/node"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// controllers leaves out those that would miss a kubelet's heartbeats or a volume provisioner.
var controllers = []string{
	"deployment-controller", "replicaset-controller", "statefulset-controller", "job-controller",
	"endpointslice-controller", "garbage-collector-controller", "namespace-controller", "disruption-controller",
	"serviceaccount-controller", "root-ca-certificate-publisher-controller", "persistentvolumeclaim-protection-controller",
}

// A Cluster is a control plane and its node.
type Cluster struct {
	*controlplane.ControlPlane

	Node *node.Node
}

// Start runs a cluster that has the CRDs of the Gateway API's experimental
// channel. With go test -artifacts, the logs of all containers are kept.
func Start(t testing.TB) *Cluster {
	t.Helper()
	if errNotIsolated != nil {
		tools.Unavailable(t, "cannot run a cluster: %v", errNotIsolated)
	}
	for _, program := range []string{"kube-controller-manager", "kube-proxy", "nft"} {
		tools.Find(t, program) // before the time to start the others is spent
	}
	images := map[string]node.Image{
		"coredns":    {Program: tools.Find(t, "coredns"), Entrypoint: "coredns"},
		"envoy":      {Program: tools.Find(t, "envoy"), Entrypoint: "envoy"},
		"echo-basic": {Program: goOutput(t, "tool", "-n", "echo-basic"), Entrypoint: "echo-basic", User: 65532},
		// As in the Dockerfile. A data race, if it is built to find them, ends it and so fails the test.
		"xdspilot": {Program: harness.PilotBinary(t), Entrypoint: "pilot", User: 65532, Env: []string{"XDG_STATE_HOME=/var/lib", "GORACE=halt_on_error=1"}},
	}

	node.SetUpNetwork(t, controlplane.ServiceNetwork)
	c := &Cluster{ControlPlane: controlplane.StartForPods(t, node.IP)}
	// The garbage collector would notice kinds that came later only after half a minute.
	c.installGatewayAPI(t)
	c.StartControllers(t, controllers...)
	c.Node = node.Start(t, node.Config{API: c.Config, Images: images, LogDir: t.ArtifactDir()})
	c.showLogsOnFailure(t)
	c.startServiceProxy(t)
	c.startDNS(t)
	return c
}

func (c *Cluster) installGatewayAPI(t testing.TB) {
	t.Helper()
	module := goOutput(t, "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api")
	c.Kubectl(t, "create", "--validate=false", "-k", filepath.Join(module, "config", "crd", "experimental"))
	harness.Until(t, "the CRDs to be established", func() bool {
		var crds struct {
			Items []struct {
				Status struct{ Conditions []metav1.Condition }
			}
		}
		c.Get(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crds)
		for _, crd := range crds.Items {
			if !meta.IsStatusConditionTrue(crd.Status.Conditions, "Established") {
				return false
			}
		}
		return true
	})
}

func (c *Cluster) startServiceProxy(t testing.TB) {
	t.Helper()
	cmd := exec.Command(tools.Find(t, "kube-proxy"), "--kubeconfig", c.Kubeconfig, "--hostname-override", node.Name,
		"--proxy-mode", "nftables", "--cluster-cidr", node.PodNetwork.String(), "--iptables-min-sync-period", "200ms",
		// These would change settings of the whole machine, or need further rights.
		"--conntrack-max-per-core", "0", "--conntrack-tcp-timeout-established", "0", "--conntrack-tcp-timeout-close-wait", "0", "--oom-score-adj", "0")
	cmd.Env = append(os.Environ(), "PATH="+filepath.Dir(tools.Find(t, "nft")))
	harness.Start(t, cmd).Await("kube-proxy to forward to the API server", func() error {
		conn, err := net.Dial("tcp", controlplane.ServiceIP+":443")
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func (c *Cluster) startDNS(t testing.TB) {
	t.Helper()
	corefile := filepath.Join(t.TempDir(), "Corefile")
	harness.WriteFile(t, corefile, fmt.Sprintf("cluster.local {\nbind %s\nerrors\nkubernetes {\nkubeconfig %q test\n}\n}\n", node.IP, c.Kubeconfig))
	harness.Start(t, exec.Command(tools.Find(t, "coredns"), "-conf", corefile)).AwaitLog("CoreDNS-")
}

// goOutput runs the go command in this module.
func goOutput(t testing.TB, arguments ...string) string {
	t.Helper()
	var complaints strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", arguments...)
	cmd.Dir, cmd.Stderr = filepath.Join(tools.Root(), "tests", "conformance"), &complaints
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &complaints)
	}
	return strings.TrimSpace(string(output))
}
