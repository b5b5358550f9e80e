package e2e_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// namesSent returns the names in a response, sorted, with spaces between them.
func namesSent(t *testing.T, response *discoveryv3.DiscoveryResponse) string {
	t.Helper()
	var names []string
	for _, body := range response.GetResources() {
		r, err := discovery.NewResource(&discoveryv3.Resource{Resource: body}, nil)
		if err != nil {
			t.Fatal(err)
		}
		names = append(names, r.Key().Name)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func TestANewMatchMovesEnvoyWithoutAFailedRequest(t *testing.T) {
	t.Parallel()
	dir := newConfigDir(t)
	base, canary := harness.StartBackend(t, "base"), harness.StartBackend(t, "canary")
	dir.write("base.yaml", append(routedTo(base), dir.listener())...)
	match := func(match string) {
		harness.WriteFile(t, dir.path("canary.yaml"), envoyConfig("canary", match, routedTo(canary)...))
	}
	match("id: [someone-else]")
	p := harness.StartPilot(t, "--config", dir.root, "--removal-grace", "100ms")
	envoy := attachEnvoy(t, p)
	bystander := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "bystander"})
	bystander.Fetch(discovery.Cluster.URL())
	traffic := harness.StartTraffic(t, harness.HTTP1(dir.url(), nil), harness.HTTP2(dir.url(), nil))

	for round := range 2 {
		traffic.AwaitBackend("base")
		match("id: [env*], cluster: [test]")
		traffic.AwaitBackend("canary")
		match("id: [envoy], cluster: [other]")
		envoy.AwaitStat("cluster_manager.cluster_removed", round+1)
	}
	traffic.RequireNoFailures()

	dir.write("all.yaml", conf.Cluster("for-all"))
	if got := namesSent(t, bystander.Recv()); got != "base for-all" {
		t.Errorf("a proxy that no match concerned was sent the clusters %q", got)
	}
}

func TestAMassRemovalWaitsForApproval(t *testing.T) {
	t.Parallel()
	dir := newConfigDir(t)
	dir.write("keep.yaml", conf.Cluster("keep"))
	for i := range 12 {
		dir.write(fmt.Sprintf("services/%d.yaml", i), conf.Cluster(fmt.Sprint("s", i)))
	}
	p := harness.StartPilot(t, "--config", dir.root, "--removal-grace", "1ms")
	envoy := attachEnvoy(t, p)

	if err := os.Rename(dir.path("services"), dir.path(".hidden")); err != nil {
		t.Fatal(err)
	}
	p.AwaitLog("removes 12 of the 13 clusters", "pilot approve")
	p.Restart()
	dir.write("new.yaml", conf.Cluster("new"))
	envoy.AwaitStat("cluster_manager.active_clusters", 15) // with the one for the server
	if n := envoy.Stat("cluster_manager.cluster_removed"); n != 0 {
		t.Fatalf("%d clusters were removed before the approval", n)
	}
	p.Run("approve").OK(t)
	envoy.AwaitStat("cluster_manager.cluster_removed", 12)
}

func TestSecretsGoOnlyToTheirIdentities(t *testing.T) {
	t.Parallel()
	dir, ca := newConfigDir(t), harness.NewCA(t)
	server, key := ca.Issue("127.0.0.1"), ca.Issue("example.test")
	dir.write("base.yaml", conf.Secret("shared", key), conf.Cluster("db"))
	harness.WriteFile(t, dir.path("team.yaml"), envoyConfig("team", `identity: ["spiffe://test/team"]`, conf.Secret("team", key)))
	harness.WriteFile(t, dir.path("claim.yaml"), envoyConfig("claim", "id: [team]", conf.Secret("claimed", key)))
	p := harness.StartPilot(t, "--config", dir.root, "--secrets-to", "spiffe://test/ops",
		"--tls-cert", server.CertFile, "--tls-key", server.KeyFile, "--tls-client-ca", ca.CertFile)

	// All claim the same node, and the trusted one goes first so that any shared response is warm.
	for _, tc := range [][2]string{{"ops", "claimed shared"}, {"team", "team"}, {"other", ""}} {
		tls := credentials.NewTLS(ca.ClientConfig(ca.Issue("spiffe://test/" + tc[0])))
		client := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "team"}, grpc.WithTransportCredentials(tls))
		client.Subscribe(discovery.Secret.URL(), "shared", "team", "claimed")
		client.Subscribe(discovery.Listener.URL()) // always answered, and after secrets
		got := ""
		for response := client.Recv(); response.GetTypeUrl() == discovery.Secret.URL(); response = client.Recv() {
			got += namesSent(t, response)
		}
		if got != tc[1] {
			t.Errorf("%s got the secrets %q, want %q", tc[0], got, tc[1])
		}
	}
	if status := p.Run("status", "team").OK(t); !strings.Contains(status, "--secrets-to") {
		t.Errorf("status does not say what is withheld, and why:\n%s", status)
	}

	dir.write("base.yaml", conf.Secret("shared", key), conf.Cluster("db", "transport_socket: {name: tls, typed_config: "+
		conf.Typed("extensions.transport_sockets.tls.v3.UpstreamTlsContext", fmt.Sprintf(
			"common_tls_context: {tls_certificates: [{certificate_chain: {inline_string: %q}, private_key: {inline_string: %q}}]}", key.CertPEM, key.KeyPEM))+"}"))
	p.AwaitLog("held", "would be deleted from")
	if strings.Contains(p.Logs(), strings.Split(key.KeyPEM, "\n")[1]) {
		t.Error("the log has the private key")
	}
}
