package e2e_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
	"github.com/xdspilot/xdspilot/tests/load"
)

// soakBeat is the time between edits.
const soakBeat = 250 * time.Millisecond

// A soak is two replicas that share etcd, and serve one directory to two real Envoys
// under traffic and to a simulated fleet.
type soak struct {
	t        *testing.T
	random   *rand.Rand
	beat     *time.Ticker
	replicas [2]*harness.Pilot
	envoys   []*harness.Envoy
	sites    []*site // one for each Envoy
	dir      string
	mesh     *load.Mesh
	fleets   []*load.Fleet
	edits    int
	broken   bool // the sites' files are to be left as they are
}

// TestSoak runs a short form. "make soak" sets SOAK_TIME and SOAK_PROXIES.
func TestSoak(t *testing.T) {
	t.Parallel()
	if !harness.InNamespace(t) { // the mesh's listener has a fixed port
		return
	}
	duration, badTime := time.ParseDuration(cmp.Or(os.Getenv("SOAK_TIME"), "0s"))
	proxies, badCount := strconv.Atoi(cmp.Or(os.Getenv("SOAK_PROXIES"), "20"))
	if err := errors.Join(badTime, badCount); err != nil || proxies < 2 {
		t.Fatalf("SOAK_TIME must be a duration, and SOAK_PROXIES at least 2: %v", err)
	}
	s := startSoak(t, proxies)
	var callers []harness.Caller
	for _, site := range s.sites {
		callers = append(callers, site.callers()...)
	}
	traffic := harness.StartTraffic(t, callers...)

	// In the first half both replicas are killed. In the second, replica 0 must
	// live through all else, or a restart would hide what it leaks.
	faults := s.suffer(duration/2, true)
	s.settle()
	before := s.footprint()
	faults += s.suffer(duration/2, false)
	s.settle()
	var after footprint
	harness.Eventually(t, "goroutines and heap to return to their level", func() error {
		if after = s.footprint(); after.exceeds(before) {
			return fmt.Errorf("they went from %v to %v", before, after)
		}
		return nil
	})
	t.Logf("%d edits and %d faults beside %d simulated proxies; %v; replica 0 went from %v to %v",
		s.edits, faults, proxies, traffic.Report(), before, after)
	traffic.RequireNoFailures()
	for _, envoy := range s.envoys {
		if n := envoy.Rejections(); n > 0 {
			t.Errorf("an Envoy refused %d updates", n)
		}
	}
}

func startSoak(t *testing.T, proxies int) *soak {
	s := &soak{t: t, random: rand.New(rand.NewPCG(1, 0)), beat: time.NewTicker(soakBeat), dir: t.TempDir()}
	var err error
	s.mesh, err = load.NewMesh(filepath.Join(s.dir, "mesh"), load.MeshOptions{Services: max(10, proxies/10)})
	s.must(err)
	s.sites = []*site{newSite(t), newSite(t)}
	s.saveSites()
	store := "etcd://" + controlplane.StartEtcd(t, nil).Addr + "/soak"
	for i := range s.replicas {
		s.replicas[i] = harness.StartPilot(t, "--config", s.dir, "--store", store)
		s.fleets = append(s.fleets, s.startFleet(load.Options{Server: s.replicas[i].XDSAddr, Proxies: proxies / 2, Delta: i == 1}))
	}
	endpoint := func(p *harness.Pilot) string {
		return "{endpoint: {address: " + harness.SocketAddress(p.XDSAddr) + "}}"
	}
	for i := range s.sites {
		delta := i == 1
		bootstrap := harness.Bootstrap{Server: s.replicas[0].XDSAddr, ID: fmt.Sprint("envoy-", i), Delta: delta}.YAML()
		withBoth := strings.Replace(bootstrap, endpoint(s.replicas[0]), endpoint(s.replicas[0])+", "+endpoint(s.replicas[1]), 1)
		if withBoth == bootstrap {
			t.Fatalf("cannot add a replica to %s", bootstrap)
		}
		s.envoys = append(s.envoys, harness.StartEnvoy(t, withBoth))
	}
	return s
}

func (s *soak) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *soak) patiently(wait func(context.Context) error) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), harness.Patience)
	defer cancel()
	s.must(wait(ctx))
}

