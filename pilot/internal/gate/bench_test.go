package gate_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// mesh has a file for each service, and an EnvoyConfig with a listener for each of some proxies.
func mesh(services, proxies int) docs {
	d := docs{}
	for i := range services {
		d[fmt.Sprint("s", i)] = meshService(i, 80)
	}
	for i := range proxies {
		name := fmt.Sprint("p", i)
		d[name] = scoped(name, "id: ["+name+"]", 0, conf.Listener(name, "0.0.0.0:80", conf.TCP(fmt.Sprint("s", i%services))))
	}
	return d
}

func meshService(i, port int) string {
	name := fmt.Sprint("s", i)
	return conf.File(conf.Cluster(name), conf.Assignment(name, fmt.Sprint("10.0.0.1:", port)))
}

// endpointEdits returns a function that edits one endpoint, and updates the view of every proxy.
func endpointEdits(t testingT, services, proxies int) func() {
	r := started(t, mesh(services, proxies))
	views := []*revision.View{r.view(anyone)}
	for i := range proxies {
		views = append(views, r.view(proxy(fmt.Sprint("p", i), "")))
	}
	edits := 0
	return func() {
		edits++
		r.updates = nil
		r.apply(docs{"s0": meshService(0, 81+edits%2)})
		for i, view := range views {
			views[i] = view.Update(r.latest())
		}
	}
}

// Allocated bytes stand for work here, as they do not depend on how busy the machine is.
func TestAnEndpointEditCostsTheSameInALargerConfig(t *testing.T) {
	bytesPerEdit := func(services int) uint64 {
		edit := endpointEdits(t, services, 0)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range 50 {
			edit()
		}
		runtime.ReadMemStats(&after)
		return (after.TotalAlloc - before.TotalAlloc) / 50
	}
	if small, large := bytesPerEdit(100), bytesPerEdit(1000); large > small*3/2 {
		t.Errorf("an edit allocates %d bytes among 100 services, and %d among 1,000", small, large)
	}
}

func BenchmarkEndpointEdit(b *testing.B) {
	for _, size := range [][2]int{{1000, 0}, {10000, 0}, {1000, 1000}} {
		b.Run(fmt.Sprintf("services=%d/views=%d", size[0], size[1]+1), func(b *testing.B) {
			edit := endpointEdits(b, size[0], size[1])
			b.ReportAllocs()
			for b.Loop() {
				edit()
			}
		})
	}
}

func BenchmarkLoad(b *testing.B) {
	for _, size := range [][2]int{{1000, 0}, {10000, 0}, {1000, 100}, {1000, 1000}} {
		b.Run(fmt.Sprintf("services=%d/views=%d", size[0], size[1]+1), func(b *testing.B) {
			heap := func() float64 {
				var stats runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&stats)
				return float64(stats.HeapAlloc) / (1 << 20)
			}
			var live func()
			before := heap()
			b.ReportAllocs()
			for b.Loop() {
				live = endpointEdits(b, size[0], size[1])
			}
			b.ReportMetric(heap()-before, "live-MiB")
			runtime.KeepAlive(live)
		})
	}
}

func BenchmarkEditBesideHeldFiles(b *testing.B) {
	r := started(b, mesh(5000, 0))
	held := docs{}
	for i := range 500 {
		held[fmt.Sprint("r", i)] = route(fmt.Sprint("r", i), fmt.Sprint("missing", i))
	}
	r.apply(held)
	for i := 0; b.Loop(); i++ {
		r.apply(docs{"new": cluster(fmt.Sprint("new", i))}) // a new name has every held file tried again
	}
}

// The work is counted by the selectors that are compared, which no allocation would show.
func TestAProxyIsMatchedOnlyAgainstSelectorsThatMayBeItsOwn(t *testing.T) {
	d := docs{}
	for i := range 200 {
		name := fmt.Sprint("p", i)
		d[name] = scoped(name, "id: ["+name+"]", 0, conf.Cluster("main"))
	}
	config := started(t, d).latest()
	group, compared := config.Groups([]revision.Client{proxy("p7", "")}, nil)[0], 0
	sees := group.Sees
	group.Sees = func(s *revision.Selector) bool {
		compared++
		return sees(s)
	}
	if view := config.ViewOf(group).Key().String(); view != "id=p7" || compared != 1 {
		t.Errorf("found the view %q by comparing %d selectors", view, compared)
	}
}

func TestALongMatchCostsEachOfItsResourcesNoMore(t *testing.T) {
	allocated := func(n int) uint64 {
		ids := make([]string, n)
		for i := range ids {
			ids[i] = fmt.Sprint("a-proxy-with-a-long-name-", i)
		}
		d := docs{"a": scoped("a", "id: ["+strings.Join(ids, ", ")+"]", 0, clusters("c", n)...)}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		started(t, d)
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	if small, large := allocated(100), allocated(1000); large > 13*small {
		t.Errorf("100 ids and clusters allocate %d bytes, and 1,000 of each %d", small, large)
	}
}
