package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/wire"
)

// missingFiles makes a transport socket that only the proxy can find fault with.
func missingFiles(context string) string {
	return "transport_socket: {name: tls, typed_config: " + conf.Typed("extensions.transport_sockets.tls.v3."+context,
		"common_tls_context: {tls_certificates: [{certificate_chain: {filename: /no/such.crt}, private_key: {filename: /no/such.key}}]}") + "}"
}

func refusedCluster(name string) string {
	return conf.Cluster(name, missingFiles("UpstreamTlsContext"))
}

func isRefusal(m wire.Message) bool { return m.Error != "" }

func TestRefusedClusterHoldsItsRouteButNotEndpoints(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		addr := harness.Addr(t)
		a1, a2, b := harness.StartBackend(t, "a1"), harness.StartBackend(t, "a2"), harness.StartBackend(t, "b")
		listener := conf.Listener("web", addr, conf.HTTP(conf.RDS("web")))
		server := quickPilot(t, listener, conf.Route("web", conf.To("a")), conf.Cluster("a"), conf.Assignment("a", a1.Addr))
		tap := wire.NewTap(t, server.addr)
		envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: tap.Addr, Delta: delta}.YAML())
		traffic := harness.StartTraffic(t, harness.HTTP1("http://"+addr, nil), harness.HTTP2("http://"+addr, nil))
		moved := []string{listener, conf.Route("web", conf.To("b")), conf.Assignment("b", b.Addr)}

		mark := tap.Len()
		server.serve(append(moved, refusedCluster("b"), conf.Cluster("a"), conf.Assignment("a", a1.Addr))...)
		tap.Await("the refusal", mark, isRefusal)
		server.serve(append(moved, refusedCluster("b"), conf.Cluster("a"), conf.Assignment("a", a2.Addr))...)
		traffic.AwaitBackend("a2")
		if routes := tap.Find(mark, func(m wire.Message) bool { return m.Is(discovery.Route, "web") }); len(routes) > 0 {
			t.Errorf("the route to the refused cluster was sent: %v", routes)
		}
		if sent := tap.Find(mark, func(m wire.Message) bool { return m.Is(discovery.Cluster, "b") }); len(sent) != 1 {
			t.Errorf("the refused cluster was sent %d times, want once", len(sent))
		}

		server.serve(append(moved, conf.Cluster("b"))...)
		traffic.AwaitBackend("b")
		harness.Until(t, "the old cluster to be removed", func() bool { return !hasCluster(envoy, "a") })
		traffic.RequireNoFailures()
	})
}

// Envoy removes the old listener before it finds fault with the new one.
func TestRefusedRenameBringsTheOldListenerBack(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		addr, backend := harness.Addr(t), harness.StartBackend(t, "a")
		rest := []string{conf.Route("web", conf.To("a")), conf.Cluster("a"), conf.Assignment("a", backend.Addr)}
		filter := conf.HTTP(conf.RDS("web"))
		server := quickPilot(t, append(rest, conf.Listener("old", addr, filter))...)
		tap := wire.NewTap(t, server.addr)
		envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: tap.Addr, Delta: delta}.YAML())

		server.serve(append(rest, conf.Listener("new", addr, filter, missingFiles("DownstreamTlsContext")))...)
		tap.Await("the refusal", 0, isRefusal)
		envoy.AwaitStat("listener_manager.listener_removed", 1)
		envoy.AwaitStat("listener_manager.total_listeners_active", 1)
		harness.AwaitBody(t, "http://"+addr, "a")
		if got := envoy.Admin("/listeners"); got != "old::"+addr+"\n" {
			t.Errorf("Envoy's listeners are %q, want the old one", got)
		}

		server.serve(append(rest, conf.Listener("new", addr, filter))...)
		harness.Until(t, "the mended listener", func() bool { return envoy.Admin("/listeners") == "new::"+addr+"\n" })
		harness.AwaitBody(t, "http://"+addr, "a")
		if refusals := tap.Find(0, isRefusal); len(refusals) != 1 || refusals[0].Type != discovery.Listener {
			t.Errorf("want one refusal, of listeners: %v", refusals)
		}
	})
}

// mismatchedSecret is one that only the proxy can find fault with, since it alone reads the files.
func mismatchedSecret(ca *harness.CA, name string) string {
	return conf.Typed("extensions.transport_sockets.tls.v3.Secret", fmt.Sprintf(
		"name: %s, tls_certificate: {certificate_chain: {filename: %q}, private_key: {filename: %q}}",
		name, ca.Issue("127.0.0.1").CertFile, ca.Issue("127.0.0.1").KeyFile))
}

func tlsListener(addr, secret, reply string) string {
	return conf.Listener(secret, addr, conf.HTTP(conf.Inline(conf.Reply(reply))), conf.TLS(conf.ADS, secret))
}

func awaitTLSReply(t *testing.T, ca *harness.CA, addr, want string) {
	t.Helper()
	harness.Eventually(t, "the reply "+want, func() error {
		got, err := harness.NewConnections("https://"+addr, ca.ClientConfig())(t.Context())
		if err == nil && got != want {
			return fmt.Errorf("it is %q", got)
		}
		return err
	})
}

// Envoy stores a secret before it finds fault with it, and gives it to the next listener that asks.
func TestRefusedSecretDoesNotBlockLaterListeners(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		addr, ca := harness.Addr(t), harness.NewCA(t)
		server := quickPilot(t, tlsListener(addr, "cert", "before"), conf.Secret("cert", ca.Issue("127.0.0.1")))
		tap := wire.NewTap(t, server.addr)
		harness.StartEnvoy(t, harness.Bootstrap{Server: tap.Addr, Delta: delta}.YAML())

		bad := mismatchedSecret(ca, "cert")
		server.serve(tlsListener(addr, "cert", "before"), bad)
		tap.Await("the refusal", 0, isRefusal)
		server.serve(tlsListener(addr, "cert", "after"), bad)
		awaitTLSReply(t, ca, addr, "after")
	})
}

// Envoy stops at the first bad secret of a response, and does not say which that was.
func TestOneBadSecretDoesNotKeepBackTheOthers(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		addrs := []string{harness.Addr(t), harness.Addr(t), harness.Addr(t), harness.Addr(t), harness.Addr(t), harness.Addr(t)}
		config := func(ca *harness.CA, bad int) (resources []string) {
			for i, addr := range addrs {
				name := fmt.Sprint("cert-", i)
				secret := conf.Secret(name, ca.Issue("127.0.0.1"))
				if i == bad {
					secret = mismatchedSecret(ca, name)
				}
				resources = append(resources, tlsListener(addr, name, name), secret)
			}
			return resources
		}
		ca := harness.NewCA(t)
		server := quickPilot(t, config(ca, 2)...)
		harness.StartEnvoy(t, harness.Bootstrap{Server: server.addr, Delta: delta}.YAML())

		// The first comes as the proxy starts, and the second in a rotation.
		for _, bad := range []int{2, 4} {
			for i, addr := range addrs {
				if i != bad {
					awaitTLSReply(t, ca, addr, fmt.Sprint("cert-", i))
				}
			}
			if result := server.pilot.Run("wait"); result.Code != 1 || !strings.Contains(result.Stdout+result.Stderr, fmt.Sprint("cert-", bad)) {
				t.Errorf("wait does not fail for cert-%d: %+v", bad, result)
			}
			ca = harness.NewCA(t)
			server.serve(config(ca, bad+2)...)
		}
		harness.Until(t, "the mended secrets", func() bool { return server.pilot.Run("wait").Code == 0 })
	})
}
