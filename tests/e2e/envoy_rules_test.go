package e2e_test

// The server's order rests on things that Envoy's documents do not promise.
// These tests play the server by hand, so that a new Envoy that behaves
// differently is noticed here, and not as a rare failed request.

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/on_demand/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/wire"
)

// onBothFramings runs a test for state of the world and for Delta.
func onBothFramings(t *testing.T, test func(t *testing.T, delta bool)) {
	t.Helper()
	t.Parallel()
	for name, delta := range map[string]bool{"sotw": false, "delta": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, delta)
		})
	}
}

// A puppetShow is an Envoy that has started, from a puppet, with the cluster
// "a" and a listener whose inline route leads there.
type puppetShow struct {
	*wire.Puppet

	envoy   *harness.Envoy
	backend *harness.Backend
	addr    string
}

func startPuppetShow(t *testing.T, delta bool) puppetShow {
	t.Helper()
	p := puppetShow{Puppet: wire.NewPuppet(t), backend: harness.StartBackend(t, "a"), addr: harness.Addr(t)}
	// Envoy closes a draining connection the more readily, the more of the drain time has passed.
	p.envoy = harness.LaunchEnvoy(t, harness.Bootstrap{Server: p.Addr, Delta: delta}.YAML(), "--drain-time-s", "1000000")
	p.AwaitRequest(1, discovery.Cluster)
	p.Send(discovery.Cluster, conf.Cluster("a"))
	p.AwaitRequest(1, discovery.Endpoint)
	p.Send(discovery.Endpoint, conf.Assignment("a", p.backend.Addr))
	p.AwaitRequest(1, discovery.Listener)
	p.AwaitAnswer(p.Send(discovery.Listener, p.listener(conf.Inline(conf.To("a")))))
	p.envoy.AwaitReady()
	harness.AwaitBody(t, "http://"+p.addr, "a")
	return p
}

func (p puppetShow) listener(routes string) string {
	return conf.Listener("web", p.addr, conf.HTTP(routes))
}

// flush returns once Envoy has said all that it will of what came before: it
// handles responses in order, and always answers one for listeners.
func (p puppetShow) flush() {
	p.AwaitAnswer(p.Send(discovery.Listener, p.listener(conf.Inline(conf.To("a")))))
}

func (p puppetShow) requests(from int, t discovery.Type) []wire.Message {
	return p.Find(from, func(m wire.Message) bool { return !m.Response && m.Type == t })
}

func TestEnvoyHoldsClusterRepliesWhileOneWarms(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		p := startPuppetShow(t, delta)
		mark := p.Len()
		a, b := conf.Cluster("a"), conf.Cluster("b")
		first := p.Send(discovery.Cluster, a, b)
		refused := p.Send(discovery.Cluster, a, b, refusedCluster("c"))
		last := p.Send(discovery.Cluster, a, b)
		p.flush()
		if early := p.requests(mark, discovery.Cluster); len(early) > 0 {
			t.Fatalf("Envoy replied while a cluster was warming: %v", early)
		}

		p.Send(discovery.Endpoint, conf.Assignment("b", p.backend.Addr))
		p.AwaitAnswer(last)
		var got []string
		for _, m := range p.requests(mark, discovery.Cluster) {
			got = append(got, fmt.Sprintf("%s refused=%t", m.Nonce, m.Error != ""))
		}
		want := []string{first.Nonce + " refused=false", refused.Nonce + " refused=true", last.Nonce + " refused=false"}
		if !delta {
			// One reply for all three, which blames the good response.
			want = []string{last.Nonce + " refused=true"}
		}
		if !slices.Equal(got, want) {
			t.Errorf("replies = %q, want %q", got, want)
		}
	})
}

func TestEnvoyReconnectsWhileAClusterWarms(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		p := startPuppetShow(t, delta)
		p.Send(discovery.Cluster, conf.Cluster("a", "connect_timeout: 3s"))
		p.envoy.AwaitStat("cluster_manager.warming_clusters", 1)
		p.Cut()

		mark := p.Len()
		request := p.AwaitRequest(2, discovery.Endpoint)
		if delta && !slices.Contains(request.Held, "a") {
			t.Errorf("Envoy does not claim to hold the assignment that it waits for: %v", request)
		}
		p.flush()
		if early := p.requests(mark, discovery.Cluster); len(early) > 0 {
			t.Fatalf("Envoy asked for clusters while one was warming: %v", early)
		}
		p.Send(discovery.Endpoint, conf.Assignment("a", p.backend.Addr))
		p.AwaitRequest(2, discovery.Cluster)
		p.envoy.AwaitStat("cluster_manager.warming_clusters", 0)
	})
}

func TestEnvoyUsesAReplacedListenerAfterItsAck(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		p := startPuppetShow(t, delta)
		p.AwaitAnswer(p.Send(discovery.Listener, p.listener(conf.RDS("late"))))
		p.envoy.AwaitStat("listener_manager.total_listeners_warming", 1)
		p.AwaitRequest(1, discovery.Route)
		open := harness.HTTP1("http://"+p.addr, nil)
		if got, err := open(t.Context()); got != "a" {
			t.Fatalf("while its successor warms, the listener answers %q, %v", got, err)
		}

		p.AwaitAnswer(p.Send(discovery.Route, conf.Route("late", conf.Reply("new"))))
		harness.AwaitBody(t, "http://"+p.addr, "new")
		if got, err := open(t.Context()); got != "a" {
			t.Fatalf("while the listener drains, its open connection gets %q, %v", got, err)
		}
	})
}

