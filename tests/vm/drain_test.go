package vm_test

import (
	"path/filepath"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/registry"
)

func TestAHostIsDrainedFromConsulAndSRV(t *testing.T) {
	t.Parallel()
	a, b := harness.StartBackend(t, "a"), harness.StartBackend(t, "b")
	agent := registry.StartConsul(t, registry.ConsulOptions{})
	agent.Register("web", a.Addr)
	agent.Register("web", b.Addr)
	dns := registry.StartDNS(t, registry.SRV("_http._tcp", 10, 1, a.Addr), registry.SRV("_http._tcp", 10, 1, b.Addr))
	second := harness.Addr(t)
	s := newSite(t, "web.service.consul", clusterOf("records", "srv:///_http._tcp.test"), conf.Listener("second", second, conf.HTTP(conf.Inline(conf.To("records")))))
	pilot := harness.StartPilot(t, "--config", s.file, "--consul", agent.Addr, "--dns-server", dns.Addr)
	harness.StartEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr}.YAML())
	byConsul, bySRV := harness.StartTraffic(t, s.callers()...), harness.StartTraffic(t, harness.HTTP1("http://"+second, nil))

	pilot.Run("endpoint", "drain", a.Addr, "--cluster", "records").OK(t)
	awaitOnly(t, bySRV, "b")
	awaitOnly(t, byConsul, "a", "b")
	must(t, hasOutput(pilot.Run("endpoint", "drain", a.Addr), 0, "2 endpoints in srv:///_http._tcp.test, web.service.consul"))
	agent.Register("web", harness.StartBackend(t, "c").Addr)
	awaitOnly(t, byConsul, "b", "c")

	pilot.Run("endpoint", "restore", a.Addr).OK(t)
	awaitOnly(t, byConsul, "a", "b", "c")
	awaitOnly(t, bySRV, "a", "b")
	byConsul.RequireNoFailures()
	bySRV.RequireNoFailures()
}

func TestAPatchNamesAndChangesAServiceOfConsul(t *testing.T) {
	t.Parallel()
	agent := registry.StartConsul(t, registry.ConsulOptions{})
	agent.Register("web", harness.StartBackend(t, "web").Addr)
	agent.Register("near", harness.StartBackend(t, "near").Addr)
	s := newSite(t, "web.service.consul")
	pilot := harness.StartPilot(t, "--config", filepath.Dir(s.file), "--consul", agent.Addr)
	envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr}.YAML())
	traffic := harness.StartTraffic(t, s.callers()...)

	harness.WriteFile(t, filepath.Join(filepath.Dir(s.file), "region.yaml"), `apiVersion: xdspilot.dev/v1
kind: EnvoyConfig
metadata: {name: region}
spec:
  match: {id: envoy}
  patches:
  - {type: route, name: routes, operations: [{op: replace, path: /virtual_hosts/0/routes/0/route/cluster, value: near.service.consul}]}
  - {type: cluster, name: near.service.consul, merge: {alt_stat_name: patched}}
`)
	pilot.Run("wait").OK(t)
	awaitOnly(t, traffic, "near")
	envoy.AwaitStatAtLeast("cluster.patched.upstream_rq_total", 1)
	traffic.RequireNoFailures()
}
