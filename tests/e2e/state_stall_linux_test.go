package e2e_test

import (
	"fmt"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// The disk stays stalled until every check has passed, so whatever waited for it would time out.
func TestAStalledStateDirectoryStopsNothing(t *testing.T) {
	t.Parallel()
	harness.PilotBinary(t) // so that the compiler does not run on the disk that stalls
	disk, dir := harness.NewDisk(t), newConfigDir(t)
	moveEndpoints := func(name string) {
		dir.write("endpoints.yaml", conf.Assignment("app", harness.StartBackend(t, name).Addr))
	}
	moveEndpoints("first")
	dir.write("all.yaml", dir.listener(), conf.Route("main", conf.To("app")), conf.Cluster("app"))
	p := harness.StartPilot(t, "--config", dir.root)
	attachEnvoy(t, p)
	traffic := harness.StartTraffic(t, harness.HTTP1(dir.url(), nil))

	resume := disk.Stall(t)
	dir.write("extra.yaml", conf.Cluster("extra"))
	disk.AwaitStuckWrite(t)
	var backend string
	for began, pace := time.Now(), time.Tick(time.Second); time.Since(began) < 10*time.Second; <-pace {
		backend = fmt.Sprint("after ", time.Since(began))
		moveEndpoints(backend)
		traffic.AwaitBackend(backend)
		p.Get("/ready")
		client := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: backend})
		for clusters := client.Fetch(discovery.Cluster.URL()); namesSent(t, clusters) != "app extra"; {
			clusters = client.Next(discovery.Cluster.URL())
		}
		client.Close()
	}
	opsExpect(t, p.Run("status"), 0, "the disk has stalled")
	disk.AwaitStuckWrite(t)

	resume()
	p.AwaitLog("the state directory is writable again")
	p.Stop()
	for _, file := range []string{"endpoints.yaml", "extra.yaml"} {
		harness.WriteFile(t, dir.path(file), brokenYAML)
	}
	p.Restart()
	if got := namesSent(t, harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "later"}).Fetch(discovery.Cluster.URL())); got != "app extra" {
		t.Errorf("what was accepted during the stall was not saved: the clusters are %q", got)
	}
	traffic.AwaitBackend(backend)
	traffic.RequireNoFailures()
}
