package registry

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

const local = "local"

func testOptions() Options { return Options{Local: local, Domain: "cluster.local"} }

// The functions below make the updates of objects in the namespace "shop" of
// the local cluster, from YAML.

func service(name, spec string) Update { return annotatedService(name, 0, "", spec) }

func annotatedService(name string, created int64, aliases, spec string) Update {
	object := &corev1.Service{ObjectMeta: named(name), Spec: parse[corev1.ServiceSpec](spec)}
	object.CreationTimestamp, object.Annotations = metav1.Unix(created, 0), map[string]string{aliasAnnotation: aliases}
	return Update{Cluster: local, Services: one(object, stripService(object))}
}

// slice belongs to the Service that its name starts with, up to a hyphen.
func slice(name, fields string) Update {
	object := parse[discoveryv1.EndpointSlice](fields)
	owner, _, _ := strings.Cut(name, "-")
	object.ObjectMeta = named(name)
	object.Labels = map[string]string{discoveryv1.LabelServiceName: owner}
	if object.AddressType == "" {
		object.AddressType = discoveryv1.AddressTypeIPv4
	}
	if object.Ports == nil {
		object.Ports = []discoveryv1.EndpointPort{{Port: new(int32(8080))}}
	}
	return Update{Cluster: local, Slices: one(&object, stripSlice(&object))}
}

func pod(name, ip, nodeName, labels string) Update {
	object := &corev1.Pod{ObjectMeta: named(name)}
	object.Labels, object.Spec.NodeName = parse[map[string]string](labels), nodeName
	object.Status.PodIPs = []corev1.PodIP{{IP: ip}}
	return Update{Cluster: local, Pods: one(object, stripPod(object))}
}

func node(name, region, zone string) Update {
	object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	object.Labels = map[string]string{corev1.LabelTopologyRegion: region, corev1.LabelTopologyZone: zone}
	return Update{Cluster: local, Nodes: one(object, stripNode(object))}
}

// at is an endpoint of a slice that stands for a Pod.
func at(ip, podName string) string {
	return fmt.Sprintf("{addresses: [%q], targetRef: {kind: Pod, name: %s}}", ip, podName)
}

func in(cluster string, u Update) Update {
	u.Cluster = cluster
	return u
}

func deleted(u Update) Update {
	return Update{Cluster: u.Cluster, Services: gone(u.Services), Slices: gone(u.Slices), Pods: gone(u.Pods), Nodes: gone(u.Nodes)}
}

func gone[T any](changes client.Changes[T]) client.Changes[T] {
	items := map[string]*T{}
	for key := range changes.Items {
		items[key] = nil
	}
	return client.Changes[T]{Items: items}
}

func one[T any](object metav1.Object, stripped *T) client.Changes[T] {
	return client.Changes[T]{Items: map[string]*T{client.Key(object): stripped}}
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "shop", Name: name} }

func parse[T any](fields string) T {
	var value T
	err := yaml.UnmarshalStrict([]byte("{"+fields+"}"), &value)
	return must(value, err)
}

// consumer holds what a registry has put out, as the gate would.
type consumer struct {
	*Registry

	outputs map[string]Output
}

func newConsumer(options Options) *consumer { return &consumer{New(options), map[string]Output{}} }

// apply applies updates one by one, and returns how many outputs changed.
func (c *consumer) apply(updates ...Update) int {
	for _, u := range updates {
		c.Apply(u)
	}
	set, removed := c.Take()
	for _, o := range removed {
		delete(c.outputs, o.key())
	}
	for _, o := range set {
		c.outputs[o.key()] = o
	}
	return len(set) + len(removed)
}

func (c *consumer) versions() map[string]string {
	versions := map[string]string{}
	for key, o := range c.outputs {
		versions[key] = o.Resource.Version()
	}
	return versions
}

func (c *consumer) names(t discovery.Type) []string {
	var names []string
	for _, o := range c.outputs {
		if key := o.Resource.Key(); key.Type == t {
			names = append(names, key.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (c *consumer) message(t testing.TB, typ discovery.Type, name string, vantage Vantage) proto.Message {
	t.Helper()
	for _, o := range c.outputs {
		if o.Resource.Key() == (discovery.Key{Type: typ, Name: name}) && o.Vantage == vantage {
			m := must(o.Resource.Message())
			if err := m.(interface{ ValidateAll() error }).ValidateAll(); err != nil {
				t.Errorf("%s is invalid: %v", o.key(), err)
			}
			return m
		}
	}
	t.Fatalf("no %s %q for %+v among %q", typ, name, vantage, slices.Sorted(maps.Keys(c.outputs)))
	return nil
}

// endpoints describes an assignment with a line for each endpoint, leaving out
// what has its usual value.
func (c *consumer) endpoints(t testing.TB, name string, vantage Vantage) []string {
	t.Helper()
	address := func(a *corev3.Address) string {
		return fmt.Sprintf("%s:%d", a.GetSocketAddress().GetAddress(), a.GetSocketAddress().GetPortValue())
	}
	var lines []string
	for _, group := range c.message(t, discovery.Endpoint, name, vantage).(*endpointv3.ClusterLoadAssignment).GetEndpoints() {
		if group.GetLocality() == nil || group.GetLoadBalancingWeight().GetValue() == 0 {
			t.Errorf("gRPC would skip a locality of %s: %v", name, group)
		}
		for _, lb := range group.GetLbEndpoints() {
			line := address(lb.GetEndpoint().GetAddress())
			for _, other := range lb.GetEndpoint().GetAdditionalAddresses() {
				line += " and " + address(other.GetAddress())
			}
			if l := group.GetLocality(); l.GetRegion()+l.GetZone() != "" {
				line += " in " + l.GetRegion() + "/" + l.GetZone()
			}
			if labels := lb.GetMetadata().GetFilterMetadata()[subsetNamespace]; labels != nil {
				line += " " + fmt.Sprint(labels.AsMap())
			}
			if lb.GetHealthStatus() != corev3.HealthStatus_HEALTHY {
				line += " " + lb.GetHealthStatus().String()
			}
			if group.GetPriority() > 0 {
				line += fmt.Sprintf(" priority %d", group.GetPriority())
			}
			lines = append(lines, line)
		}
	}
	return lines
}

func expect[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}
