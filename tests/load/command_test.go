package load_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/xdspilot/xdspilot/tests/bench/baseline"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/load"
	"github.com/xdspilot/xdspilot/tests/load/command"
)

// pilotLoad runs the command, and returns its standard output and error.
func pilotLoad(ctx context.Context, t *testing.T, wantCode int, args ...string) (string, string) {
	t.Helper()
	var stdout, stderr strings.Builder
	if code := command.Run(ctx, args, &stdout, &stderr); code != wantCode {
		t.Fatalf("pilot-load %q exited with %d, want %d:\n%s%s", args, code, wantCode, &stdout, &stderr)
	}
	return stdout.String(), stderr.String()
}

func TestCommandChurnsAndStorms(t *testing.T) {
	dir := t.TempDir()
	pilotLoad(t.Context(), t, 0, "generate", dir, "--services", "4")
	stdout, _ := pilotLoad(t.Context(), t, 0, "--server", serve(t, baseline.LinearCache, dir), "--mesh", dir, "--services", "4",
		"--proxies", "5", "--slow", "1", "--slow-delay", "5ms", "--refusing", "2", "--stalled", "1",
		"--churn", "20", "--duration", "500ms", "--storms", "1", "--output", "json")

	var report struct {
		OK          bool
		Changes     int
		Convergence struct{ Count int }
		Groups      []struct {
			Behaviour string
			Synced    int
		}
	}
	check(t, json.Unmarshal([]byte(stdout), &report))
	if !report.OK || report.Changes == 0 || report.Convergence.Count != 5*report.Changes ||
		len(report.Groups) != 4 || report.Groups[2].Behaviour != "refusing" || report.Groups[2].Synced != 2 {
		t.Errorf("unexpected report:\n%s", stdout)
	}
}

func TestCommandRunsTheChangeCommand(t *testing.T) {
	_, dir := newMesh(t, load.MeshOptions{Services: 1})
	args := []string{"--server", serve(t, baseline.LinearCache, dir), "-n", "1", "--churn", "1", "--duration", "100ms", "--change-command"}
	_, stderr := pilotLoad(t.Context(), t, 1, append(args, "echo change $CHANGE broke; exit 3")...)
	if !strings.Contains(stderr, "--change-command: exit status 3\nchange 0 broke") {
		t.Errorf("the error lacks the command's output:\n%s", stderr)
	}
}

func TestCommandUsesMutualTLSAndAToken(t *testing.T) {
	ca := harness.NewCA(t)
	creds := credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{ca.Issue("xds.test").TLS},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    ca.ClientConfig().RootCAs,
	})
	requireToken := func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		if !slices.Contains(metadata.ValueFromIncomingContext(stream.Context(), "authorization"), "Bearer sesame") {
			return status.Error(codes.Unauthenticated, "no token")
		}
		return handle(server, stream)
	}
	_, dir := newMesh(t, load.MeshOptions{Services: 2, Dialled: 1})
	address := serve(t, baseline.LinearCache, dir, grpc.Creds(creds), grpc.StreamInterceptor(requireToken))
	client, token := ca.Issue("client.test"), filepath.Join(t.TempDir(), "token")
	check(t, os.WriteFile(token, []byte("sesame\n"), 0o600))

	stdout, _ := pilotLoad(t.Context(), t, 0, "--server", address, "-n", "2", "--listener", load.ServiceName(1), "--token-file", token,
		"--tls-ca", ca.CertFile, "--tls-cert", client.CertFile, "--tls-key", client.KeyFile, "--tls-server-name", "xds.test")
	for _, want := range []string{"from connecting to a full config", "Time to full sync", "ended with the right content"} {
		if !strings.Contains(stdout, want) {
			t.Errorf("the report lacks %q:\n%s", want, stdout)
		}
	}
}

func TestWaitingSaysWhyNoProxyConnects(t *testing.T) {
	address := harness.Addr(t)
	fleet := startFleet(t, load.Options{Server: address, Proxies: 2})
	harness.Until(t, "a failure", func() bool { return fleet.Stats().LastError != "" })
	wantError(t, fleet.WaitSynced(ended()), "connection refused")

	_, stderr := pilotLoad(t.Context(), t, 1, "--server", address, "-n", "2", "--timeout", "50ms")
	if !strings.Contains(stderr, "syncing: 0 of 2 proxies synced: --timeout 50ms passed") {
		t.Errorf("unexpected error:\n%s", stderr)
	}
}

func TestCommandRefusesBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"--proxies 0":                "--proxies must be at least 1",
		"--stalled -1":               "cannot be negative",
		"--churn NaN":                "must be 0 or more",
		"--churn 5":                  "need a --duration",
		"--churn 5 --duration 1s":    "--mesh or --change-command",
		"--tls-cert a.pem":           "go together",
		"--dial 2":                   "--dial needs --mesh",
		"--output yaml":              `text or json, not "yaml"`,
		"--proxys 5":                 "unknown flag",
		"generate":                   "accepts 1 arg",
		"generate dir --services -3": "services, not -3",
	} {
		if _, stderr := pilotLoad(ended(), t, 2, strings.Fields(args)...); !strings.Contains(stderr, want) {
			t.Errorf("pilot-load %s said %q, want %q", args, stderr, want)
		}
	}
}

func TestMeshRemovesOnlyItsOwnFiles(t *testing.T) {
	_, dir := newMesh(t, load.MeshOptions{Services: 3})
	check(t, os.WriteFile(filepath.Join(dir, "mesh-mine.json"), nil, 0o600))
	_, err := load.NewMesh(dir, load.MeshOptions{Services: 1})
	check(t, err)
	entries, err := os.ReadDir(dir)
	check(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if want := []string{"mesh-mine.json", "mesh-service-00000.json", "mesh-shared.json"}; !slices.Equal(names, want) {
		t.Errorf("the directory holds %q, want %q", names, want)
	}
}
