package main

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/tests/harness"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == serveCommand { // this binary is its own baseline server
		main()
		return
	}
	os.Exit(harness.Main(m))
}

func needLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the benchmarks need Linux")
	}
}

// At this size the figures mean nothing. It shows that the benchmark still runs, and judges each of them.
func TestTinyRun(t *testing.T) {
	needLinux(t)
	var b bench
	_, err := b.parse(strings.Fields("--proxies 4 --services 40 --growth 2 --rounds 1 --changes 1 --framing delta --server LinearCache,xdspilot"))
	if err != nil {
		t.Fatal(err)
	}
	b.pilot = harness.PilotBinary(t)
	if err := b.compare(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := b.stalled(t.Context(), sotw); err != nil {
		t.Fatal(err)
	}
	if err := b.compareWithMTLS(t.Context()); err != nil {
		t.Fatal(err)
	}
	if got, want := b.report.met+b.report.missed, len(measures)+2+cpuMeasures; got != want {
		t.Errorf("%d targets were judged, want %d", got, want)
	}
}

func TestMissedTargetFailsTheRun(t *testing.T) {
	b := bench{servers: []string{"LinearCache", xdspilot}, proxies: 1000, services: 10}
	b.tabulate(delta, map[string][]sample{
		"LinearCache": {{4, 1.2, 0.4, 400 << 20, 0.5}},
		xdspilot:      {{9, 0.05, 0.1, 50 << 20, 0.05}, {1, 0.05, 0.1, 50 << 20, 0.05}, {0.5, 0.05, 0.1, 50 << 20, 0.05}},
	})
	b.report.checkGrowth(sotw, "memory", kibibytes, 2048, 4096, 1.5)

	var out strings.Builder
	if err := b.report.write(&out); err == nil || err.Error() != "targets missed: 2" {
		t.Errorf("got the error %v, want two missed targets", err)
	}
	for _, want := range []string{
		"### Delta: 1,000 proxies, 10 services",
		"| CPU, all connect and sync | 4,000 ms | 1,000 ms | 4.0× | 4× | met |",
		"| CPU, one cluster change | 400 ms | 100 ms | 4.0× | 5× | **missed** |",
		"| memory | State of the world | 2.0 KiB → 4.0 KiB, 2.0× | under 1.5× | **missed** |",
		"4 of 6 targets met",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the report lacks %q:\n%s", want, &out)
		}
	}
}

func TestEachRowIsNewsOnce(t *testing.T) {
	var r report
	r.check(sotw, "first", "1", "1", true)
	r.news()
	r.check(sotw, "second", "2", "1", false)
	if news := r.news(); strings.Contains(news, "first") || !strings.Contains(news, "| second |") || r.news() != "" {
		t.Errorf("the news is:\n%s", news)
	}
}

func TestCPUClockAgreesWithRusage(t *testing.T) {
	needLinux(t)
	rusage := func() time.Duration {
		var u syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &u); err != nil {
			t.Fatal(err)
		}
		return time.Duration(u.Utime.Nano() + u.Stime.Nano())
	}
	self := process{cmd: &exec.Cmd{Process: &os.Process{Pid: os.Getpid()}}}
	const slack = 20 * time.Millisecond // the time of other running threads is added at each tick
	before, got, after := rusage(), self.cpu(), rusage()
	if self.err != nil || got <= 0 || got < before-slack || got > after+slack {
		t.Errorf("the clock says %v (error %v), and getrusage between %v and %v", got, self.err, before, after)
	}
}
