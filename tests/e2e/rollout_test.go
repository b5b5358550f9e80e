package e2e_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// A luaFleet is several Envoys that share one port, behind a Lua filter. A
// script that does not compile passes validation, but Envoy refuses it.
type luaFleet struct {
	t       *testing.T
	file    string
	addr    string
	backend *harness.Backend
	pilot   *harness.Pilot
	envoys  []*harness.Envoy
}

const (
	soundScript  = "function envoy_on_request(handle) end"
	brokenScript = "function envoy_on_request(handle"
	// luaListenerLine is where luaFleet.write puts the listener.
	luaListenerLine = "envoy.yaml:5"
)

func startLuaFleet(t *testing.T, size int, flags ...string) *luaFleet {
	f := &luaFleet{t: t, file: filepath.Join(t.TempDir(), "envoy.yaml"), addr: harness.Addr(t), backend: harness.StartBackend(t, "app")}
	f.write(soundScript, conf.To("app"))
	f.pilot = harness.StartPilot(t, append(flags, "--config", f.file)...)
	for range size {
		f.add()
	}
	for _, envoy := range f.envoys {
		envoy.AwaitReady()
	}
	f.pilot.Run("wait", "--min-proxies", fmt.Sprint(size)).OK(t)
	return f
}

func (f *luaFleet) write(script, action string) {
	lua := conf.Typed("extensions.filters.http.lua.v3.Lua", fmt.Sprintf("default_source_code: {inline_string: %q}", script))
	harness.WriteFile(f.t, f.file, conf.File(
		conf.Cluster("app"), conf.Assignment("app", f.backend.Addr), conf.Route("web", action),
		conf.Listener("front", f.addr, conf.HTTP(conf.RDS("web"), "{name: lua, typed_config: "+lua+"}")),
	))
}

func (f *luaFleet) add() *harness.Envoy {
	id := fmt.Sprint("envoy-", len(f.envoys)+1)
	envoy := harness.LaunchEnvoy(f.t, harness.Bootstrap{Server: f.pilot.XDSAddr, ID: id, Delta: len(f.envoys)%2 == 1}.YAML())
	f.envoys = append(f.envoys, envoy)
	return envoy
}

// traffic is spread over the Envoys by the kernel, one connection at a time.
func (f *luaFleet) traffic() *harness.Traffic {
	url := "http://" + f.addr
	return harness.StartTraffic(f.t, harness.NewConnections(url, nil), harness.HTTP1(url, nil))
}

func (f *luaFleet) refusing() (n int) {
	for _, envoy := range f.envoys {
		n += min(envoy.Stat("listener_manager.lds.update_rejected"), 1)
	}
	return n
}

func (f *luaFleet) awaitServing(envoy *harness.Envoy) {
	envoy.AwaitReady()
	envoy.AwaitStatAtLeast("http.http.downstream_rq_2xx", 1)
}

func TestWavesKeepARefusedConfigFromAllButOneEnvoy(t *testing.T) {
	t.Parallel()
	f := startLuaFleet(t, 5, "--rollout", "1,50%,100%", "--rollout-pause", "100ms")
	good := opsJSON[opsWait](t, f.pilot.Run("wait", "-o", "json")).Revision
	traffic := f.traffic()

	f.write(brokenScript, conf.To("app"))
	harness.RunPilot(t, "validate", f.file).OK(t)
	opsExpect(t, f.pilot.Run("wait"), 1, "halted", "refused listener front", luaListenerLine, "script load error")
	opsExpect(t, f.pilot.Run("rollout", "status"), 0, good, "halted", luaListenerLine)

	// The halt outlives the server.
	f.pilot.Restart()
	sixth := f.add()
	f.awaitServing(sixth)
	opsExpect(t, f.pilot.Run("status", "envoy-6"), 0, good)
	opsExpect(t, f.pilot.Run("wait"), 1, "halted", luaListenerLine)
	if n := f.refusing(); n != 1 || sixth.Rejections() != 0 {
		t.Errorf("the config reached %d Envoys, and the sixth refused %d updates; want 1 and 0", n, sixth.Rejections())
	}

	harness.Until(t, "every Envoy to be back", func() bool {
		return opsJSON[opsStatus](t, f.pilot.Run("status", "-o", "json")).Counts.Synced == 6
	})
	f.write(soundScript, conf.Reply("mended"))
	opsExpect(t, f.pilot.Run("wait"), 0, "6 of 6 proxies")
	for range 20 {
		if body := harness.Get(t, "http://"+f.addr); body != "mended" {
			t.Fatalf("after pilot wait, an Envoy answers %q", body)
		}
	}
	traffic.RequireNoFailures()
}

