package main

import (
	"context"
	"fmt"
	"log"
	"os"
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

const (
	// cpuMeasures is how many of the measures, from the first, are of CPU.
	cpuMeasures = 3
	// overFloor is how many times the floor's CPU xdspilot may take.
	overFloor = 1.25
)

func (b *bench) compare(ctx context.Context) error {
	return b.forEachFraming(func(ctx context.Context, f framing) error {
		samples, err := b.samples(ctx, f, b.servers)
		if err == nil {
			b.tabulate(f, samples)
			b.tabulateFloor(f, "none", samples)
		}
		return err
	})(ctx)
}

// compareWithMTLS is the comparison with the floor, with a certificate on both sides of each connection.
func (b *bench) compareWithMTLS(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "xdspilot-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	b.certs = certificates(dir)
	defer func() { b.certs = "" }()
	if err := b.certs.issue(); err != nil {
		return err
	}
	return b.forEachFraming(func(ctx context.Context, f framing) error {
		samples, err := b.samples(ctx, f, []string{string(baseline.Floor), xdspilot})
		if err == nil {
			b.tabulateFloor(f, "mutual", samples)
		}
		return err
	})(ctx)
}

// samples has the servers take turns, so that a slow minute of the machine falls on all of them.
func (b *bench) samples(ctx context.Context, f framing, servers []string) (map[string][]sample, error) {
	samples := map[string][]sample{}
	for round := range b.rounds {
		for _, server := range servers {
			// go-control-plane takes far longer than the rest, and is too far behind for noise to matter.
			changes, slow := 2*b.changes, true
			switch baseline.Kind(server) {
			case baseline.SnapshotCache:
				changes = 1
			case baseline.LinearCache:
				changes = b.changes
			default:
				slow = false
			}
			if slow && round != b.rounds/2 {
				continue
			}
			s, err := b.sample(ctx, server, f, changes)
			if err != nil {
				return nil, err
			}
			samples[server] = append(samples[server], s)
		}
	}
	return samples, nil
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
			medians[server] = medianMeasure(samples[server], i)
			row = append(row, m.format(medians[server]))
		}
		if judged {
			gain := medians[string(baseline.LinearCache)] / medians[xdspilot]
			row = append(row, times(gain), fmt.Sprintf("%g×", m.target[f]), b.report.verdict(gain >= m.target[f]))
		}
		table.add(row...)
	}
}

// tabulateFloor adds what xdspilot costs beyond gRPC alone, if both were run.
func (b *bench) tabulateFloor(f framing, tls string, samples map[string][]sample) {
	floors, ours := samples[string(baseline.Floor)], samples[xdspilot]
	if floors == nil || ours == nil {
		return
	}
	table := b.report.table("Against the floor", "", "Framing", "TLS", "floor", xdspilot, "xdspilot ÷ floor", "Target", "")
	for i, m := range measures {
		floor, cost := medianMeasure(floors, i), medianMeasure(ours, i)
		target, verdict := "", ""
		if i < cpuMeasures {
			target, verdict = fmt.Sprintf("%g×", overFloor), b.report.verdict(cost <= overFloor*floor)
		}
		table.add(m.title, f.title(), tls, m.format(floor), m.format(cost), times(cost/floor), target, verdict)
	}
}

func medianMeasure(samples []sample, measure int) float64 {
	var values []float64
	for _, s := range samples {
		values = append(values, s[measure])
	}
	return median(values)
}
