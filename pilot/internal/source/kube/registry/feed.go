package registry

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

// Update is what has changed in one cluster.
type Update struct {
	Cluster  string
	Services client.Changes[Service]
	Slices   client.Changes[Slice]
	Pods     client.Changes[Pod]
	Nodes    client.Changes[Node]
}

// Removal returns the update that empties a cluster.
func Removal(cluster string) Update {
	return Update{
		Cluster:  cluster,
		Services: client.Everything(map[string]*Service{}),
		Slices:   client.Everything(map[string]*Slice{}),
		Pods:     client.Everything(map[string]*Pod{}),
		Nodes:    client.Everything(map[string]*Node{}),
	}
}

// Feed watches what the registry needs of one cluster.
type Feed struct {
	*client.Watcher

	cluster  string
	services *client.Informer[Service]
	slices   *client.Informer[Slice]
	pods     *client.Informer[Pod]
	nodes    *client.Informer[Node]
}

// Watch starts a feed on w for the given namespaces, or for all if there are none.
func Watch(w *client.Watcher, cluster string, namespaces []string) *Feed {
	core := corev1.SchemeGroupVersion
	return &Feed{
		Watcher: w,
		cluster: cluster,
		services: client.Watch(w, client.Query{
			Kind:       client.NewKind(core, "services", &corev1.Service{}, &corev1.ServiceList{}),
			Namespaces: namespaces,
		}, stripService),
		slices: client.Watch(w, client.Query{
			Kind:       client.NewKind(discoveryv1.SchemeGroupVersion, "endpointslices", &discoveryv1.EndpointSlice{}, &discoveryv1.EndpointSliceList{}),
			Namespaces: namespaces,
			Labels:     discoveryv1.LabelServiceName,
		}, stripSlice),
		pods: client.Watch(w, client.Query{
			Kind:       client.NewKind(core, "pods", &corev1.Pod{}, &corev1.PodList{}),
			Namespaces: namespaces,
			Fields:     "status.phase!=Succeeded,status.phase!=Failed",
		}, stripPod),
		// A namespaced Role cannot grant Nodes. Without them, slices still give zones.
		nodes: client.Watch(w, client.Query{
			Kind:     client.NewKind(core, "nodes", &corev1.Node{}, &corev1.NodeList{}),
			Optional: apierrors.IsForbidden,
		}, stripNode),
	}
}

// NodesWaived returns why the feed does without Nodes, or nil.
func (f *Feed) NodesWaived() error { return f.nodes.Waived() }

// Take returns the changes since the last call, and whether there are any.
func (f *Feed) Take() (Update, bool) {
	u := Update{Cluster: f.cluster, Services: f.services.Take(), Slices: f.slices.Take(), Pods: f.pods.Take(), Nodes: f.nodes.Take()}
	return u, !u.Services.Empty() || !u.Slices.Empty() || !u.Pods.Empty() || !u.Nodes.Empty()
}
