package kube_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// manifest writes an EnvoyConfig with one cluster to a file, as a user would.
func (s *space) manifest(name, match, cluster string) string {
	file := filepath.Join(s.t.TempDir(), name+".yaml")
	harness.WriteFile(s.t, file, fmt.Sprintf(
		"apiVersion: xdspilot.dev/v1\nkind: EnvoyConfig\nmetadata: {namespace: %s, name: %s}\nspec:\n  match: %s\n  resources: [%s]\n",
		s.name, name, match, conf.Cluster(cluster)))
	return file
}

// tryApply runs kubectl apply, which may fail.
func (s *space) tryApply(file string, flags ...string) harness.Result {
	arguments := append([]string{"--kubeconfig", s.Kubeconfig, "--cache-dir", s.t.TempDir(), "apply", "-f", file}, flags...)
	return harness.Run(s.t, exec.Command(tools.Find(s.t, "kubectl"), arguments...))
}

func (c *cluster) testEmptyMatch(t *testing.T) {
	s := c.newSpace(t, "empty-match")
	p := s.serve()
	for _, match := range []string{"{cluster: }", "{}", "{locality: {zone: }}", "{id: [a], metadata: {team: }}"} {
		if result := s.tryApply(s.manifest("refused", match, "everywhere")); !strings.Contains(result.Stderr, "spec.match") {
			t.Errorf("match: %s was applied: %+v", match, result)
		}
	}

	// The API server cannot tell that these have lost a key, or are not told of it.
	for name, c := range map[string]struct {
		match, want string
		flags       []string
	}{
		"one-of-two":  {match: "{id: [a], cluster: }", want: "spec.match.cluster"},
		"nothing":     {want: "spec.match"},
		"server-side": {want: "spec.match", flags: []string{"--server-side"}},
	} {
		s.tryApply(s.manifest(name, c.match, "everywhere"), c.flags...).OK(t)
		s.awaitCondition(name, "Accepted", "Invalid", c.want)
	}
	if served := p.Get("/debug/configz"); strings.Contains(served, "everywhere") {
		t.Errorf("it serves:\n%s", served)
	}

	// Taking the key out mends the object, though its spec stays the same.
	s.tryApply(s.manifest("one-of-two", "{id: [a]}", "everywhere")).OK(t)
	s.awaitCondition("one-of-two", "Accepted", "Accepted", "")
}

// testStoredEmptyMatch stores an object under a CRD that does not check the match, and upgrades it.
func (c *cluster) testStoredEmptyMatch(t *testing.T) {
	s := c.newSpace(t, "stored-match")
	c.Kubectl(t, "patch", crd, "--type=json", "-p", `[{"op": "replace", "value": {"x-kubernetes-preserve-unknown-fields": true},
		"path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/match"}]`)
	harness.Until(t, "the CRD to take an empty match", func() bool { return s.tryApply(s.manifest("stored", "{cluster: }", "first")).Code == 0 })
	c.applyKustomization(t, manifests())
	harness.Until(t, "the CRD to refuse it", func() bool { return s.tryApply(s.manifest("new", "{}", "new"), "--dry-run=server").Code != 0 })

	envoy := startEnvoy(t, s.serve())
	s.awaitCondition("stored", "Accepted", "Accepted", "spec.match")
	expectContains(t, envoy.Admin("/clusters"), "first")
	s.tryApply(s.manifest("stored", "{cluster: }", "second")).OK(t)
	s.awaitCondition("stored", "Synced", "Synced", "")
	expectContains(t, envoy.Admin("/clusters"), "second")
}

func (c *cluster) testFieldPaths(t *testing.T) {
	s := c.newSpace(t, "paths")
	p := s.serve()
	s.envoyConfig("misspelt", conf.Cluster("a", "conect_timeout: 1s"))
	s.envoyConfig("dangling", conf.Route("r", conf.To("nowhere")))
	s.awaitCondition("misspelt", "Accepted", "Invalid", "paths/misspelt: spec.resources[0].conect_timeout: ")
	s.awaitCondition("dangling", "Accepted", "Invalid", "paths/dangling: spec.resources[0].virtual_hosts[0].routes[0].route.cluster: ")
	if status := p.Get(statusPath); strings.Contains(status, `"line"`) {
		t.Errorf("the status gives a line that nobody wrote: %s", status)
	}

	// The warning tells what the cluster would really store.
	file := s.manifest("changed", "{metadata: {release: 1.10, tracing: off}}", "b")
	warnings := harness.RunPilot(t, append([]string{"validate", file}, s.flags()...)...).OK(t)
	expectContains(t, warnings, "kubectl", "spec.match.metadata.release", "spec.match.metadata.tracing")
	expectContains(t, s.tryApply(file, "-o", "jsonpath={.spec.match.metadata}").OK(t), `{"release":1.1,"tracing":false}`)
}
