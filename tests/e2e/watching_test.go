package e2e_test

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func TestEnvoyFollowsEveryWayOfSaving(t *testing.T) {
	t.Parallel()
	dir := newConfigDir(t)
	must := func(errs ...error) {
		t.Helper()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	reply := func(body string) string { return conf.Route("main", conf.Reply(body)) }
	// The layout is that of a ConfigMap volume.
	swapData := func(version string) {
		dir.write("live/.."+version+"/route.yaml", reply(version))
		must(os.Symlink(".."+version, dir.path("live/..data_tmp")), os.Rename(dir.path("live/..data_tmp"), dir.path("live/..data")))
	}
	swapData("v0")
	must(os.Symlink("..data/route.yaml", dir.path("live/route.yaml")))
	dir.write("live/listener.yaml", dir.listener())
	p := harness.StartPilot(t, "--config", dir.path("live"), "--rescan", "1h")
	envoy := attachEnvoy(t, p)
	traffic := harness.StartTraffic(t, harness.HTTP1(dir.url(), nil))

	for i := range 3 {
		swapData(fmt.Sprint("v", i+1))
		traffic.AwaitBackend(fmt.Sprint("v", i+1))
	}

	t.Log("a move to a new subdirectory")
	dir.write("live/new/deep/route.yaml", reply("moved"))
	dir.remove("live/route.yaml")
	traffic.AwaitBackend("moved")

	t.Log("truncated, left empty, then written in two parts")
	route, text := dir.path("live/new/deep/route.yaml"), conf.File(reply("in place"))
	must(os.Truncate(route, 0))
	p.AwaitLog("held", "empty")
	must(os.WriteFile(route, []byte(text[:40]), 0o600))
	p.AwaitLog("held", "invalid YAML")
	must(os.WriteFile(route, []byte(text), 0o600))
	traffic.AwaitBackend("in place")

	t.Log("the directory gone for a while, then back with other content")
	must(os.Rename(dir.path("live"), dir.path("old")))
	p.AwaitLog("cannot be read", "live")
	dir.write("next/all.yaml", dir.listener(), reply("replaced"))
	must(os.Rename(dir.path("next"), dir.path("live")))
	traffic.AwaitBackend("replaced")

	traffic.RequireNoFailures()
	if n := envoy.Stat("listener_manager.listener_removed") + envoy.Stat("listener_manager.listener_modified"); n > 0 {
		t.Errorf("the listener was removed or replaced %d times", n)
	}
}
