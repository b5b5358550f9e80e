package fleet

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/store/local"
	"github.com/xdspilot/xdspilot/pilot/internal/store/storetest"
)

var (
	schedules = flag.Int("schedules", 40, "how many schedules the simulation runs")
	firstSeed = flag.Int("first-seed", 0, "the seed of the first schedule")
)

// The simulation runs three real replicas, with proxies on real streams, on a fake clock. A seed
// fixes the schedule: the edits, the lag of each replica's sources, the commands, the crashes and
// the store's faults. It does not fix how goroutines interleave within one instant.
//
// Every decision that reaches the store is checked against the one before, and all that a proxy
// was sent is checked against those decisions. At the end, the fleet must come together.
func TestSimulation(t *testing.T) {
	for seed := range *schedules {
		seed += *firstSeed
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { simulate(t, uint64(seed)) })
		})
	}
}

const (
	simulatedPause = 2 * time.Second
	simulatedSteps = 25
)

type simulation struct {
	*trio
	*auditor
	random  *rand.Rand
	deploys []string // labels, in the order in which they were written
	read    map[*rig]int
	retired []*proxy // have disconnected
}

func simulate(t *testing.T, seed uint64) {
	a := &auditor{t: t, Store: local.New(nil), labels: map[string]string{}, allowed: map[[2]string]bool{}, fresh: map[string]bool{}}
	s := &simulation{auditor: a, random: rand.New(rand.NewPCG(seed, 0)), deploys: []string{"v0"}, read: map[*rig]int{}}
	s.trio = newTrio(t, []string{"", "1", "1,50%"}[seed%3], a)
	for _, f := range s.all {
		f.opts.Pause, f.opts.Grace, f.opts.Settle, f.opts.History = simulatedPause, 2*simulatedPause, simulatedPause, 4
		f.content = version("v0")
	}
	s.start(2)
	s.catchUp(s.a, 0)
	s.allowed[[2]string{"v0", ""}] = true

	for range simulatedSteps {
		s.step(s.all[s.random.IntN(3)])
		time.Sleep([]time.Duration{0, time.Millisecond, 200 * time.Millisecond, time.Second, 3 * time.Second}[s.random.IntN(5)])
	}
	s.heal()
	for _, f := range s.all {
		s.retire(f)
	}
	for _, p := range s.retired {
		s.checkOffers(p)
	}
}

func (s *simulation) step(f *rig) {
	switch n := s.random.IntN(20); {
	case f.proxies == nil:
		s.revive(f)
	case n < 4:
		s.deploys = append(s.deploys, fmt.Sprint([]string{"v", "v", "bad"}[s.random.IntN(3)], len(s.deploys)))
		s.catchUp(f, len(s.deploys)-1)
	case n < 8:
		s.catchUp(f, s.read[f]+s.random.IntN(len(s.deploys)-s.read[f]))
	case n < 13:
		s.command(f)
	case n < 16:
		f.link.Inject(s.fault())
	case n == 16:
		s.inject(s.fault())
	case n == 17:
		ids := s.retire(f)
		[]func(){f.stop, f.kill}[s.random.IntN(2)]()
		for _, other := range s.all {
			for ; other.proxies != nil && len(ids) > 0; ids = ids[1:] {
				other.open(ids[0])
			}
		}
	case n == 18:
		time.Sleep(leaseTTL)
	default:
		f.open(fmt.Sprint("new", s.random.Uint32()))
	}
}

func (s *simulation) catchUp(f *rig, deploy int) {
	s.read[f] = deploy
	s.mu.Lock() // no decision may be checked before its revision has a label
	defer s.mu.Unlock()
	f.apply(version(s.deploys[deploy]))
	s.name(f)
}

func (s *simulation) name(f *rig) { s.labels[f.revision] = s.deploys[s.read[f]] }

// revive starts a replica on the newest sources, with or without its state.
func (s *simulation) revive(f *rig) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.random.IntN(2) == 0 {
		f.emptyDisk()
	}
	s.read[f] = len(s.deploys) - 1
	f.content = version(s.deploys[s.read[f]])
	f.start()
	s.name(f)
	s.fresh[f.Fleet().Self] = true
}

