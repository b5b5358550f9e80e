//go:build linux

package conformance_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/xdspilot/xdspilot/tests/conformance/bed"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// TestChart follows docs/helm.md: an install, and then upgrades, a rollback and an uninstall under traffic.
func TestChart(t *testing.T) {
	tools.Find(t, "helm")
	c := bed.Start(t)
	c.Kubectl(t, "apply", "-f", bed.Manifests("namespace.yaml")) // it enforces the restricted Pod standard
	c.InstallChart(t)
	c.Kubectl(t, "apply", "--warnings-as-errors", "-k", bed.Manifests("example"))
	c.AwaitRollout(t, bed.Server, "deployment/edge")
	url := edgeURL(t, c)
	harness.AwaitBody(t, url, "hello from xdspilot\n")
	certificate := secretData(t, c)

	// The route /healthz leads to the server's own Pods, so it needs their endpoints to follow.
	traffic := harness.StartTraffic(t, harness.NewConnections(url, nil), get(url+"/healthz"))
	c.InstallChart(t, "--set", "replicas=3,webhook.enabled=true,gateway.enabled=true,configNamespaceLabels.team=shop",
		"--set", "rollout.waves={1},rollout.pause=1s,monitoring.dashboard.enabled=true")
	c.InstallChart(t, "--reuse-values", "--set", "userRoles.admin=false")
	c.Kubectl(t, "wait", "--for=condition=Accepted", "--timeout=1m", "gatewayclass/xdspilot")

	// The API server reaches the webhook through the Service, and checks the chart's certificate.
	example := harness.ReadFile(t, bed.Manifests("example/envoyconfig.yaml"))
	apply := func(old, replacement string) harness.Result {
		file := filepath.Join(t.TempDir(), "edge.yaml")
		harness.WriteFile(t, file, strings.Replace(example, old, replacement, 1))
		return harness.Run(t, exec.Command(tools.Find(t, "kubectl"), "--kubeconfig", c.Kubeconfig, "--cache-dir", t.TempDir(), "-n", bed.Server, "apply", "-f", file))
	}
	if refusal := apply("stat_prefix", "stat_prefx"); refusal.Code == 0 || !strings.Contains(refusal.Stderr, `did you mean "stat_prefix"`) {
		t.Errorf("a misspelt field gives %+v", refusal)
	}
	apply("hello from xdspilot", "hello again").OK(t)
	c.Kubectl(t, "-n", bed.Server, "wait", "--for=condition=Synced", "--timeout=2m", "envoyconfig/edge")
	harness.AwaitBody(t, url, "hello again\n")

	c.Helm(t, "rollback", bed.Server, "1", "--wait")
	c.AwaitRollout(t, bed.Server, "statefulset/"+bed.Server)
	c.Pilot(t, "wait")
	if secretData(t, c) != certificate {
		t.Error("the certificate has changed")
	}
	traffic.RequireNoFailures()
	t.Logf("through two upgrades and a rollback: %v", traffic.Report())

	// An uninstall keeps the EnvoyConfigs and the certificate, so the same Envoys find the next install.
	traffic = harness.StartTraffic(t, harness.NewConnections(url, nil))
	c.Helm(t, "uninstall", bed.Server)
	c.Kubectl(t, "-n", bed.Server, "wait", "--for=delete", "--timeout=2m", "pod/xdspilot-0", "pod/xdspilot-1")
	c.InstallChart(t)
	apply("hello from xdspilot", "hello at last").OK(t)
	harness.AwaitBody(t, url, "hello at last\n")
	traffic.RequireNoFailures()
}

func TestTheChartTakesOverFromTheManifests(t *testing.T) {
	tools.Find(t, "helm")
	c := bed.Start(t)
	c.Install(t, bed.Installation{})
	c.Kubectl(t, "apply", "--warnings-as-errors", "-k", bed.Manifests("example"))
	c.AwaitRollout(t, bed.Server, "deployment/edge")
	url := edgeURL(t, c)
	harness.AwaitBody(t, url, "hello from xdspilot\n")
	certificate := secretData(t, c)

	traffic := harness.StartTraffic(t, harness.NewConnections(url, nil), get(url+"/healthz"))
	c.InstallChart(t, "--take-ownership", "--force-conflicts", "--set", "webhook.enabled=true")
	c.Pilot(t, "wait")
	if secretData(t, c) != certificate {
		t.Error("the certificate has changed")
	}
	traffic.RequireNoFailures()
}

func secretData(t *testing.T, c *bed.Cluster) string {
	t.Helper()
	var secret corev1.Secret
	c.Get(t, "/api/v1/namespaces/xdspilot/secrets/xdspilot-tls", &secret)
	return string(secret.Data[corev1.TLSCertKey]) + string(secret.Data[corev1.TLSPrivateKeyKey])
}
