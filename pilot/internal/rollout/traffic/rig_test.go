package traffic

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"sync"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func compile(t testing.TB, resources ...string) *revision.Config {
	t.Helper()
	opts := gate.Options{Reader: &check.Reader{}, Secrets: revision.SecretPolicy{Open: true}, ExternalClusters: []string{"*"}}
	result := gate.Check(opts, []source.Document{{Name: "edge.yaml", Data: []byte(conf.File(resources...))}})
	if result.Config == nil {
		t.Fatal(result.Problems.Err())
	}
	return result.Config
}

// A stage is a rollout that a test moves by hand.
type stage struct {
	stable, candidate *revision.Config

	mu     sync.Mutex
	watch  rollout.Watch
	joined map[string]int
}

// newStage has a candidate that changes a route's timeout, on line 3.
func newStage(t testing.TB) *stage {
	listener := conf.Listener("web", "127.0.0.1:80", conf.HTTP(conf.RDS("web")))
	return &stage{
		stable:    compile(t, listener, conf.Route("web", conf.To("payments"))),
		candidate: compile(t, listener, conf.Route("web", "route: {cluster: payments, timeout: 1s}")),
	}
}

// begin starts the next wave.
func (s *stage) begin(at time.Time, canaries ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watch = rollout.Watch{Stable: s.stable, Candidate: s.candidate, Wave: s.watch.Wave + 1, Began: at}
	if s.joined == nil {
		s.joined = map[string]int{}
	}
	for _, id := range canaries {
		s.joined[id] = s.watch.Wave
	}
}

func (s *stage) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watch, s.joined = rollout.Watch{Stable: s.stable}, nil
}

func (s *stage) Watching() rollout.Watch {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.watch
}

func (s *stage) Place(node *corev3.Node, _ string) rollout.Place {
	s.mu.Lock()
	defer s.mu.Unlock()
	return rollout.Place{
		View: node.GetCluster(), Concerned: s.watch.Candidate != nil,
		Joined: s.joined[node.GetId()], Rank: uint64(crc32.ChecksumIEEE([]byte(node.GetId()))),
	}
}

func (s *stage) newMonitor(edit ...func(*Options)) *Monitor {
	opts := Options{
		Limits:   discovery.DefaultConfig().Limits,
		Identify: func(context.Context) string { return "" },
		OnLimit:  func(string, error) {},
	}
	for _, e := range edit {
		e(&opts)
	}
	m := NewMonitor(opts)
	m.Follow(s)
	return m
}

// judge asks the first of some replicas, which has the reports of all.
func (s *stage) judge(now time.Time, pause time.Duration, replicas ...*Monitor) wave.Verdict {
	var reports []json.RawMessage
	for _, m := range replicas {
		m.refresh(now)
		reports = append(reports, m.reportAt(now))
	}
	w := s.Watching()
	return replicas[0].Judge(wave.Situation{
		Now: now, Stable: s.stable.Revision(), Candidate: s.candidate.Revision(),
		Wave: w.Wave, Began: w.Began, PauseOver: now.Sub(w.Began) >= pause, Reports: reports,
	})
}

func proxyName(i int) string { return fmt.Sprint("edge-", i+1) }

func joinProxy(m *Monitor, id string) *reporter {
	r := &reporter{node: &corev3.Node{Id: id}, onAsk: func(bool) {}}
	m.join(r)
	return r
}

const webListener scope = "listener 127.0.0.1_80"

// served returns a second of a proxy whose one listener forwards to some clusters.
func served(clusters map[string]counts) sample {
	s := sample{seconds: 1, scopes: map[scope]counts{}}
	var all counts
	for name, c := range clusters {
		s.scopes[newScope(clusterKind, name)] = c
		all.add(c)
	}
	s.scopes[wholeProxy], s.scopes[webListener] = all, all
	return s
}
