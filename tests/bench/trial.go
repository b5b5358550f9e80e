package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"github.com/xdspilot/xdspilot/tests/load"
)

// trialTimeout only ends a trial that hangs.
const trialTimeout = 5 * time.Minute

// A trial is one new server process, its config, and the fleets connected to it.
type trial struct {
	*process
	ctx     context.Context
	framing framing
	certs   certificates
	mesh    *load.Mesh
	fleets  []*load.Fleet
	edited  int // how many changes were made, so that each goes to another service
}

// try runs measure against a new server, and cleans up.
func (b *bench) try(ctx context.Context, server string, f framing, opts load.MeshOptions, measure func(*trial) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout+b.churnTime)
	defer cancel()
	scratch, err := os.MkdirTemp("", "xdspilot-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	config := filepath.Join(scratch, "config")
	t := &trial{ctx: ctx, framing: f, certs: b.certs}
	if t.mesh, err = load.NewMesh(config, opts); err != nil {
		return err
	}
	return b.runTrial(t, server, config, scratch, measure)
}

// runTrial starts a trial's server on config, runs measure, and ends the server and the fleets.
func (b *bench) runTrial(t *trial, server, config, scratch string, measure func(*trial) error) (err error) {
	if t.process, err = b.startProcess(t.ctx, server, config, scratch); err != nil {
		return err
	}
	defer func() {
		// Connections that the server closes leave no TIME_WAIT on the ports that the next fleet needs.
		err = errors.Join(err, t.stop())
		for _, fleet := range t.fleets {
			fleet.Close()
		}
		t.fleets = nil
		debug.FreeOSMemory()
	}()
	if err := measure(t); err != nil {
		return fmt.Errorf("%s: %w\nIts log ends:\n%s", server, err, t.logTail())
	}
	return nil
}

// connect syncs a fleet, and returns what that cost the server.
func (t *trial) connect(opts load.Options) (*load.Fleet, time.Duration, error) {
	opts.Server, opts.Delta = t.address, t.framing == delta
	opts.FetchTimeout = trialTimeout // a proxy that gave up would count as synced
	var err error
	if opts.TLS, err = t.certs.config(clientRole); err != nil {
		return nil, 0, err
	}
	before := t.restingCPU()
	fleet, err := load.Start(opts)
	if err != nil {
		return nil, 0, err
	}
	t.fleets = append(t.fleets, fleet)
	if err := fleet.WaitSynced(t.ctx); err != nil {
		return nil, 0, err
	}
	return fleet, t.restingCPU() - before, nil
}

// An edit is Mesh.ChangeEndpoint or Mesh.ChangeCluster.
type edit func(service int, f *load.Fleet, latency *load.Histogram) (*load.Change, error)

// A cost is that of one change.
type cost struct {
	// cpu is the mean of a series, so garbage collection and work on timers are counted.
	cpu time.Duration
	// latency is the median time from the save to the last proxy.
	latency time.Duration
}

// series makes changes one at a time, each after the server has come to rest.
func (t *trial) series(fleet *load.Fleet, change edit, count int) (cost, error) {
	before := t.restingCPU()
	after := before
	var latencies []time.Duration
	for range count {
		latency, err := t.once(fleet, change)
		if err != nil {
			return cost{}, err
		}
		latencies = append(latencies, latency)
		after = t.restingCPU()
	}
	return cost{(after - before) / time.Duration(count), median(latencies)}, nil
}

// once makes one change, and returns the time until the last proxy had it.
func (t *trial) once(fleet *load.Fleet, change edit) (time.Duration, error) {
	var latency load.Histogram
	c, err := change(t.edited%t.mesh.Services(), fleet, &latency)
	if err != nil {
		return 0, err
	}
	t.edited++
	if c.Audience == 0 {
		return 0, errors.New("no proxy holds the resource that was changed")
	}
	err = c.Wait(t.ctx)
	return latency.Max(), err
}

// verify checks that a fleet ends with the mesh's content, and had no trouble on the way.
func (t *trial) verify(fleet *load.Fleet) error {
	if s := fleet.Stats(); s.Failures+s.Refusals > 0 {
		return fmt.Errorf("%d streams failed and %d responses were invalid; the last error was: %s", s.Failures, s.Refusals, s.LastError)
	}
	return fleet.Verify(t.ctx, t.mesh.Resources)
}

func median[T time.Duration | float64](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
