package kube_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// backendPort is where every Pod listens.
const backendPort = 9090

type cluster struct {
	*controlplane.ControlPlane

	installed sync.Once
}

func manifests(dir ...string) string {
	return filepath.Join(tools.Root(), "deploy", "kubernetes", filepath.Join(dir...))
}

// install applies the shipped manifests, which must raise no warning.
func (c *cluster) install(t *testing.T) {
	t.Helper()
	c.installed.Do(func() {
		c.applyKustomization(t, manifests())
		c.Kubectl(t, "wait", "--for=condition=Established", "--timeout=1m", "crd/envoyconfigs.xdspilot.dev")
	})
}

func (c *cluster) applyKustomization(t *testing.T, dir string) {
	t.Helper()
	c.Kubectl(t, "apply", "--warnings-as-errors", "-k", dir)
}

// space is a namespace that is set up as the manifests set up the server's.
type space struct {
	*cluster

	t          *testing.T
	name       string
	kubeconfig string // of the server's service account
}

func (c *cluster) newSpace(t *testing.T, name string) *space {
	t.Helper()
	s := &space{cluster: c, t: t, name: name, kubeconfig: c.KubeconfigFor(t, c.Token(t, "xdspilot", "xdspilot"))}
	c.Apply(t, fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", name))
	for _, role := range []string{"xdspilot-config", "xdspilot-replica"} {
		s.apply("rbac.authorization.k8s.io/v1", "RoleBinding", role, "", fmt.Sprintf(
			"roleRef: {kind: ClusterRole, name: %s}, subjects: [{kind: ServiceAccount, namespace: xdspilot, name: xdspilot}]", role))
	}
	return s
}

// flags make a server or a check use the namespace, and the Services in it alone.
func (s *space) flags(more ...string) []string {
	return slices.Concat([]string{"--kube", "--kubeconfig", s.kubeconfig, "--namespace", s.name, "--service-namespace", s.name}, more)
}

func (s *space) serve(flags ...string) *harness.Pilot {
	s.t.Helper()
	return harness.StartPilot(s.t, s.flags(append(flags, "--drain-time", "0")...)...)
}

// apply takes the fields of the metadata and of the object in YAML's flow style.
func (s *space) apply(apiVersion, kind, name, metadata, fields string) {
	s.t.Helper()
	s.Apply(s.t, fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {namespace: %s, name: %s, %s}, %s}", apiVersion, kind, s.name, name, metadata, fields))
}

func (s *space) delete(resource, name string) {
	s.t.Helper()
	s.Delete(s.t, s.path(resource, name))
}

func (s *space) path(resource, name string) string {
	group := map[string]string{"envoyconfigs": "/apis/xdspilot.dev", "endpointslices": "/apis/discovery.k8s.io"}[resource]
	if group == "" {
		group = "/api"
	}
	return fmt.Sprintf("%s/v1/namespaces/%s/%s/%s", group, s.name, resource, name)
}

// service applies a Service for the Pods labelled app: name, and returns the
// name of its port 80.
func (s *space) service(name, portFields string) string {
	s.t.Helper()
	s.apply("v1", "Service", name, "", fmt.Sprintf("spec: {selector: {app: %s}, ports: [{port: 80, targetPort: main, %s}]}", name, portFields))
	return s.portName(name)
}

func (s *space) portName(service string) string { return service + "." + s.name + ":80" }

// selectorless applies a Service and a slice with the given endpoints, which
// needs no controller.
func (s *space) selectorless(name string, endpoints ...string) string {
	s.t.Helper()
	s.apply("v1", "Service", name, "", "spec: {ports: [{port: 80}]}")
	s.apply("discovery.k8s.io/v1", "EndpointSlice", name, "labels: {kubernetes.io/service-name: "+name+"}",
		fmt.Sprintf("addressType: IPv4, ports: [{port: %d}], endpoints: [%s]", backendPort, strings.Join(endpoints, ",")))
	return s.portName(name)
}

func endpoint(ip string) string { return "{addresses: [" + ip + "]}" }

// pod applies a Pod and does what a kubelet would once it is ready. Deleted, it
// stays terminating.
func (s *space) pod(name, nodeName, labels string, ips ...string) {
	s.t.Helper()
	s.apply("v1", "Pod", name, "labels: {"+labels+"}", fmt.Sprintf(
		`spec: {nodeName: %s, containers: [{name: main, image: none, ports: [{name: main, containerPort: %d}]}]},
		status: {phase: Running, podIP: %q, podIPs: [{ip: "%s"}], conditions: [{type: Ready, status: "True"}]}`,
		nodeName, backendPort, ips[0], strings.Join(ips, `"}, {ip: "`)))
}

func node(name, zone string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {topology.kubernetes.io/region: earth, topology.kubernetes.io/zone: %s}}}", name, zone)
}

var podIPs atomic.Uint32

// newPodIP returns an address that no other test has, and that of its backend.
func newPodIP() (ip, backend string) {
	n := podIPs.Add(1) + 256
	address := netip.MustParsePrefix(podNetwork).Addr().As4()
	address[2], address[3] = byte(n>>8), byte(n)
	ip = netip.AddrFrom4(address).String()
	return ip, fmt.Sprintf("%s:%d", ip, backendPort)
}

func (s *space) secret(name, label, secretType string, data map[string]string) {
	s.t.Helper()
	values := map[string][]byte{}
	for key, value := range data {
		values[key] = []byte(value)
	}
	encoded, err := json.Marshal(values)
	must(s.t, err)
	s.apply("v1", "Secret", name, `labels: {`+label+`: "true"}`, fmt.Sprintf("type: %s, data: %s", secretType, encoded))
}

func (s *space) envoyConfig(name string, resources ...string) {
	s.t.Helper()
	s.apply("xdspilot.dev/v1", "EnvoyConfig", name, "", "spec: {resources: ["+strings.Join(resources, ",")+"]}")
}

// configObject is an EnvoyConfig as a user reads it.
type configObject struct {
	Metadata metav1.ObjectMeta
	Status   struct {
		Conditions   []metav1.Condition
		Proxies      counts
		Replicas     map[string]counts
		LastAccepted struct{ Generation int64 }
	}
}

type counts struct{ Holding, Pending, Refusing int }

func (s *space) awaitConfig(name, what string, done func(configObject) bool) {
	s.t.Helper()
	harness.Eventually(s.t, "EnvoyConfig "+name+" to have "+what, func() error {
		var object configObject
		if s.Get(s.t, s.path("envoyconfigs", name), &object); !done(object) {
			return fmt.Errorf("generation %d has %+v", object.Metadata.Generation, object.Status)
		}
		return nil
	})
}

// awaitCondition waits for a condition on the current spec.
func (s *space) awaitCondition(name, condition, reason, inMessage string) {
	s.t.Helper()
	s.awaitConfig(name, fmt.Sprintf("%s: %s (%s)", condition, reason, inMessage), func(o configObject) bool {
		c := meta.FindStatusCondition(o.Status.Conditions, condition)
		return c != nil && c.ObservedGeneration == o.Metadata.Generation && c.Reason == reason && strings.Contains(c.Message, inMessage) &&
			(c.Status == metav1.ConditionTrue) == (reason == condition)
	})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
