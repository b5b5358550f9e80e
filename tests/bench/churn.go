package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/xdspilot/xdspilot/tests/load"
)

// leadIn is how long a churn runs before it is timed. At first it cannot be told from a deploy.
const leadIn = time.Second

// A churned is what a server made of a steady stream of endpoint changes.
type churned struct {
	staleness   load.Histogram
	rate, cores float64
}

// churn changes endpoints for a time. Each of its parts after the first begins with a call of also.
func (t *trial) churn(fleet *load.Fleet, rate float64, duration time.Duration, parts int, also func(part int) error) (*churned, error) {
	if _, err := t.mesh.Churn(t.ctx, fleet, rate, leadIn, &load.Histogram{}); err != nil {
		return nil, err
	}
	var (
		result           churned
		changes          []*load.Change
		start, cpuBefore = time.Now(), t.cpu()
	)
	tasks, ctx := errgroup.WithContext(t.ctx)
	tasks.Go(func() (err error) {
		changes, err = t.mesh.Churn(ctx, fleet, rate, duration, &result.staleness)
		return err
	})
	tasks.Go(func() error {
		return load.Repeat(ctx, float64(parts)/duration.Seconds(), duration, func(part int) error {
			if part == 0 || part == parts {
				return nil
			}
			return also(part)
		})
	})
	if err := tasks.Wait(); err != nil {
		return nil, err
	}
	elapsed := time.Since(start).Seconds()
	result.rate, result.cores = float64(len(changes))/elapsed, (t.cpu()-cpuBefore).Seconds()/elapsed
	return &result, load.WaitAll(t.ctx, changes)
}

// churn shows that the server keeps a large fleet fresh under a steady stream of endpoint changes.
// The first half is compared with the release. The second has cluster changes too.
func (b *bench) churn(ctx context.Context, f framing) error {
	what := fmt.Sprintf("%g endpoint changes a second", b.churnRate)
	var runs [2]*churned
	for i, server := range []string{released, xdspilot} {
		err := b.try(ctx, server, f, load.MeshOptions{Services: b.services}, func(t *trial) error {
			fleet, _, err := t.connect(load.Options{Proxies: b.proxies})
			if err != nil {
				return err
			}
			if runs[i], err = t.churn(fleet, b.churnRate, b.churnTime/2, 1, nil); err != nil {
				return err
			}
			if runs[i].rate < 0.95*b.churnRate {
				return fmt.Errorf("the machine managed only %.0f changes a second", runs[i].rate)
			}
			if server == xdspilot {
				if err := b.churnWithClusters(t, fleet, what); err != nil {
					return err
				}
			}
			return t.verify(fleet)
		})
		if err != nil {
			return err
		}
	}
	then, now := runs[0], runs[1]
	what += ", " + released + " → now: "
	b.report.checkGrowth(f, what+"p99 staleness", milliseconds, then.staleness.Percentile(99).Seconds(), now.staleness.Percentile(99).Seconds(), 0.333)
	b.report.checkGrowth(f, what+"CPU", func(n float64) string { return fmt.Sprintf("%.2f cores", n) }, then.cores, now.cores, 1.5)
	return nil
}

func (b *bench) churnWithClusters(t *trial, fleet *load.Fleet, what string) error {
	memoryHalfway, clusterLatency := t.peakMemory(), time.Duration(0)
	run, err := t.churn(fleet, b.churnRate, b.churnTime/2, 4, func(int) error {
		latency, err := t.once(fleet, t.mesh.ChangeCluster)
		clusterLatency = max(clusterLatency, latency)
		return err
	})
	if err != nil {
		return err
	}
	f, p99 := t.framing, run.staleness.Percentile(99)
	b.report.checkGrowth(f, fmt.Sprintf("%s for %.0f s: peak memory, halfway → end", what, b.churnTime.Seconds()), mebibytes, memoryHalfway, t.peakMemory(), noGrowth)
	what += ", and 3 cluster changes: "
	b.report.check(f, what+"p99 staleness", fmt.Sprintf("%s, at %.0f a second", milliseconds(p99.Seconds()), run.rate),
		"under 1 s", p99 < time.Second && run.rate > 0.95*b.churnRate)
	b.report.check(f, what+"slowest cluster change to last proxy", milliseconds(clusterLatency.Seconds()), "under 2 s", clusterLatency < 2*time.Second)
	return nil
}

// steadySaves shows that a save does not wait because others keep coming, and that a deploy
// among them is still one change. The fleet is small, so that its push takes little of the time.
func (b *bench) steadySaves(ctx context.Context) error {
	const rate, deploys = 100, 4
	f, proxies, files := b.framings[0], max(1, b.proxies/50), b.services/10
	return b.try(ctx, xdspilot, f, load.MeshOptions{Services: b.services}, func(t *trial) error {
		fleet, _, err := t.connect(load.Options{Proxies: proxies})
		if err != nil {
			return err
		}
		var single load.Histogram
		for service := range 4 * b.changes {
			change, err := t.mesh.ChangeEndpoint(service%b.services, fleet, &single)
			if err != nil {
				return err
			}
			if err := change.Wait(t.ctx); err != nil {
				return err
			}
			t.restingCPU()
		}
		before := fleet.ClusterResponses()
		steady, err := t.churn(fleet, rate, b.churnTime/3, deploys+1, func(int) error {
			changes, err := t.mesh.Deploy(files, fleet, &load.Histogram{})
			if err != nil {
				return err
			}
			return load.WaitAll(t.ctx, changes)
		})
		if err != nil {
			return err
		}
		b.report.checkGrowth(f, fmt.Sprintf("A single save → %d a second: median time to each of %d proxies", rate, proxies),
			milliseconds, single.Percentile(50).Seconds(), steady.staleness.Percentile(50).Seconds(), 3)
		pushes := float64(fleet.ClusterResponses()-before) / float64(proxies)
		b.report.check(f, fmt.Sprintf("%d deploys of %s files among those saves: pushes of clusters to each proxy", deploys, count(files)),
			fmt.Sprintf("%g", pushes), count(deploys), pushes == deploys)
		return t.verify(fleet)
	})
}
