package e2e_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// These are what a script would declare to read the commands' JSON.
type (
	opsCounts struct{ Total, Synced, Pending, Refusing int }
	opsWait   struct {
		Done     bool
		Revision string
		Counts   opsCounts
	}
	opsStatus struct {
		Counts  opsCounts
		Matched int
		Proxies []struct{ ID, State, Replica string }
	}
)

func opsJSON[T any](t *testing.T, result harness.Result) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.OK(t)), &value); err != nil {
		t.Fatalf("%v in %s", err, result.Stdout)
	}
	return value
}

// opsExpect checks a command's exit code, and that it printed each of parts.
func opsExpect(t *testing.T, result harness.Result, code int, parts ...string) {
	t.Helper()
	output := result.Stdout + result.Stderr
	if result.Code != code {
		t.Fatalf("exit code %d, want %d:\n%s", result.Code, code, output)
	}
	for _, part := range parts {
		if !strings.Contains(output, part) {
			t.Fatalf("no %q in:\n%s", part, output)
		}
	}
	if strings.Contains(output, "\x1b") {
		t.Fatalf("an escape code went to what is no terminal: %q", output)
	}
}

// opsServe starts a server on a directory with one file, whose path it returns.
func opsServe(t *testing.T, content string, flags ...string) (*harness.Pilot, string) {
	file := filepath.Join(t.TempDir(), "main.yaml")
	harness.WriteFile(t, file, content)
	return harness.StartPilot(t, append(flags, "--config", filepath.Dir(file))...), file
}

// opsProxy connects a proxy that has accepted its clusters, and then answers
// only when the test says so.
func opsProxy(t *testing.T, pilot *harness.Pilot, id, cluster string) *harness.XDSClient {
	proxy := harness.ConnectXDS(t, pilot.XDSAddr, &corev3.Node{Id: id, Cluster: cluster})
	proxy.Fetch(discovery.Cluster.URL())
	return proxy
}

func opsCluster(name, timeout string) string {
	return conf.Typed("config.cluster.v3.Cluster", fmt.Sprintf("name: %s, connect_timeout: %s", name, timeout))
}

func opsScoped(nodeCluster string, resources ...string) string {
	return fmt.Sprintf("---\n{apiVersion: xdspilot.dev/v1, kind: EnvoyConfig, metadata: {name: %s}, spec: {match: {cluster: [%[1]s]}, resources: [%s]}}\n",
		nodeCluster, strings.Join(resources, ", "))
}

func TestStatusAndWhyShowProblemsFirst(t *testing.T) {
	t.Parallel()
	pilot, file := opsServe(t, conf.File(opsCluster("a", "1s"), opsCluster("b", "1s")))
	const hostile = "z\x1b[2J\n<b>"
	good, slow, bad := opsProxy(t, pilot, "good", "edge"), opsProxy(t, pilot, "slow", "edge"), opsProxy(t, pilot, hostile+strings.Repeat("x", 5000), "core")
	opsExpect(t, pilot.Run("wait"), 0, "3 of 3 proxies")

	harness.WriteFile(t, file, conf.File(opsCluster("a", "2s"), opsCluster("b", "2s")))
	good.Ack(good.Recv())
	slow.Recv()
	bad.Nack(bad.Recv(), "Error adding/updating cluster(s) b: too\x1b[31m slow")
	bad.Ack(bad.Recv())
	harness.Until(t, "one proxy in each state", func() bool {
		return opsJSON[opsStatus](t, pilot.Run("status", "-o", "json")).Counts == opsCounts{Total: 3, Synced: 1, Pending: 1, Refusing: 1}
	})

	status := pilot.Run("status")
	opsExpect(t, status, 0, "3 connected: 1 refusing, 1 pending, 1 synced", "cluster b ("+file+":3)", "cluster not acknowledged", "<b>")
	if table := status.Stdout[strings.Index(status.Stdout, "PROXY"):]; strings.Count(table, "\n") != 4 || len(table) > 2000 {
		t.Errorf("a node id broke the table:\n%s", table)
	}
	for filter, want := range map[string]string{
		"--limit=0": "refusing pending synced ", "--limit=1": "refusing ", "--state=synced": "synced ",
		"--cluster=edge": "pending synced ", "--search=SLO": "pending ",
	} {
		var got string
		for _, p := range opsJSON[opsStatus](t, pilot.Run("status", filter, "-o", "json")).Proxies {
			got += p.State + " "
		}
		if got != want {
			t.Errorf("status %s lists %q, want %q", filter, got, want)
		}
	}
	opsExpect(t, pilot.Run("status", "slow"), 0, "pending", "TYPE")
	opsExpect(t, pilot.Run("status", "nobody"), 1, `no proxy "nobody" is connected`)
	opsExpect(t, pilot.Run("status", "--state", "sad"), 2, "--state must be one of")
	opsExpect(t, pilot.Run("why", "good"), 0, "config: "+file, "acked")
	harness.WriteFile(t, file, "# one line more\n"+harness.ReadFile(t, file))
	opsExpect(t, pilot.Run("wait"), 1, "refused cluster b ("+file+":4)")
	opsExpect(t, harness.RunPilot(t, "__complete", "why", "--server", pilot.HTTPAddr, "g"), 0, "good\n")
	opsExpect(t, harness.RunPilot(t, "completion", "bash"), 0, "__start_pilot")
	if syncz := pilot.Get("/debug/syncz?proxyID=good"); !strings.Contains(syncz, `"cluster_acked"`) || !strings.Contains(syncz, `"proxy": "good"`) {
		t.Errorf("syncz lacks Istio's fields:\n%s", syncz)
	}
}

