//go:build linux

package node

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// restartPause is far shorter than a kubelet's back-off, which tests would only wait out.
const restartPause = time.Second

// A container is one of a Pod's, across its restarts.
type container struct {
	corev1.Container

	pod     *pod
	status  *corev1.ContainerStatus // part of the Pod's, so change it in [pod.report]
	running atomic.Pointer[instance]
}

// An instance is one run of a container.
type instance struct {
	*container

	root    string
	env     []string
	user    *syscall.Credential
	process *os.Process
	wait    func() error
}

func newContainers(p *pod, specs []corev1.Container) ([]*container, []corev1.ContainerStatus) {
	containers, statuses := make([]*container, len(specs)), make([]corev1.ContainerStatus, len(specs))
	for i, spec := range specs {
		statuses[i] = corev1.ContainerStatus{
			Name: spec.Name, Image: spec.Image,
			State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}},
		}
		containers[i] = &container{Container: spec, pod: p, status: &statuses[i]}
	}
	return containers, statuses
}

// run starts the container again for as long as the Pod's policy says so, and
// reports whether its last run succeeded.
func (c *container) run(always bool) (succeeded bool) {
	for restarts := int32(0); ; restarts++ {
		in := &instance{container: c}
		if !c.pod.retry(in.start) {
			return false
		}
		c.pod.report(func() {
			c.status.RestartCount, c.status.Ready = restarts, c.ReadinessProbe == nil && c.StartupProbe == nil
			c.status.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}
		})
		c.running.Store(in)
		code := in.supervise()
		c.running.Store(nil)
		c.pod.report(func() {
			c.status.Ready = false
			c.status.State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, FinishedAt: metav1.Now()}}
		})
		if code == 0 && !always || c.pod.Spec.RestartPolicy == corev1.RestartPolicyNever || !sleep(c.pod.wanted, restartPause) {
			return code == 0
		}
	}
}

func (in *instance) start() (err error) {
	repository, _, _ := strings.Cut(path.Base(in.Image), "@")
	repository, _, _ = strings.Cut(repository, ":")
	image, ok := in.pod.node.config.Images[repository]
	if !ok {
		return notSimulated("the image " + in.Image)
	}
	if in.user, err = in.credential(image); err != nil {
		return err
	}
	variables, err := in.variables(image)
	if err != nil {
		return err
	}
	in.env = variables.list()
	arguments := slices.Concat(in.Command, in.Args)
	if len(in.Command) == 0 {
		arguments = slices.Insert(arguments, 0, image.Entrypoint)
	}
	for i := range arguments {
		arguments[i] = variables.expand(arguments[i])
	}

	defer func() {
		if err != nil {
			in.unmountRoot()
		}
	}()
	if err := in.mountRoot(image); err != nil {
		return err
	}
	output, err := in.openLog()
	if err != nil {
		return err
	}
	defer output.Close()
	cmd := in.command(in.pod.alive, arguments)
	cmd.Stdout, cmd.Stderr = output, output
	if err := in.pod.sandbox.enter(cmd.Start); err != nil {
		return err
	}
	in.process, in.wait = cmd.Process, cmd.Wait
	return nil
}

func (in *instance) credential(image Image) (*syscall.Credential, error) {
	own, shared := cmp.Or(in.SecurityContext, &corev1.SecurityContext{}), in.pod.Spec.SecurityContext
	user := &syscall.Credential{
		Uid: uint32(*cmp.Or(own.RunAsUser, shared.RunAsUser, &image.User)),
		Gid: uint32(*cmp.Or(own.RunAsGroup, shared.RunAsGroup, &image.User)),
	}
	if shared.FSGroup != nil {
		user.Groups = []uint32{uint32(*shared.FSGroup)}
	}
	if user.Uid == 0 && ptr.Deref(cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot), false) {
		return nil, errors.New("the container has runAsNonRoot, and its image would run as root")
	}
	return user, nil
}

// command prepares a process of the container, which is killed with its children when ctx ends.
func (in *instance) command(ctx context.Context, arguments []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, in.lookPath(arguments[0]), arguments[1:]...)
	cmd.Env, cmd.Dir = in.env, cmp.Or(in.WorkingDir, "/")
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: in.root, Credential: in.user, Setpgid: true}
	cmd.Cancel = func() error { return unix.Kill(-cmd.Process.Pid, unix.SIGKILL) }
	return cmd
}

func (in *instance) exec(ctx context.Context, arguments []string) (string, error) {
	var output bytes.Buffer
	cmd := in.command(ctx, arguments)
	cmd.Stdout, cmd.Stderr = &output, &output
	err := in.pod.sandbox.enter(cmd.Start)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", arguments[0], err, &output)
	}
	return output.String(), err
}

// supervise probes the process, stops it when it is no longer wanted, and returns its exit code.
func (in *instance) supervise() int32 {
	running, exited := context.WithCancel(in.pod.alive)
	wanted, stop := context.WithCancel(in.pod.wanted)
	defer stop()
	var helpers sync.WaitGroup
	helpers.Go(func() {
		in.runProbes(running, func(cause error) {
			if wanted.Err() == nil {
				in.fail(fmt.Errorf("it is restarted, since its probe fails: %w", cause))
				stop()
			}
		})
	})
	helpers.Go(func() {
		select {
		case <-wanted.Done():
			in.shutDown(running)
		case <-running.Done():
		}
	})

	err := in.wait()
	if err != nil && wanted.Err() == nil {
		in.fail(err)
	}
	exited()
	helpers.Wait()
	in.unmountRoot()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
			return 128 + int32(status.Signal())
		}
		return int32(exit.ExitCode())
	}
	return 0
}

// shutDown runs the preStop hook and sends SIGTERM, and SIGKILL after the grace period.
func (in *instance) shutDown(running context.Context) {
	grace, cancel := context.WithTimeout(running, seconds(*in.pod.Spec.TerminationGracePeriodSeconds))
	defer cancel()
	if in.Lifecycle != nil && in.Lifecycle.PreStop != nil {
		hook := in.Lifecycle.PreStop
		if hook.Sleep != nil {
			sleep(grace, seconds(hook.Sleep.Seconds))
		} else if err := in.act(grace, corev1.ProbeHandler{Exec: hook.Exec, HTTPGet: hook.HTTPGet}); err != nil && running.Err() == nil {
			in.pod.node.t.Logf("the preStop hook of %s/%s failed: %v", in.pod.Namespace, in.pod.Name, err)
		}
	}
	// These fail only if the process has ended.
	_ = in.process.Signal(unix.SIGTERM)
	<-grace.Done()
	_ = in.process.Kill()
}

func (in *instance) fail(err error) {
	in.pod.node.t.Errorf("the container %s of %s/%s: %v\n%s", in.Name, in.pod.Namespace, in.pod.Name, err,
		in.pod.node.LogTail(in.pod.Namespace, in.pod.Name, in.Name))
}
