//go:build linux

package node

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/xdspilot/xdspilot/tests/tools"
)

// IP is the node's address. Pods have it as their router and name server.
const IP = "10.240.0.1"

// PodNetwork holds the addresses of Pods. None is used twice.
var PodNetwork = netip.MustParsePrefix("10.244.0.0/16")

// SetUpNetwork makes the caller's network namespace the node's. The addresses
// of Services and load balancers become local, so a connection that kube-proxy
// does not redirect is refused at once. There is no route to anywhere else.
func SetUpNetwork(t testing.TB, serviceNetwork string) {
	t.Helper()
	must(t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
	must(t, runIP(tools.Find(t, "ip"), nil,
		"link set lo up",
		"address replace "+IP+"/32 dev lo",
		"route replace local "+serviceNetwork+" dev lo src "+IP,
		"route replace local "+balancerNetwork.String()+" dev lo src "+IP))
}

// runIP runs commands of iproute2, to which a given namespace is /proc/self/fd/3.
func runIP(program string, namespace *os.File, commands ...string) error {
	cmd := exec.Command(program, "-batch", "-")
	cmd.Stdin, cmd.ExtraFiles = strings.NewReader(strings.Join(commands, "\n")+"\n"), []*os.File{namespace}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w: %s", commands, err, output)
	}
	return nil
}

// A sandbox is a network namespace and a host name, which last while they are open or in use.
type sandbox struct{ net, uts *os.File }

// newSandbox makes a Pod's namespaces, and joins them to the node's by a veth pair.
func (p *pod) newSandbox() (s sandbox, err error) {
	err = onThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWUTS); err != nil {
			return err
		}
		s, err = currentSandbox()
		return errors.Join(err, unix.Sethostname([]byte(p.hostname())), setSysctls(p.Spec.SecurityContext.Sysctls))
	})
	if err != nil {
		return s, err
	}
	address := p.ip.String()
	device := "veth" + string(p.UID[:8])
	if err := runIP(p.node.ip, s.net,
		"link add "+device+" up type veth peer name eth0 netns /proc/self/fd/3",
		"route replace "+address+" dev "+device+" src "+IP); err != nil {
		return s, err
	}
	return s, s.enter(func() error {
		return runIP(p.node.ip, nil, "link set lo up", "link set eth0 up",
			"address add "+address+"/32 dev eth0", "route add default via "+IP+" dev eth0 onlink")
	})
}

func setSysctls(sysctls []corev1.Sysctl) error {
	for _, sysctl := range sysctls {
		// The others are not confined to a network namespace, and would change the machine.
		if !strings.HasPrefix(sysctl.Name, "net.") {
			return notSimulated("the sysctl " + sysctl.Name)
		}
		if err := os.WriteFile("/proc/sys/"+strings.ReplaceAll(sysctl.Name, ".", "/"), []byte(sysctl.Value), 0); err != nil {
			return err
		}
	}
	return nil
}

// enter calls f in the sandbox, where the processes that it starts then stay.
func (s sandbox) enter(f func() error) error {
	return onThread(func() error {
		if err := s.join(); err != nil {
			return err
		}
		return f()
	})
}

// onThread calls f on one thread, and then returns that to its namespaces.
// Letting the thread end instead would kill the children that it once started
// with a parent-death signal, such as the API server.
func onThread(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := currentSandbox()
	defer home.close()
	if err != nil {
		return err
	}
	defer func() {
		if err := home.join(); err != nil {
			panic(fmt.Sprint("a thread cannot leave a Pod's namespaces: ", err))
		}
	}()
	return f()
}

func currentSandbox() (sandbox, error) {
	net, netErr := os.Open("/proc/thread-self/ns/net")
	uts, utsErr := os.Open("/proc/thread-self/ns/uts")
	return sandbox{net, uts}, errors.Join(netErr, utsErr)
}

func (s sandbox) join() error {
	return errors.Join(unix.Setns(int(s.net.Fd()), unix.CLONE_NEWNET), unix.Setns(int(s.uts.Fd()), unix.CLONE_NEWUTS))
}

func (s sandbox) close() { _, _ = s.net.Close(), s.uts.Close() }