func (s *simulation) retire(f *rig) []string {
	s.retired = slices.AppendSeq(s.retired, maps.Values(f.proxies))
	return slices.Sorted(maps.Keys(f.proxies))
}

func (s *simulation) command(f *rig) {
	ctx, some := s.Context(), ""
	if history := f.History().Revisions; len(history) > 0 {
		some = history[s.random.IntN(100)%len(history)].Name
	}
	yes, cleared := s.random.IntN(2) == 0, false
	switch n := s.random.IntN(12); n { // many make no sense at the time, and are refused
	case 0, 1:
		_ = f.Rollback(ctx, admin, "", yes)
	case 2:
		_ = f.Rollback(ctx, admin, some, yes)
	case 3, 4:
		cleared = f.ClearRollback(ctx, admin, yes) == nil
	case 5:
		_ = f.MarkBad(ctx, admin, some, yes)
	default:
		_ = []func(context.Context, Caller) error{f.Freeze, f.Unfreeze, f.Pause, f.Resume, f.Abort, f.Promote}[n-6](ctx, admin)
	}
	// While the store is away, these two take effect on this replica alone. Without waves, the end
	// of a rollback serves the latest revision at once.
	if state := f.State(); state.Phase == api.RolledBack || cleared && len(f.opts.Waves) == 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.allowed[[2]string{s.labels[state.Serving], ""}] = true
	}
}

// fault returns a way for the store to fail, or nil.
func (s *simulation) fault() func(storetest.Call) storetest.Fault {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(s.random.Uint64(), 0))
	now := func(faults ...storetest.Fault) func(storetest.Call) storetest.Fault {
		return func(storetest.Call) storetest.Fault {
			mu.Lock()
			defer mu.Unlock()
			return faults[random.IntN(len(faults))]
		}
	}
	switch none := (storetest.Fault{}); s.random.IntN(6) {
	case 0:
		return storetest.Down
	case 1:
		return now(storetest.Fault{Delay: time.Hour})
	case 2:
		return now(none, none, none, storetest.Fault{LoseReply: true}, storetest.Fault{Err: storetest.ErrInjected})
	case 3:
		return now(none, storetest.Fault{Delay: 300 * time.Millisecond}, storetest.Fault{ReplyDelay: 2 * time.Second})
	}
	return nil
}

// heal ends all faults and restraints, deploys a good revision, and expects every proxy to get it.
func (s *simulation) heal() {
	s.inject(nil)
	for _, f := range s.all {
		if f.proxies == nil {
			s.revive(f)
		}
	}
	s.a.open("last")
	s.until("one decision on all replicas", func(f *rig) bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		s.mu.Lock()
		defer s.mu.Unlock()
		served, _ := json.Marshal(f.decision)
		return f.storeErr == nil && string(served) == s.lastJSON
	})
	s.deploys = append(s.deploys, "final")
	for _, f := range s.all {
		s.catchUp(f, len(s.deploys)-1)
	}
	s.a.must(s.a.Unfreeze(s.Context(), admin))
	s.a.must(s.b.ClearRollback(s.Context(), admin, true))
	s.until("the final revision on all proxies", func(f *rig) bool {
		if phase := f.State().Phase; phase == api.Paused {
			_ = f.Resume(s.Context(), admin)
		}
		return f.State().Phase == api.Complete && len(f.holding("final")) == len(f.proxies)
	})
}

func (s *simulation) until(what string, holds func(*rig) bool) {
	for deadline := time.Now().Add(3 * time.Minute); slices.ContainsFunc(s.all, func(f *rig) bool { return !holds(f) }); time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			s.Fatalf("waited in vain for %s:\n%+v\n%+v\n%+v\n%s", what, s.a.State(), s.b.State(), s.c.State(), s.lastJSON)
		}
	}
}

