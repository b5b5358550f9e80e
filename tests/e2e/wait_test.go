package e2e_test

import (
	"fmt"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func TestWaitPassesOnTheRevertOfAHaltedEdit(t *testing.T) {
	t.Parallel()
	brokenLua := "{name: lua, typed_config: " + conf.Typed("extensions.filters.http.lua.v3.Lua", fmt.Sprintf("default_source_code: {inline_string: %q}", brokenScript)) + "}"
	missingCA := "transport_socket: {name: tls, typed_config: " + conf.Typed("extensions.transport_sockets.tls.v3.UpstreamTlsContext",
		"common_tls_context: {validation_context: {trusted_ca: {filename: /no/such/ca.pem}}}") + "}"
	missingBody := "direct_response: {status: 200, body: {filename: /no/such/body}}"
	for _, delta := range []bool{false, true} {
		for name, edit := range map[string]func(parts map[string]string, addr string){
			"a changed listener": func(p map[string]string, addr string) {
				p["listener"] = conf.Listener("front", addr, conf.HTTP(conf.RDS("web"), brokenLua))
			},
			"a new cluster": func(p map[string]string, _ string) {
				p["added"], p["route"] = conf.Cluster("next", missingCA), conf.Route("web", conf.To("next"))
			},
			"a new route": func(p map[string]string, addr string) {
				p["added"], p["listener"] = conf.Route("next", missingBody), conf.Listener("front", addr, conf.HTTP(conf.RDS("next")))
			},
		} {
			t.Run(fmt.Sprintf("%s, delta=%t", name, delta), func(t *testing.T) {
				t.Parallel()
				addr := harness.Addr(t)
				parts := map[string]string{
					"cluster": conf.Cluster("app"), "route": conf.Route("web", conf.To("app")),
					"listener": conf.Listener("front", addr, conf.HTTP(conf.RDS("web"))), "added": conf.Cluster("spare"),
				}
				content := func() string { return conf.File(parts["cluster"], parts["route"], parts["listener"], parts["added"]) }
				good := content()
				pilot, file := opsServe(t, good, "--rollout", "1", "--rollout-pause", "1h")
				harness.StartEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr, Delta: delta}.YAML())
				pilot.Run("wait").OK(t)

				edit(parts, addr)
				harness.WriteFile(t, file, content())
				opsExpect(t, pilot.Run("wait"), 1, "halted")
				harness.WriteFile(t, file, good)
				opsExpect(t, pilot.Run("wait", "--timeout", "20s"), 0, "1 of 1 proxies")
			})
		}
	}
}
