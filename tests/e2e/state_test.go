package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

const brokenYAML = "resources: [{\n"

func TestARestartWithABrokenFileServesTheSameBytes(t *testing.T) {
	t.Parallel()
	dir := newConfigDir(t)
	save := func(body string) {
		dir.write("all.yaml", dir.listener(), conf.Route("main", conf.Reply(body)), conf.Cluster(body),
			conf.Assignment(body, "127.0.0.1:1"), conf.Secret("main", harness.NewCA(t).Issue("example.test")))
	}
	save("first")
	p := harness.StartPilot(t, "--config", dir.root)
	save("main")
	p.AwaitLog("accepted", "all.yaml")
	types := []discovery.Type{discovery.Cluster, discovery.Endpoint, discovery.Secret, discovery.Listener, discovery.Route}
	fetchAll := func() (all []*discoveryv3.DiscoveryResponse) {
		client := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "reader"})
		defer client.Close()
		for _, typ := range types {
			response := client.Fetch(typ.URL(), "main")
			all = append(all, &discoveryv3.DiscoveryResponse{VersionInfo: response.GetVersionInfo(), Resources: response.GetResources()})
		}
		return all
	}
	before := fetchAll()

	p.Kill()
	harness.WriteFile(t, dir.path("all.yaml"), brokenYAML)
	p.Restart()
	for i, after := range fetchAll() {
		if len(after.GetResources()) != 1 || !proto.Equal(before[i], after) {
			t.Errorf("%s had version %s, and now has %s", types[i], before[i].GetVersionInfo(), after.GetVersionInfo())
		}
	}
}

func TestAChangeUnderWayGoesOnInOrderAfterAKill(t *testing.T) {
	t.Parallel()
	dir, node := newConfigDir(t), &corev3.Node{Id: "slow"}
	save := func(name string) {
		dir.write("all.yaml", dir.listener(), conf.Route("main", conf.To(name)), conf.Cluster(name))
	}
	save("old")
	p := harness.StartPilot(t, "--config", dir.root, "--removal-grace", "1ms")
	client := harness.ConnectXDS(t, p.XDSAddr, node)
	client.Fetch(discovery.Cluster.URL())
	listeners, routes := client.Fetch(discovery.Listener.URL()), client.Fetch(discovery.Route.URL(), "main")
	save("new")
	clusters := client.Recv()
	if got := namesSent(t, clusters); got != "new old" {
		t.Fatalf("the first step has the clusters %q", got)
	}

	p.Kill()
	harness.WriteFile(t, dir.path("all.yaml"), brokenYAML)
	p.Restart()
	client = harness.ConnectXDS(t, p.XDSAddr, node)
	send := func(held *discoveryv3.DiscoveryResponse) {
		request := &discoveryv3.DiscoveryRequest{Node: node, TypeUrl: held.GetTypeUrl(), VersionInfo: held.GetVersionInfo(), ResponseNonce: held.GetNonce()}
		if held.GetTypeUrl() == discovery.Route.URL() {
			request.ResourceNames = []string{"main"}
		}
		if err := client.Stream.Send(request); err != nil {
			t.Fatal(err)
		}
	}
	send(clusters)
	send(listeners)
	send(routes)
	for moved := false; ; {
		response := client.Recv()
		if response.GetTypeUrl() == discovery.Cluster.URL() && namesSent(t, response) == "new" {
			if !moved {
				t.Error("the old cluster was removed while the route still named it")
			}
			return
		}
		moved = moved || response.GetTypeUrl() == discovery.Route.URL() && response.GetVersionInfo() != routes.GetVersionInfo()
		send(response)
	}
}

func TestEnvoyFailsNoRequestThroughKills(t *testing.T) {
	t.Parallel()
	dir := newConfigDir(t)
	save := func(name string) {
		dir.write("all.yaml", append(routedTo(harness.StartBackend(t, name)), dir.listener())...)
	}
	save("b0")
	p := harness.StartPilot(t, "--config", dir.root, "--removal-grace", "100ms")
	attachEnvoy(t, p)
	traffic := harness.StartTraffic(t, harness.HTTP1(dir.url(), nil), harness.HTTP2(dir.url(), nil))
	for i := 1; i <= 3; i++ {
		name := fmt.Sprint("b", i)
		save(name)
		p.AwaitLog("accepted")
		p.Kill()
		harness.WriteFile(t, dir.path("all.yaml"), brokenYAML)
		p.Restart()
		traffic.AwaitBackend(name)
	}
	traffic.RequireNoFailures()
}

func TestTroubleWithTheStateDirectory(t *testing.T) {
	t.Parallel()
	dir, state := newConfigDir(t), t.TempDir()
	dir.write("a.yaml", conf.Cluster("a"))
	args := []string{"--config", dir.root, "--state-dir", state}
	p := harness.StartPilot(t, args...)

	second := harness.NewPilot(t, args...)
	second.Start()
	if code := second.Wait(); code != 1 || !strings.Contains(second.Logs(), "in use by another server") {
		t.Errorf("a second server on the directory exits with %d: %s", code, second.Logs())
	}

	p.Kill()
	database := filepath.Join(state, "state.db")
	if info, err := os.Stat(database); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the saved config: %v, %v", info, err)
	}
	harness.WriteFile(t, database, strings.ReplaceAll(harness.ReadFile(t, database), "a.yaml", "b.yaml"))
	p.Restart()
	p.AwaitLog("corrupt")
	if _, err := os.Stat(database + ".corrupt"); err != nil {
		t.Errorf("the corrupt file was not set aside: %v", err)
	}

	p.Kill()
	p.Args = []string{"--config", dir.root, "--state-dir", dir.path("a.yaml/state")} // not even root can write there
	p.Restart()
	client := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "reader"})
	client.Fetch(discovery.Cluster.URL())
	dir.write("b.yaml", conf.Cluster("b"))
	if got := namesSent(t, client.Recv()); got != "a b" {
		t.Errorf("with no state directory, the clusters are %q", got)
	}
}

// The fixture was written by the first release, and must never be made again: each later release has
// to serve it with these versions.
func TestAStateDirectoryOfFormat1IsServed(t *testing.T) {
	t.Parallel()
	state := t.TempDir()
	if err := os.CopyFS(state, os.DirFS(filepath.Join("testdata", "state-format-1"))); err != nil {
		t.Fatal(err)
	}
	p := harness.StartPilot(t, "--config", filepath.Join(t.TempDir(), "missing"), "--state-dir", state)
	client := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "reader", Cluster: "edge"})
	var got string
	for _, typ := range []discovery.Type{discovery.Cluster, discovery.Endpoint, discovery.Listener, discovery.Route} {
		response := client.Fetch(typ.URL(), "main", "edge")
		got += fmt.Sprintln(typ, response.GetVersionInfo(), namesSent(t, response))
	}
	if want := harness.ReadFile(t, filepath.Join("testdata", "state-format-1.txt")); got != want {
		t.Errorf("served:\n%swant:\n%s", got, want)
	}
	p.Run("rollback").OK(t)
	later := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "later", Cluster: "edge"})
	if got := namesSent(t, later.Fetch(discovery.Cluster.URL())); got != "main" {
		t.Errorf("the revision before has the clusters %q", got)
	}
	if strings.Contains(p.Logs(), "corrupt") {
		t.Errorf("a file of the fixture was set aside:\n%s", p.Logs())
	}
}
