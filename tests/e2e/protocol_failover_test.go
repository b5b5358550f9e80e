package e2e_test

import (
	"fmt"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/wire"
)

// A movingSite has routes that each edit moves to new clusters, deleting the old ones.
type movingSite struct {
	t       *testing.T
	file    string
	addrs   [2]string // the first leads to an EDS cluster, the second to a static one
	static  bool      // the second one moves too
	edition int
	tap     *wire.Tap
	envoy   *harness.Envoy
	traffic *harness.Traffic
}

func (s *movingSite) edit() {
	s.edition++
	name, backend := fmt.Sprint("v", s.edition), harness.StartBackend(s.t, fmt.Sprint("v", s.edition))
	resources := routed("eds", s.addrs[0], name, conf.Cluster(name), conf.Assignment(name, backend.Addr))
	if s.static {
		resources = append(resources, routed("static", s.addrs[1], "static-"+name, staticCluster("static-"+name, backend.Addr))...)
	}
	harness.WriteFile(s.t, s.file, conf.File(resources...))
}

func (s *movingSite) startReplica() *harness.Pilot {
	return harness.StartPilot(s.t, "--config", s.file, "--removal-grace", "500ms", "--approve-percent", "100")
}

func startMovingSite(t *testing.T, delta, static bool) (*movingSite, *harness.Pilot) {
	t.Helper()
	s := &movingSite{t: t, file: filepath.Join(t.TempDir(), "config.yaml"), addrs: [2]string{harness.Addr(t), harness.Addr(t)}, static: static}
	s.edit()
	first := s.startReplica()
	s.tap = wire.NewTap(t, first.XDSAddr)
	s.envoy = harness.StartEnvoy(t, harness.Bootstrap{Server: s.tap.Addr, Delta: delta}.YAML())
	callers := []harness.Caller{harness.HTTP1("http://"+s.addrs[0], nil), harness.HTTP2("http://"+s.addrs[0], nil)}
	if static {
		callers = append(callers, harness.HTTP1("http://"+s.addrs[1], nil))
	}
	s.traffic = harness.StartTraffic(t, callers...)
	return s, first
}

// failOverAt makes an edit, loses the first message of it that matches, and sends the
// proxy to the replica that next returns. It waits until the edit is complete there.
func (s *movingSite) failOverAt(typ discovery.Type, response bool, next func() *harness.Pilot) {
	s.t.Helper()
	var caught atomic.Bool
	redirected := make(chan struct{})
	s.tap.Filter(func(m wire.Message) bool {
		if m.Type != typ || m.Response != response || caught.Swap(true) {
			return true
		}
		select {
		case <-redirected:
		case <-s.t.Context().Done():
		}
		return false
	})
	s.edit()
	harness.Until(s.t, "the message to lose", caught.Load)
	replica := next()
	s.tap.Redirect(replica.XDSAddr)
	close(redirected)

	s.traffic.AwaitBackend(fmt.Sprint("v", s.edition))
	harness.Until(s.t, "the old cluster to go", func() bool { return !hasCluster(s.envoy, fmt.Sprint("v", s.edition-1)) })
	replica.Run("wait").OK(s.t)
	if report := s.traffic.Report(); report.Failed > 0 {
		s.t.Fatalf("after losing a message of type %s (a response: %t), %v", typ, response, report)
	}
}

func TestFailoverInTheMiddleOfAChangeFailsNoRequest(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		s, current := startMovingSite(t, delta, true)
		other := s.startReplica()
		swap := func() *harness.Pilot {
			other.Run("wait").OK(t) // it has read the edit
			current, other = other, current
			return current
		}
		for _, typ := range []discovery.Type{discovery.Cluster, discovery.Endpoint, discovery.Route} {
			s.failOverAt(typ, true, swap)
			s.failOverAt(typ, false, swap)
		}
		requireCleanUpdates(t, s.envoy)
	})
}

func TestFailoverToAReplicaThatNeverSawTheOldClusterFailsNoRequest(t *testing.T) {
	onBothFramings(t, func(t *testing.T, delta bool) {
		s, _ := startMovingSite(t, delta, false)
		s.failOverAt(discovery.Route, true, s.startReplica)
		requireCleanUpdates(t, s.envoy)
	})
}
