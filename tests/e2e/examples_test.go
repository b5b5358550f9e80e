package e2e_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
)

const modulePath = "github.com/xdspilot/xdspilot"

// The examples use fixed ports, so each runs in a network namespace.

func exampleFile(elem ...string) string {
	return filepath.Join(tools.Root(), "examples", filepath.Join(elem...))
}

func goCommand(t *testing.T, dir, verb string, args ...string) string {
	t.Helper()
	cmd := exec.Command("go", append([]string{verb, harness.RaceFlag()}, args...)...)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v", cmd, err)
	}
	return string(out)
}

func TestQuickstartExample(t *testing.T) {
	t.Parallel()
	if !harness.InNamespace(t) {
		return
	}
	file, content := filepath.Join(t.TempDir(), "envoy.yaml"), harness.ReadFile(t, exampleFile("quickstart", "envoy.yaml"))
	harness.WriteFile(t, file, content)
	pilot := harness.StartPilot(t, "--config", file)
	harness.StartEnvoy(t, harness.RunPilot(t, "bootstrap", file, "--xds-addr", pilot.XDSAddr).OK(t))
	harness.AwaitBody(t, "http://127.0.0.1:10000", "Hello from blue\n")
	harness.WriteFile(t, file, strings.ReplaceAll(content, "cluster: blue", "cluster: green"))
	harness.AwaitBody(t, "http://127.0.0.1:10000", "Hello from green\n")
}

func TestGRPCExample(t *testing.T) {
	t.Parallel()
	if !harness.InNamespace(t) {
		return
	}
	binary := filepath.Join(t.TempDir(), "example")
	goCommand(t, exampleFile("grpc"), "build", "-o", binary)
	pilot := harness.StartPilot(t, "--config", exampleFile("grpc", "config.yaml"))
	cmd := exec.Command(binary)
	cmd.Env = append(os.Environ(), "GRPC_XDS_BOOTSTRAP_CONFIG="+harness.RunPilot(t, "bootstrap", "--grpc", "--xds-addr", pilot.XDSAddr).OK(t))
	example := harness.Start(t, cmd)
	split := regexp.MustCompile(`map\[blue:[78]\d green:[123]\d\]`)
	harness.Until(t, "a split near 80 to 20", func() bool { return split.MatchString(example.Logs()) })
}

// The example is built as a user's program is: in a module of its own.
func TestEmbedExample(t *testing.T) {
	t.Parallel()
	if !harness.InNamespace(t) {
		return
	}
	dir := t.TempDir()
	ours := func(name string) string { return harness.ReadFile(t, filepath.Join(tools.Root(), name)) }
	harness.WriteFile(t, filepath.Join(dir, "main.go"), ours("examples/embed/main.go"))
	harness.WriteFile(t, filepath.Join(dir, "go.sum"), ours("go.sum"))
	harness.WriteFile(t, filepath.Join(dir, "go.mod"), strings.Replace(ours("go.mod"), modulePath, "example.com/embed", 1)+
		fmt.Sprintf("require %[1]s v0.0.0\nreplace %[1]s => %q\n", modulePath, tools.Root()))
	goCommand(t, dir, "build", "-o", "embed")
	unwanted := regexp.MustCompile(`(?m)^.*(k8s\.io|spf13|uber\.org|prometheus|fsnotify|xdspilot/pilot|go-control-plane/(pkg/(cache|server)|contrib)).*$`)
	if linked := unwanted.FindAllString(goCommand(t, dir, "list", "-deps"), -1); len(linked) > 0 {
		t.Errorf("an embedder links %v", linked)
	}

	cmd := exec.Command(filepath.Join(dir, "embed"))
	input, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	server := harness.Start(t, cmd)
	release := func(name string) {
		host, port, _ := net.SplitHostPort(harness.StartBackend(t, name).Addr)
		fmt.Fprintln(input, name, host, port)
	}
	release("blue")
	harness.StartEnvoy(t, ours("examples/embed/envoy.yaml"))
	server.AwaitLog("envoy has its route; in sync: true")
	harness.AwaitBody(t, "http://127.0.0.1:10000", "blue")
	traffic := harness.StartTraffic(t, harness.HTTP1("http://127.0.0.1:10000", nil), harness.HTTP2("http://127.0.0.1:10000", nil))
	for _, name := range []string{"green", "red", "grey"} {
		release(name)
		traffic.AwaitBackend(name)
	}
	traffic.RequireNoFailures()
}
