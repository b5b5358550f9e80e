//go:build linux

package node

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A pod is the life of one Pod, as it was when the node first saw it.
type pod struct {
	*corev1.Pod

	node                       *Node
	ip                         netip.Addr
	dir                        string
	sandbox                    sandbox
	volumes                    *volumes
	initContainers, containers []*container

	// wanted ends when the Pod is deleted, and alive when its grace period is over.
	wanted, alive context.Context
	stop, kill    context.CancelFunc

	mu     sync.Mutex
	status corev1.PodStatus
}

func newPod(n *Node, object *corev1.Pod, ip netip.Addr) *pod {
	p := &pod{Pod: object, node: n, ip: ip, dir: filepath.Join(n.dir, string(object.UID))}
	p.alive, p.kill = context.WithCancel(n.up)
	p.wanted, p.stop = context.WithCancel(p.alive)
	p.volumes = newVolumes(p)
	p.status = corev1.PodStatus{Phase: corev1.PodPending, HostIP: IP, StartTime: new(metav1.Now())}
	p.initContainers, p.status.InitContainerStatuses = newContainers(p, object.Spec.InitContainers)
	p.containers, p.status.ContainerStatuses = newContainers(p, object.Spec.Containers)
	return p
}

func (p *pod) hostname() string {
	name := cmp.Or(p.Spec.Hostname, p.Name)
	return name[:min(len(name), 63)]
}

func (p *pod) terminate(grace time.Duration) {
	p.stop()
	time.AfterFunc(grace, p.kill)
}

func (p *pod) run() {
	pods := p.node.client.Pods(p.Namespace)
	p.node.write(func() error {
		return pods.Bind(p.node.up, &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: p.Name, UID: p.UID},
			Target:     corev1.ObjectReference{Kind: "Node", Name: Name},
		}, metav1.CreateOptions{})
	})

	phase := corev1.PodFailed
	if p.retry(p.checkSpec) && p.retry(p.volumes.refresh) && p.retry(p.connect) && p.runContainers() {
		phase = corev1.PodSucceeded
	}
	p.sandbox.close()
	p.report(func() { p.status.Phase = phase })

	<-p.wanted.Done()
	p.node.write(func() error {
		return pods.Delete(p.node.up, p.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(p.UID)),
		})
	})
	p.kill()
}

// retry calls step until it works or the Pod is deleted, and logs what it waits for.
func (p *pod) retry(step func() error) bool {
	shown := ""
	for p.wanted.Err() == nil {
		err := step()
		if err == nil {
			return true
		}
		if err.Error() != shown {
			shown = err.Error()
			p.node.t.Logf("the Pod %s/%s waits: %s", p.Namespace, p.Name, shown)
		}
		sleep(p.wanted, retryPause)
	}
	return false
}

func notSimulated(what string) error { return errors.New("this node does not simulate " + what) }

func (p *pod) checkSpec() error {
	switch {
	case p.Spec.HostNetwork:
		return notSimulated("hostNetwork")
	case slices.ContainsFunc(p.Spec.InitContainers, func(c corev1.Container) bool { return c.RestartPolicy != nil }):
		return notSimulated("sidecars among the init containers")
	}
	return nil
}

func (p *pod) connect() (err error) {
	if p.sandbox, err = p.newSandbox(); err != nil {
		p.sandbox.close()
		return err
	}
	return nil
}

// runContainers returns when all have ended for good, and reports whether they succeeded.
func (p *pod) runContainers() bool {
	p.node.tasks.Go(func() {
		for sleep(p.alive, time.Second) {
			_ = p.volumes.refresh() // a volume whose source has gone keeps its files
		}
	})
	for _, c := range p.initContainers {
		if !c.run(false) {
			return false
		}
	}
	p.report(func() {
		p.status.Phase, p.status.PodIP, p.status.PodIPs = corev1.PodRunning, p.ip.String(), []corev1.PodIP{{IP: p.ip.String()}}
	})
	var running sync.WaitGroup
	succeeded := make([]bool, len(p.containers))
	for i, c := range p.containers {
		running.Go(func() { succeeded[i] = c.run(p.Spec.RestartPolicy == corev1.RestartPolicyAlways) })
	}
	running.Wait()
	return !slices.Contains(succeeded, false)
}

// report makes a change to the status, and sends the result to the API server.
func (p *pod) report(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	ready := corev1.ConditionTrue
	if slices.ContainsFunc(p.status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return !c.Ready }) {
		ready = corev1.ConditionFalse
	}
	if p.status.Conditions == nil || p.status.Conditions[0].Status != ready {
		p.status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodReady, Status: ready, LastTransitionTime: metav1.Now()},
			{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: *p.status.StartTime},
		}
	}
	p.node.setStatus("pods", p, p.status)
}
