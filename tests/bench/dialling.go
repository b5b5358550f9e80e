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
	perClient := map[string]float64{}
	for _, server := range []string{xdspilot, released} {
		err := b.try(ctx, server, sotw, load.MeshOptions{Services: services, Dialled: each, Scattered: true}, func(t *trial) error {
			t.restingCPU()
			peak := t.peakMemory()
			fleet, sync, err := t.connect(load.Options{Proxies: clients, Listeners: t.mesh.Listeners, MaxSyncing: maxSyncing})
			if err != nil {
				return err
			}
			for _, change := range []edit{t.mesh.ChangeEndpoint, t.mesh.ChangeCluster} {
				if _, err := t.series(fleet, change, b.changes); err != nil {
					return err
				}
			}
			perClient[server] = (t.peakMemory() - peak) / float64(clients)
			log.Printf("%s: peak memory %s → %s, live memory %s, CPU to sync %s", server,
				mebibytes(peak), mebibytes(t.peakMemory()), mebibytes(t.liveMemory()), milliseconds(sync.Seconds()))
			return t.verify(fleet)
		})
		if err != nil {
			return err
		}
	}
	b.report.check(sotw, fmt.Sprintf("%s gRPC clients, each dialling its own %d of %s services: peak memory per client", count(clients), each, count(services)),
		fmt.Sprintf("%s (%s: %s)", kibibytes(perClient[xdspilot]), released, kibibytes(perClient[released])), "70 KiB", perClient[xdspilot] <= target)
	return nil
}
