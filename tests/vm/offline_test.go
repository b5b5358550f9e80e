package vm_test

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/registry"
	"github.com/xdspilot/xdspilot/tests/tools"
)

func TestValidateAndDiffNeedNeitherConsulNorDNSNorKeys(t *testing.T) {
	t.Parallel()
	more := []string{
		clusterOf("legacy", "srv:///_http._tcp.test"),
		conf.Listener("secure", harness.Addr(t), conf.TCP("legacy"), conf.TLS(conf.ADS, "shop")),
	}
	before := newSite(t, "web.service.consul", more...)
	after := site{t, filepath.Join(t.TempDir(), "site.yaml"), before.addr}
	after.routeTo("v2.web.service.consul", more...)
	dir, cert := t.TempDir(), harness.NewCA(t).Issue("127.0.0.1")
	harness.WriteFile(t, filepath.Join(dir, "shop.pem"), cert.KeyPEM+cert.CertPEM)
	run := func(code int, says []string, args ...string) string {
		t.Helper()
		result := harness.RunPilot(t, args...)
		must(t, hasOutput(result, code, says...))
		return result.Stdout
	}

	run(1, []string{`secret "shop" is not defined`}, "validate", before.file)
	unchecked := []string{"site.yaml:3", "web.service.consul", "Consul", "site.yaml:4", "DNS", "not checked"}
	run(0, unchecked, "validate", before.file, "--external-secret", "*")
	valid := run(0, unchecked, "validate", before.file, "--secret-dir", dir, "--envoy", tools.Find(t, "envoy"))
	run(0, []string{"- web.service.consul", "+ v2.web.service.consul", "0 added, 1 changed"}, "diff", before.file, after.file, "--secret-dir", dir)
	run(0, []string{"1 changed"}, "diff", before.file, after.file, "--external-secret", "shop")

	after.routeTo("web.servce.consul")
	run(1, []string{`cluster "web.servce.consul" is not defined`}, "validate", after.file)
	after.routeTo("legacy", clusterOf("legacy", "srv://_http._tcp.test"))
	run(1, []string{"site.yaml:4", "three slashes"}, "validate", after.file)

	// The revision is the one that a server gives it.
	agent := registry.StartConsul(t, registry.ConsulOptions{})
	agent.Register("web", "127.0.0.1:1")
	server := registry.StartDNS(t, registry.SRV("_http._tcp", 0, 1, "127.0.0.1:1"))
	pilot := harness.StartPilot(t, "--config", before.file, "--secret-dir", dir, "--consul", agent.Addr, "--dns-server", server.Addr)
	must(t, hasOutput(pilot.Run("wait", "--for", before.file), 0, regexp.MustCompile(`revision (\w+)`).FindStringSubmatch(valid)[1]))
}
