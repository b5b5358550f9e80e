package kube_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func (s *space) patches(name string, patches ...string) {
	s.t.Helper()
	s.apply("xdspilot.dev/v1", "EnvoyConfig", name, "", "spec: {patches: ["+strings.Join(patches, ",")+"]}")
}

func (c *cluster) testPatchOfAService(t *testing.T) {
	s, door := c.newSpace(t, "patched"), newFrontDoor(t)
	ip, addr := newPodIP()
	harness.StartBackendAt(t, "web", addr)
	web := s.selectorless("web", endpoint(ip))
	s.envoyConfig("edge", door.listener(conf.To(web)))
	p := s.serve("--rollout", "1,100%", "--rollout-pause", "0s")
	envoy := startEnvoy(t, p)
	traffic := harness.StartTraffic(t, harness.HTTP1(door.url, nil))
	patch := func(body string) { s.patches("tuning", fmt.Sprintf("{type: cluster, name: %q, %s}", web, body)) }
	tls := func(context string) string {
		return "merge: {transport_socket: {name: tls, typed_config: " +
			conf.Typed("extensions.transport_sockets.tls.v3.UpstreamTlsContext", "common_tls_context: {"+context+"}") + "}}"
	}

	patch("merge: {alt_stat_name: patched}")
	s.awaitConfig("tuning", "its proxy", func(o configObject) bool { return o.Status.Proxies == counts{Holding: 1} })
	s.awaitCondition("tuning", "Synced", "Synced", "")
	envoy.AwaitStatAtLeast("cluster.patched.upstream_rq_total", 1)

	patch("merge: {connect_timout: 1s}")
	s.awaitCondition("tuning", "Accepted", "Invalid", `spec.patches[0].merge.connect_timout`)
	patch(tls("tls_certificate_sds_secret_configs: [{name: bank/key, sds_config: {ads: {}}}]"))
	s.awaitCondition("tuning", "Accepted", "Invalid", `can use only Secrets of "patched"`)
	patch(tls("validation_context: {trusted_ca: {filename: /no/such/file}}"))
	s.awaitCondition("tuning", "Synced", "Halted", "/no/such/file")
	s.awaitCondition("edge", "Synced", "Synced", "")

	// This fits the cluster only for as long as its Service speaks HTTP/1.
	patch("operations: [{op: test, path: /typed_extension_protocol_options, value: null}, {op: add, path: /alt_stat_name, value: again}]")
	s.awaitCondition("tuning", "Synced", "Synced", "")
	traffic.RequireNoFailures()
	s.apply("v1", "Service", "web", "", "spec: {ports: [{port: 80, appProtocol: grpc}]}")
	s.awaitCondition("tuning", "Synced", "Incomplete", "the patch does not apply")
	if r := p.Run("wait"); r.Code != 1 || !strings.Contains(r.Stderr, "spec.patches[0].operations[0]") {
		t.Errorf("wait exits with %d:\n%s", r.Code, r.Stderr)
	}
}

func (c *cluster) testDrainedPods(t *testing.T) {
	s, door := c.newSpace(t, "drained"), newFrontDoor(t)
	s.envoyConfig("edge", door.listener(conf.To(s.service("web", ""))))
	for _, node := range []string{"node-a", "node-b"} {
		ip, addr := newPodIP()
		harness.StartBackendAt(t, node, addr)
		s.pod(node, node, "app: web", ip)
	}
	p := s.serve()
	startEnvoy(t, p)
	harness.AwaitBody(t, door.url, "node-a")
	harness.AwaitBody(t, door.url, "node-b")
	traffic := harness.StartTraffic(t, harness.HTTP1(door.url, nil))

	p.Run("endpoint", "drain", "--zone", "zone-a").OK(t)
	harness.Until(t, "requests to leave the zone", func() bool {
		before := traffic.Report().Backends["node-a"]
		traffic.AwaitMore(50)
		return traffic.Report().Backends["node-a"] == before
	})
	p.Run("endpoint", "restore", "--zone", "zone-a").OK(t)
	traffic.AwaitBackend("node-a")
	traffic.RequireNoFailures()
}