func TestWaitPassesOnlyOnceTheChangeIsAcknowledged(t *testing.T) {
	t.Parallel()
	pilot, file := opsServe(t, conf.File(opsCluster("a", "1s")))
	opsExpect(t, pilot.Run("wait"), 0, "no proxy is connected")
	opsExpect(t, pilot.Run("wait", "--min-proxies", "1", "--timeout", "300ms"), 3, "timed out")
	edge := opsProxy(t, pilot, "edge-1", "edge")
	opsProxy(t, pilot, "core-1", "core") // never answers again, and need not

	changed := conf.File(opsCluster("a", "1s")) + opsScoped("edge", opsCluster("b", "1s"))
	harness.WriteFile(t, file, changed)
	waiting := harness.Start(t, exec.Command(harness.PilotBinary(t), "wait", "--server", pilot.HTTPAddr))
	waiting.AwaitLog("1 of 2 proxies have acknowledged")
	edge.Ack(edge.Recv())
	if code := waiting.Wait(); code != 0 {
		t.Fatalf("exit code %d:\n%s", code, waiting.Logs())
	}

	harness.WriteFile(t, file, conf.File(conf.Typed("config.cluster.v3.Cluster", "name: a, conect_timeout: 1s")))
	opsExpect(t, pilot.Run("wait"), 1, "is held", file+":2:", "connect_timeout")
	opsExpect(t, pilot.Run("status"), 0, "Held", file+":2:")

	// The fix is on its way, in a checkout elsewhere, so the held file is no failure yet.
	checkout := t.TempDir()
	for _, content := range []string{changed, changed + "---\n" + conf.File(conf.Assignment("spare", "127.0.0.1:1"))} {
		harness.WriteFile(t, filepath.Join(checkout, "main.yaml"), content)
		waiting = harness.Start(t, exec.Command(harness.PilotBinary(t), "wait", "--for", checkout, "--server", pilot.HTTPAddr))
		waiting.AwaitLog("has not been accepted")
		harness.WriteFile(t, file, content)
		if code := waiting.Wait(); code != 0 {
			t.Fatalf("exit code %d:\n%s", code, waiting.Logs())
		}
	}

	revision := opsJSON[struct{ Revision string }](t, harness.RunPilot(t, "validate", checkout, "-o", "json")).Revision
	opsExpect(t, pilot.Run("wait", "--for", revision), 0, revision)
	opsExpect(t, pilot.Run("wait", "--for", "0000000000", "--timeout", "300ms"), 3, "timed out")
	opsExpect(t, pilot.Run("wait", "--for", "no/such/path"), 2, "neither a revision nor a path")
	harness.WriteFile(t, filepath.Join(checkout, "main.yaml"), "resources: [{")
	opsExpect(t, pilot.Run("wait", "--for", checkout), 1, "is invalid", filepath.Join(checkout, "main.yaml"))

	if err := os.Rename(filepath.Dir(file), filepath.Join(t.TempDir(), "gone")); err != nil {
		t.Fatal(err)
	}
	opsExpect(t, pilot.Run("wait"), 1, "cannot be read")
}

