package config_test

import (
	"fmt"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// layouts arrange services, each a cluster and an assignment of ten endpoints.
var layouts = map[string]func(services []string) []source.Document{
	"files": func(services []string) (docs []source.Document) {
		for i, text := range services {
			docs = append(docs, source.Document{Name: fmt.Sprint(i, ".yaml"), Data: []byte("resources:\n" + text)})
		}
		return docs
	},
	"documents": func(services []string) []source.Document {
		return []source.Document{{Name: "all.yaml", Data: []byte("resources:\n" + strings.Join(services, "---\nresources:\n"))}}
	},
	"list": func(services []string) []source.Document {
		return []source.Document{{Name: "all.yaml", Data: []byte("resources:\n" + strings.Join(services, ""))}}
	},
}

func services(n int) []string {
	texts := make([]string, n)
	for i := range texts {
		var b strings.Builder
		fmt.Fprintf(&b, `- "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
  name: service-%[1]d
  type: EDS
  connect_timeout: 1s
  eds_cluster_config: {eds_config: {ads: {}}}
- "@type": type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment
  cluster_name: service-%[1]d
  endpoints:
  - lb_endpoints:
`, i)
		for j := range 10 {
			fmt.Fprintf(&b, "    - endpoint:\n        address:\n          socket_address: {address: 127.%d.%d.%d, port_value: 8080}\n", i/256, i%256, j)
		}
		texts[i] = b.String()
	}
	return texts
}

// cost is what it takes to read documents and pass them through the gate.
type cost struct {
	cpu             time.Duration
	allocated, kept float64 // bytes
}

func cpuTime(tb testing.TB) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		tb.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func load(tb testing.TB, docs []source.Document) cost {
	tb.Helper()
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	start := cpuTime(tb)
	result := gate.Check(gate.Options{}, docs)
	spent := cpuTime(tb) - start
	runtime.GC()
	runtime.ReadMemStats(&after)
	if result.Config == nil {
		tb.Fatal(result.Problems)
	}
	return cost{spent, float64(after.TotalAlloc - before.TotalAlloc), float64(after.HeapAlloc) - float64(before.HeapAlloc)}
}

func TestAllocationGrowsWithTheConfig(t *testing.T) {
	for name, layout := range layouts {
		small, large := load(t, layout(services(50))), load(t, layout(services(500)))
		if growth := large.allocated / small.allocated; growth > 12 {
			t.Errorf("%s: ten times the services allocate %.1f times the bytes", name, growth)
		}
	}
}

// BenchmarkLoad compares 10,000 services with 1,000. Linear growth is 10x.
func BenchmarkLoad(b *testing.B) {
	for _, name := range []string{"files", "documents", "list"} {
		b.Run(name, func(b *testing.B) {
			var totals [2]cost
			for b.Loop() {
				for i, n := range []int{1000, 10000} {
					c := load(b, layouts[name](services(n)))
					totals[i] = cost{totals[i].cpu + c.cpu, totals[i].allocated + c.allocated, totals[i].kept + c.kept}
				}
			}
			small, large := totals[0], totals[1]
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(small.cpu.Milliseconds())/float64(b.N), "cpu-ms/1000")
			b.ReportMetric(small.kept/float64(b.N)/(1<<20), "kept-MiB/1000")
			b.ReportMetric(float64(large.cpu)/float64(small.cpu), "x-cpu")
			b.ReportMetric(large.allocated/small.allocated, "x-allocated")
			b.ReportMetric(large.kept/small.kept, "x-kept")
		})
	}
}
