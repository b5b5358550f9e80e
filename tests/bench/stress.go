package main

import (
	"context"
	"fmt"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/tests/load"
)

// stalled shows that proxies which have stopped reading cost the others nothing.
func (b *bench) stalled(ctx context.Context, f framing) error {
	return b.try(ctx, xdspilot, f, load.MeshOptions{Services: b.services}, func(t *trial) error {
		fleet, _, err := t.connect(load.Options{Proxies: b.proxies})
		if err != nil {
			return err
		}
		before, err := t.series(fleet, t.mesh.ChangeEndpoint, 3*b.changes)
		if err != nil {
			return err
		}
		stalled := max(1, b.proxies*3/10)
		node := func(proxy int) *corev3.Node { return load.DefaultNode(b.proxies + proxy) }
		if _, _, err := t.connect(load.Options{Proxies: stalled, Stall: true, Node: node}); err != nil {
			return err
		}

		// On state of the world, one cluster change is enough to fill their windows.
		var after cost
		var memory [2]float64
		for half := range memory {
			if _, err := t.series(fleet, t.mesh.ChangeCluster, b.changes); err != nil {
				return err
			}
			if after, err = t.series(fleet, t.mesh.ChangeEndpoint, 3*b.changes); err != nil {
				return err
			}
			memory[half] = t.liveMemory()
		}
		what := fmt.Sprintf("%s more proxies that have stopped reading: ", count(stalled))
		b.report.checkGrowth(f, what+"endpoint change to last of the others", milliseconds, before.latency.Seconds(), after.latency.Seconds(), noGrowth)
		b.report.checkGrowth(f, fmt.Sprintf("%slive memory, after %d → %d changes", what, 4*b.changes, 8*b.changes), mebibytes, memory[0], memory[1], noGrowth)
		return t.verify(fleet)
	})
}

// reconnect shows that a storm of reconnects is served in full. A proxy that is up to date may
// be sent nothing, so a change is made as they leave, and each must come back to get it.
func (b *bench) reconnect(ctx context.Context, f framing) error {
	return b.try(ctx, xdspilot, f, load.MeshOptions{Services: b.services}, func(t *trial) error {
		proxies := b.growth * b.proxies / 2
		fleet, _, err := t.connect(load.Options{Proxies: proxies, MaxSyncing: maxSyncing})
		if err != nil {
			return err
		}
		fleet.Reconnect()
		latency, err := t.once(fleet, t.mesh.ChangeEndpoint)
		if err != nil {
			return err
		}
		t.restingCPU()
		refused := int(fleet.Stats().Failures)
		measured := fmt.Sprintf("all served in %s, %s turned away, peak memory %s", milliseconds(latency.Seconds()), count(refused), mebibytes(t.peakMemory()))
		b.report.check(f, count(proxies)+" proxies reconnect at once", measured, "none turned away", refused == 0)
		return t.verify(fleet)
	})
}
