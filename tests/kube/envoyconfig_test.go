package kube_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
)

func (c *cluster) testLateCRD(t *testing.T) {
	s := &space{cluster: c, t: t, name: "default", kubeconfig: c.Kubeconfig}
	ip, addr := newPodIP()
	name := s.selectorless("web", endpoint(ip))
	p := s.serve()
	watchEndpoints(t, p, name).expect(addr)

	c.install(t)
	s.envoyConfig("late", conf.Cluster("late"))
	awaitPage(t, p, "/debug/configz", "default/late")
}

func (c *cluster) testReplicas(t *testing.T) {
	s := c.newSpace(t, "replicas")
	door := newFrontDoor(t)
	s.apply("xdspilot.dev/v1", "EnvoyConfig", "never-valid", "", "spec: {mach: {cluster: [edge]}, resources: []}")
	s.envoyConfig("edge", door.routed(conf.Reply("good"))...)
	leader := s.serve()
	startEnvoy(t, leader)
	s.awaitCondition("never-valid", "Accepted", "Invalid", `did you mean "match"?`)
	s.awaitConfig("edge", "its spec kept", func(o configObject) bool { return o.Status.LastAccepted.Generation == 1 })

	// A replica that starts while the spec is invalid serves the one before.
	s.envoyConfig("edge", door.routed(conf.To("nowhere"))...)
	s.awaitCondition("edge", "Accepted", "Invalid", "nowhere")
	follower := s.serve()
	if got, want := servedRevision(t, follower), servedRevision(t, leader); got != want {
		t.Errorf("the new replica serves revision %s, and the old one %s", got, want)
	}
	startEnvoy(t, follower)
	s.awaitConfig("edge", "a proxy on each replica", func(o configObject) bool {
		return len(o.Status.Replicas) == 2 && o.Status.Proxies == counts{Holding: 2}
	})

	// The follower takes over from a leader that dies, and prunes its entry.
	leader.Kill()
	s.envoyConfig("edge", door.routed(conf.Reply("better"))...)
	s.awaitCondition("edge", "Synced", "Synced", "")
	s.awaitConfig("edge", "the dead replica pruned", func(o configObject) bool {
		return len(o.Status.Replicas) == 1 && o.Status.Proxies == counts{Holding: 1} && o.Status.LastAccepted.Generation == 3
	})
	table := c.Kubectl(t, "-n", s.name, "get", "envoyconfigs", "edge")
	if !regexp.MustCompile(`ACCEPTED +SYNCED +HOLDING +PENDING +REFUSING +AGE\nedge +True +True +1 +0 +0 `).MatchString(table) {
		t.Errorf("kubectl prints:\n%s", table)
	}

	follower.Stop()
	expectContains(t, c.Kubectl(t, "-n", s.name, "get", "leases"), "No resources found")
}

func (c *cluster) testStrayLease(t *testing.T) {
	s := c.newSpace(t, "stray-lease")
	s.apply("coordination.k8s.io/v1", "Lease", "xdspilot", "", "spec: {holderIdentity: long-gone}")
	s.envoyConfig("edge", conf.Cluster("a"))
	s.serve()
	s.awaitCondition("edge", "Accepted", "Accepted", "") // only a leader writes this
}

func servedRevision(t *testing.T, p *harness.Pilot) string {
	t.Helper()
	revision := getJSON[struct{ Revision string }](t, p, "/api/v1/resources").Revision
	if revision == "" {
		t.Fatal("the server names no revision")
	}
	return revision
}

func (c *cluster) testProxyCounts(t *testing.T) {
	s := c.newSpace(t, "counts")
	door := newFrontDoor(t)
	ip, addr := newPodIP()
	xdsgrpc.StartBackendAt(t, "pod", addr)
	name := s.selectorless("api", endpoint(ip))
	s.envoyConfig("edge", door.listener(conf.Reply("good")))
	s.envoyConfig("grpc", conf.Route(name, "name: written, "+conf.To(name)))
	s.apply("xdspilot.dev/v1", "EnvoyConfig", "unmatched", "", "spec: {match: {cluster: [other]}, resources: ["+conf.Cluster("other")+"]}")
	p := s.serve()
	startEnvoy(t, p)
	_, err := xdsgrpc.Caller(xdsgrpc.Dial(t, xdsgrpc.Bootstrap(p.XDSAddr, "client"), name))(t.Context())
	must(t, err)

	// Valid, but only Envoy can know that the file is missing.
	s.envoyConfig("refused", conf.Cluster("refused", "transport_socket: {name: tls, typed_config: "+conf.Typed(
		"extensions.transport_sockets.tls.v3.UpstreamTlsContext", "common_tls_context: {validation_context: {trusted_ca: {filename: /no/such/file}}}")+"}"))
	if wait := p.Run("wait"); wait.Code == 0 || !strings.Contains(wait.Stdout+wait.Stderr, "counts/refused") {
		t.Errorf("pilot wait, right after a refused edit: %+v", wait)
	}
	s.awaitCondition("refused", "Synced", "Refused", "/no/such/file")
	for config, want := range map[string]counts{"edge": {Holding: 1}, "grpc": {Holding: 1}, "unmatched": {}, "refused": {Refusing: 1}} {
		s.awaitCondition(config, "Accepted", "Accepted", "")
		s.awaitConfig(config, fmt.Sprintf("%+v", want), func(o configObject) bool { return o.Status.Proxies == want })
	}

	s.delete("envoyconfigs", "refused")
	p.Run("wait").OK(t)
}

