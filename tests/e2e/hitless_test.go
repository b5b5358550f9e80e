package e2e_test

import (
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/wire"
)

// fullSeries returns HITLESS_EDITS, which "make hitless" sets, or else zero.
func fullSeries() int {
	edits, _ := strconv.Atoi(os.Getenv("HITLESS_EDITS"))
	return edits
}

// series returns n edits: all kinds in a seeded order, again and again.
func series(n int) []siteEdit {
	random := rand.New(rand.NewPCG(1, 2))
	var edits []siteEdit
	for len(edits) < n {
		for _, i := range random.Perm(len(siteEdits)) {
			edits = append(edits, siteEdits[i])
		}
	}
	return edits[:n]
}

// A liveSite is a site that one Envoy serves under steady traffic.
type liveSite struct {
	*site

	server  xdsServer
	tap     *wire.Tap
	envoy   *harness.Envoy
	traffic *harness.Traffic
	missed  int // failures that awaitServed saw
}

func startSite(config *site, start serverStarter, delta bool) *liveSite {
	t, s := config.t, &liveSite{site: config}
	t.Helper()
	s.server = start(t, s.resources()...)
	s.tap = wire.NewTap(t, s.server.addr)
	s.envoy = harness.StartEnvoy(t, harness.Bootstrap{Server: s.tap.Addr, Delta: delta}.YAML())
	s.awaitServed(s.envoy)
	s.traffic = harness.StartTraffic(t, s.callers()...)
	return s
}

func (s *liveSite) save(edit siteEdit) {
	edit.apply(s.site)
	s.server.serve(s.resources()...)
}

// saveAndAwaitLoad returns once the server has the edit, whether or not Envoy
// does. It watches for an assignment that is in the same save, and unused.
func (s *liveSite) saveAndAwaitLoad(edit siteEdit) {
	s.t.Helper()
	edit.apply(s.site)
	marker := s.newName("marker")
	s.server.serve(append(s.resources(), conf.Assignment(marker, s.main.addrs...))...)
	watcher := harness.ConnectXDS(s.t, s.server.addr, &corev3.Node{Id: "watcher"})
	defer watcher.Close()
	for response := watcher.Fetch(discovery.Endpoint.URL(), marker); len(response.GetResources()) == 0; {
		response = watcher.Next(discovery.Endpoint.URL())
	}
}

func (s *liveSite) settle() {
	s.t.Helper()
	s.missed += s.awaitServed(s.envoy)
	s.traffic.AwaitMore(2)
}

func (s *liveSite) run(edits []siteEdit) {
	s.t.Helper()
	var current string
	defer func() {
		if s.t.Failed() {
			s.t.Logf("the last edit was to %s", current)
		}
	}()
	for _, edit := range edits {
		current = edit.name
		s.save(edit)
		s.settle()
	}
}

func (s *liveSite) stop() harness.Report {
	report := s.traffic.Stop()
	report.Requests, report.Failed = report.Requests+s.missed, report.Failed+s.missed
	return report
}

// requireHitless makes one more move and waits until its old cluster has gone,
// since a removal that comes too early is the commonest way to fail requests.
func (s *liveSite) requireHitless() {
	s.t.Helper()
	old := s.main.cluster
	s.run(siteEdits[:1])
	harness.Until(s.t, "the old cluster to be removed", func() bool { return !hasCluster(s.envoy, old) })
	s.traffic.AwaitMore(5)
	report := s.stop()
	s.t.Log(report)
	if report.Failed > 0 {
		s.t.Fail()
	}
	if refusals := s.tap.Find(0, isRefusal); len(refusals) > 0 {
		s.t.Errorf("Envoy refused: %v", refusals)
	}
	requireCleanUpdates(s.t, s.envoy)
}

func hasCluster(envoy *harness.Envoy, name string) bool {
	return strings.Contains("\n"+envoy.Admin("/clusters"), "\n"+name+"::")
}

