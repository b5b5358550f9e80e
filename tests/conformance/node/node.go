//go:build linux

// Package node stands in for the kubelet, the container runtime, the scheduler
// and a cloud's load balancers, where there is no container runtime.
//
// A container is a process with a root directory of its own, and a Pod is a
// network namespace. An image is a program of this machine. That is enough to
// run manifests as they are, but it is no security boundary, and it enforces no
// resource limits, seccomp profiles or capabilities. A Pod that needs something
// which is not simulated stays pending, and the test's log says why.
//
// The calling process must be root in network and mount namespaces of its own.
package node

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/xdspilot/xdspilot/tests/tools"
)

// Name is the name of the one Node.
const Name = "node"

// retryPause is the time between attempts at something that may yet work.
const retryPause = 200 * time.Millisecond

// An Image is what runs in place of a container image.
type Image struct {
	Program    string // the file on this machine
	Entrypoint string // its name in the container's /usr/local/bin
	User       int64
	Env        []string
}

// Config describes a node.
type Config struct {
	API *rest.Config
	// Images are found by the last element of the repository's name, whatever the tag.
	Images map[string]Image
	// LogDir gets a file for each container, which outlives its Pod.
	LogDir string
}

// A Node runs every Pod of a cluster, until the test ends.
type Node struct {
	config              Config
	t                   testing.TB
	client              corev1client.CoreV1Interface
	ip                  string          // the path of iproute2's command
	dir                 string          // holds volumes and root directories
	up                  context.Context // ends when the node stops
	tasks               sync.WaitGroup
	secrets, configMaps cache.Store

	mu        sync.Mutex
	pods      map[types.UID]*pod
	lastPodIP netip.Addr
}

// Start registers the node and begins to run Pods. Call [SetUpNetwork] first.
// A container that exits with an error, unasked, fails the test.
func Start(t testing.TB, config Config) *Node {
	t.Helper()
	up, stop := context.WithCancel(context.Background())
	n := &Node{
		config: config, t: t, client: corev1client.NewForConfigOrDie(config.API), ip: tools.Find(t, "ip"),
		dir: t.TempDir(), up: up, pods: map[types.UID]*pod{}, lastPodIP: PodNetwork.Addr(),
	}
	// Modes in a container must not depend on the user's umask.
	umask := unix.Umask(0)
	t.Cleanup(func() { unix.Umask(umask) })
	// Detaching this one mount takes along whatever is still mounted below it,
	// so removing the directory can never reach the machine's own files.
	must(t, unix.Mount("tmpfs", n.dir, "tmpfs", 0, ""))
	t.Cleanup(func() {
		stop()
		n.tasks.Wait()
		must(t, unix.Unmount(n.dir, unix.MNT_DETACH))
	})

	n.register(n.serveLogs())
	n.secrets = n.watch("secrets", &corev1.Secret{}, nil)
	n.configMaps = n.watch("configmaps", &corev1.ConfigMap{}, nil)
	n.watch("services", &corev1.Service{}, newBalancer(n).update)
	n.watch("pods", &corev1.Pod{}, n.updatePod)
	return n
}

func (n *Node) register(kubeletPort int) {
	_, err := n.client.Nodes().Create(n.up, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: Name, Labels: map[string]string{corev1.LabelHostname: Name}},
		Status: corev1.NodeStatus{
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: IP}},
			Conditions:      []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(kubeletPort)}},
		},
	}, metav1.CreateOptions{})
	must(n.t, err)
}

// watch keeps all objects of a kind, and tells changed, if any, of each change in turn.
func (n *Node) watch(resource string, kind runtime.Object, changed func(object any, gone bool)) cache.Store {
	if changed == nil {
		changed = func(any, bool) {}
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(n.client.RESTClient(), resource, metav1.NamespaceAll, fields.Everything()),
		ObjectType:    kind,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(object any) { changed(object, false) },
			UpdateFunc: func(old, object any) {
				// After a break in the watch, the name may be another object's.
				if old.(metav1.Object).GetUID() != object.(metav1.Object).GetUID() {
					changed(old, true)
				}
				changed(object, false)
			},
			DeleteFunc: func(object any) {
				if last, ok := object.(cache.DeletedFinalStateUnknown); ok {
					object = last.Obj
				}
				changed(object, true)
			},
		},
	})
	n.tasks.Go(func() { informer.RunWithContext(n.up) })
	return store
}

func (n *Node) updatePod(object any, gone bool) {
	latest := object.(*corev1.Pod)
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.pods[latest.UID]
	if p == nil {
		n.lastPodIP = n.lastPodIP.Next()
		p = newPod(n, latest, n.lastPodIP)
		n.pods[latest.UID] = p
		n.tasks.Go(p.run)
	}
	switch {
	case gone:
		delete(n.pods, latest.UID)
		p.terminate(0)
	case latest.DeletionGracePeriodSeconds != nil:
		p.terminate(seconds(*latest.DeletionGracePeriodSeconds))
	}
}

// write repeats a request until the API server has answered it. That the
// object has gone, or is another by now, is an answer too.
func (n *Node) write(request func() error) {
	for {
		err := request()
		if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
			n.t.Logf("node: %v", err)
			return
		}
		if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) || !sleep(n.up, retryPause) {
			return
		}
	}
}

func (n *Node) setStatus(resource string, object metav1.Object, status any) {
	n.write(func() error {
		patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"uid": object.GetUID()}, "status": status})
		if err != nil {
			return err
		}
		return n.client.RESTClient().Patch(types.MergePatchType).Resource(resource).SubResource("status").
			Namespace(object.GetNamespace()).Name(object.GetName()).Body(patch).Do(n.up).Error()
	})
}

// Exec runs a command in a Pod's first container, and returns its output.
func (n *Node) Exec(ctx context.Context, namespace, name string, command ...string) (string, error) {
	c, err := n.firstContainer(namespace, name)
	if err != nil {
		return "", err
	}
	return c.exec(ctx, command)
}

// PID returns the process id of a Pod's first container.
func (n *Node) PID(namespace, name string) (int, error) {
	c, err := n.firstContainer(namespace, name)
	if err != nil {
		return 0, err
	}
	return c.process.Pid, nil
}

func (n *Node) firstContainer(namespace, name string) (*instance, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.pods {
		if running := p.containers[0].running.Load(); running != nil && p.Namespace == namespace && p.Name == name {
			return running, nil
		}
	}
	return nil, fmt.Errorf("the Pod %s/%s is not running", namespace, name)
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}

func seconds[N int32 | int64](n N) time.Duration { return time.Duration(n) * time.Second }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
