package e2e_test

import (
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// startBalancer relays each new connection to the address that target then has,
// and leaves open ones where they are, as a TCP load balancer does.
func startBalancer(t *testing.T, target *atomic.Value) string {
	t.Helper()
	listener, err := net.Listen("tcp", harness.Loopback(0))
	if err != nil {
		t.Fatal(err)
	}
	var relays sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); relays.Wait() })
	relay := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target.Load().(string))
			if err != nil {
				_ = client.Close()
				continue
			}
			relays.Go(func() { relay(client, server) })
			relays.Go(func() { relay(server, client) })
		}
	})
	return listener.Addr().String()
}

func TestDrainMovesProxiesToAnotherReplicaOneByOne(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		config := []string{conf.Cluster("a"), conf.Assignment("a", harness.Addr(t))}
		leaving, staying := pilotOnFiles("--drain-time", "1h")(t, config...), pilotOnFiles()(t, config...)
		var target atomic.Value
		target.Store(leaving.addr)
		balancer := startBalancer(t, &target)
		for i := range 2 {
			harness.StartEnvoy(t, harness.Bootstrap{Server: balancer, ID: fmt.Sprint("envoy-", i), Delta: delta}.YAML())
		}

		// The first proxy's turn is now, and the second's in half an hour.
		target.Store(staying.addr)
		leaving.pilot.Signal(syscall.SIGTERM)
		harness.Until(t, "a proxy to reach the other replica", func() bool { return seriesValue(staying.pilot, "pilot_xds") > 0 })
		if left, moved := seriesValue(leaving.pilot, "pilot_xds"), seriesValue(staying.pilot, "pilot_xds"); left != 1 || moved != 1 {
			t.Errorf("%v proxies are left and %v have moved, want one of each", left, moved)
		}
		leaving.pilot.Kill()
	})
}
