package harness

import (
	"errors"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdspilot/xdspilot/tests/tools"
)

// insideVariable marks a test binary that runs in a namespace of its own.
const insideVariable = "XDSPILOT_TEST_IN_NAMESPACE"

// InNamespace runs the calling test again, in a process whose network has
// nothing but loopback, on which every address of the given IPv4 prefixes is
// local. It returns true there, and false here once that run has ended:
//
//	if !harness.InNamespace(t, "10.244.0.0/16") {
//		return
//	}
func InNamespace(t *testing.T, prefixes ...string) bool {
	t.Helper()
	if os.Getenv(insideVariable) != "" {
		must(t, raiseLoopback(prefixes))
		return true
	}
	levels := strings.Split(t.Name(), "/")
	for i, name := range levels {
		levels[i] = "^" + regexp.QuoteMeta(name) + "$"
	}
	cmd := isolatedSelf(PilotBinary(t), "-test.v", "-test.run="+strings.Join(levels, "/"),
		"-test.timeout="+flag.Lookup("test.timeout").Value.String())
	out, err := cmd.CombinedOutput()
	switch _, ran := errors.AsType[*exec.ExitError](err); {
	case ran:
		t.Fatalf("in the network namespace:\n%s", out)
	case err != nil:
		tools.Unavailable(t, "cannot make a network namespace: %v", err)
	case !strings.Contains(string(out), "--- PASS: "+t.Name()+" "):
		t.Skipf("in the network namespace:\n%s", out)
	}
	t.Logf("in the network namespace:\n%s", out)
	return false
}

// MainInNamespace is [Main] for a package whose tests all share one network
// like that of [InNamespace].
func MainInNamespace(m *testing.M, prefixes ...string) int {
	if os.Getenv(insideVariable) != "" {
		if err := raiseLoopback(prefixes); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		return Main(m)
	}
	return withBuildDir(func() int {
		pilot, err := buildPilot() // out here, where modules can be downloaded
		if err == nil {
			cmd := isolatedSelf(pilot, os.Args[1:]...)
			cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
			err = cmd.Run()
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, "tests in a network namespace:", err)
			return 1
		}
		return 0
	})
}

// isolatedSelf returns a command that runs this test binary in a new network
// namespace. A user namespace lets it do so without privileges.
func isolatedSelf(pilot string, args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Env = append(os.Environ(), insideVariable+"=1", "PILOT_BIN="+pilot)
	dieWithParent(cmd)
	attr := cmd.SysProcAttr
	attr.Cloneflags = syscall.CLONE_NEWNET
	if os.Geteuid() != 0 {
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return cmd
}

// raiseLoopback brings up the loopback device and gives it the first address
// of each prefix. Linux then treats the whole prefix as local.
func raiseLoopback(prefixes []string) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	set := func(device string, operation uint, fill func(*unix.Ifreq) error) error {
		request, err := unix.NewIfreq(device)
		if err != nil {
			return err
		}
		return errors.Join(fill(request), unix.IoctlIfreq(socket, operation, request))
	}
	err = set("lo", unix.SIOCSIFFLAGS, func(r *unix.Ifreq) error { r.SetUint16(unix.IFF_UP); return nil })
	for i, text := range prefixes {
		prefix, invalid := netip.ParsePrefix(text)
		if invalid != nil {
			return invalid
		}
		alias := fmt.Sprintf("lo:%d", i)
		address, mask := prefix.Masked().Addr().Next().AsSlice(), net.CIDRMask(prefix.Bits(), 32)
		err = errors.Join(err,
			set(alias, unix.SIOCSIFADDR, func(r *unix.Ifreq) error { return r.SetInet4Addr(address) }),
			set(alias, unix.SIOCSIFNETMASK, func(r *unix.Ifreq) error { return r.SetInet4Addr(mask) }))
	}
	return err
}

// dieWithParent ends a child even when the test binary crashes or times out.
func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}