// An auditor is a store that checks each decision as it is written.
type auditor struct {
	store.Store
	t *testing.T

	mu       sync.Mutex
	last     *decision
	lastJSON string
	labels   map[string]string  // by revision
	allowed  map[[2]string]bool // a label, and the proxy that may have it or "" for all
	fresh    map[string]bool    // replicas that started with sources of their own
}

func (a *auditor) Put(ctx context.Context, key string, value []byte, prev store.Version) (store.Version, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	version, err := a.Store.Put(ctx, key, value, prev)
	if err != nil || key != decisionKey {
		return version, err
	}
	d := &decision{}
	if json.Unmarshal(value, d) != nil || !d.sound() {
		a.t.Errorf("an unsound decision: %s", value)
	} else if broken := a.check(d); broken != "" {
		a.t.Errorf("%s:\nbefore %s\nafter  %s", broken, a.lastJSON, value)
	}
	a.last, a.lastJSON = d, string(value)
	a.allowed[[2]string{a.labels[d.Stable], ""}] = true
	if d.Rollout.Running() {
		for _, id := range d.Rollout.CanaryIDs() {
			a.allowed[[2]string{a.labels[d.Rollout.Revision], id}] = true
		}
	}
	return version, nil
}

// check returns the invariant that d breaks, if any.
func (a *auditor) check(d *decision) string {
	for _, e := range d.History {
		c, stored := d.Contents[e.Name]
		for _, key := range slices.Concat(c.Base, c.Diff) {
			chunk, _ := a.Get(context.Background(), chunkDir+"/"+key)
			stored = stored && chunk.Version != store.Absent
		}
		if !stored {
			return "a revision in history has no content"
		}
	}
	was := a.last
	if was == nil {
		return ""
	}
	if d.Fleet != was.Fleet || d.Serial < was.Serial || len(d.Log) < len(was.Log) || !slices.Equal(d.Log[:len(was.Log)], was.Log) {
		return "a decision does not build on the one before"
	}
	did := func(kinds ...string) bool {
		return slices.ContainsFunc(d.Log[len(was.Log):], func(e Entry) bool { return slices.Contains(kinds, e.Kind) })
	}
	r, before, moved := d.Rollout, was.Rollout, d.Stable != was.Stable && !did("rollback")
	switch {
	case a.age(d.latest().Name) < a.age(was.latest().Name) && !a.fresh[d.Proposer] && d.Proposed.Sub(was.Proposed) < outvoteAfter:
		return "a replica that lags dragged the fleet back"
	case was.pinned() && was.Pin.Hold && !d.pinned() && !did("clear"), was.pinned() && !d.pinned() && d.Serial == was.Serial && !did("clear"):
		return "a rollback ended by itself"
	case d.pinned() && (d.Stable != d.Pin.Revision || r != nil):
		return "a rollback is not served"
	case d.marked(d.Stable):
		return "a revision that is marked bad is served"
	case was.Freeze != nil && d.Freeze != nil && (moved || r.Running() && (before == nil || r.ID != before.ID || r.Wave != before.Wave)):
		return "a freeze let a revision through"
	case before != nil && !before.Running() && (d.Stable == before.Revision || r.Running() && r.Revision == before.Revision) && d.Serial == was.Serial && !did("resume", "promote", "clear", "rollback"):
		return "a stopped revision was tried again unasked"
	case r.Running() && r.Wave == 1 && len(r.Canaries) > 1 && r.Round == 1:
		return "a first wave of one has several canaries"
	}
	return ""
}

// age returns the number of a revision's deploy.
func (a *auditor) age(revision string) (n int) {
	if _, err := fmt.Sscan(strings.TrimLeft(a.labels[revision], "vbad"), &n); err != nil {
		return simulatedSteps + 1
	}
	return n
}

func (a *auditor) checkOffers(p *proxy) {
	a.mu.Lock()
	defer a.mu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, label := range p.offered {
		if !a.allowed[[2]string{label, ""}] && !a.allowed[[2]string{label, p.id}] {
			a.t.Errorf("%s was sent %s, which was never stable, and was no canary for it", p.id, label)
		}
	}
}