func TestEnvoyReadsABodilessClusterAsRemovedOnlyInStateOfTheWorld(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		p := startPuppetShow(t, delta)
		p.AwaitAnswer(p.Send(discovery.Cluster, conf.Wrap("a", conf.Cluster("a"), "version: v, ttl: 600s")))
		heartbeat := conf.Typed("service.discovery.v3.Resource", "name: a, version: v, ttl: 600s")
		if answer := p.AwaitAnswer(p.Send(discovery.Cluster, heartbeat)); answer.Error != "" {
			t.Fatalf("Envoy refused the heartbeat: %s", answer.Error)
		}
		if removed := p.envoy.Stat("cluster_manager.cluster_removed") == 1; removed == delta {
			t.Errorf("cluster removed = %t", removed)
		}
	})
}

func TestEnvoyIgnoresABodilessHeartbeatInStateOfTheWorld(t *testing.T) {
	t.Parallel()
	p := wire.NewPuppet(t)
	envoy := harness.LaunchEnvoy(t, harness.Bootstrap{Server: p.Addr, Extra: runtimeFrom(conf.ADS)}.YAML())
	p.AwaitRequest(1, discovery.Runtime)
	p.AwaitAnswer(p.Send(discovery.Runtime, conf.Wrap("flags", runtimeLayer(0), "version: v, ttl: 1s")))
	p.AwaitAnswer(p.Send(discovery.Runtime, conf.Typed("service.discovery.v3.Resource", "name: flags, version: v, ttl: 600s")))
	envoy.AwaitStat("runtime.update_success", 2) // the layer came, and it expired
	if hasRuntimeLayer(envoy, 0) {
		t.Error("the layer is still there")
	}
}

func TestEnvoyAsksForVirtualHostsOnDemand(t *testing.T) {
	t.Parallel()
	p := startPuppetShow(t, true)
	p.addr = harness.Addr(t) // no request can reach the old listener
	p.Send(discovery.Listener, conf.Listener("hosts", p.addr, conf.HTTP(conf.RDS("web"), onDemandFilter)))
	p.AwaitRequest(1, discovery.Route)
	p.Send(discovery.Route, onDemandRoute("web", conf.ADS))
	if first := p.AwaitRequest(1, discovery.VirtualHost); len(first.Names) > 0 {
		t.Errorf("the first request has names: %v", first)
	}
	p.AwaitAnswer(p.Send(discovery.VirtualHost))
	if p.envoy.Stat("listener_manager.total_listeners_warming") != 1 {
		t.Error("an empty response ended the listener's warming")
	}
	p.AwaitAnswer(p.Send(discovery.VirtualHost, noSuchHost("web/")))
	if p.envoy.Stat("listener_manager.total_listeners_warming") != 0 {
		t.Error("a bodiless resource did not end the listener's warming")
	}
	p.envoy.AwaitStat("listener_manager.listener_create_success", 2)

	ask := func(host, reply string) error {
		mark, answer := p.Len(), make(chan error, 1)
		go func() {
			_, err := fetchHost(p.addr, host)
			answer <- err
		}()
		p.Await("a request for "+host, mark, func(m wire.Message) bool { return slices.Contains(m.Names, "web/"+host) })
		p.Send(discovery.VirtualHost, reply)
		return <-answer
	}
	known := conf.Wrap("web/shop", virtualHost("web/shop", "shop.test", conf.To("a")), "aliases: [web/shop.test]")
	if err := ask("shop.test", known); err != nil {
		t.Errorf("a known host gets %v", err)
	}
	if err := ask("other.test", noSuchHost("web/other.test")); err == nil || !strings.HasPrefix(err.Error(), "404") {
		t.Errorf("an unknown host gets %v, want 404", err)
	}
}

func noSuchHost(name string) string {
	return conf.Typed("service.discovery.v3.Resource", fmt.Sprintf("name: %[1]s, aliases: [%[1]s]", name))
}

var onDemandFilter = "{name: on_demand, typed_config: " + conf.Typed("extensions.filters.http.on_demand.v3.OnDemand") + "}"

func onDemandRoute(name, source string) string {
	return conf.Typed("config.route.v3.RouteConfiguration", "name: "+name, "vhds: {config_source: "+source+"}")
}

func virtualHost(name, domain, action string) string {
	return conf.Typed("config.route.v3.VirtualHost",
		fmt.Sprintf("name: %q, domains: [%q], routes: [{match: {prefix: /}, %s}]", name, domain, action))
}

func fetchHost(addr, host string) (string, error) {
	request, err := http.NewRequest(http.MethodGet, "http://"+addr, nil)
	if err != nil {
		return "", err
	}
	request.Host = host
	return harness.Do(&http.Transport{DisableKeepAlives: true}, request)
}