func TestDiffShowsAChangeWithoutApplyingIt(t *testing.T) {
	t.Parallel()
	config := func(target, timeout string) string {
		return conf.File(opsCluster("a", "1s"), opsCluster("b", "1s"), conf.Listener("tcp", "127.0.0.1:9", conf.TCP(target))) +
			opsScoped("edge", opsCluster("c", timeout))
	}
	pilot, file := opsServe(t, config("a", "1s"))
	edge := opsProxy(t, pilot, "edge-1", "edge")
	opsProxy(t, pilot, "core-1", "core")
	first := opsJSON[opsWait](t, pilot.Run("wait", "-o", "json")).Revision
	checkout := t.TempDir()
	copied := filepath.Join(checkout, "main.yaml")

	harness.WriteFile(t, copied, config("a", "1s"))
	opsExpect(t, pilot.Run("diff", checkout, "--exit-code"), 0, "No differences")
	harness.WriteFile(t, copied, config("b", "1s"))
	opsExpect(t, pilot.Run("diff", checkout), 0, "changed listener tcp ("+copied+":4)",
		"filter_chains[0].filters[0].typed_config.cluster\n  - a\n  + b", "Listeners that drain: tcp", "Reaches 0 of 2")
	harness.WriteFile(t, copied, config("nowhere", "1s"))
	opsExpect(t, pilot.Run("diff", checkout), 1, copied+":4:", "nowhere")
	harness.WriteFile(t, copied, config("a", "2s"))
	field := "connect_timeout\n  - 1s\n  + 2s"
	opsExpect(t, pilot.Run("diff", copied, "--exit-code"), 3, field, "for cluster=edge", "Reaches 1 of 2", "No listener drains")
	opsExpect(t, harness.RunPilot(t, "diff", filepath.Dir(file), checkout), 0, field)
	opsExpect(t, pilot.Run("wait", "--for", first), 0)

	harness.WriteFile(t, file, config("a", "2s"))
	edge.Ack(edge.Recv())
	second := opsJSON[opsWait](t, pilot.Run("wait", "-o", "json")).Revision
	pilot.Restart()
	opsExpect(t, pilot.Run("history"), 0, first, second, "latest, serving", "previous")
	opsExpect(t, pilot.Run("diff", first[:6], second), 0, field)
	opsExpect(t, pilot.Run("diff", first), 0, field)
	opsExpect(t, pilot.Run("diff", "0000000000"), 1, "unknown revision")
}

func TestGetPrintsWhatCanBeReadBack(t *testing.T) {
	t.Parallel()
	pilot, file := opsServe(t, conf.File(
		opsCluster("a", "1s"), conf.Cluster("on"), conf.Assignment("on", "127.0.0.1:1"), conf.Cluster("123"),
		conf.Wrap("r", conf.Route("r", conf.Reply("two\nlines: #1 😀\n\n")), "ttl: 30s"),
		conf.Listener("l", "127.0.0.1:9", conf.HTTP(conf.RDS("r"))),
	)+opsScoped("edge", opsCluster("a", "2s")))
	opsProxy(t, pilot, "edge-1", "edge")

	printed := filepath.Join(t.TempDir(), "printed.yaml")
	harness.WriteFile(t, printed, pilot.Run("get", "all").OK(t))
	opsExpect(t, harness.RunPilot(t, "diff", file, printed), 0, "No differences")
	opsExpect(t, pilot.Run("get", "cds", "a", "--proxy", "edge-1"), 0, "connect_timeout: 2s", "# overrides cluster a ("+file+":2)")
	opsExpect(t, pilot.Run("get", "clusters", "a"), 0, "connect_timeout: 1s", "kind: EnvoyConfig", "# overrides")
	opsExpect(t, pilot.Run("get", "cluster", "z"), 1, `no cluster named "z"`)
	opsExpect(t, pilot.Run("get", "pods"), 2, "unknown type")
}

