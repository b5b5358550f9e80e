package e2e_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/tools"
)

func TestValidateShowsTheLineAtFault(t *testing.T) {
	t.Parallel()
	const head = "# The key to this file is the line below.\n"
	for text, want := range map[string]string{
		head + "name: web: 80\n": "2 | name: web: 80",
		head + conf.Listener("web", "127.0.0.1:1", conf.HTTP(conf.Inline(conf.Reply("a")), "{name: cors,\n typed_config: {}}")): `config.yaml:3:2: error: typed_config needs an "@type"`,
	} {
		file := filepath.Join(t.TempDir(), "config.yaml")
		harness.WriteFile(t, file, text)
		if result := harness.RunPilot(t, "validate", file); result.Code != 1 || !strings.Contains(result.Stdout+result.Stderr, want) {
			t.Errorf("want %q, got %+v", want, result)
		}
	}
}

func TestARouteThatDoesNotValidateClustersMayNameAMissingOne(t *testing.T) {
	t.Parallel()
	addr, file := harness.Addr(t), filepath.Join(t.TempDir(), "config.yaml")
	harness.WriteFile(t, file, conf.File(conf.Listener("web", addr, conf.HTTP(conf.RDS("main"))),
		conf.Typed("config.route.v3.RouteConfiguration", `name: main, validate_clusters: false, virtual_hosts: [{name: all, domains: ["*"], routes: [`+
			"{match: {prefix: /later}, "+conf.To("later")+"}, {match: {prefix: /}, "+conf.Reply("served")+"}]}]")))
	if result := harness.RunPilot(t, "validate", file); result.Code != 0 || !strings.Contains(result.Stdout+result.Stderr, `warning: cluster "later" is not defined`) {
		t.Fatalf("got %+v", result)
	}
	pilot := harness.StartPilot(t, "--config", file)
	harness.StartEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr}.YAML())
	harness.AwaitBody(t, "http://"+addr, "served")
}

func TestAMatchSelectsByEnvoyRelease(t *testing.T) {
	t.Parallel()
	version := harness.Run(t, exec.CommandContext(t.Context(), tools.Find(t, "envoy"), "--version")).OK(t)
	release := regexp.MustCompile(`/(\d+\.\d+)\.`).FindStringSubmatch(version)[1]
	addr, file := harness.Addr(t), filepath.Join(t.TempDir(), "config.yaml")
	text := conf.File(conf.Listener("web", addr, conf.HTTP(conf.RDS("main"))), conf.Route("main", conf.Reply("any")))
	for priority, versions := range []string{">=" + release, "<" + release, ">" + release} {
		text += fmt.Sprintf("\n---\n{apiVersion: xdspilot.dev/v1, kind: EnvoyConfig, metadata: {name: v%d}, spec: {priority: %[1]d, match: {version: %q}, resources: [%s]}}",
			priority+1, versions, conf.Route("main", conf.Reply(fmt.Sprint("range", priority))))
	}
	harness.WriteFile(t, file, text)
	pilot := harness.StartPilot(t, "--config", file)
	harness.StartEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr}.YAML())
	harness.AwaitBody(t, "http://"+addr, "range0")
}
