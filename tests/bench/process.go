package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/xdspilot/xdspilot/tests/bench/baseline"
	"github.com/xdspilot/xdspilot/tests/harness"
)

const (
	xdspilot = "xdspilot"
	// released is the first release of xdspilot, as a baseline.
	released = harness.ReleasedCommit
	// serveCommand makes this program a baseline server: bench serve KIND DIR ADDRESS [CERTIFICATES].
	serveCommand = "serve"
)

var servers = []string{string(baseline.LinearCache), string(baseline.SnapshotCache), string(baseline.Floor), xdspilot}

func serveBaseline(ctx context.Context, kind baseline.Kind, dir, address string, certs ...string) error {
	// xdspilot fixes its windows, which spares it the pings that size them. The others get the same.
	const window = 1 << 20
	options := []grpc.ServerOption{grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(window)}
	for _, dir := range certs {
		config, err := certificates(dir).config(serverRole)
		if err != nil {
			return err
		}
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	server, err := baseline.New(kind, dir, options...)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return server.Serve(ctx, listener)
}

// A process is a running server. A failed reading is kept for stop to report,
// so that the scenarios read as arithmetic.
type process struct {
	address string
	admin   string // xdspilot's HTTP address
	cmd     *exec.Cmd
	log     string
	exited  chan struct{}
	err     error
}

// startProcess serves config, and returns once the server is ready. It keeps its files in scratch.
func (b *bench) startProcess(ctx context.Context, server, config, scratch string) (*process, error) {
	xds, admin, err := freeAddresses()
	if err != nil {
		return nil, err
	}
	p := &process{address: xds, admin: admin, log: filepath.Join(scratch, "log"), exited: make(chan struct{})}
	ready := func() bool { return accepts(xds) }
	if server == xdspilot || server == released {
		binary, err := b.binary(server)
		if err != nil {
			return nil, err
		}
		p.cmd = exec.Command(binary, "serve", "--config", config, "--xds-addr", xds, "--http-addr", admin,
			"--state-dir", filepath.Join(scratch, "state"))
		p.cmd.Args = append(p.cmd.Args, b.certs.flags()...)
		ready = func() bool {
			_, err := p.get("/ready")
			return err == nil
		}
	} else {
		p.cmd = exec.Command("/proc/self/exe", serveCommand, server, config, xds)
		if b.certs != "" {
			p.cmd.Args = append(p.cmd.Args, string(b.certs))
		}
	}
	output, err := os.Create(p.log)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	p.cmd.Stdout, p.cmd.Stderr = output, output
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // an early exit shows in the readings, and its cause in the log
		close(p.exited)
	}()

	for !ready() {
		select {
		case <-time.After(50 * time.Millisecond):
		case <-p.exited:
			return nil, fmt.Errorf("%s stopped before it was ready:\n%s", server, p.logTail())
		case <-ctx.Done():
			return nil, errors.Join(fmt.Errorf("%s is not ready: %w\n%s", server, ctx.Err(), p.logTail()), p.stop())
		}
	}
	return p, nil
}

// binary returns the pilot of xdspilot or of the release, which it builds when that is first needed.
func (b *bench) binary(server string) (_ string, err error) {
	if server == xdspilot {
		return b.pilot, nil
	}
	if b.releasedPilot == "" {
		if b.buildDir, err = os.MkdirTemp("", "xdspilot-bench-"); err != nil {
			return "", err
		}
		path, err := harness.BuildReleased(b.buildDir)
		if err != nil {
			return "", errors.Join(fmt.Errorf("building %s: %w", released, err), os.RemoveAll(b.buildDir))
		}
		b.releasedPilot = path
	}
	return b.releasedPilot, nil
}

func (p *process) stop() error {
	_ = p.cmd.Process.Kill() // it may have gone already
	<-p.exited
	return p.err
}

func (p *process) logTail() string {
	data, _ := os.ReadFile(p.log) // the log only adds detail to another error
	return string(data[max(0, len(data)-1000):])
}

// cpu returns the user and system time of all threads. The process's CPU clock
// counts nanoseconds, where /proc/PID/stat counts ticks of 10 ms.
func (p *process) cpu() time.Duration {
	const schedulerClock = 2 // see clock_getcpuclockid(3), and CPUCLOCK_SCHED in Linux
	var t unix.Timespec
	if err := unix.ClockGettime(int32(^p.cmd.Process.Pid<<3|schedulerClock), &t); err != nil {
		p.err = fmt.Errorf("reading the server's CPU time: %w", err)
	}
	return time.Duration(t.Nano())
}

// restingCPU waits until the server has finished what it is doing, such as reading ACKs, and returns its CPU time.
func (p *process) restingCPU() time.Duration {
	const window, idle, patience = 60 * time.Millisecond, time.Millisecond, 10 * time.Second
	used := p.cpu()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		time.Sleep(window)
		before := used
		if used = p.cpu(); used-before < idle {
			break
		}
	}
	return used
}

// peakMemory returns the most memory that the process has had resident, in bytes.
func (p *process) peakMemory() float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	return 1024 * p.number(string(status), err, "VmHWM:")
}

// liveMemory returns the bytes of heap and stack that xdspilot still uses. Resident
// memory climbs until each garbage collection, which hides a leak, or feigns one.
func (p *process) liveMemory() float64 {
	for range 2 { // pooled buffers survive one collection
		if _, err := p.get("/debug/pprof/heap?gc=1"); err != nil {
			p.err = err
		}
	}
	metrics, err := p.get("/metrics")
	return p.number(metrics, err, "go_memstats_heap_alloc_bytes ") + p.number(metrics, err, "go_memstats_stack_inuse_bytes ")
}

// number returns what follows label at the start of a line of text, unless reading that failed.
func (p *process) number(text string, err error, label string) (n float64) {
	if err == nil {
		_, rest, _ := strings.Cut(text, "\n"+label)
		_, err = fmt.Sscan(rest, &n)
	}
	if err != nil {
		p.err = fmt.Errorf("reading the server's %s: %w", label, err)
	}
	return n
}

func freeAddresses() (first, second string, err error) {
	var addresses [2]string
	for i := range addresses {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return "", "", err
		}
		defer listener.Close() // not before the other is open, or they may get one port
		addresses[i] = listener.Addr().String()
	}
	return addresses[0], addresses[1], nil
}

func accepts(address string) bool {
	conn, err := net.Dial("tcp", address)
	return err == nil && conn.Close() == nil
}

func (p *process) get(path string) (string, error) {
	response, err := (&http.Client{Timeout: time.Minute}).Get("http://" + p.admin + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("GET %s: %s", path, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
