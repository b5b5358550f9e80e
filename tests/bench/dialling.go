package main

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/xdspilot/xdspilot/tests/load"
)

// dialling shows what a gRPC client costs when no other has the same config.
func (b *bench) dialling(ctx context.Context) error {
	if !slices.Contains(b.framings, sotw) {
		return nil // gRPC has no Delta
	}
	const each, target = 3 * dialled, 70 << 10
	clients, services := b.growth*b.proxies/2, b.growth*b.services
	peak, live := map[string]float64{}, map[string]float64{}
	for _, server := range []string{xdspilot, released} {
		err := b.try(ctx, server, sotw, load.MeshOptions{Services: services, Dialled: each, Scattered: true}, func(t *trial) error {
			t.restingCPU()
			peakBefore, liveBefore := t.peakMemory(), t.liveMemory()
			fleet, sync, err := t.connect(load.Options{Proxies: clients, Listeners: t.mesh.Listeners, MaxSyncing: maxSyncing})
			if err != nil {
				return err
			}
			for _, change := range []edit{t.mesh.ChangeEndpoint, t.mesh.ChangeCluster} {
				if _, err := t.series(fleet, change, b.changes); err != nil {
					return err
				}
			}
			peak[server], live[server] = (t.peakMemory()-peakBefore)/float64(clients), (t.liveMemory()-liveBefore)/float64(clients)
			log.Printf("%s: peak memory %s → %s, CPU to sync %s", server, mebibytes(peakBefore), mebibytes(t.peakMemory()), milliseconds(sync.Seconds()))
			return t.verify(fleet)
		})
		if err != nil {
			return err
		}
	}
	what := fmt.Sprintf("%s gRPC clients, each dialling its own %d of %s services, %s → now: peak memory per client", count(clients), each, count(services), released)
	measured := fmt.Sprintf("%s → %s (live: %s → %s)", kibibytes(peak[released]), kibibytes(peak[xdspilot]), kibibytes(live[released]), kibibytes(live[xdspilot]))
	b.report.check(sotw, what, measured, "70 KiB", peak[xdspilot] <= target)
	return nil
}
