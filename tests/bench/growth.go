package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"syscall"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/tests/load"
)

const (
	// noGrowth is the limit for a figure that should stay as it is. Two runs of one case differ by about this much.
	noGrowth = 1.15
	// dialled is how many services a gRPC-like client watches.
	dialled = 10
	// maxSyncing is how many proxies fetch their first config at once in the large cases. All
	// at once, this one process can fall so far behind in reading that connections time out.
	maxSyncing = 100
)

// moreServices shows that a change costs no more when there is more config beside it.
func (b *bench) moreServices(ctx context.Context) error {
	if !slices.Contains(b.framings, delta) {
		return nil
	}
	sizes := []int{b.services, b.growth * b.services}
	var start time.Duration
	var alone, pushed [2]cost
	for i, services := range sizes {
		err := b.try(ctx, xdspilot, delta, load.MeshOptions{Services: services}, func(t *trial) error {
			start = t.restingCPU()
			one, _, err := t.connect(load.Options{Proxies: 1})
			if err != nil {
				return err
			}
			if alone[i], err = t.series(one, t.mesh.ChangeCluster, 2*b.changes); err != nil {
				return err
			}
			one.Close()
			fleet, _, err := t.connect(load.Options{Proxies: b.proxies, MaxSyncing: maxSyncing})
			if err != nil {
				return err
			}
			if pushed[i], err = t.series(fleet, t.mesh.ChangeEndpoint, 8*b.changes); err != nil {
				return err
			}
			return t.verify(fleet)
		})
		if err != nil {
			return err
		}
	}
	b.report.checkGrowth(delta, fmt.Sprintf("%s → %s services: CPU of one endpoint change", count(sizes[0]), count(sizes[1])),
		milliseconds, pushed[0].cpu.Seconds(), pushed[1].cpu.Seconds(), 1.5)
	b.report.check(delta, fmt.Sprintf("%s files, one proxy: CPU of one edit, and of the start", count(sizes[1])),
		milliseconds(alone[1].cpu.Seconds())+" and "+milliseconds(start.Seconds()), "under 1% of it", alone[1].cpu < start/100)
	return nil
}

// perProxy is what each proxy of a fleet costs.
type perProxy struct{ sync, change, memory float64 }

// moreProxies shows that a proxy costs no more in a large fleet.
func (b *bench) moreProxies(ctx context.Context, f framing) error {
	few, many := b.proxies, b.growth*b.proxies
	// The sizes take turns, since the machine's speed drifts, and the small one is both first and
	// last. Both get a long series, since in a short one it matters whether a collection falls inside.
	rounds := map[int][]perProxy{}
	for turn := range max(2, 2*b.rounds-1) {
		proxies := []int{few, many}[turn%2]
		each, err := b.fleetOf(ctx, f, proxies, 4*b.changes)
		if err != nil {
			return err
		}
		rounds[proxies] = append(rounds[proxies], each)
	}
	small, large := medianOf(rounds[few]), medianOf(rounds[many])
	what := fmt.Sprintf("%s → %s proxies: ", count(few), count(many))
	b.report.checkGrowth(f, what+"CPU per proxy to sync", microseconds, small.sync, large.sync, noGrowth)
	b.report.checkGrowth(f, what+"CPU per proxy and endpoint change", microseconds, small.change, large.change, noGrowth)
	b.report.checkGrowth(f, what+"peak memory per proxy", kibibytes, small.memory, large.memory, 1)
	further := (large.memory*float64(many) - small.memory*float64(few)) / float64(many-few)
	b.report.check(f, what+"peak memory of each further proxy", kibibytes(further), "under 100 KiB", further < 100<<10)

	if b.mostProxies <= many || f != b.framings[0] {
		return nil
	}
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	if files.Cur < uint64(b.mostProxies)+100 {
		log.Printf("skipping %d connections: the limit on open files is %d", b.mostProxies, files.Cur)
		return nil
	}
	most, err := b.fleetOf(ctx, f, b.mostProxies, 1)
	measured := "synced and updated, in " + mebibytes(most.memory*float64(b.mostProxies))
	if err != nil {
		measured = "failed"
	}
	b.report.check(f, count(b.mostProxies)+" connections", measured, "all served", err == nil)
	return err
}

