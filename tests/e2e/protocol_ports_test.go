package e2e_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// A placedListener answers with its name and an edition on each of its addresses.
type placedListener struct {
	addrs     []string
	exclusive bool // enable_reuse_port is off
	rds       bool // it has to warm, on routes of a new name
}

// A portLayout is a set of listeners, by name.
type portLayout map[string]placedListener

func (layout portLayout) resources(edition int) (resources []string) {
	for name, l := range layout {
		reply := fmt.Sprint(name, edition)
		routes := conf.Inline(conf.Reply(reply))
		if l.rds {
			routes, resources = conf.RDS(reply), append(resources, conf.Route(reply, conf.Reply(reply)))
		}
		var more []string
		for _, addr := range l.addrs[1:] {
			more = append(more, "{address: "+harness.SocketAddress(addr)+"}")
		}
		resources = append(resources, conf.Typed("config.listener.v3.Listener", fmt.Sprintf(
			"name: %s, address: %s, additional_addresses: [%s], enable_reuse_port: %t, filter_chains: [{filters: [{name: main, typed_config: %s}]}]",
			name, harness.SocketAddress(l.addrs[0]), strings.Join(more, ", "), !l.exclusive, conf.HTTP(routes))))
	}
	return resources
}

// owners returns the name of the listener at each address.
func (layout portLayout) owners() map[string]string {
	owners := map[string]string{}
	for name, l := range layout {
		for _, addr := range l.addrs {
			owners[addr] = name
		}
	}
	return owners
}

func (layout portLayout) snapshot(t *testing.T) (s discovery.Snapshot) {
	t.Helper()
	for _, text := range layout.resources(0) {
		r, err := discovery.NewResource(conf.Parse(t, text), nil)
		if err != nil {
			t.Fatal(err)
		}
		s = s.With(r)
	}
	return s
}

// walkLayouts serves each layout in turn. Envoy must reach it without a NACK, and
// no connection may fail on an address unless ClosedPorts lists it. It returns how
// many addresses changed hands under traffic, and how many were listed.
func walkLayouts(t *testing.T, delta bool, layouts ...portLayout) (handedOver, closed int) {
	t.Helper()
	server := pilotOnFiles("--approve-percent", "100")(t, layouts[0].resources(0)...)
	envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: server.addr, Delta: delta}.YAML())
	for i, layout := range layouts[1:] {
		edition, previous := i+1, layouts[i]
		before, after := previous.owners(), layout.owners()
		mayClose := discovery.ClosedPorts(previous.snapshot(t), layout.snapshot(t))
		closed += len(mayClose)
		var callers []harness.Caller
		for addr, name := range after {
			if before[addr] != "" && !slices.Contains(mayClose, discovery.ClosedPort{Listener: name, Address: addr}) {
				callers = append(callers, harness.NewConnections("http://"+addr, nil))
				if before[addr] != name {
					handedOver++
				}
			}
		}
		traffic := harness.StartTraffic(t, callers...)

		server.serve(layout.resources(edition)...)
		envoy.Await(fmt.Sprintf("the move from %v to %v", previous, layout), func() (err error) {
			if envoy.Rejections() > 0 {
				t.Fatalf("Envoy NACKed the move from %v to %v", previous, layout)
			}
			for addr, name := range after {
				err = errors.Join(err, answers("http://"+addr, fmt.Sprint(name, edition)))
			}
			for addr := range before {
				if _, failure := harness.Fetch(http.MethodGet, "http://"+addr); after[addr] == "" && failure == nil {
					err = errors.Join(err, fmt.Errorf("%s is still open", addr))
				}
			}
			var names []string
			for line := range strings.Lines(envoy.Admin("/listeners")) {
				names = append(names, strings.Split(line, "::")[0])
			}
			if slices.Sort(names); !slices.Equal(slices.Compact(names), slices.Sorted(maps.Keys(layout))) {
				err = errors.Join(err, fmt.Errorf("the listeners are %v", names))
			}
			return err
		})
		if report := traffic.Stop(); report.Failed > 0 {
			t.Fatalf("from %v to %v, %v", previous, layout, report)
		}
	}
	server.pilot.Run("wait").OK(t)
	return handedOver, closed
}

