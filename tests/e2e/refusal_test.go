package e2e_test

import (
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
