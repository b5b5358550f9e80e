package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"time"

	"github.com/xdspilot/xdspilot/tests/load"
)

const (
	watchTime  = 8 * time.Second
	watchLimit = 0.02 // cores
)

// watchers shows what it costs a server to be watched while nothing changes in a large fleet.
func (b *bench) watchers(ctx context.Context) error {
	proxies := b.growth * b.proxies
	// Few services, since the fleet's first sync is not what is measured.
	return b.try(ctx, xdspilot, delta, load.MeshOptions{Services: 20}, func(t *trial) error {
		fleet, _, err := t.connect(load.Options{Proxies: proxies, MaxSyncing: maxSyncing})
		if err != nil {
			return err
		}
		idle, err := t.coresDuring(func(ctx context.Context) error {
			<-ctx.Done()
			return nil
		})
		if err != nil {
			return err
		}
		for _, watcher := range []struct {
			name  string
			watch func(context.Context) error
		}{
			{"`pilot wait`", func(ctx context.Context) error { // for a proxy that never comes
				output, err := exec.CommandContext(ctx, b.pilot, "wait", "--server", t.admin, "--min-proxies", strconv.Itoa(proxies+1)).CombinedOutput()
				return fmt.Errorf("pilot wait ended: %w\n%s", err, output)
			}},
			{"an open page", t.openPage},
		} {
			cores, err := t.coresDuring(watcher.watch)
			if err != nil {
				return err
			}
			b.report.check(delta, fmt.Sprintf("%s proxies, nothing changes: the server's CPU with %s", count(proxies), watcher.name),
				fmt.Sprintf("%.4f cores, and %.4f with no watcher", cores, idle), fmt.Sprintf("under %g cores", watchLimit), cores < watchLimit)
		}
		return t.verify(fleet)
	})
}

// coresDuring returns the server's load while watch runs. It leaves out the first seconds, in which
// the server catches up with the fleet that has just connected.
func (t *trial) coresDuring(watch func(context.Context) error) (float64, error) {
	ctx, stop := context.WithCancel(t.ctx)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- watch(ctx) }()
	var used [2]time.Duration
	for i, pause := range []time.Duration{2 * time.Second, watchTime} {
		select {
		case <-time.After(pause):
			used[i] = t.cpu()
		case err := <-ended:
			return 0, errors.Join(err, ctx.Err())
		}
	}
	stop()
	<-ended
	return (used[1] - used[0]).Seconds() / watchTime.Seconds(), nil
}

// openPage asks what the status page does with a search of the proxies open, which is its costliest state.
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
