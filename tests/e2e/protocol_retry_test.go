package e2e_test

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/wire"
)

// lateFiles are a certificate and key that are not on disk until install is called.
func lateFiles(t *testing.T, ca *harness.CA) (certificate string, install func()) {
	t.Helper()
	dir := t.TempDir()
	chain, key := filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
	return fmt.Sprintf("{certificate_chain: {filename: %q}, private_key: {filename: %q}}", chain, key), func() {
		cert := ca.Issue("127.0.0.1")
		harness.WriteFile(t, chain, cert.CertPEM)
		harness.WriteFile(t, key, cert.KeyPEM)
	}
}

func awaitWaitPassing(t *testing.T, pilot *harness.Pilot) {
	t.Helper()
	harness.Eventually(t, "pilot wait to pass", func() error {
		if result := pilot.Run("wait"); result.Code != 0 {
			return fmt.Errorf("%+v", result)
		}
		return nil
	})
}

// Envoy ACKs a plain repeat of a secret without reading its files, so the first
// retry here, with the files still missing, must not pass.
func TestANACKOfMissingSecretFilesClearsOnceTheyAppear(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		addr, ca := harness.Addr(t), harness.NewCA(t)
		certificate, install := lateFiles(t, ca)
		server := quickPilot(t, tlsListener(addr, "site", "served"),
			conf.Typed("extensions.transport_sockets.tls.v3.Secret", "name: site, tls_certificate: "+certificate))
		tap := wire.NewTap(t, server.addr)
		harness.StartEnvoy(t, harness.Bootstrap{Server: tap.Addr, Delta: delta}.YAML())
		harness.Until(t, "a retry to be NACKed", func() bool { return len(tap.Find(0, isRefusal)) >= 2 })
		if result := server.pilot.Run("wait"); result.Code != 1 {
			t.Fatalf("wait does not fail without the files: %+v", result)
		}

		install()
		awaitWaitPassing(t, server.pilot)
		awaitTLSReply(t, ca, addr, "served")
		if nacks := tap.Find(0, isRefusal); len(nacks) > 3 {
			t.Errorf("%d NACKs: the retries do not back off", len(nacks))
		}
	})
}

func TestRetriesOfARenamedListenerLeaveTheOldOneServing(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		addr, ca := harness.Addr(t), harness.NewCA(t)
		certificate, install := lateFiles(t, ca)
		renamed := conf.Listener("new", addr, conf.HTTP(conf.Inline(conf.Reply("new"))), "transport_socket: {name: tls, typed_config: "+
			conf.Typed("extensions.transport_sockets.tls.v3.DownstreamTlsContext", "common_tls_context: {tls_certificates: ["+certificate+"]}")+"}")
		secret := conf.Secret("old", ca.Issue("127.0.0.1"))
		server := quickPilot(t, tlsListener(addr, "old", "old"), secret)
		tap := wire.NewTap(t, server.addr)
		envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: tap.Addr, Delta: delta}.YAML())
		server.serve(renamed, secret)
		envoy.AwaitStat("listener_manager.listener_added", 2) // the old one is back
		awaitTLSReply(t, ca, addr, "old")

		traffic := harness.StartTraffic(t, harness.NewConnections("https://"+addr, ca.ClientConfig()))
		harness.Until(t, "a retry to be NACKed", func() bool { return len(tap.Find(0, isRefusal)) >= 2 })
		install()
		traffic.AwaitBackend("new")
		traffic.RequireNoFailures()
		awaitWaitPassing(t, server.pilot)
	})
}

func TestANACKOfABusyPortClearsOnceItIsFree(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		squatter := harness.StartBackendAt(t, "squatter", harness.Addr(t))
		server := quickPilot(t, conf.Listener("web", squatter.Addr, conf.HTTP(conf.Inline(conf.Reply("served")))))
		tap := wire.NewTap(t, server.addr)
		harness.StartEnvoy(t, harness.Bootstrap{Server: tap.Addr, Delta: delta}.YAML())
		tap.Await("the NACK", 0, isRefusal)
		squatter.Close()
		harness.AwaitBody(t, "http://"+squatter.Addr, "served")
		awaitWaitPassing(t, server.pilot)
	})
}

func TestStatusNamesTheClusterThatIsStillWarming(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		resolver, err := net.ListenPacket("udp", harness.Loopback(0)) // it never answers
		if err != nil {
			t.Fatal(err)
		}
		defer resolver.Close()
		slow := conf.Typed("config.cluster.v3.Cluster", "name: slow, type: STRICT_DNS, dns_lookup_family: V4_ONLY",
			"load_assignment: {cluster_name: slow, endpoints: [{lb_endpoints: [{endpoint: {address: "+harness.SocketAddress("slow.test:80")+"}}]}]}",
			"typed_dns_resolver_config: {name: cares, typed_config: "+conf.Typed("extensions.network.dns_resolver.cares.v3.CaresDnsResolverConfig",
				"resolvers: ["+harness.SocketAddress(resolver.LocalAddr().String())+"], dns_resolver_options: {no_default_search_domain: true}")+"}")
		addr, backend := harness.Addr(t), harness.StartBackend(t, "a")
		first, healthy := staticCluster("first", backend.Addr), staticCluster("healthy", backend.Addr)
		server := quickPilot(t, routed("web", addr, "first", first)...)
		tap := wire.NewTap(t, server.addr)
		harness.StartEnvoy(t, harness.Bootstrap{Server: tap.Addr, Delta: delta}.YAML())

		server.serve(routed("web", addr, "first", first, slow)...)
		tap.Await("the slow cluster", 0, func(m wire.Message) bool { return m.Is(discovery.Cluster, "slow") })
		server.serve(routed("web", addr, "healthy", first, slow, healthy)...)
		result := server.pilot.Run("wait", "--timeout", "6s")
		if said := result.Stdout + result.Stderr; result.Code == 0 || !strings.Contains(said, "cluster/slow") || strings.Contains(said, "cluster/healthy") {
			t.Errorf("wait does not blame the slow cluster alone: %+v", result)
		}
	})
}
