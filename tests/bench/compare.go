package main

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/xdspilot/xdspilot/tests/bench/baseline"
	"github.com/xdspilot/xdspilot/tests/load"
)

// A sample is what one round measured of one server, in the order of measures.
type sample [len(measures)]float64

// measures has, for each framing, how many times better than the LinearCache xdspilot must be.
var measures = [...]struct {
	title  string
	format func(float64) string
	target map[framing]float64
}{
	{"CPU, all connect and sync", milliseconds, map[framing]float64{sotw: 4, delta: 4}},
	{"CPU, one endpoint change", milliseconds, map[framing]float64{sotw: 12, delta: 12}},
	{"CPU, one cluster change", milliseconds, map[framing]float64{sotw: 3, delta: 5}},
	{"Peak memory", mebibytes, map[framing]float64{sotw: 4, delta: 4}},
	{"Saved endpoint change to last proxy", milliseconds, map[framing]float64{sotw: 5, delta: 5}},
}

func (b *bench) compare(ctx context.Context) error {
	return b.forEachFraming(func(ctx context.Context, f framing) error {
		samples := map[string][]sample{}
		// The servers take turns, so that a slow minute of the machine falls on all of them.
		for round := range b.rounds {
			for _, server := range b.servers {
				changes := b.changes
				if server == string(baseline.SnapshotCache) {
					// It takes far longer than the rest together, and no target depends on it.
					if changes = 1; round > 0 {
						continue
					}
				}
				s, err := b.sample(ctx, server, f, changes)
				if err != nil {
					return err
				}
				samples[server] = append(samples[server], s)
			}
		}
		b.tabulate(f, samples)
		return nil
	})(ctx)
}

func (b *bench) sample(ctx context.Context, server string, f framing, changes int) (s sample, err error) {
	err = b.try(ctx, server, f, load.MeshOptions{Services: b.services}, func(t *trial) error {
		// go-control-plane does not resend a changed cluster's assignment, so no server's proxies wait for it.
		fleet, sync, err := t.connect(load.Options{Proxies: b.proxies, NoRewarming: true})
		if err != nil {
			return err
		}
		endpoint, err := t.series(fleet, t.mesh.ChangeEndpoint, changes)
		if err != nil {
			return err
		}
		cluster, err := t.series(fleet, t.mesh.ChangeCluster, changes)
		if err != nil {
			return err
		}
		s = sample{sync.Seconds(), endpoint.cpu.Seconds(), cluster.cpu.Seconds(), t.peakMemory(), endpoint.latency.Seconds()}
		log.Printf("%s, %s: sync %s, endpoint change %s, cluster change %s, memory %s, latency %s", server, f,
			milliseconds(s[0]), milliseconds(s[1]), milliseconds(s[2]), mebibytes(s[3]), milliseconds(s[4]))
		return t.verify(fleet)
	})
	return s, err
}

func (b *bench) tabulate(f framing, samples map[string][]sample) {
	title := fmt.Sprintf("%s: %s proxies, %s services", f.title(), count(b.proxies), count(b.services))
	judged := slices.Contains(b.servers, xdspilot) && slices.Contains(b.servers, string(baseline.LinearCache))
	header := append([]string{""}, b.servers...)
	if judged {
		header = append(header, "LinearCache ÷ xdspilot", "Target", "")
	}
	table := b.report.table(title, header...)

	for i, m := range measures {
		row, medians := []string{m.title}, map[string]float64{}
		for _, server := range b.servers {
			var values []float64
			for _, s := range samples[server] {
				values = append(values, s[i])
			}
			medians[server] = median(values)
			row = append(row, m.format(medians[server]))
		}
		if judged {
			gain := medians[string(baseline.LinearCache)] / medians[xdspilot]
			row = append(row, times(gain), fmt.Sprintf("%g×", m.target[f]), b.report.verdict(gain >= m.target[f]))
		}
		table.add(row...)
	}
}
