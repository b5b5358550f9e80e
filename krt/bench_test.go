package krt_test

import (
	"fmt"
	"runtime"
	"strconv"
	"testing"

	"github.com/xdspilot/xdspilot/krt"
)

// fleet derives an endpoint from each pod, and gathers ten for each service.
func fleet(b *testing.B, size int) (*krt.Graph, *krt.Input[item]) {
	g := krt.NewGraph()
	services, pods, nodes := krt.NewInput(g, "services", keyOf, same), krt.NewInput(g, "pods", keyOf, same), krt.NewInput(g, "nodes", keyOf, same)
	endpoints := krt.NewCollection(pods, "endpoints", keyOf, same, func(ctx *krt.Context, pod item) (item, bool) {
		_, drained := krt.FetchKey(ctx, nodes, "the one node")
		return pod, !drained
	})
	byService := krt.NewIndex(endpoints, "service", func(e item) []string { return []string{e.key[:len(e.key)-1]} })
	krt.NewCollection(services, "assignments", keyOf, same, func(ctx *krt.Context, service item) (item, bool) {
		for _, endpoint := range krt.Fetch(ctx, endpoints, krt.FilterIndex(byService, service.key)) {
			service.value += endpoint.value
		}
		return service, true
	})
	update(b, g, func(tx *krt.Tx) {
		for i := range size {
			name := strconv.Itoa(10 + i)
			pods.Set(tx, item{name, "x"})
			services.Set(tx, item{key: name[:len(name)-1]})
		}
	})
	return g, pods
}

func BenchmarkLoad(b *testing.B) {
	for _, size := range []int{5_000, 50_000} {
		b.Run(fmt.Sprint("pods=", size), func(b *testing.B) {
			var g *krt.Graph
			for b.Loop() {
				g, _ = fleet(b, size)
			}
			var memory runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&memory)
			runtime.KeepAlive(g)
			b.ReportMetric(float64(memory.HeapAlloc)/float64(size), "live-B/pod")
		})
	}
}

func BenchmarkOneChange(b *testing.B) {
	for _, size := range []int{5_000, 50_000} {
		b.Run(fmt.Sprint("pods=", size), func(b *testing.B) {
			g, pods := fleet(b, size)
			for i := 0; b.Loop(); i++ {
				update(b, g, func(tx *krt.Tx) { pods.Set(tx, item{strconv.Itoa(10 + i%size), strconv.Itoa(i)}) })
			}
		})
	}
}
