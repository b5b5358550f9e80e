package interop_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
)

func TestLoggingInByToken(t *testing.T) {
	t.Parallel()
	cluster, ca, dir := controlplane.Start(t), harness.NewCA(t), t.TempDir()
	cert, config := ca.Issue("127.0.0.1"), filepath.Join(dir, "config.yaml")
	harness.WriteFile(t, config, conf.File(simpleService(t, "first")...))
	pilot := harness.StartPilot(t, "--config", config, "--tls-cert", cert.CertFile, "--tls-key", cert.KeyFile,
		"--token-audience", "xdspilot", "--kubeconfig", cluster.Kubeconfig)

	inEachLanguage(t, func(t *testing.T, l language) {
		account, token := strings.ToLower(l.name), filepath.Join(t.TempDir(), "token")
		harness.WriteFile(t, token, cluster.Token(t, "default", account, "xdspilot"))
		printed := harness.RunPilot(t, "bootstrap", "--grpc", "--xds-addr", pilot.XDSAddr, "--tls-ca", ca.CertFile, "--token-file", token)
		const variable = "GRPC_EXPERIMENTAL_XDS_BOOTSTRAP_CALL_CREDS=true"
		if !strings.Contains(printed.Stderr, variable) {
			t.Errorf("the command does not name the variable: %s", printed.Stderr)
		}
		d := startDriver(t, l, printed.OK(t), variable)
		switch l.name {
		case "Java":
			go func() { _, _ = d.caller("first")(t.Context()) }()
			pilot.AwaitLog("refused a caller", "token is needed")
			results.set(t, byToken, l, "cannot", "Java's BootstrapperImpl does not read call_creds in 1.85.1, so it sends no token.")
			return
		case "Node":
			if _, err := d.caller("first")(t.Context()); err == nil || !strings.Contains(printed.Stderr, "gRPC for Node has no TLS") {
				t.Errorf("the call ended with %v, and the command said: %s", err, printed.Stderr)
			}
			results.set(t, byToken, l, "cannot", nodeHasNoTLS)
			return
		}
		if _, err := d.caller("first")(t.Context()); err != nil {
			t.Fatal(err)
		}
		pilot.AwaitLog("connected", "system:serviceaccount:default:"+account)
		results.set(t, byToken, l, "yes", "")
	})
}
