package kube_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
)

const releasedNamespace = "released"

// replicaName matches the name of the machine on which the fixture is written.
var replicaName = regexp.MustCompile(`("replicas": \{\s+)"[^"]+"`)

func releasedFile(name string) string { return filepath.Join("testdata", "released", name) }

// The fixture has the objects that the first release left in a cluster: a rollback, and
// EnvoyConfigs of which one is held and lives on in its status. A replica with no state of its own
// must serve from them what that release served, before and after the rollback is cleared.
func TestTheFirstReleasesObjectsOpenWhole(t *testing.T) {
	t.Parallel()
	c := &cluster{ControlPlane: controlplane.Start(t)}
	c.install(t)
	c.Kubectl(t, "delete", "crd/envoyconfigs.xdspilot.dev")
	c.Kubectl(t, "apply", "-f", releasedFile("crd.yaml"))
	c.Kubectl(t, "wait", "--for=condition=Established", "--timeout=1m", "crd/envoyconfigs.xdspilot.dev")
	s := c.newSpace(t, releasedNamespace)
	if harness.WritingFixtures() {
		s.writeReleasedObjects()
		return
	}
	s.restoreReleasedObjects()
	c.applyKustomization(t, manifests()) // today's definition takes the place of the released one

	if got, want := s.describeReleased(s.serve()), harness.ReadFile(t, releasedFile("want.txt")); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	s.awaitCondition("held", "Accepted", "Invalid", "conect_timeout")

	// This cluster is at hand, and starting another takes seconds.
	t.Run("validate warns of what kubectl changes", func(t *testing.T) { c.newSpace(t, "kubectl").expectKubectlWarning() })
}

func (s *space) writeReleasedObjects() {
	t := s.t
	start := func() *harness.Pilot {
		p := harness.NewPilot(t, s.flags("--drain-time", "0")...)
		p.Binary = harness.ReleasedBinary(t)
		p.Start()
		p.AwaitReady()
		return p
	}
	static := func(name string, fields ...string) string {
		return conf.Typed("config.cluster.v3.Cluster", append(fields, "name: "+name)...)
	}
	s.envoyConfig("held", static("last-accepted"))
	s.envoyConfig("edited", static("before-the-edit"))
	s.apply("xdspilot.dev/v1", "EnvoyConfig", "selected", "", "spec: {match: {cluster: edge}, priority: 1, resources: ["+static("for-edge")+"]}")
	s.apply("xdspilot.dev/v1", "EnvoyConfig", "empty-match", "", "spec: {match: {}, resources: ["+static("for-everyone")+"]}")
	p := start()
	s.awaitConfig("held", "a last accepted spec", func(o configObject) bool { return o.Status.LastAccepted.Generation == 1 })
	s.envoyConfig("held", static("never-accepted", "conect_timeout: 1s"))
	s.awaitCondition("held", "Accepted", "Invalid", "conect_timeout")
	s.envoyConfig("edited", static("after-the-edit"))
	s.awaitCondition("edited", "Accepted", "Accepted", "")
	p.Run("rollback").OK(t)
	p.Stop()

	objects := s.Kubectl(t, "get", "--namespace", s.name, "-o", "json", "envoyconfigs,secrets")
	harness.WriteFile(t, releasedFile("objects.json"), replicaName.ReplaceAllString(objects, `${1}"xdspilot-0"`))
	harness.WriteFile(t, releasedFile("want.txt"), s.describeReleased(start()))
}

// restoreReleasedObjects gives the objects their recorded content, generation and status.
func (s *space) restoreReleasedObjects() {
	t := s.t
	var list unstructured.UnstructuredList
	must(t, list.UnmarshalJSON([]byte(harness.ReadFile(t, releasedFile("objects.json")))))
	encode := func(value any) string {
		text, err := json.Marshal(value)
		must(t, err)
		return string(text)
	}
	for _, object := range list.Items {
		for generation := range object.GetGeneration() - 1 {
			s.apply(object.GetAPIVersion(), object.GetKind(), object.GetName(), "", fmt.Sprintf("spec: {priority: %d}", generation))
		}
		for _, assigned := range []string{"uid", "resourceVersion", "creationTimestamp", "generation"} {
			unstructured.RemoveNestedField(object.Object, "metadata", assigned)
		}
		s.Apply(t, encode(object.Object))
		if status, ok := object.Object["status"]; ok {
			s.Kubectl(t, "patch", "--namespace", s.name, "envoyconfig", object.GetName(), "--subresource", "status",
				"--type", "merge", "--patch", encode(map[string]any{"status": status}))
		}
	}
}

// describeReleased lists the clusters that p serves, then clears the rollback and lists them again.
func (s *space) describeReleased(p *harness.Pilot) string {
	t := s.t
	var out strings.Builder
	describe := func() {
		fmt.Fprintf(&out, "%+v\n", getJSON[struct{ Phase, Latest, Serving string }](t, p, "/api/v1/rollout"))
		for _, cluster := range []string{"edge", "other"} {
			client := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "reader", Cluster: cluster})
			response := client.Fetch(discovery.Cluster.URL())
			client.Close()
			var names []string
			for _, packed := range response.GetResources() {
				m, err := packed.UnmarshalNew()
				must(t, err)
				names = append(names, m.(interface{ GetName() string }).GetName())
			}
			slices.Sort(names)
			fmt.Fprintln(&out, cluster, "gets", response.GetVersionInfo(), names)
		}
	}
	describe()
	p.Run("rollback", "--clear").OK(t)
	awaitPage(t, p, "/api/v1/rollout", `"complete"`)
	describe()
	return out.String()
}
