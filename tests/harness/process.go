package harness

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// shownLogBytes is how much of a process's output a failed test shows.
const shownLogBytes = 16 << 10

// A Process is a child that is killed when its test ends.
type Process struct {
	t      testing.TB
	name   string
	cmd    *exec.Cmd
	output lockedBuffer
	exited chan struct{}
}

// Start starts cmd, and collects the output that cmd does not send elsewhere.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, name: filepath.Base(cmd.Path), cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.output
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.output
	}
	cmd.WaitDelay = time.Second // a grandchild may hold the pipes open
	dieWithParent(cmd)
	must(t, cmd.Start())
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // Wait reports the exit code
	}()
	t.Cleanup(func() {
		p.Kill()
		if logs := p.Logs(); t.Failed() && logs != "" {
			t.Logf("output of %s:\n%s", cmd, logs[max(0, len(logs)-shownLogBytes):])
		}
	})
	return p
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Logs returns the output so far.
func (p *Process) Logs() string { return p.output.String() }

// reportDataRace fails the test if the race detector has found one. A process that is
// killed cannot say so by its exit code.
func (p *Process) reportDataRace() {
	if _, report, found := strings.Cut(p.Logs(), "WARNING: DATA RACE"); found {
		p.t.Errorf("%s has a data race:%s", p.name, report[:min(len(report), shownLogBytes)])
	}
}

// AwaitLog waits until one line of the output holds all the parts.
func (p *Process) AwaitLog(parts ...string) {
	p.t.Helper()
	Until(p.t, p.name+" to log "+strings.Join(parts, " and "), func() bool {
		for line := range strings.Lines(p.Logs()) {
			if containsAll(line, parts) {
				return true
			}
		}
		return false
	})
}

func containsAll(line string, parts []string) bool {
	for _, part := range parts {
		if !strings.Contains(line, part) {
			return false
		}
	}
	return true
}

// Await is [Eventually], but fails at once if the process exits.
func (p *Process) Await(what string, check func() error) {
	p.t.Helper()
	Eventually(p.t, what, func() error {
		p.t.Helper()
		if p.Exited() {
			p.t.Fatalf("%s exited (%v) during the wait for %s", p.name, p.cmd.ProcessState, what)
		}
		return check()
	})
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		p.t.Errorf("signal %s: %v", p.name, err)
	}
}

// Wait waits for the process to end and returns its exit code, which is -1 if
// a signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("%s is still running after %v", p.name, Patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill sends SIGKILL and waits for the process to end.
func (p *Process) Kill() {
	p.t.Helper()
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// A Result is what a command left behind.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs cmd to its end.
func Run(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr lockedBuffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	code := Start(t, cmd).Wait()
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: code}
}

// OK returns the standard output, and fails the test if the command failed.
func (r Result) OK(t testing.TB) string {
	t.Helper()
	if r.Code != 0 {
		t.Fatalf("exit code %d\n%s%s", r.Code, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