func TestListenersTakeOverAndSwapPortsWithoutClosingThem(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		p, q, r := placedListener{addrs: []string{harness.Addr(t)}}, placedListener{addrs: []string{harness.Addr(t)}}, placedListener{addrs: []string{harness.Addr(t)}}
		_, closed := walkLayouts(t, delta,
			portLayout{"api": p},
			portLayout{"api": q, "web": p},
			portLayout{"api": p, "web": q},
			portLayout{"api": q, "web": r, "new": p},
			portLayout{"api": r, "web": p, "new": q},
		)
		if closed > 0 {
			t.Errorf("%d ports were said to close", closed)
		}
	})
}

func TestReusePortChangesOnARunningEnvoy(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		addrs := []string{harness.Addr(t)}
		_, closed := walkLayouts(t, delta,
			portLayout{"web": {addrs: addrs}},
			portLayout{"web": {addrs: addrs, exclusive: true}},
			portLayout{"renamed": {addrs: addrs}},
		)
		if closed != 2 {
			t.Errorf("the port was said to close %d times, want 2", closed)
		}
	})
}

func TestAnyListenerAddressesAreReachedFromAnyOthers(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		random := rand.New(rand.NewPCG(56, 0))
		addrs := []string{harness.Addr(t), harness.Addr(t), harness.Addr(t), harness.Addr(t), harness.Addr(t)}
		names := []string{"a", "api", "edge", "web", "z"}
		layouts := make([]portLayout, 30)
		for i := range layouts {
			layouts[i] = portLayout{}
			free := random.Perm(len(addrs))
			for _, n := range random.Perm(len(names))[:2+random.IntN(3)] {
				l := placedListener{addrs: []string{addrs[free[0]]}, exclusive: random.IntN(8) == 0, rds: random.IntN(2) == 0}
				if free = free[1:]; len(layouts[i]) == 0 && random.IntN(4) == 0 {
					l.addrs, free = append(l.addrs, addrs[free[0]]), free[1:]
				}
				layouts[i][names[n]] = l
			}
		}
		handedOver, closed := walkLayouts(t, delta, layouts...)
		t.Logf("%d addresses changed hands under traffic, and %d had to close", handedOver, closed)
		if handedOver == 0 {
			t.Error("no address changed hands under traffic")
		}
	})
}

// Envoy keeps a named DNS cache for as long as anything uses it, and NACKs other
// settings under the same name.
func TestDNSCacheSettingsChangeUnderANewName(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		addr, backend := harness.Addr(t), harness.StartBackend(t, "origin")
		config := func(cache string, maxHosts int) []string {
			settings := fmt.Sprintf("dns_cache_config: {name: %s, dns_lookup_family: V4_ONLY, max_hosts: %d}", cache, maxHosts)
			filter := "{name: forward, typed_config: " + conf.Typed("extensions.filters.http.dynamic_forward_proxy.v3.FilterConfig", settings) + "}"
			return []string{
				conf.Listener("web", addr, conf.HTTP(conf.Inline(conf.To("forward")), filter)),
				conf.Typed("config.cluster.v3.Cluster", "name: forward, lb_policy: CLUSTER_PROVIDED, cluster_type: {name: envoy.clusters.dynamic_forward_proxy, "+
					"typed_config: "+conf.Typed("extensions.clusters.dynamic_forward_proxy.v3.ClusterConfig", settings)+"}"),
			}
		}
		server := quickPilot(t, config("first", 100)...)
		envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: server.addr, Delta: delta}.YAML())
		server.serve(config("second", 200)...)
		envoy.AwaitStat("listener_manager.listener_modified", 1)
		server.pilot.Run("wait").OK(t)

		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+addr, nil)
		request.Host = backend.Addr
		if got, err := harness.Do(&http.Transport{DisableKeepAlives: true}, request); got != "origin" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
		envoy.AwaitStat("dns_cache.second.num_hosts", 1)
		requireCleanUpdates(t, envoy)
	})
}
