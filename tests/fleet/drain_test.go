package fleet_test

import (
	"path/filepath"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// A drain holds for canaries and the rest alike, and replicas that start empty never undo it.
func drainedAndPatched(t *testing.T, store []string) {
	f := newFleet(t, append(inWaves(), store...)...)
	kept, drained := harness.StartBackend(t, "kept"), harness.StartBackend(t, "drained")
	f.write("envoy.yaml", append(f.front("v1", soundScript), conf.Cluster("v1"), conf.Assignment("v1", kept.Addr, drained.Addr))...)
	f.start()
	f.traffic.AwaitBackend("drained")

	f.replicas[1].Run("endpoint", "drain", drained.Addr, "--reason", "bad disk").OK(t)
	for _, envoy := range f.envoys {
		envoy.AwaitStat("cluster.v1.membership_excluded", 1)
	}
	f.traffic.AwaitMore(5)
	answered := f.traffic.Report().Backends["drained"]

	for _, dir := range f.dirs {
		harness.WriteFile(t, filepath.Join(dir, "patch.yaml"), `{apiVersion: xdspilot.dev/v1, kind: EnvoyConfig, metadata: {name: slow},
  spec: {patches: [{type: cluster, name: v1, merge: {connect_timeout: 41s}}]}}`)
	}
	patched := func() (n int) {
		for _, envoy := range f.envoys {
			n += envoy.Stat("cluster_manager.cluster_modified")
		}
		return n
	}
	f.awaitWave(1, 1)
	f.replaceAll(func() {
		if n := patched(); n != 1 {
			t.Fatalf("the cluster has changed %d times in all, want once, on the canary", n)
		}
	})
	f.promoteToAll()
	if n := patched(); n != len(f.envoys) {
		t.Errorf("the cluster has changed %d times in all, want once on each Envoy", n)
	}
	if more := f.traffic.Report().Backends["drained"] - answered; more > 0 {
		t.Errorf("the drained backend answered %d requests", more)
	}

	f.run("endpoint", "restore", drained.Addr).OK(t)
	f.traffic.AwaitBackend("drained")
	f.expectOneLog("drain", 1)
	f.expectOneLog("restore", 1)
	f.traffic.RequireNoFailures()
}
