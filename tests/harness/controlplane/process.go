package controlplane

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

const (
	startTimeout = 3 * time.Minute
	pollInterval = 100 * time.Millisecond
	logTail      = 4 << 10
)

// process is a child whose output goes to a file.
type process struct {
	command *exec.Cmd
	log     string
	exited  chan struct{}
}

func start(t testing.TB, dir, program string, arguments ...string) *process {
	t.Helper()
	log, err := os.CreateTemp(dir, filepath.Base(program)+"-*.log")
	must(t, err)
	defer func() { _ = log.Close() }()

	p := &process{command: exec.Command(program, arguments...), log: log.Name(), exited: make(chan struct{})}
	p.command.Stdout, p.command.Stderr = log, log
	// These processes are short-lived, so trade memory for a quicker start.
	p.command.Env = append(os.Environ(), "GOGC=400")
	must(t, p.command.Start())
	go func() {
		_ = p.command.Wait()
		close(p.exited)
	}()
	return p
}

func (p *process) stop() {
	_ = p.command.Process.Kill()
	<-p.exited
}

// await returns once ready succeeds, and fails the test if the process ends first.
func (p *process) await(t testing.TB, ready func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	for err := ready(ctx); err != nil; err = ready(ctx) {
		select {
		case <-time.After(pollInterval):
			continue
		case <-p.exited:
		case <-ctx.Done():
		}
		output, _ := os.ReadFile(p.log)
		t.Fatalf("%s did not start: %v\n%s", p.command.Path, err, output[max(0, len(output)-logTail):])
	}
}

// freeAddress picks a port below the range that the kernel hands out, so that
// no outgoing connection takes it before the server binds it, or while the
// server is stopped.
func freeAddress(t testing.TB) string {
	t.Helper()
	const first, count, attempts = 20000, 12000, 100
	for range attempts {
		address := fmt.Sprintf("127.0.0.1:%d", first+rand.IntN(count))
		if listener, err := net.Listen("tcp", address); err == nil {
			must(t, listener.Close())
			return address
		}
	}
	t.Fatal("found no free port on loopback")
	return ""
}
