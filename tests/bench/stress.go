package main

import (
	"context"
	"fmt"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"golang.org/x/sync/errgroup"

	"github.com/xdspilot/xdspilot/tests/load"
)

// churn shows that the server keeps up with a steady stream of endpoint changes.
func (b *bench) churn(ctx context.Context, f framing) error {
	return b.try(ctx, xdspilot, f, load.MeshOptions{Services: b.services}, func(t *trial) error {
		fleet, _, err := t.connect(load.Options{Proxies: b.proxies})
		if err != nil {
			return err
		}
		var (
			staleness                 load.Histogram
			changes                   []*load.Change
			memoryHalfway             float64
			clusterLatency, cpuBefore = time.Duration(0), t.cpu()
			start                     = time.Now()
		)
		tasks, ctx := errgroup.WithContext(t.ctx)
		tasks.Go(func() (err error) {
			changes, err = t.mesh.Churn(ctx, fleet, b.churnRate, b.churnTime, &staleness)
			return err
		})
		// Each of four parts after the first begins with a cluster change.
		tasks.Go(func() error {
			return load.Repeat(ctx, 4/b.churnTime.Seconds(), b.churnTime, func(part int) error {
				if part == 0 {
					return nil
				}
				if part == 2 {
					memoryHalfway = t.peakMemory()
				}
				latency, err := t.once(fleet, t.mesh.ChangeCluster)
				clusterLatency = max(clusterLatency, latency)
				return err
			})
		})
		if err := tasks.Wait(); err != nil {
			return err
		}
		elapsed := time.Since(start).Seconds()
		rate, cores := float64(len(changes))/elapsed, (t.cpu()-cpuBefore).Seconds()/elapsed
		if err := load.WaitAll(t.ctx, changes); err != nil {
			return err
		}

		what := fmt.Sprintf("%g endpoint changes a second for %.0f s: ", b.churnRate, b.churnTime.Seconds())
		p99 := staleness.Percentile(99)
		b.report.check(f, what+"p99 staleness", fmt.Sprintf("%s, at %.0f a second and %.2f cores", milliseconds(p99.Seconds()), rate, cores),
			"under 1 s", p99 < time.Second && rate > 0.95*b.churnRate)
		b.report.check(f, what+"slowest cluster change to last proxy", milliseconds(clusterLatency.Seconds()), "under 2 s", clusterLatency < 2*time.Second)
		b.report.checkGrowth(f, what+"peak memory, halfway → end", mebibytes, memoryHalfway, t.peakMemory(), noGrowth)
		return t.verify(fleet)
	})
}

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
