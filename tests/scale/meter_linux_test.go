package scale

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/tests/harness"
)

// A meter prints a row of a Markdown table for each step, as soon as it ends.
type meter struct {
	t        *testing.T
	replicas []*harness.Pilot
	etcdAddr string
}

func (m meter) header() {
	fmt.Println("| Step | Time | Replicas' CPU | Peak memory of each, MiB | Store writes | Store reads | To the store | From the store | Store's CPU |")
	fmt.Println("|---|---|---|---|---|---|---|---|---|")
}

func (m meter) step(name string, do func()) {
	cpuBefore, storeBefore := map[int]float64{}, m.storeMetrics()
	for _, r := range m.replicas {
		cpuBefore[r.PID()] = m.cpu(r.PID())
	}
	start := time.Now()
	do()
	took, store := time.Since(start), m.storeMetrics()

	var cpu float64
	var peaks []string
	for _, r := range m.replicas {
		cpu += m.cpu(r.PID()) - cpuBefore[r.PID()]
		peaks = append(peaks, fmt.Sprintf("%.0f", m.number(m.proc(r.PID(), "status"), "VmHWM:")/1024))
	}
	rise := func(metric string) float64 { return m.number(store, metric+" ") - m.number(storeBefore, metric+" ") }
	fmt.Printf("| %s | %.1f s | %.1f s | %s | %.0f | %.0f | %.0f kB | %.0f kB | %.1f s |\n", name, took.Seconds(), cpu, strings.Join(peaks, ", "),
		rise("etcd_mvcc_put_total"), rise("etcd_mvcc_range_total"),
		rise("etcd_network_client_grpc_received_bytes_total")/1000, rise("etcd_network_client_grpc_sent_bytes_total")/1000,
		rise("process_cpu_seconds_total"))
}

func (m meter) storeMetrics() string { return harness.Get(m.t, "http://"+m.etcdAddr+"/metrics") }

func (m meter) storeSize() float64 {
	return m.number(m.storeMetrics(), "etcd_mvcc_db_total_size_in_bytes ")
}

func (m meter) proc(pid int, file string) string {
	return harness.ReadFile(m.t, fmt.Sprintf("/proc/%d/%s", pid, file))
}

// cpu returns the seconds of user and system time of a process.
func (m meter) cpu(pid int) (seconds float64) {
	_, afterName, _ := strings.Cut(m.proc(pid, "stat"), ") ")
	for _, field := range strings.Fields(afterName)[11:13] {
		ticks, err := strconv.ParseFloat(field, 64)
		if err != nil {
			m.t.Fatal(err)
		}
		seconds += ticks / 100
	}
	return seconds
}

// number returns what follows label at the start of a line.
func (m meter) number(text, label string) (n float64) {
	_, rest, _ := strings.Cut(text, "\n"+label)
	if _, err := fmt.Sscan(rest, &n); err != nil {
		m.t.Fatalf("reading %s: %v", label, err)
	}
	return n
}
