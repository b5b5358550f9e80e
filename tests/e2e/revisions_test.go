package e2e_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func TestARollbackPassesOverTheHalfCopiedStatesOfADeploy(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	write := func(i int, timeout string) {
		harness.WriteFile(t, filepath.Join(dir, fmt.Sprint(i, ".yaml")), conf.File(opsCluster(fmt.Sprint("c", i), timeout)))
	}
	const files = 5
	for i := range files {
		write(i, "1s")
	}
	pilot := harness.StartPilot(t, "--config", dir)
	before := opsJSON[opsWait](t, pilot.Run("wait", "-o", "json")).Revision
	for i := range files {
		write(i, "2s")
		harness.Until(t, "the file to be served", func() bool {
			return strings.Contains(pilot.Run("get", "cluster", fmt.Sprint("c", i)).Stdout, "connect_timeout: 2s")
		})
	}
	opsExpect(t, pilot.Run("rollback"), 0, "ROLLED BACK to "+before)
}

func TestWaitPassesOnTheRevertThatMendsAHalt(t *testing.T) {
	t.Parallel()
	lua := conf.Typed("extensions.filters.http.lua.v3.Lua", fmt.Sprintf("default_source_code: {inline_string: %q}", brokenScript))
	listener := func(name string) string {
		return conf.Listener(name, harness.Addr(t), conf.HTTP(conf.RDS("web"), "{name: lua, typed_config: "+lua+"}"))
	}
	cluster := func(name string) string {
		return conf.Typed("config.cluster.v3.Cluster", "name: "+name+", transport_socket: {name: tls, typed_config: "+
			conf.Typed("extensions.transport_sockets.tls.v3.UpstreamTlsContext",
				"common_tls_context: {validation_context: {trusted_ca: {filename: /no/such/ca.pem}}}")+"}")
	}
	app, toApp := opsCluster("app", "1s"), conf.Route("web", conf.To("app"))
	for name, refused := range map[string][]string{
		"a new listener":    {app, toApp, listener("second")},
		"a changed cluster": {cluster("app"), toApp},
		"a new cluster":     {app, toApp, cluster("next")},
		"a moved route":     {cluster("next"), conf.Route("web", conf.To("next"))},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			front := conf.Listener("front", harness.Addr(t), conf.HTTP(conf.RDS("web")))
			pilot, file := opsServe(t, conf.File(app, toApp, front), "--rollout", "2", "--rollout-pause", "100ms", "--removal-grace", "1h")
			for i := range 2 {
				harness.StartEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr, ID: fmt.Sprint("envoy-", i), Delta: i == 1}.YAML())
			}
			pilot.Run("wait", "--min-proxies", "2").OK(t)
			harness.WriteFile(t, file, conf.File(append(refused, front)...))
			opsExpect(t, pilot.Run("wait"), 1, "halted")
			harness.WriteFile(t, file, conf.File(app, toApp, front))
			opsExpect(t, pilot.Run("wait", "--timeout", "20s"), 0, "2 of 2 proxies")
		})
	}
}

func TestACanaryThatAlreadyRefusesSomethingDoesNotStopARollout(t *testing.T) {
	t.Parallel()
	addr := harness.Addr(t)
	lua := conf.Typed("extensions.filters.http.lua.v3.Lua", fmt.Sprintf("default_source_code: {inline_string: %q}", brokenScript))
	refused := conf.Listener("refused", harness.Addr(t), conf.HTTP(conf.RDS("web"), "{name: lua, typed_config: "+lua+"}"))
	content := func(body string) string {
		return conf.File(refused, conf.Listener("front", addr, conf.HTTP(conf.RDS("web"))), conf.Route("web", conf.Reply(body)))
	}
	pilot, file := opsServe(t, content("one"), "--rollout", "1", "--rollout-pause", "100ms")
	harness.LaunchEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr}.YAML())
	harness.AwaitBody(t, "http://"+addr, "one")

	harness.WriteFile(t, file, content("two"))
	harness.AwaitBody(t, "http://"+addr, "two")
	pilot.AwaitLog("rollout complete")
}

func TestTheLastWaveIsWatched(t *testing.T) {
	t.Parallel()
	pilot, file := opsServe(t, conf.File(opsCluster("a", "1s")), "--rollout", "100%", "--rollout-pause", "1h")
	proxy := opsProxy(t, pilot, "p", "edge")
	harness.WriteFile(t, file, conf.File(opsCluster("a", "2s")))
	proxy.Ack(proxy.Recv())
	opsExpect(t, pilot.Run("wait", "--timeout", "6s"), 3, "watching the last wave")
	pilot.Run("rollout", "promote").OK(t)
	pilot.Run("wait").OK(t)
}