// quickPilot removes old clusters sooner than the default, which is harder on
// the order and shortens the tests.
var quickPilot = pilotOnFiles("--removal-grace", "500ms")

func TestHitlessEdits(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		start, edits := quickPilot, 2*len(siteEdits)
		if fullSeries() > 0 {
			start, edits = pilotOnFiles(), fullSeries()
		}
		s := startSite(newSite(t), start, delta)
		s.run(series(edits))
		s.requireHitless()
	})
}

// The same edits and traffic must catch a server that keeps no order.
func TestHitlessEditsFailWithoutOrder(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		config := newSite(t)
		// On Delta this server does not resend a changed cluster's endpoints, so
		// Envoy goes on with its cached ones after a timeout, 15 s by default.
		config.edsSource = "{ads: {}, initial_fetch_timeout: 2s}"
		s := startSite(config, snapshotCache(true), delta)
		s.run(series(fullSeries()))
		for range 200 {
			if s.traffic.Report().Failed > 0 {
				break
			}
			s.run(siteEdits[:1])
		}
		report := s.stop()
		t.Log(report)
		if report.Failed == 0 {
			t.Error("the test sees no failure even without order")
		}
	})
}

func TestHitlessWhenEditsOverlap(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		s := startSite(newSite(t), quickPilot, delta)
		// Each edit is saved while Envoy's answer to the one before is held back.
		steps := []discovery.Type{discovery.Cluster, discovery.Endpoint, discovery.Route}
		for i, edit := range series(len(siteEdits)) {
			hold := s.tap.Hold(func(m wire.Message) bool { return !m.Response && m.Type == steps[i%len(steps)] })
			s.save(siteEdits[0])
			hold.Await()
			s.saveAndAwaitLoad(edit)
			hold.Release()
		}
		s.settle()
		s.requireHitless()
	})
}

func TestHitlessWhenAProxyStartsMidChange(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		s := startSite(newSite(t), quickPilot, delta)
		// The newcomer has the old clusters when the edit comes, and no listener
		// yet. It shares the first Envoy's ports, and so its new connections.
		tap := wire.NewTap(t, s.server.addr)
		hold := tap.Hold(func(m wire.Message) bool { return m.Type == discovery.Listener })
		newcomer := harness.LaunchEnvoy(t, harness.Bootstrap{Server: tap.Addr, ID: "newcomer", Delta: delta}.YAML())
		hold.Await()
		s.tcp, s.inline = s.newUpstream(), s.newUpstream()
		s.saveAndAwaitLoad(siteEdits[0])
		hold.Release()
		newcomer.AwaitReady()
		for _, u := range []upstream{s.main, s.tcp, s.inline} {
			newcomer.AwaitStatAtLeast("cluster."+u.cluster+".upstream_cx_total", 1)
		}
		s.requireHitless()
	})
}

func TestHitlessWhenAcksAreSlow(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		s := startSite(newSite(t), pilotOnFiles("--removal-grace", "200ms"), delta)
		// Routes arrive late and are acknowledged later still, well past the grace.
		s.tap.Filter(func(m wire.Message) bool {
			if m.Type == discovery.Route || m.Type == discovery.Cluster && !m.Response {
				time.Sleep(300 * time.Millisecond)
			}
			return true
		})
		s.run(siteEdits[5:8])
		s.requireHitless()
	})
}

func TestHitlessWhenTheStreamBreaksMidChange(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		s := startSite(newSite(t), quickPilot, delta)
		// One save sends every type. Each response and each reply is lost once.
		for _, typ := range []discovery.Type{discovery.Cluster, discovery.Endpoint, discovery.Listener, discovery.Route} {
			for _, response := range []bool{true, false} {
				awaitCut := s.tap.CutAt(typ, response)
				s.tcp = s.newUpstream()
				s.save(siteEdits[0])
				awaitCut()
				s.settle()
			}
		}
		s.requireHitless()
	})
}
