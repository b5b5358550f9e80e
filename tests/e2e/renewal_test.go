package e2e_test

import (
	"strings"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/wire"
)

// awaitRenewals returns after a renewal that came once the first lifetime had run out.
func awaitRenewals(tap *wire.Tap, t discovery.Type, name string, lifetime time.Duration) {
	for expiry := time.Now().Add(lifetime); time.Now().Before(expiry); {
		tap.AwaitAnswer(tap.Await("a renewal", tap.Len(), func(m wire.Message) bool { return m.Is(t, name) }))
	}
}

func TestHeartbeatsKeepAResourceUntilTheServerIsGone(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		server := quickPilot(t, conf.Wrap("flags", runtimeLayer(0), "ttl: 6s"))
		tap := wire.NewTap(t, server.addr)
		envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: tap.Addr, Delta: delta, Extra: runtimeFrom(conf.ADS)}.YAML())
		awaitRenewals(tap, discovery.Runtime, "flags", 6*time.Second)
		if !hasRuntimeLayer(envoy, 0) {
			t.Fatal("the layer expired while the server was up")
		}
		server.pilot.Kill()
		harness.Until(t, "the layer to expire", func() bool { return !hasRuntimeLayer(envoy, 0) })
	})
}

// Envoy refuses a heartbeat for a resource that has expired.
func TestALateHeartbeatBringsTheResourceBack(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		server := quickPilot(t, conf.Wrap("a", staticCluster("a", harness.Addr(t)), "ttl: 2s"))
		tap := wire.NewTap(t, server.addr)
		envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: tap.Addr, Delta: delta}.YAML())
		heartbeat := tap.Hold(func(m wire.Message) bool { return m.Is(discovery.Cluster, "a") })
		harness.Until(t, "the cluster to expire", func() bool { return !hasCluster(envoy, "a") })
		heartbeat.Release()
		harness.Until(t, "the cluster to be back", func() bool { return hasCluster(envoy, "a") })
		harness.Until(t, "the proxy to be synced", func() bool { return server.pilot.Run("wait").Code == 0 })
	})
}

// On state of the world, Envoy tells every layer of one that expires, and the others throw.
func TestOneOfTwoRuntimeLayersExpiresWithoutACrash(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		server := quickPilot(t,
			conf.Wrap("flags", runtimeLayer(0), "ttl: 1s"),
			conf.Typed("service.runtime.v3.Runtime", "name: other, layer: {}"),
			conf.Wrap("clock", staticCluster("clock", harness.Addr(t)), "ttl: 3s"))
		layers := strings.Replace(runtimeFrom(conf.ADS), "[", "[{name: other, rtds_layer: {name: other, rtds_config: "+conf.ADS+"}}, ", 1)
		envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: server.addr, Delta: delta, Extra: layers}.YAML())
		server.pilot.Kill()
		harness.Until(t, "a longer TTL to run out", func() bool { return !hasCluster(envoy, "clock") })
		if expired := !hasRuntimeLayer(envoy, 0); expired != delta {
			t.Errorf("the layer has expired: %t", expired)
		}
	})
}

func TestEndpointsDoNotGoStaleWhileTheServerIsUp(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		assignment := strings.Replace(conf.Assignment("a", harness.Addr(t)), "cluster_name:", "policy: {endpoint_stale_after: 6s}, cluster_name:", 1)
		server := quickPilot(t, conf.Cluster("a"), assignment)
		tap := wire.NewTap(t, server.addr)
		envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: tap.Addr, Delta: delta}.YAML())
		awaitRenewals(tap, discovery.Endpoint, "a", 6*time.Second)
		if stale := envoy.Stat("cluster.a.assignment_stale"); stale != 0 {
			t.Fatalf("the endpoints went stale %d times while the server was up", stale)
		}
		server.pilot.Kill()
		envoy.AwaitStat("cluster.a.assignment_stale", 1)
	})
}
