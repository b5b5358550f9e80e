//go:build linux

package bed

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// insideVariable marks a test binary that runs in its own namespaces.
const insideVariable = "XDSPILOT_TEST_IN_BED"

// scratch is the temporary directory in there, on a file system that ends with the tests.
const scratch = "/dev/shm"

// errNotIsolated says why no cluster can be started, and is nil once one can.
var errNotIsolated = errors.New("TestMain does not call bed.Main")

// Main runs a package's tests in namespaces of their own, and returns the exit
// code. Where it cannot make those, the tests that start a cluster say so.
func Main(m *testing.M) int {
	if os.Getenv(insideVariable) != "" && os.Getpid() == 1 {
		errNotIsolated = cmp.Or(
			unix.Mount("proc", "/proc", "proc", 0, ""),
			unix.Mount("tmpfs", scratch, "tmpfs", 0, ""))
		return harness.Main(m)
	}
	if os.Geteuid() != 0 {
		return runWithout(m, errors.New("it needs root, to make namespaces and to run Pods as their users"))
	}
	err := runIsolated()
	if exit, ran := errors.AsType[*exec.ExitError](err); ran {
		return max(exit.ExitCode(), 1)
	}
	if errors.Is(err, os.ErrPermission) {
		return runWithout(m, fmt.Errorf("it needs the right to make namespaces: %w", err))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func runWithout(m *testing.M, cause error) int {
	errNotIsolated = cause
	fmt.Println("No test can run a cluster:", cause) // a skip is silent without -v
	return m.Run()
}

// runIsolated runs this binary again as the first process of a new process
// namespace. When that ends, the kernel ends all the others.
func runIsolated() error {
	if os.Getenv("PILOT_BIN") == "" { // it will be built inside, where nothing can be downloaded
		if output, err := exec.Command("go", "-C", tools.Root(), "mod", "download").CombinedOutput(); err != nil {
			return fmt.Errorf("go mod download failed: %s", cmp.Or(string(output), err.Error()))
		}
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), insideVariable+"=1", "TMPDIR="+scratch, "NO_PROXY=*", "no_proxy=*")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWPID | syscall.CLONE_NEWNET,
		Unshareflags: syscall.CLONE_NEWNS, // this way Go also stops mounts from spreading to the machine
		Pdeathsig:    syscall.SIGKILL,
	}
	return cmd.Run()
}
