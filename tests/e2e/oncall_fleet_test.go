package e2e_test

import (
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
)

func TestCommandsWorkThroughALoadBalancer(t *testing.T) {
	t.Parallel()
	etcd, file := controlplane.StartEtcd(t, nil), filepath.Join(t.TempDir(), "main.yaml")
	harness.WriteFile(t, file, conf.File(opsCluster("a", "1s")))
	var replicas []*harness.Pilot
	for range 3 {
		replicas = append(replicas, harness.StartPilot(t, "--config", file, "--store", "etcd://"+etcd.Addr+"/test"))
	}
	// Each request goes to the next of the first two replicas, so the third is only ever reached through the store.
	var turn atomic.Int64
	balancer := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: replicas[turn.Add(1)%2].HTTPAddr})
	}})
	t.Cleanup(balancer.Close)
	run := func(args ...string) harness.Result {
		return harness.RunPilot(t, append(args, "--server", balancer.URL)...)
	}
	for _, replica := range replicas {
		harness.Until(t, "the replicas to know each other", func() bool { return strings.Count(replica.Get("/api/v1/fleet"), `"ready": true`) == 3 })
	}
	var proxies []*harness.XDSClient
	for i, replica := range replicas {
		proxies = append(proxies, opsProxy(t, replica, fmt.Sprint("edge-", i), "edge"))
	}

	opsExpect(t, run("wait"), 0, "3 of 3 proxies")
	opsExpect(t, run("status"), 0, "In all    3 connected", "reachable", "leader", "edge-2")
	opsExpect(t, run("why", "edge-2"), 0, "acked")
	opsExpect(t, run("status", "nobody"), 1, "no proxy")

	harness.WriteFile(t, file, conf.File(opsCluster("a", "2s")))
	proxies[0].Ack(proxies[0].Recv())
	proxies[1].Ack(proxies[1].Recv())
	proxies[2].Nack(proxies[2].Recv(), "a: too slow")
	opsExpect(t, run("wait", "--for", file), 1, "edge-2 refused cluster a")
	opsExpect(t, run("rollback", "--dry-run"), 0, "Reaches 3 of 3")
	opsExpect(t, run("rollback", "--reason", "refused"), 0, "ROLLED BACK")
	harness.Until(t, "the third replica to follow", func() bool { return strings.Contains(replicas[2].Run("get", "cluster", "a").Stdout, "1s") })
	opsExpect(t, replicas[2].Run("log"), 0, "reason: refused")

	for _, proxy := range proxies {
		proxy.Close()
	}
	harness.WriteFile(t, file, conf.File(opsCluster("a", "3s")))
	opsExpect(t, run("wait", "--for", file), 0)
	replicas[2].Kill()
	opsExpect(t, run("status"), 0, "warning: this leaves out")
	harness.Until(t, "its lease to run out", func() bool { return strings.Contains(run("status").Stdout, "gone for") })
	opsExpect(t, run("wait"), 1, "unreachable")
	opsExpect(t, run("wait", "--allow-unreachable", "1"), 0, "Not checked")

	// Without the store, one address is not enough, and the command says so.
	etcd.Kill()
	for _, replica := range replicas[:2] {
		harness.Until(t, "the store to be missed", func() bool { return strings.Contains(replica.Get("/metrics"), "\npilot_store_up 0") })
	}
	opsExpect(t, run("status"), 0, "out of reach")
	opsExpect(t, run("freeze"), 1, "out of reach")
	opsExpect(t, replicas[0].Run("rollback"), 1, "done on only 1 of", "--server")
	expectTimeout(t, replicas[0], "1s")
	replicas[0].Run("rollback", "--server", replicas[1].HTTPAddr)
	expectTimeout(t, replicas[1], "1s")
}

func TestCommandsWorkWithServersOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	current, file := opsServe(t, conf.File(opsCluster("a", "1s")))
	old := harness.NewPilot(t)
	old.Process = harness.Start(t, exec.Command(harness.ReleasedBinary(t), "serve", "--config", filepath.Dir(file),
		"--xds-addr", old.XDSAddr, "--http-addr", old.HTTPAddr, "--state-dir", t.TempDir()))
	old.AwaitReady()
	both := func(args ...string) harness.Result { return current.Run(append(args, "--server", old.HTTPAddr)...) }
	both("wait").OK(t)
	harness.WriteFile(t, file, conf.File(opsCluster("a", "2s")))
	both("wait", "--for", file).OK(t)

	opsProxy(t, current, "moves", "edge").Close()
	opsProxy(t, old, "moves", "edge")
	if status := both("status").OK(t); strings.Contains(status, "not come back") {
		t.Errorf("the proxy is on the other server, but status says:\n%s", status)
	}
	opsExpect(t, both("history"), 0, "previous")
	opsExpect(t, old.Run("rollback", "--dry-run"), 0, "- 2s\n  + 1s", "Reaches 1 of 1")
	opsExpect(t, old.Run("rollback", "--hold"), 1, "has no --hold")
	opsExpect(t, old.Run("freeze"), 1, "does not have this command")
	expectTimeout(t, old, "2s")
	opsExpect(t, both("rollback", "--reason", "a test"), 0)
	expectTimeout(t, old, "1s")
	expectTimeout(t, current, "1s")
	opsExpect(t, both("rollback", "--clear"), 0)
	expectTimeout(t, old, "2s")
}