func TestANewEnvoyStartsThoughEveryoneRefusesTheConfig(t *testing.T) {
	t.Parallel()
	f := startLuaFleet(t, 5)
	good := opsJSON[opsWait](t, f.pilot.Run("wait", "-o", "json")).Revision
	traffic := f.traffic()

	f.write(brokenScript, conf.To("app"))
	opsExpect(t, f.pilot.Run("wait"), 1, "refused listener front", luaListenerLine)
	harness.Until(t, "all five to refuse", func() bool { return f.refusing() == 5 })

	for _, id := range []string{"envoy-6", "envoy-7"} { // Delta, then state of the world
		f.awaitServing(f.add())
		opsExpect(t, f.pilot.Run("status", id), 0, good+" (fallback)", "refusing", luaListenerLine)
	}
	opsExpect(t, f.pilot.Run("status"), 0, "7 refusing", "7 proxies", luaListenerLine)
	opsExpect(t, f.pilot.Run("why", "envoy-6"), 0, "refused", "fallback: ")

	f.write(soundScript, conf.Reply("mended"))
	opsExpect(t, f.pilot.Run("wait"), 0, "7 of 7 proxies")
	traffic.AwaitBackend("mended")
	traffic.RequireNoFailures()
}

func TestRollbackIsHitlessAndKeepsTodaysEndpoints(t *testing.T) {
	t.Parallel()
	dir, addr := t.TempDir(), harness.Addr(t)
	blue, newBlue, green := harness.StartBackend(t, "blue"), harness.StartBackend(t, "new blue"), harness.StartBackend(t, "green")
	serve := func(cluster string, backend *harness.Backend) {
		harness.WriteFile(t, filepath.Join(dir, "envoy.yaml"), conf.File(conf.Cluster(cluster), conf.Assignment(cluster, backend.Addr),
			conf.Route("web", conf.To(cluster)), conf.Listener("front", addr, conf.HTTP(conf.RDS("web")))))
	}
	serve("blue", blue)
	pilot := harness.StartPilot(t, "--config", dir)
	harness.StartEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr}.YAML())
	traffic := harness.StartTraffic(t, harness.HTTP1("http://"+addr, nil), harness.HTTP2("http://"+addr, nil))
	first := opsJSON[opsWait](t, pilot.Run("wait", "-o", "json")).Revision
	opsExpect(t, pilot.Run("rollback"), 1, "no earlier revision")

	serve("green", green)
	pilot.Run("wait").OK(t)
	traffic.AwaitBackend("green")

	// Today has no endpoints for blue, so it gets the last that it had.
	opsExpect(t, pilot.Run("rollback"), 0, "ROLLED BACK to "+first)
	traffic.AwaitBackend("blue")
	opsExpect(t, pilot.Run("wait"), 1, "rollback to revision "+first+" is active")

	pilot.Restart()
	opsExpect(t, pilot.Run("status"), 0, "ROLLED BACK to "+first)
	harness.WriteFile(t, filepath.Join(dir, "endpoints.yaml"), conf.File(conf.Assignment("blue", newBlue.Addr)))
	traffic.AwaitBackend("new blue")

	pilot.Run("rollback", "--clear").OK(t)
	pilot.Run("wait").OK(t)
	harness.AwaitBody(t, "http://"+addr, "green")

	pilot.Run("rollback", first[:5]).OK(t)
	harness.AwaitBody(t, "http://"+addr, "new blue")
	serve("red", green)
	pilot.Run("wait").OK(t)
	harness.AwaitBody(t, "http://"+addr, "green")
	traffic.RequireNoFailures()
}
