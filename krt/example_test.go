package krt_test

import (
	"fmt"
	"slices"

	"github.com/xdspilot/xdspilot/krt"
)

// Backends are derived from services and their pods. A change to a pod runs the
// transform of its own service, and of no other.
func Example() {
	type Pod struct{ Name, Service, IP string }
	type Backends struct {
		Service string
		IPs     []string
	}

	g := krt.NewGraph()
	services := krt.NewInput(g, "services", func(name string) string { return name }, func(a, b string) bool { return a == b })
	pods := krt.NewInput(g, "pods", func(p Pod) string { return p.Name }, func(a, b Pod) bool { return a == b })
	podsByService := krt.NewIndex(pods, "service", func(p Pod) []string { return []string{p.Service} })

	backends := krt.NewCollection(services, "backends",
		func(b Backends) string { return b.Service },
		func(a, b Backends) bool { return slices.Equal(a.IPs, b.IPs) },
		func(ctx *krt.Context, service string) (Backends, bool) {
			b := Backends{Service: service}
			for _, pod := range krt.Fetch(ctx, pods, krt.FilterIndex(podsByService, service)) {
				b.IPs = append(b.IPs, pod.IP)
			}
			return b, true
		})
	backends.Register(func(e krt.Event[Backends]) { fmt.Println(e.Kind, e.New) }, true)

	for _, change := range []func(*krt.Tx){
		func(tx *krt.Tx) {
			services.Set(tx, "api", "web")
			pods.Set(tx, Pod{"api-1", "api", "10.0.0.1"}, Pod{"web-1", "web", "10.0.0.2"})
			services.MarkSynced(tx)
			pods.MarkSynced(tx)
		},
		func(tx *krt.Tx) { // one event, and never an empty list
			pods.Delete(tx, "web-1")
			pods.Set(tx, Pod{"web-2", "web", "10.0.0.3"})
		},
	} {
		if err := g.Update(change); err != nil {
			fmt.Println(err)
		}
	}
	fmt.Println("synced:", backends.Synced().HasSynced())
	// Output:
	// added {api [10.0.0.1]}
	// added {web [10.0.0.2]}
	// updated {web [10.0.0.3]}
	// synced: true
}

func ExampleJoin() {
	type Setting struct{ Name, Value string }
	name, equal := func(s Setting) string { return s.Name }, func(a, b Setting) bool { return a == b }

	g := krt.NewGraph()
	overrides, defaults := krt.NewInput(g, "overrides", name, equal), krt.NewInput(g, "defaults", name, equal)
	settings := krt.Join("settings", overrides, defaults)

	err := g.Update(func(tx *krt.Tx) {
		defaults.Set(tx, Setting{"retries", "3"}, Setting{"timeout", "5s"})
		overrides.Set(tx, Setting{"timeout", "1s"})
	})
	fmt.Println(settings.List(), err)
	// Output: [{retries 3} {timeout 1s}] <nil>
}