func TestNoCommandOrRouteShowsASecret(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	old, next := ca.Issue("a.test"), ca.Issue("a.test")
	pilot, _ := opsServe(t, conf.File(conf.Secret("cert", old)), "--log-level", "debug")
	proxy := harness.ConnectXDS(t, pilot.XDSAddr, &corev3.Node{Id: "edge"})
	proxy.Subscribe(discovery.Secret.URL(), "cert")
	keyLine := func(c harness.Cert) string { return strings.Split(c.KeyPEM, "\n")[2] }
	encoded := base64.StdEncoding.EncodeToString([]byte(old.KeyPEM))
	proxy.Nack(proxy.Recv(), fmt.Sprintf("bad key %q, or %s, or %s", old.KeyPEM, keyLine(old), encoded))
	pilot.AwaitLog("refused", "bad key")

	rotated := filepath.Join(t.TempDir(), "main.yaml")
	harness.WriteFile(t, rotated, conf.File(conf.Secret("cert", next)))
	diff := pilot.Run("diff", rotated)
	opsExpect(t, diff, 0, "tls_certificate.private_key.inline_string", "[redacted]")
	shown := map[string]string{"diff": diff.Stdout}
	for _, command := range []string{"status", "status edge", "get secrets", "get all --proxy edge", "why edge -o json"} {
		shown[command] = pilot.Run(strings.Fields(command)...).OK(t)
	}
	for line := range strings.Lines(pilot.Get("/debug")) {
		route := strings.Fields(line)[0]
		shown[route] = pilot.Get(route + "?proxyID=edge")
	}
	shown["the log"] = pilot.Logs()
	if dump := shown["/debug/config_dump"]; !strings.Contains(dump, "dynamic_active_secrets") {
		t.Errorf("the dump lacks the secret:\n%s", dump)
	}
	for where, text := range shown {
		for _, secret := range []string{keyLine(old), keyLine(next), encoded[60:120]} {
			if strings.Contains(text, secret) {
				t.Errorf("%s shows a private key:\n%s", where, text)
			}
		}
	}
}

func TestAWithheldClusterIsNeverSilent(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	server, client := ca.Issue("127.0.0.1"), ca.Issue("spiffe://test/other")
	withPassword := conf.Typed("config.cluster.v3.Cluster", "name: vault, transport_socket: {name: tls, typed_config: "+
		conf.Typed("extensions.transport_sockets.tls.v3.UpstreamTlsContext",
			"common_tls_context: {tls_certificates: [{pkcs12: {filename: /client.p12}, password: {inline_string: hush}}]}")+"}")
	pilot, _ := opsServe(t, conf.File(opsCluster("a", "1s"), withPassword), "--secrets-to", "spiffe://test/edge",
		"--tls-cert", server.CertFile, "--tls-key", server.KeyFile, "--tls-client-ca", ca.CertFile)
	harness.ConnectXDS(t, pilot.XDSAddr, &corev3.Node{Id: "other"},
		grpc.WithTransportCredentials(credentials.NewTLS(ca.ClientConfig(client)))).Fetch(discovery.Cluster.URL())

	pilot.AwaitLog("go without cluster/vault", "spiffe://test/other")
	opsExpect(t, pilot.Run("status"), 0, "go without cluster/vault", "--secrets-to")
	opsExpect(t, pilot.Run("status", "other"), 0, "Withheld", "cluster vault")
}

func TestApproveLetsALargeRemovalThrough(t *testing.T) {
	t.Parallel()
	var clusters []string
	for i := range 12 {
		clusters = append(clusters, opsCluster(fmt.Sprint("c", i), "1s"))
	}
	pilot, file := opsServe(t, conf.File(clusters...))
	opsExpect(t, pilot.Run("approve"), 1, "nothing is waiting")
	harness.WriteFile(t, file, conf.File(clusters[0]))
	opsExpect(t, pilot.Run("wait"), 1, "pilot approve")
	opsExpect(t, pilot.Run("get", "cluster", "c11"), 0)
	opsExpect(t, pilot.Run("approve", "other.yaml"), 1, `no document "other.yaml"`)
	opsExpect(t, pilot.Run("approve"), 0, "Approved "+file)
	opsExpect(t, pilot.Run("wait"), 0)
	opsExpect(t, pilot.Run("get", "cluster", "c11"), 1)
}

