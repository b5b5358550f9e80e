package e2e_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// diffOffline compares two configs with no server.
func diffOffline(t *testing.T, from, to string, flags ...string) harness.Result {
	t.Helper()
	paths := []string{filepath.Join(t.TempDir(), "main.yaml"), filepath.Join(t.TempDir(), "main.yaml")}
	harness.WriteFile(t, paths[0], from)
	harness.WriteFile(t, paths[1], to)
	return harness.RunPilot(t, append([]string{"diff", paths[0], paths[1]}, flags...)...)
}

func TestDiffShowsAMovedRouteAsOneMove(t *testing.T) {
	t.Parallel()
	routes := func(prefixes string) string {
		var items []string
		for prefix := range strings.FieldsSeq(prefixes) {
			items = append(items, fmt.Sprintf("{match: {prefix: /%s}, %s}", prefix, conf.Reply(prefix)))
		}
		return conf.File(conf.Typed("config.route.v3.RouteConfiguration",
			`name: r, virtual_hosts: [{name: all, domains: ["*"], routes: [`+strings.Join(items, ", ")+"]}]"))
	}
	from, to := routes("a b c d e"), routes("e a b c d")
	changes := opsJSON[struct{ Changes []struct{ Fields []any } }](t, diffOffline(t, from, to, "-o", "json")).Changes
	if len(changes) != 1 || len(changes[0].Fields) != 1 {
		t.Errorf("want one change of one field, got %v", changes)
	}
	opsExpect(t, diffOffline(t, from, to), 0, "virtual_hosts[0].routes[4] moves to virtual_hosts[0].routes[0]\n", "prefix: /e")
}

func TestDiffSaysWhichPortMustCloseForAMoment(t *testing.T) {
	t.Parallel()
	listener := func(name, addr string) string {
		return conf.Listener(name, addr, conf.HTTP(conf.Inline(conf.Reply("hi"))))
	}
	a, b := listener("a", "127.0.0.1:81"), listener("b", "127.0.0.1:82")
	exclusive := strings.Replace(a, "name: ", "enable_reuse_port: false, name: ", 1)
	const closes = "A port closes for a moment: 127.0.0.1:81, for listener a."
	opsExpect(t, diffOffline(t, conf.File(a, b), conf.File(exclusive, b)), 0, closes)
	opsExpect(t, diffOffline(t, conf.File(a, b), conf.File(a, b)+opsScoped("edge", exclusive)), 0, closes)

	swapped := diffOffline(t, conf.File(a, b), conf.File(listener("a", "127.0.0.1:82"), listener("b", "127.0.0.1:81"))).OK(t)
	if strings.Contains(swapped, "closes") {
		t.Errorf("a swap hands the sockets over, but diff says:\n%s", swapped)
	}
}

func TestDiffFlagsAChangeThatARunningEnvoyRefuses(t *testing.T) {
	t.Parallel()
	proxy := func(family string) string {
		return conf.File(conf.Typed("config.cluster.v3.Cluster", "name: out, lb_policy: CLUSTER_PROVIDED, cluster_type: {name: dfp, typed_config: "+
			conf.Typed("extensions.clusters.dynamic_forward_proxy.v3.ClusterConfig", "dns_cache_config: {name: shared, dns_lookup_family: "+family+"}")+"}"))
	}
	opsExpect(t, diffOffline(t, proxy("V4_ONLY"), proxy("V4_ONLY")), 0, "No differences")
	opsExpect(t, diffOffline(t, proxy("V4_ONLY"), proxy("ALL")), 1, "main.yaml:2", "dns_cache_config", "shared")
}