func (s *soak) startFleet(opts load.Options) *load.Fleet {
	fleet, err := load.Start(opts)
	s.must(err)
	s.t.Cleanup(fleet.Close)
	s.patiently(fleet.WaitSynced)
	return fleet
}

func (s *soak) sitePath(i int) string { return filepath.Join(s.dir, fmt.Sprint("site-", i, ".yaml")) }

func (s *soak) saveSites() {
	for i, site := range s.sites {
		harness.WriteFile(s.t, s.sitePath(i), envoyConfigFor(fmt.Sprint("site-", i), fmt.Sprintf("id: [envoy-%d]", i), site.resources()...))
	}
}

// edit makes n edits to each site and to the mesh, a beat apart. It does not
// wait for their effect, so they overlap with each other and with any fault.
func (s *soak) edit(n int) {
	// Envoy ends the connections of a replaced listener after ten minutes, which
	// the callers would count as failures, so the listeners stay as they are.
	edits := slices.DeleteFunc(slices.Clone(siteEdits), func(e siteEdit) bool {
		return strings.Contains(e.name, "listener") || strings.Contains(e.name, "tcp_proxy") || strings.Contains(e.name, "filter")
	})
	for range n {
		<-s.beat.C
		change := s.mesh.ChangeEndpoint
		if s.edits++; s.edits%10 == 0 {
			change = s.mesh.ChangeCluster
		}
		_, err := change(s.random.IntN(s.mesh.Services()), s.fleets[0], new(load.Histogram))
		s.must(err)
		if !s.broken {
			for _, site := range s.sites {
				edits[s.random.IntN(len(edits))].apply(site)
			}
			s.saveSites()
		}
	}
}

// suffer goes through all faults in a random order, at least once and for at
// least the given time. It returns how many there were.
func (s *soak) suffer(duration time.Duration, killBoth bool) (faults int) {
	for round, start := 0, time.Now(); round == 0 || time.Since(start) < duration; round++ {
		for _, i := range s.random.Perm(len(soakFaults)) {
			fault, victim := soakFaults[i], s.replicas[(round+i)%2]
			if !killBoth && fault.fatal {
				victim = s.replicas[1]
			} else if !killBoth {
				victim = s.replicas[0]
			}
			fault.inflict(s, victim)
			faults++
		}
	}
	return faults
}

// settle waits until every proxy has exactly what the files say.
func (s *soak) settle() {
	for i, site := range s.sites {
		if failed := site.awaitServed(s.envoys[i]); failed > 0 {
			s.t.Errorf("%d requests failed", failed)
		}
	}
	for _, fleet := range s.fleets {
		s.patiently(func(ctx context.Context) error { return fleet.Verify(ctx, s.mesh.Resources) })
	}
	harness.Until(s.t, "all proxies, and no others, to be connected", func() bool {
		want := len(s.envoys)
		for _, fleet := range s.fleets {
			want += int(fleet.Stats().Synced)
		}
		return int(seriesValue(s.replicas[0], "pilot_xds")+seriesValue(s.replicas[1], "pilot_xds")) == want
	})
}

// A footprint is what a server holds on to.
type footprint struct{ goroutines, heapBytes int }

func (f footprint) String() string {
	return fmt.Sprintf("%d goroutines and %.1f MiB of heap", f.goroutines, float64(f.heapBytes)/(1<<20))
}

// exceeds allows for an Envoy that has moved between replicas, and
// for caches and a history that are bounded but still filling.
func (f footprint) exceeds(level footprint) bool {
	return f.goroutines > level.goroutines+20 || f.heapBytes > level.heapBytes+level.heapBytes/4+4<<20
}

func (s *soak) footprint() footprint {
	number := func(path, pattern string) int {
		match := regexp.MustCompile(pattern).FindStringSubmatch(s.replicas[0].Get(path))
		if match == nil {
			s.t.Fatalf("%s lacks %s", path, pattern)
		}
		n, err := strconv.Atoi(match[1])
		s.must(err)
		return n
	}
	s.replicas[0].Get("/debug/pprof/heap?gc=1") // pooled buffers go only with the second collection
	return footprint{
		goroutines: number("/debug/pprof/goroutine?debug=1", `total (\d+)`),
		heapBytes:  number("/debug/pprof/heap?gc=1&debug=1", `# HeapAlloc = (\d+)`),
	}
}