func TestRolloutCommandsSteerTheWaves(t *testing.T) {
	t.Parallel()
	pilot, file := opsServe(t, conf.File(opsCluster("a", "1s")), "--rollout", "1", "--rollout-pause", "1h")
	proxies := map[string]*harness.XDSClient{"p": opsProxy(t, pilot, "p", "edge"), "q": opsProxy(t, pilot, "q", "edge")}
	opsExpect(t, pilot.Run("rollout", "pause"), 1, "no rollout to pause")

	harness.WriteFile(t, file, conf.File(opsCluster("a", "2s")))
	pilot.AwaitLog("wave begun")
	canary := proxies[opsJSON[opsStatus](t, pilot.Run("status", "-o", "json")).Proxies[0].ID]
	canary.Ack(canary.Recv())
	opsExpect(t, pilot.Run("rollout", "status"), 0, "progressing: wave 1 of 2")
	opsExpect(t, pilot.Run("rollout", "pause"), 0, "paused")
	opsExpect(t, pilot.Run("rollout", "resume"), 0, "progressing")
	opsExpect(t, pilot.Run("rollout", "abort"), 0, "aborted")
	canary.Ack(canary.Recv())
	opsExpect(t, pilot.Run("wait"), 1, "aborted")
	opsExpect(t, harness.RunPilot(t, "serve", "--config", file, "--rollout", "50%,10%"), 2, "adds nobody")
}

func TestCommandsMergeReplicasAndNameThoseTheyMiss(t *testing.T) {
	t.Parallel()
	one, file := opsServe(t, conf.File(opsCluster("a", "1s")))
	two := harness.StartPilot(t, "--config", filepath.Dir(file))
	both := func(args ...string) harness.Result { return one.Run(append(args, "--server", two.URL(""))...) }
	harness.WriteFile(t, file, conf.File(opsCluster("a", "2s")))
	both("wait").OK(t)
	opsProxy(t, one, "p", "edge")
	opsProxy(t, two, "q", "edge")

	opsExpect(t, both("wait", "--min-proxies", "2"), 0, "2 of 2 proxies")
	if status := opsJSON[opsStatus](t, both("status", "-o", "json")); status.Matched != 2 || status.Proxies[1].Replica != two.HTTPAddr {
		t.Errorf("merged status: %+v", status)
	}
	opsExpect(t, both("why", "q"), 0, two.HTTPAddr)
	both("rollback").OK(t)
	for _, replica := range []*harness.Pilot{one, two} {
		opsExpect(t, replica.Run("get", "cluster", "a"), 0, "connect_timeout: 1s")
	}

	two.Kill()
	opsExpect(t, both("rollback", "--clear"), 1, "only 1 of 2 replicas", two.HTTPAddr+": unreachable")
	opsExpect(t, one.Run("get", "cluster", "a"), 0, "connect_timeout: 2s")
	opsExpect(t, both("wait"), 1, two.HTTPAddr+": unreachable")
	opsExpect(t, both("status"), 1, "1 connected", two.HTTPAddr+": unreachable")
}

func TestCommandsUseTLSAndTokens(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	cert, token := ca.Issue("pilot.test"), filepath.Join(t.TempDir(), "token")
	harness.WriteFile(t, token, strings.Repeat("r", 40)+"\n")
	pilot, _ := opsServe(t, conf.File(opsCluster("a", "1s")), "--tls-cert", cert.CertFile, "--tls-key", cert.KeyFile, "--read-token-file", token)
	asReader := []string{"--tls-ca", ca.CertFile, "--tls-server-name", "pilot.test", "--token-file", token}

	opsExpect(t, pilot.Run(append(asReader, "wait")...), 0)
	opsExpect(t, pilot.Run(append(asReader, "rollback", "--clear")...), 1, "change")
	opsExpect(t, pilot.Run("status", "--tls-ca", ca.CertFile), 1, "certificate")
}

func TestTheLogLevelChangesLive(t *testing.T) {
	t.Parallel()
	pilot, _ := opsServe(t, conf.File(opsCluster("a", "1s")))
	request, err := http.NewRequest(http.MethodPut, pilot.URL("/debug/loglevel"), strings.NewReader(`{"level": "debug"}`))
	if err == nil {
		_, err = harness.Do(http.DefaultTransport, request)
	}
	if err != nil {
		t.Fatal(err)
	}
	opsProxy(t, pilot, "late", "edge")
	pilot.AwaitLog(`"debug"`, "late")
}
