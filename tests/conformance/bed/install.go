//go:build linux

package bed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// Server names the shipped StatefulSet, its Service and its namespace.
const Server = "xdspilot"

// An Installation says which of the shipped manifests to apply, and what to change in them.
type Installation struct {
	Gateway  bool     // with the add-on for the Gateway API
	Replicas int      // as shipped, if zero
	Flags    []string // added to those of pilot serve
}

// Manifests returns a path in deploy/kubernetes.
func Manifests(name string) string { return filepath.Join(tools.Root(), "deploy", "kubernetes", name) }

// Install installs the server as the docs say to, and waits until every replica is ready.
func (c *Cluster) Install(t testing.TB, with Installation) {
	t.Helper()
	c.Kubectl(t, "apply", "--warnings-as-errors", "-k", with.kustomize(t))
	if with.Gateway {
		c.Kubectl(t, "apply", "--warnings-as-errors", "-k", Manifests("gateway"))
	}
	c.RunScript(t, Manifests("create-certificate"))
	c.AwaitRollout(t, Server, "statefulset/"+Server)
}

// InstallChart installs or upgrades the Helm chart, and waits until every replica is ready.
func (c *Cluster) InstallChart(t testing.TB, flags ...string) {
	t.Helper()
	chart := filepath.Join(tools.Root(), "deploy", "helm", "xdspilot")
	c.Helm(t, append([]string{"upgrade", "--install", Server, chart, "--create-namespace", "--wait"}, flags...)...)
	c.AwaitRollout(t, Server, "statefulset/"+Server)
}

// Helm runs a command of helm in the server's namespace.
func (c *Cluster) Helm(t testing.TB, arguments ...string) {
	t.Helper()
	c.RunScript(t, tools.Find(t, "helm"), append(arguments, "--namespace", Server)...)
}

// showLogsOnFailure covers as many replicas as any test runs.
func (c *Cluster) showLogsOnFailure(t testing.TB) {
	t.Cleanup(func() {
		for i := 0; t.Failed() && i < 3; i++ {
			pod := fmt.Sprint(Server, "-", i)
			t.Logf("log of %s:\n%s", pod, c.Node.LogTail(Server, pod, "pilot"))
		}
	})
}

// kustomize writes an overlay as a user would, and returns its directory.
func (with Installation) kustomize(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	base, err := filepath.Rel(dir, Manifests("")) // kustomize takes no absolute path
	if err != nil {
		t.Fatal(err)
	}
	type object = map[string]any
	var patches []object
	for _, flag := range with.Flags {
		patches = append(patches, object{
			"target": object{"kind": "StatefulSet"},
			"patch":  fmt.Sprintf(`[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": %q}]`, flag),
		})
	}
	kustomization := object{"resources": []string{base}, "patches": patches}
	if with.Replicas > 0 {
		kustomization["replicas"] = []object{{"name": Server, "count": with.Replicas}}
	}
	text, err := yaml.Marshal(kustomization)
	if err != nil {
		t.Fatal(err)
	}
	harness.WriteFile(t, filepath.Join(dir, "kustomization.yaml"), string(text))
	return dir
}

// RunScript runs a program with this cluster as kubectl's, and returns its output.
func (c *Cluster) RunScript(t testing.TB, program string, arguments ...string) string {
	t.Helper()
	cmd := exec.Command(program, arguments...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig, "KUBECACHEDIR="+t.TempDir(),
		"PATH="+filepath.Dir(tools.Find(t, "kubectl"))+string(os.PathListSeparator)+os.Getenv("PATH"))
	return harness.Run(t, cmd).OK(t)
}

// AwaitRollout waits until all Pods of a workload, such as deployment/edge, are up to date and ready.
func (c *Cluster) AwaitRollout(t testing.TB, namespace, workload string) {
	t.Helper()
	c.Kubectl(t, "--namespace", namespace, "rollout", "status", "--timeout", (3 * harness.Patience).String(), workload)
}

// Pilot runs an operator's command, such as "status", in the first replica's Pod.
func (c *Cluster) Pilot(t testing.TB, arguments ...string) string {
	t.Helper()
	output, err := c.Node.Exec(t.Context(), Server, Server+"-0", append([]string{"pilot"}, arguments...)...)
	if err != nil {
		t.Fatal(err)
	}
	return output
}
