package load_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/tests/bench/baseline"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/load"
)

// These tests use go-control-plane as the server, so that the fleet is checked apart from xdspilot.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("got the error %v, want one with %q", err, part)
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	t.Cleanup(cancel)
	return ctx
}

// ended makes a wait look once and give up.
func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func newMesh(t *testing.T, opts load.MeshOptions) (mesh *load.Mesh, dir string) {
	t.Helper()
	dir = t.TempDir()
	mesh, err := load.NewMesh(dir, opts)
	check(t, err)
	return mesh, dir
}

// serveAt serves dir until stop is called or the test ends.
func serveAt(t *testing.T, address string, kind baseline.Kind, dir string, opts ...grpc.ServerOption) (stop func()) {
	t.Helper()
	server, err := baseline.New(kind, dir, opts...)
	check(t, err)
	listener, err := net.Listen("tcp", address)
	check(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(ctx, listener); err != nil {
			t.Error(err)
		}
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return stop
}

func serve(t *testing.T, kind baseline.Kind, dir string, opts ...grpc.ServerOption) (address string) {
	t.Helper()
	address = harness.Addr(t)
	serveAt(t, address, kind, dir, opts...)
	return address
}

func startFleet(t *testing.T, opts load.Options) *load.Fleet {
	t.Helper()
	fleet, err := load.Start(opts)
	check(t, err)
	t.Cleanup(fleet.Close)
	return fleet
}

func syncFleet(t *testing.T, opts load.Options) *load.Fleet {
	t.Helper()
	fleet := startFleet(t, opts)
	check(t, fleet.WaitSynced(patient(t)))
	return fleet
}

func inBothFramings(t *testing.T, test func(t *testing.T, delta bool)) {
	t.Run("sotw", func(t *testing.T) { test(t, false) })
	t.Run("delta", func(t *testing.T) { test(t, true) })
}

func TestFleetFollowsEveryBaseline(t *testing.T) {
	for _, kind := range []baseline.Kind{baseline.LinearCache, baseline.SnapshotCache, baseline.Floor} {
		t.Run(string(kind), func(t *testing.T) {
			inBothFramings(t, func(t *testing.T, delta bool) {
				mesh, dir := newMesh(t, load.MeshOptions{Services: 5})
				fleet := syncFleet(t, load.Options{Server: serve(t, kind, dir), Proxies: 8, MaxSyncing: 3, Delta: delta, NoRewarming: kind != baseline.Floor})
				check(t, fleet.Verify(ended(), mesh.Resources))

				var latency load.Histogram
				endpoint, err := mesh.ChangeEndpoint(1, fleet, &latency)
				check(t, err)
				cluster, err := mesh.ChangeCluster(2, fleet, &latency)
				check(t, err)
				check(t, load.WaitAll(patient(t), []*load.Change{endpoint, cluster}))
				check(t, fleet.Verify(ended(), mesh.Resources))
				if s := fleet.Stats(); latency.Count() != 16 || fleet.Sync.Count() != 8 || s.Failures+s.Refusals+s.Timeouts != 0 {
					t.Errorf("%d latencies and %d syncs, want 16 and 8; stats are %+v", latency.Count(), fleet.Sync.Count(), s)
				}
			})
		})
	}
}

func TestGRPCClientsHoldOnlyWhatTheyDial(t *testing.T) {
	inBothFramings(t, func(t *testing.T, delta bool) {
		mesh, dir := newMesh(t, load.MeshOptions{Services: 10, Dialled: 3})
		fleet := syncFleet(t, load.Options{Server: serve(t, baseline.LinearCache, dir), Proxies: 10, Delta: delta, Listeners: mesh.Listeners})
		change, err := mesh.ChangeEndpoint(4, fleet, &load.Histogram{})
		check(t, err)
		check(t, change.Wait(patient(t)))
		if change.Audience != 3 {
			t.Errorf("the change has an audience of %d, want 3", change.Audience)
		}
		check(t, fleet.Verify(ended(), mesh.Resources))
	})
}

// The second server has one service fewer, and merges two changes to another.
func TestFleetMovesToAnotherServer(t *testing.T) {
	inBothFramings(t, func(t *testing.T, delta bool) {
		address := harness.Addr(t)
		_, before := newMesh(t, load.MeshOptions{Services: 4})
		stop := serveAt(t, address, baseline.LinearCache, before)
		fleet := syncFleet(t, load.Options{Server: address, Proxies: 3, Delta: delta})

		mesh, after := newMesh(t, load.MeshOptions{Services: 3})
		var staleness load.Histogram
		skipped, err := mesh.ChangeEndpoint(0, fleet, &staleness)
		check(t, err)
		_, err = mesh.ChangeEndpoint(0, fleet, &staleness)
		check(t, err)
		wantError(t, skipped.Wait(ended()), `3 of 3 proxies lack the change to assignment "service-00000.mesh:8080"`)

		stop()
		serveAt(t, address, baseline.LinearCache, after)
		check(t, skipped.Wait(patient(t)))
		check(t, fleet.Verify(patient(t), mesh.Resources))
		if s := fleet.Stats(); staleness.Count() != 6 || s.Failures < 3 || fleet.Resume.Count() != 3 {
			t.Errorf("%d staleness samples and %d resumptions, want 6 and 3; stats are %+v", staleness.Count(), fleet.Resume.Count(), s)
		}
	})
}

func TestVerifyFindsEachKindOfDifference(t *testing.T) {
	mesh, dir := newMesh(t, load.MeshOptions{Services: 2})
	fleet := syncFleet(t, load.Options{Server: serve(t, baseline.LinearCache, dir), Proxies: 2})

	larger, _ := newMesh(t, load.MeshOptions{Services: 3})
	wantError(t, fleet.Verify(ended(), larger.Resources), `load-0 lacks cluster "service-00002.mesh:8080"`)
	other, _ := newMesh(t, load.MeshOptions{Services: 2, Endpoints: 9})
	wantError(t, fleet.Verify(ended(), other.Resources), `load-0 holds the wrong content for assignment "service-00000.mesh:8080"`)
	fewerForSecond := func(proxy int) []proto.Message { return mesh.Resources(proxy)[proxy:] }
	wantError(t, fleet.Verify(ended(), fewerForSecond), `load-1 holds cluster "service-00000.mesh:8080", which it should not`)
}

func TestMisbehavingProxiesFallBehind(t *testing.T) {
	for name, opts := range map[string]load.Options{"refusing": {Refuse: true}, "stalled": {Stall: true}} {
		t.Run(name, func(t *testing.T) {
			mesh, dir := newMesh(t, load.MeshOptions{Services: 2})
			opts.Server, opts.Proxies = serve(t, baseline.LinearCache, dir), 2
			behind := syncFleet(t, opts)
			healthy := syncFleet(t, load.Options{Server: opts.Server, Proxies: 1})
			check(t, behind.Audit(patient(t)))

			change, err := mesh.ChangeEndpoint(0, healthy, &load.Histogram{})
			check(t, err)
			check(t, change.Wait(patient(t)))
			if opts.Refuse {
				harness.Until(t, "both refusals", func() bool { return behind.Stats().Refusals >= 2 })
			}
			check(t, healthy.Audit(patient(t)))
			harness.Until(t, "the audit to find the lost update", func() bool {
				ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
				defer cancel()
				err := behind.Audit(ctx)
				if err == nil {
					t.Fatal("the audit passed")
				}
				return strings.Contains(err.Error(), "load-0 holds the wrong content for assignment")
			})
		})
	}
}

func TestProxyGoesOnWithoutAMissingResource(t *testing.T) {
	_, dir := newMesh(t, load.MeshOptions{Services: 1})
	check(t, os.WriteFile(filepath.Join(dir, "orphan.json"), []byte(`{"resources": [{
		"@type": "type.googleapis.com/envoy.config.cluster.v3.Cluster",
		"name": "orphan", "type": "EDS", "eds_cluster_config": {"eds_config": {"ads": {}}}}]}`), 0o600))
	fleet := syncFleet(t, load.Options{Server: serve(t, baseline.LinearCache, dir), Proxies: 1, FetchTimeout: 20 * time.Millisecond})
	if fleet.Stats().Timeouts == 0 {
		t.Error("the proxy synced without waiting for the missing assignment")
	}
}

func TestHistogram(t *testing.T) {
	var h load.Histogram
	if got := h.Percentile(99); got != 0 {
		t.Errorf("an empty histogram has a p99 of %v", got)
	}
	for i := range 1000 {
		h.Record(time.Duration(i+1) * time.Millisecond)
	}
	for p, exact := range map[float64]time.Duration{0.1: time.Millisecond, 50: 500 * time.Millisecond, 99: 990 * time.Millisecond, 100: time.Second} {
		if got := h.Percentile(p); got < exact || got > exact+exact/100 {
			t.Errorf("p%g is %v, want %v or up to 1%% more", p, got, exact)
		}
	}
	h.Record(-time.Second)
	h.Record(100 * time.Hour)
	if h.Count() != 1002 || h.Percentile(100) != 100*time.Hour {
		t.Errorf("after two extremes, the count is %d and p100 is %v", h.Count(), h.Percentile(100))
	}
}
