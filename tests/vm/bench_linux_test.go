package vm_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
)

// BenchmarkOneChange changes one instance at a time, of services spread over all that are in use, and
// waits for a proxy to get it. A run of less than a minute leaves out the renewal of idle queries.
func BenchmarkOneChange(b *testing.B) {
	const pace, followed = 500 * time.Millisecond, 10
	changes := []struct {
		name     string
		do, undo func(service int) []op
	}{{
		"health",
		func(s int) []op { return []op{checkOf(s, 0, api.HealthCritical)} },
		func(s int) []op { return []op{checkOf(s, 0, api.HealthPassing)} },
	}, {
		"membership",
		func(s int) []op { return []op{instanceOf(s, 0, api.ServiceDelete)} },
		func(s int) []op {
			return []op{instanceOf(s, 0, api.ServiceSet), checkOf(s, 0, api.HealthPassing)}
		},
	}}
	for _, scheme := range []string{"https", "http"} {
		for _, change := range changes {
			var baseline time.Duration
			for _, services := range []int{100, 1000} {
				b.Run(fmt.Sprintf("%s/%s/%d", scheme, change.name, services), func(b *testing.B) {
					e := startEstate(b, services, scheme)
					var awaits []func(int)
					for i := range followed {
						awaits = append(awaits, e.follow(i*services/followed))
					}
					e.awaitRest()

					pilot, consul, bytes := cpuOf(b, e.pilot.PID()), cpuOf(b, e.agent.PID()), e.meter.bytes.Load()
					var waited time.Duration
					for n, tick := 0, time.Tick(pace); b.Loop(); n++ {
						i, undo := n%followed, n/followed%2
						start := time.Now()
						e.apply([]func(int) []op{change.do, change.undo}[undo](i * services / followed)...)
						awaits[i](1 + undo)
						waited += time.Since(start)
						<-tick
					}
					pilot, consul = cpuOf(b, e.pilot.PID())-pilot, cpuOf(b, e.agent.PID())-consul
					if services == 100 {
						baseline = pilot
					}
					perChange := func(d time.Duration) float64 { return d.Seconds() * 1000 / float64(b.N) }
					open, _ := e.meter.count(0)
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(perChange(waited), "ms-to-proxy")
					b.ReportMetric(perChange(pilot), "pilot-cpu-ms")
					b.ReportMetric(float64(pilot)/float64(baseline), "pilot-cpu-vs-100")
					b.ReportMetric(perChange(consul), "consul-cpu-ms")
					b.ReportMetric(float64(e.meter.bytes.Load()-bytes)/1000/float64(b.N), "kB")
					b.ReportMetric(float64(open), "connections")
				})
			}
		}
	}
}

// awaitRest returns once the reads that follow a start are over.
func (e estate) awaitRest() {
	for bytes, tick := int64(-1), time.Tick(time.Second); bytes != e.meter.bytes.Load(); <-tick {
		bytes = e.meter.bytes.Load()
	}
}

// cpuOf returns the processor time that the threads of a process have had.
func cpuOf(t testing.TB, pid int) (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, thread := range threads {
		var spent time.Duration
		text, err := os.ReadFile(thread)
		must(t, err)
		_, err = fmt.Sscan(string(text), &spent)
		must(t, err)
		total += spent
	}
	return total
}
