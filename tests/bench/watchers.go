package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/tests/load"
)

const (
	watchTime  = 8 * time.Second
	watchLimit = 0.02 // cores
	// watchersAtOnce share the server's own upkeep, such as its keepalive pings, which comes in bursts
	// and so cannot be subtracted. The release gets one watcher, since several would use up a core.
	watchersAtOnce = 10
)

// watchers shows what it costs a server to be watched while nothing changes in a large fleet.
func (b *bench) watchers(ctx context.Context) error {
	before, err := b.watched(ctx, released)
	if err != nil {
		return err
	}
	const waves = "PILOT_ROLLOUT"
	if err := os.Setenv(waves, "1,promote,100%"); err != nil {
		return err
	}
	now, err := b.watched(ctx, xdspilot)
	if err = errors.Join(err, os.Unsetenv(waves)); err != nil {
		return err
	}
	for i, watcher := range []string{"`pilot wait`", "open page", "`pilot wait`, on a rollout that awaits promotion"} {
		measured := fmt.Sprintf("%.3f cores", now[i])
		if i < len(before) {
			measured = fmt.Sprintf("%.3f cores on %s → %s", before[i], released, measured)
		}
		b.report.check(delta, fmt.Sprintf("%s proxies, nothing changes: the server's CPU for each %s", count(b.growth*b.proxies), watcher),
			measured, fmt.Sprintf("under %g cores", watchLimit), now[i] < watchLimit)
	}
	return nil
}

// watched returns a server's load for each watcher, of each kind in turn.
func (b *bench) watched(ctx context.Context, server string) (cores []float64, err error) {
	proxies := b.growth * b.proxies
	// Few services, since the fleet's first sync is not what is measured.
	err = b.try(ctx, server, delta, load.MeshOptions{Services: 20}, func(t *trial) error {
		pilot := func(ctx context.Context, args ...string) error {
			output, err := exec.CommandContext(ctx, b.pilot, append(args, "--server", t.admin)...).CombinedOutput()
			if err != nil {
				return fmt.Errorf("pilot %s: %w\n%s", args[0], err, output)
			}
			return nil
		}
		wait := func(ctx context.Context) error { // for a proxy that never comes
			return pilot(ctx, "wait", "--min-proxies", strconv.Itoa(proxies+1))
		}
		measure := func(watch func(context.Context) error) error {
			n := watchersAtOnce
			if server == released {
				n = 1
			}
			used, err := t.coresDuring(n, watch)
			cores = append(cores, used/float64(n))
			return err
		}

		fleet, _, err := t.connect(load.Options{Proxies: proxies, MaxSyncing: maxSyncing})
		if err != nil {
			return err
		}
		if err := errors.Join(measure(wait), measure(t.openPage), t.verify(fleet)); err != nil || server == released {
			return err
		}
		if _, err := t.mesh.ChangeCluster(0, fleet, new(load.Histogram)); err != nil {
			return err
		}
		if err := measure(wait); err != nil {
			return err
		}
		return pilot(t.ctx, "rollout", "pause") // which fails unless one was running
	})
	return cores, err
}

// coresDuring returns the server's load while n of watch run. It leaves out the first seconds, in which
// the server catches up with the fleet that has just connected.
func (t *trial) coresDuring(n int, watch func(context.Context) error) (float64, error) {
	ctx, stop := context.WithCancel(t.ctx)
	var watchers sync.WaitGroup
	defer watchers.Wait()
	defer stop()
	ended := make(chan error, n)
	for range n {
		watchers.Go(func() { ended <- watch(ctx) })
	}
	var used [2]time.Duration
	for i, pause := range []time.Duration{2 * time.Second, watchTime} {
		select {
		case <-time.After(pause):
			used[i] = t.cpu()
		case err := <-ended:
			return 0, errors.Join(errors.New("the watcher ended early"), err, ctx.Err())
		}
	}
	return (used[1] - used[0]).Seconds() / watchTime.Seconds(), nil
}

// openPage asks what the status page does while it shows a search of the proxies.
func (t *trial) openPage(ctx context.Context) error {
	for ticks := time.Tick(time.Second); ; {
		for _, route := range []string{"/api/v1/status", "/api/v1/proxies?q=load-1&limit=50"} {
			if _, err := t.get(route); err != nil {
				return err
			}
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return nil
		}
	}
}