func medianOf(rounds []perProxy) perProxy {
	var sync, change, memory []float64
	for _, each := range rounds {
		sync, change, memory = append(sync, each.sync), append(change, each.change), append(memory, each.memory)
	}
	return perProxy{median(sync), median(change), median(memory)}
}

func (b *bench) fleetOf(ctx context.Context, f framing, proxies, changes int) (each perProxy, err error) {
	err = b.try(ctx, xdspilot, f, load.MeshOptions{Services: b.services}, func(t *trial) error {
		fleet, sync, err := t.connect(load.Options{Proxies: proxies, MaxSyncing: maxSyncing})
		if err != nil {
			return err
		}
		change, err := t.series(fleet, t.mesh.ChangeEndpoint, changes)
		if err != nil {
			return err
		}
		n := float64(proxies)
		each = perProxy{sync.Seconds() / n, change.cpu.Seconds() / n, t.peakMemory() / n}
		return t.verify(fleet)
	})
	return each, err
}

// ownListeners shows that a view for each proxy does not copy what the views share.
func (b *bench) ownListeners(ctx context.Context, f framing) error {
	var memory [2]float64
	for i, views := range []int{0, b.proxies} {
		err := b.try(ctx, xdspilot, f, load.MeshOptions{Services: b.services, OwnListeners: views}, func(t *trial) error {
			fleet, _, err := t.connect(load.Options{Proxies: b.proxies})
			if err != nil {
				return err
			}
			for _, change := range []edit{t.mesh.ChangeEndpoint, t.mesh.ChangeCluster} {
				if _, err := t.series(fleet, change, b.changes); err != nil {
					return err
				}
			}
			memory[i] = t.peakMemory()
			return t.verify(fleet)
		})
		if err != nil {
			return err
		}
	}
	b.report.checkGrowth(f, fmt.Sprintf("One view → a listener of its own for each of %s proxies: peak memory", count(b.proxies)),
		mebibytes, memory[0], memory[1], 1.5)
	return nil
}

// grpcClients shows that a change costs nothing for the clients that do not watch it.
// A first fleet watches the services that change; a larger one joins it, and watches the others.
func (b *bench) grpcClients(ctx context.Context) error {
	if !slices.Contains(b.framings, sotw) {
		return nil // gRPC has no Delta
	}
	return b.try(ctx, xdspilot, sotw, load.MeshOptions{Services: b.services, Dialled: dialled}, func(t *trial) error {
		changing := b.services / b.growth
		// A mesh's client n dials the services from n on.
		subscriber := func(proxy int) int { return proxy % (changing - dialled + 1) }
		bystander := func(proxy int) int { return changing + proxy%(b.services-changing-dialled+1) }
		connect := func(first, size int, client func(int) int) (*load.Fleet, error) {
			fleet, _, err := t.connect(load.Options{
				Proxies:   size,
				Node:      func(proxy int) *corev3.Node { return load.DefaultNode(first + proxy) },
				Listeners: func(proxy int) []string { return t.mesh.Listeners(client(proxy)) },
			})
			return fleet, err
		}
		change := func(_ int, fleet *load.Fleet, latency *load.Histogram) (*load.Change, error) {
			return t.mesh.ChangeEndpoint(dialled-1, fleet, latency)
		}

		subscribers, err := connect(0, b.proxies, subscriber)
		if err != nil {
			return err
		}
		before, err := t.series(subscribers, change, 4*b.changes)
		if err != nil {
			return err
		}
		bystanders, err := connect(b.proxies, (b.growth-1)*b.proxies, bystander)
		if err != nil {
			return err
		}
		synced := bystanders.Stats().Responses
		after, err := t.series(subscribers, change, 4*b.changes)
		if err != nil {
			return err
		}
		woken := int(bystanders.Stats().Responses - synced)

		what := fmt.Sprintf("%s → %s gRPC clients, the same subscribers: ", count(b.proxies), count(b.growth*b.proxies))
		b.report.checkGrowth(sotw, what+"CPU of one endpoint change", milliseconds, before.cpu.Seconds(), after.cpu.Seconds(), 1.5)
		b.report.check(sotw, what+"responses to the others", count(woken), "0", woken == 0)
		if err := subscribers.Verify(t.ctx, func(proxy int) []proto.Message { return t.mesh.Resources(subscriber(proxy)) }); err != nil {
			return err
		}
		return bystanders.Verify(t.ctx, func(proxy int) []proto.Message { return t.mesh.Resources(bystander(proxy)) })
	})
}