func (c *cluster) testRollback(t *testing.T) {
	s := c.newSpace(t, "rollback")
	door := newFrontDoor(t)
	s.envoyConfig("edge", door.routed(conf.Reply("one"))...)
	first := s.serve()
	envoy := startEnvoy(t, first)
	s.envoyConfig("edge", door.routed(conf.Reply("two"))...)
	harness.AwaitBody(t, door.url, "two")
	first.Run("rollback").OK(t)
	harness.AwaitBody(t, door.url, "one")
	envoy.Kill()

	// A later replica follows it, and a Service event does not end it.
	later := s.serve()
	ip, addr := newPodIP()
	watchEndpoints(t, later, s.selectorless("web", endpoint(ip))).await(addr)
	startEnvoy(t, later)
	if got := harness.Get(t, door.url); got != "one" {
		t.Errorf("a later replica serves %q", got)
	}

	first.Run("rollback", "--clear").OK(t)
	harness.AwaitBody(t, door.url, "two")

	// A deploy script's way, here to end another rollback.
	first.Run("rollback").OK(t)
	harness.AwaitBody(t, door.url, "one")
	file := filepath.Join(t.TempDir(), "edge.yaml")
	harness.WriteFile(t, file, "{apiVersion: xdspilot.dev/v1, kind: EnvoyConfig, metadata: {namespace: rollback, name: edge}, spec: {resources: ["+
		strings.Join(door.routed(conf.Reply("three")), ",")+"]}}")
	expectContains(t, later.Run("diff", file).Stdout, "three")
	c.Kubectl(t, "apply", "-f", file)
	later.Run("wait", "--for", file).OK(t)
	if got := harness.Get(t, door.url); got != "three" {
		t.Errorf("after pilot wait, the proxy serves %q", got)
	}
}

func (c *cluster) testConfigNamespaces(t *testing.T) {
	own, team := c.newSpace(t, "own"), c.newSpace(t, "team")
	own.envoyConfig("a", conf.Cluster("own-cluster"))
	team.envoyConfig("a", conf.Cluster("team-cluster"))
	if served := own.serve("--store", "none").Get("/debug/configz"); !strings.Contains(served, "own-cluster") || strings.Contains(served, "team-cluster") {
		t.Errorf("by default it serves:\n%s", served)
	}
	expectContains(t, own.serve("--store", "none", "--config-namespace", "team").Get("/debug/configz"), "own-cluster", "team-cluster")

	// Serving without a namespace that it may not read would delete that namespace's config.
	p := harness.NewPilot(t, own.flags("--config-namespace", "kube-system")...)
	p.Start()
	awaitUnready(t, p, "forbidden")
}

func (c *cluster) testValidate(t *testing.T) {
	s := c.newSpace(t, "validate")
	name := s.service("web", "")
	s.envoyConfig("shared", conf.Cluster("shared"), conf.Route("lost", conf.To(s.portName("deleted"))))
	s.envoyConfig("edge", conf.Route("edge", conf.To(name)))
	validate := func(content string, flags ...string) harness.Result {
		file := filepath.Join(t.TempDir(), "edge.yaml")
		harness.WriteFile(t, file, content)
		return harness.RunPilot(t, append([]string{"validate", file}, s.flags(flags...)...)...)
	}

	// The file takes the place of its namesake, and may use what the other defines.
	validate("{apiVersion: xdspilot.dev/v1, kind: EnvoyConfig, metadata: {name: edge}, spec: {resources: [" +
		conf.Route("edge", conf.Split(name, 50, "shared")) + "]}}").OK(t)

	for want, result := range map[string]harness.Result{
		`did you mean "web.validate:80"?`: validate(conf.File(conf.Route("r", conf.To("wbe.validate:80")))),
		"validate/edge":                   validate(conf.File(conf.Route("edge", conf.To("shared")))),
		"Unauthorized":                    validate(conf.File(), "--kubeconfig", c.KubeconfigFor(t, "wrong")),
	} {
		if output := result.Stdout + result.Stderr; result.Code != 1 || !strings.Contains(output, want) {
			t.Errorf("want exit code 1 and %q, got %d:\n%s", want, result.Code, output)
		}
	}
}

func (c *cluster) testPathNamedLikeTheSource(t *testing.T) {
	s, dir, httpAddr := c.newSpace(t, "namesake"), t.TempDir(), harness.Addr(t)
	s.envoyConfig("edge", conf.Cluster("from-object"))
	harness.WriteFile(t, filepath.Join(dir, "kubernetes", "a.yaml"), conf.File(conf.Cluster("from-file")))
	command := exec.Command(harness.PilotBinary(t), append([]string{"serve"},
		s.flags("--config", "kubernetes", "--xds-addr", harness.Addr(t), "--http-addr", httpAddr, "--state-dir", t.TempDir())...)...)
	command.Dir = dir
	p := &harness.Pilot{Process: harness.Start(t, command), HTTPAddr: httpAddr}
	p.Await("pilot to be ready", func() error {
		_, err := harness.Fetch("GET", p.URL("/ready"))
		return err
	})
	expectContains(t, harness.Get(t, p.URL("/debug/configz")), "from-object", "from-file")
}
