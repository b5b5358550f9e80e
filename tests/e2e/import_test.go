package e2e_test

import (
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

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/wire"
)

func TestImportAndCutOverFromGoControlPlane(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		s := startSite(newSite(t), snapshotCache(true), delta)
		dir := filepath.Join(t.TempDir(), "imported")
		harness.RunPilot(t, "import", "--from", s.server.addr, "--node-id", "envoy", "--to", dir).OK(t)
		if info, err := os.Stat(filepath.Join(dir, "secrets.yaml")); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("the file with the private key: %v, %v", info, err)
		}

		mark := s.tap.Len()
		s.tap.Redirect(harness.StartPilot(t, "--config", dir).XDSAddr)
		s.tap.AwaitAnswer(s.tap.Await("routes from the new server", mark, func(m wire.Message) bool {
			return m.Stream > 1 && m.Response && m.Type == discovery.Route
		}))
		// Only the new server can bring this edit.
		routes := filepath.Join(dir, "routes.yaml")
		harness.WriteFile(t, routes, strings.Replace(harness.ReadFile(t, routes), "cluster: "+s.main.cluster, "cluster: "+s.side.cluster, 1))
		s.traffic.AwaitBackend(s.side.backend)
		s.traffic.RequireNoFailures()

		for stat, count := range s.envoy.Stats(`(listener|cluster)_(modified|removed)$|\.update_rejected$`) {
			if count > 0 {
				t.Errorf("the cutover changed something: %s = %d", stat, count)
			}
		}
	})
}

func TestImport(t *testing.T) {
	t.Parallel()
	named := transports["per type"].source
	envoyResources := []string{
		conf.Listener("web", "127.0.0.1:10000", conf.HTTP(conf.RDSFrom(named, "web"))), conf.Route("web", conf.To("a")),
		conf.Cluster("a"), conf.Assignment("a", "127.0.0.1:8080"), runtimeLayer(0),
	}
	for name, test := range map[string]struct {
		resources []string
		args      []string
		files     []string
		code      int
		says      string
	}{
		"follows a source that names the server by a cluster": {
			resources: envoyResources, args: []string{"--resource", "runtime/flags"},
			files: []string{"clusters.yaml", "endpoints.yaml", "listeners.yaml", "routes.yaml", "runtimes.yaml"},
		},
		"asks as gRPC does for a named listener": {
			resources: []string{conf.GRPCListener("greeter", conf.Inline(conf.To("a"))), conf.Cluster("a"), conf.Assignment("a", "127.0.0.1:8080")},
			args:      []string{"--resource", "listener/greeter"},
			files:     []string{"clusters.yaml", "endpoints.yaml", "listeners.yaml"},
		},
		"fails when what came is not a whole config": {
			resources: []string{conf.Listener("db", "127.0.0.1:10000", conf.TCP("gone")), conf.Cluster("a"), conf.Assignment("a")},
			files:     []string{"clusters.yaml", "endpoints.yaml", "listeners.yaml"}, code: 1, says: `"gone"`,
		},
		"names what never came": {
			resources: envoyResources[:3], args: []string{"--timeout", "6s"},
			files: []string{"clusters.yaml", "listeners.yaml", "routes.yaml"}, code: 1, says: "endpoint/a",
		},
		"refuses an unknown type": {args: []string{"--resource", "clusters/a"}, code: 2, says: "cluster, endpoint"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			result := harness.RunPilot(t, append([]string{"import", "--from", snapshotCache(false)(t, test.resources...).addr, "--to", dir}, test.args...)...)
			if result.Code != test.code || !strings.Contains(result.Stdout+result.Stderr, test.says) {
				t.Errorf("got %+v, want exit code %d and %q", result, test.code, test.says)
			}
			var files []string
			entries, _ := os.ReadDir(dir)
			for _, entry := range entries {
				files = append(files, entry.Name())
			}
			if !slices.Equal(files, test.files) {
				t.Errorf("files = %v, want %v", files, test.files)
			}
		})
	}
}

func TestImportLeavesExistingFilesAlone(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "clusters.yaml")
	harness.WriteFile(t, file, "# mine\n")
	result := harness.RunPilot(t, "import", "--from", snapshotCache(false)(t, conf.Cluster("a")).addr, "--to", filepath.Dir(file))
	if result.Code != 1 || !strings.Contains(result.Stderr, "not empty") || harness.ReadFile(t, file) != "# mine\n" {
		t.Errorf("got %+v, and the file holds %q", result, harness.ReadFile(t, file))
	}
}

// Equal revisions mean that nothing was lost or altered on the way.
func TestImportByMutualTLSKeepsTheRevision(t *testing.T) {
	t.Parallel()
	ca, source, copied := harness.NewCA(t), filepath.Join(t.TempDir(), "config.yaml"), t.TempDir()
	server, client := ca.Issue("127.0.0.1"), ca.Issue("importer.test")
	harness.WriteFile(t, source, conf.File(append(newSite(t).resources(),
		conf.Listener("scoped", "127.0.0.1:10000", conf.HTTP(scopedRoutes(conf.ADS))), scope("shop", "shared"),
		conf.Wrap("flags", runtimeLayer(0), "ttl: 600s"))...))
	pilot := harness.StartPilot(t, "--config", source, "--secrets-to", "importer.test",
		"--tls-cert", server.CertFile, "--tls-key", server.KeyFile, "--tls-client-ca", ca.CertFile)
	bootstrap := filepath.Join(t.TempDir(), "envoy.yaml")
	harness.WriteFile(t, bootstrap, harness.Bootstrap{Server: pilot.XDSAddr, Extra: runtimeFrom(conf.ADS)}.YAML())

	got := harness.RunPilot(t, "import", bootstrap, "--from", pilot.XDSAddr, "--to", copied,
		"--tls-ca", ca.CertFile, "--tls-cert", client.CertFile, "--tls-key", client.KeyFile).OK(t)
	_, revision, _ := strings.Cut(harness.RunPilot(t, "validate", source).OK(t), "; revision ")
	if revision == "" || !strings.HasSuffix(got, revision) {
		t.Errorf("import says %q, want revision %s", got, revision)
	}
}

func TestImportSendsItsTokenAndReportsARefusal(t *testing.T) {
	t.Parallel()
	ca, token := harness.NewCA(t), filepath.Join(t.TempDir(), "token")
	cert := ca.Issue("xds.test")
	harness.WriteFile(t, token, "letmein\n")
	addr := listenAndServe(t, grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(&cert.TLS)),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			return status.Errorf(codes.Unauthenticated, "expired: %s", metadata.ValueFromIncomingContext(stream.Context(), "authorization"))
		})))
	result := harness.RunPilot(t, "import", "--from", addr, "--to", t.TempDir(),
		"--tls-ca", ca.CertFile, "--tls-server-name", "xds.test", "--token-file", token)
	if result.Code != 1 || !strings.Contains(result.Stderr, "expired: [Bearer letmein]") {
		t.Errorf("got %+v", result)
	}
}
