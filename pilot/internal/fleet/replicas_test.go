package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/store/local"
	"github.com/xdspilot/xdspilot/pilot/internal/store/storetest"
)

// A trio is three servers that share a store.
type trio struct {
	testing.TB
	shared  store.Store
	all     []*rig
	a, b, c *rig
}

func newTrio(t testing.TB, waves string, shared store.Store) *trio {
	g := &trio{TB: t, shared: shared}
	for _, name := range []string{"a", "b", "c"} {
		f := newRig(t, waves)
		f.opts.Name, f.opts.Settle, f.link = name, DefaultSettle, storetest.NewFaulty(shared)
		g.all = append(g.all, f)
	}
	g.a, g.b, g.c = g.all[0], g.all[1], g.all[2]
	return g
}

// start starts them in turn, so that a leads, each with so many proxies.
func (g *trio) start(proxies int) {
	for _, f := range g.all {
		f.start()
		f.connect(ids(f.opts.Name, proxies)...)
	}
}

func inTrio(t *testing.T, waves string, test func(*trio)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := newTrio(t, waves, local.New(nil))
		g.start(2)
		test(g)
	})
}

func (g *trio) edit(content string) {
	for _, f := range g.all {
		f.apply(content)
	}
	time.Sleep(moment)
}

// deploy is an edit that lasts.
func (g *trio) deploy(content string) {
	g.edit(content)
	time.Sleep(DefaultSettle + moment)
}

func (g *trio) inject(fault func(storetest.Call) storetest.Fault) {
	for _, f := range g.all {
		f.link.Inject(fault)
	}
}

// replace puts empty servers in the place of some, and reconnects their proxies.
func (g *trio) replace(rigs ...*rig) {
	connected := map[*rig][]string{}
	for _, f := range rigs {
		connected[f] = slices.Sorted(maps.Keys(f.proxies))
		f.kill()
		f.emptyDisk()
	}
	for _, f := range rigs {
		f.start()
		f.connect(connected[f]...)
	}
}

func (g *trio) expect(phase api.Phase, want labels) {
	g.Helper()
	got := labels{}
	for _, f := range g.all {
		f.each(func(_ string, p *proxy) { got[p.label]++ })
		if s := f.State(); f.proxies != nil && s.Phase != phase {
			g.Fatalf("%s is %s (%s), want %s", f.opts.Name, s.Phase, s.Message, phase)
		}
	}
	if !maps.Equal(got, want) {
		g.Fatalf("proxies have %v, want %v (%s)", got, want, g.a.State().Message)
	}
}

func (g *trio) offered(label string) (n int) {
	for _, f := range g.all {
		n += f.offered(label)
	}
	return n
}

func (f *rig) outcomes() string {
	var all []string
	for _, r := range f.History().Revisions {
		all = append(all, r.Outcome)
	}
	return strings.Join(all, " ")
}

func (f *rig) logged(kind string) (entries []Entry) {
	return slices.DeleteFunc(slices.Clone(f.Replica.Log()), func(e Entry) bool { return e.Kind != kind })
}

func (f *rig) warns(text string) bool {
	return strings.Contains(strings.Join(f.Fleet().Warnings, "\n"), text)
}

func TestAFirstWaveOfOneIsOneProxyInTheFleet(t *testing.T) {
	inTrio(t, "1,50%", func(g *trio) {
		g.edit(version("v2"))
		g.expect(api.Progressing, labels{"v1": 5, "v2": 1})
		time.Sleep(testPause + moment)
		g.expect(api.Progressing, labels{"v1": 3, "v2": 3})
		if s := g.c.State(); s.Concerned != 6 || s.Reached != 3 || s.Acknowledged != 3 || len(s.Canaries) != 3 || !strings.Contains(s.Message, "watching") {
			g.Errorf("a follower says %+v", s)
		}
		time.Sleep(2 * (testPause + moment))
		g.expect(api.Complete, labels{"v2": 6})
	})
}

func TestProxiesThatShareANodeIDDoNotShareASeat(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := newTrio(t, "1", local.New(nil))
		g.start(0)
		for _, f := range g.all {
			for i := range 3 {
				f.open("envoy")
				f.proxies[fmt.Sprint(i)] = f.proxies["envoy"]
			}
			delete(f.proxies, "envoy")
		}
		time.Sleep(moment)
		g.edit(version("v2"))
		g.expect(api.Progressing, labels{"v1": 8, "v2": 1})
		for _, f := range g.all {
			for _, id := range f.holding("v2") {
				if !f.warns("the canary envoy shares its node id") {
					g.Errorf("the warnings are %q", f.Fleet().Warnings)
				}
				f.disconnect(id)
			}
		}
		time.Sleep(testGrace + moment)
		if g.expect(api.Halted, labels{"v1": 8}); g.offered("v2") != 0 {
			g.Error("another proxy took the seat of the one that crashed")
		}
	})
}

func TestALargeWaveIsTakenByRank(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := newTrio(t, "50%", local.New(nil))
		g.start(100)
		g.edit(version("v2"))
		if n, named := g.offered("v2"), len(g.a.State().Canaries); n < 125 || n > 175 || named != 32 {
			g.Errorf("half of 300 is %d, of which %d are named", n, named)
		}
		time.Sleep(2 * (testPause + moment))
		g.expect(api.Complete, labels{"v2": 300})
	})
}

func TestACanaryKeepsItsSeatOnAnotherReplica(t *testing.T) {
	inTrio(t, "1", func(g *trio) {
		g.edit(version("v2"))
		i := slices.IndexFunc(g.all, func(f *rig) bool { return len(f.holding("v2")) > 0 })
		from, to := g.all[i], g.all[(i+1)%3]
		canary := from.holding("v2")[0]
		from.disconnect(canary)
		to.connect(canary)
		time.Sleep(2 * testGrace)
		g.expect(api.Progressing, labels{"v1": 5, "v2": 1})
		if from.Place(&corev3.Node{Id: canary}, "").Joined != 1 || !slices.Equal(to.holding("v2"), []string{canary}) {
			g.Error("the replicas differ on who is a canary")
		}
	})
}

func TestEmptyReplicasServeWhatTheFleetServed(t *testing.T) {
	for name, c := range map[string]struct {
		before func(*trio)
		phase  api.Phase
		want   labels
	}{
		"in a wave":    {func(g *trio) { g.edit(version("v2")) }, api.Progressing, labels{"v1": 5, "v2": 1}},
		"after a halt": {func(g *trio) { g.edit(version("bad")) }, api.Halted, labels{"v1": 6}},
		"in a rollback": {func(g *trio) {
			g.edit(version("v2"))
			time.Sleep(3 * testPause)
			g.a.must(g.b.Rollback(g.Context(), admin, "", false))
		}, api.RolledBack, labels{"v1": 6}},
	} {
		t.Run(name, func(t *testing.T) {
			inTrio(t, "1", func(g *trio) {
				c.before(g)
				for _, rigs := range [][]*rig{{g.a}, {g.b}, {g.c}, g.all} {
					g.replace(rigs...)
					time.Sleep(testGrace)
					g.expect(c.phase, c.want)
				}
				if n := g.offered("bad") + g.offered("v2"); n != c.want["v2"] {
					g.Errorf("%d proxies were sent the newer revision", n)
				}
			})
		})
	}
}

func TestAnEmptyReplicaWaitsForTheStore(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		g.b.stop()
		g.c.stop()
		g.c.emptyDisk()
		g.inject(storetest.Down)
		for _, f := range []*rig{g.b, g.c} {
			f.start()
			f.connect("p")
		}
		g.b.expect(api.Complete, labels{"v1": 1})
		if g.c.offered("v1") > 0 || !strings.Contains(g.c.NotReady(), "waiting for the fleet's decision") {
			g.Errorf("the empty one says %q", g.c.NotReady())
		}
		g.inject(nil)
		time.Sleep(2 * retryPause)
		g.c.expect(api.Complete, labels{"v1": 1})
	})
}

func TestWhileTheStoreIsAwayEndpointsAndARollbackStillWork(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		g.deploy(version("v2"))
		g.inject(func(storetest.Call) storetest.Fault { return storetest.Fault{Delay: time.Hour} })
		g.edit(version("v3") + assignment(81))
		g.a.each(func(id string, p *proxy) {
			if p.port != 81 || p.label != "v2" {
				g.Errorf("%s has %s and port %d", id, p.label, p.port)
			}
		})
		if err := g.b.Freeze(g.Context(), admin); !errors.Is(err, ErrStoreAway) {
			g.Errorf("freezing: %v", err)
		}
		g.a.must(g.b.Rollback(g.Context(), admin, "", false))
		g.b.restart(g.b.content)
		time.Sleep(storeTimeout)
		g.b.connect("b0", "b1")
		g.b.expect(api.RolledBack, labels{"v1": 2})
		if s := g.b.Fleet().Store; g.b.State().Unshared != 1 || s.Error == "" || !g.b.warns("out of reach") {
			g.Errorf("the store's status: %+v", s)
		}

		// The edit came before the rollback, so it does not end it.
		time.Sleep(time.Minute)
		g.inject(nil)
		time.Sleep(storeTimeout + 2*retryPause + 2*heartbeat) // calls and watches that hang must end first
		g.expect(api.RolledBack, labels{"v1": 6})
		if entries := g.c.logged("rollback"); len(entries) != 1 || entries[0].Who != "ana" {
			g.Errorf("the log has %+v", entries)
		}
	})
}

func TestAHaltDuringAnOutageIsMerged(t *testing.T) {
	inTrio(t, "1", func(g *trio) {
		g.edit(version("v2"))
		f := g.all[slices.IndexFunc(g.all, func(f *rig) bool { return len(f.holding("v2")) > 0 })]
		canary := f.holding("v2")[0]
		g.inject(storetest.Down)
		time.Sleep(2 * testPause)
		g.expect(api.Progressing, labels{"v1": 5, "v2": 1})

		f.disconnect(canary)
		f.newcomersRefuse = "v2"
		f.connect(canary)
		f.expect(api.Halted, labels{"v1": 2})

		// The others are back first, and must not go on without it.
		g.inject(nil)
		f.link.Inject(storetest.Down)
		time.Sleep(leaseTTL / 2)
		f.link.Inject(nil)
		time.Sleep(3 * testPause)
		if g.expect(api.Halted, labels{"v1": 6}); g.offered("v2") > 1 {
			g.Errorf("it reached %d", g.offered("v2"))
		}
	})
}

func TestALateRollbackDoesNotEraseANewerOne(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		first := g.a.State().Latest
		g.deploy(version("v2"))
		g.deploy(version("v3"))
		g.a.must(g.a.Rollback(g.Context(), admin, "", false))
		time.Sleep(moment)
		g.c.link.Inject(storetest.Down)
		g.a.must(g.c.ClearRollback(g.Context(), admin, false))
		time.Sleep(moment)
		g.a.must(g.a.Rollback(g.Context(), admin, first, false))
		g.c.link.Inject(nil)
		time.Sleep(3 * retryPause)
		g.expect(api.RolledBack, labels{"v1": 6})
		if late := g.b.logged("command"); len(late) != 1 || !strings.Contains(late[0].Message, "too late") {
			g.Errorf("the log has %+v", late)
		}
	})
}

func TestTheLeadPassesOnWhenALeaseRunsOut(t *testing.T) {
	inTrio(t, "1", func(g *trio) {
		g.a.link.Inject(storetest.Down)
		time.Sleep(leaseTTL + moment)
		fleet := g.c.Fleet()
		if leaderOf(fleet) != "b1" || !fleet.Replicas[0].Gone {
			g.Errorf("the fleet is %+v", fleet)
		}
		g.a.link.Inject(nil)
		g.c.stop()
		time.Sleep(heartbeat + moment)
		if fleet := g.a.Fleet(); leaderOf(fleet) != "b1" || len(fleet.Replicas) != 2 {
			g.Errorf("after one came back and one said goodbye, the fleet is %+v", fleet)
		}
	})
}

// copied is a directory in which so many of its files have a new label.
func copied(label string, done, files int) (content string) {
	for i := range files {
		name, has := fmt.Sprint("c", i), "v1"
		if i == files-1 {
			name = "main"
		}
		if i < done {
			has = label
		}
		content += "---\n" + cluster(name, has) + "\n"
	}
	return content
}

func TestADeployToReplicasThatLagIsOneEntry(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		const files = 20
		g.deploy(copied("", 0, files))
		for step := range files + 13 {
			for i, f := range g.all { // each lags 6 files behind the one before, and skips others
				if done := min(step-6*i, files); done > 0 && (done%(i+2) == 0 || done == files) {
					f.apply(copied("v2", done, files))
				}
			}
			time.Sleep(2 * moment)
			if step > files && g.c.offered("v2") == 0 {
				g.Fatal("the replica that lags keeps the deploy from its proxies")
			}
		}
		g.expect(api.Complete, labels{"v2": 6})
		for _, f := range g.all {
			if f.outcomes() != "good good good" || !strings.HasPrefix(f.History().Revisions[0].Changes, "20 changed: cluster/c0, ") || len(f.logged("revision")) != 3 {
				g.Errorf("history: %+v", f.History().Revisions)
			}
		}
		g.a.must(g.c.Rollback(g.Context(), admin, "", false))
		time.Sleep(moment)
		g.expect(api.RolledBack, labels{"v1": 6})
	})
}

func TestALaggingReplicaDoesNotRepeatAnEditThatWasReverted(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		g.a.edit(version("v2"))
		g.a.edit(version("v1"))
		g.b.edit(version("v2"))
		g.a.expect(api.Complete, labels{"v1": 2})
		time.Sleep(testGrace + moment)
		if !g.a.warns("the sources of replica b1 hold") || g.b.State().Phase == api.Complete {
			g.Errorf("the difference does not show: %v", g.a.Fleet().Warnings)
		}
		g.b.edit(version("v1"))
		g.edit(version("v2"))
		g.expect(api.Complete, labels{"v2": 6})
	})
}

func TestTheFleetDoesNotGoBackWhenTheReplicaAheadDies(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		g.a.edit(version("v2"))
		g.a.kill()
		time.Sleep(2 * outvoteAfter)
		g.b.expect(api.Progressing, labels{"v2": 2})
		if approved, err := g.b.Approve(g.Context(), admin, ""); !g.c.warns("pilot approve") || len(approved) != 1 || err != nil {
			g.Errorf("approved %v, %v", approved, err)
		}
		time.Sleep(moment)
		g.expect(api.Complete, labels{"v1": 4})
	})
}

func TestNewReplicasWithNewSourcesAreFollowed(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		for _, f := range g.all {
			f.content = version("v2")
			g.replace(f)
		}
		time.Sleep(leaseTTL + DefaultSettle + 2*moment)
		g.expect(api.Complete, labels{"v2": 6})
	})
}

func TestAnApprovalIsSharedAndNoReplacementBypassesIt(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		g.deploy(copied("", 0, 8))
		g.edit(version("v2"))
		g.replace(g.c)
		time.Sleep(2 * outvoteAfter)
		g.c.expect(api.Progressing, labels{"v1": 2})
		if approved, err := g.c.Approve(g.Context(), admin, ""); err != nil || !slices.Equal(approved, []string{"main.yaml"}) {
			g.Fatalf("approved %v, %v", approved, err)
		}
		time.Sleep(moment)
		g.expect(api.Complete, labels{"v2": 6})

		// The same removal needs an approval of its own, even once no replica remembers what it removes.
		g.deploy(copied("", 0, 8))
		g.edit(version("v2"))
		g.replace(g.all...)
		time.Sleep(2 * outvoteAfter)
		g.expect(api.Progressing, labels{"v1": 6})
		_, err := g.b.Approve(g.Context(), admin, "")
		g.b.must(err)
		time.Sleep(moment)
		g.expect(api.Complete, labels{"v2": 6})
	})
}

func TestAnApprovalIsOnlyForTheEditThatWasShown(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		g.deploy(copied("", 0, 8))
		g.edit(version("v2"))
		_, shown := g.a.AwaitingApproval()
		g.edit(version("v3"))
		_, err := g.a.Approve(g.Context(), admin, shown)
		g.a.refuses(err, "have changed")

		_, shown = g.a.AwaitingApproval()
		_, err = g.a.Approve(g.Context(), admin, shown)
		g.a.must(err)
		time.Sleep(moment)
		g.expect(api.Complete, labels{"v3": 6})
	})
}

func TestAnAssignmentGoesAndReturnsWithItsCluster(t *testing.T) {
	inTrio(t, "50%", func(g *trio) {
		check := func() {
			g.Helper()
			for _, f := range g.all {
				f.each(func(id string, p *proxy) {
					if p.port != map[string]uint32{"plain": 8080, "tls": 443}[p.label] {
						g.Fatalf("%s has the cluster %s and port %d", id, p.label, p.port)
					}
				})
			}
		}
		g.edit(withEndpoints("plain", 80))
		time.Sleep(3 * testPause)
		g.edit(withEndpoints("plain", 8080))

		g.a.edit(withEndpoints("tls", 443)) // the others lag
		check()
		g.edit(withEndpoints("tls", 443))
		g.replace(g.b)
		g.expect(api.Progressing, labels{"plain": 3, "tls": 3})
		check()
		time.Sleep(3 * testPause)
		g.a.must(g.c.Rollback(g.Context(), admin, "", false))
		g.replace(g.a)
		g.expect(api.RolledBack, labels{"plain": 6})
		check()
	})
}

func TestEndpointsThatStayDifferentShow(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		churn := func(port int) string { return strings.Replace(assignment(port), "main", "busy", 1) }
		for second := range 40 {
			for _, f := range g.all {
				f.apply(version("v1") + churn(second+1) + assignment(map[bool]int{false: 80, true: 81}[f == g.c && second >= 20]))
			}
			if time.Sleep(time.Second); second == 19 && len(g.a.Fleet().Warnings) > 0 {
				g.Errorf("churn alone gives %v", g.a.Fleet().Warnings)
			}
		}
		if fleet := g.a.Fleet(); fleet.Replicas[1].Differs != nil || !slices.Equal(fleet.Replicas[2].Differs, []string{"endpoints"}) {
			g.Errorf("the fleet is %+v", fleet)
		}
	})
}

func TestUnusedChunksGoAndLostOnesReturn(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		for i := range 2 * recalledInStore {
			g.edit(version(fmt.Sprint("v", i+2)))
		}
		time.Sleep(2 * sweepPeriod)
		chunks, _ := g.shared.Keys(g.Context(), chunkDir)
		if len(chunks) > recalledInStore+4 {
			g.Errorf("history and the recent revisions have %d chunks", len(chunks))
		}
		for _, lost := range []string{chunkDir, decisionDir} {
			entries, _ := g.shared.Keys(g.Context(), lost)
			g.a.must(deleteAll(g.Context(), g.shared, entries))
			time.Sleep(2 * sweepPeriod)
			g.replace(g.all...)
			g.a.must(g.c.Rollback(g.Context(), admin, "", false))
			time.Sleep(moment)
			g.expect(api.RolledBack, labels{"v1": 6})
		}
	})
}

// rewind puts the store back to what it holds now, when the result is called.
func (g *trio) rewind() (restore func()) {
	all := func() (entries []store.Entry) {
		for _, dir := range []string{chunkDir, decisionDir} {
			keys, _ := g.shared.Keys(g.Context(), dir)
			for _, key := range keys {
				entry, _ := g.shared.Get(g.Context(), key.Key)
				entries = append(entries, entry)
			}
		}
		return entries
	}
	backup := all()
	return func() {
		g.a.must(deleteAll(g.Context(), g.shared, all()))
		for _, e := range backup {
			_, err := g.shared.Put(g.Context(), e.Key, e.Value, store.Absent)
			g.a.must(err)
		}
	}
}

func TestAHoldOutlivesAStoreThatLosesData(t *testing.T) {
	for name, test := range map[string]struct {
		backedUp bool
		away     time.Duration // the old replicas, while an empty one uses the store
		want     string
	}{
		"emptied":                 {false, 5 * time.Second, "v1"},
		"restored":                {true, 5 * time.Second, "v1"},
		"emptied, and long used":  {false, 2 * establishedAfter, "v3"},
		"restored, and long used": {true, 3 * establishedAfter, "v3"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				g := newTrio(t, "", local.New(nil))
				restore := g.rewind()
				if g.start(1); test.backedUp {
					time.Sleep(2 * establishedAfter)
					restore = g.rewind()
				}
				g.deploy(version("v2"))
				g.a.must(g.a.Rollback(g.Context(), admin, "", true))
				g.deploy(version("v3"))
				g.a.must(g.a.Freeze(g.Context(), admin))

				g.inject(storetest.Down)
				restore()
				g.replace(g.c)
				time.Sleep(test.away / 2)
				if test.backedUp && test.want == "v3" { // no replica has had the backup's revision since
					g.c.edit(version("v1"))
					g.c.edit(version("v3"))
				}
				time.Sleep(test.away / 2)
				g.inject(nil)
				time.Sleep(2 * heartbeat)

				if test.want != "v1" {
					g.expect(api.Complete, labels{test.want: 3})
					return
				}
				g.expect(api.RolledBack, labels{"v1": 3})
				if len(g.c.logged("store")) != 1 || len(g.c.logged("freeze")) != 1 {
					t.Errorf("the log is %v", g.c.Replica.Log())
				}
				g.replace(g.all...) // the content is there too
				g.expect(api.RolledBack, labels{"v1": 3})
			})
		})
	}
}

func TestTheNewestDecisionWinsWhicheverReplicaRefillsTheStore(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		g.c.link.Inject(storetest.Down)
		g.a.must(g.a.Freeze(g.Context(), admin))
		time.Sleep(moment)
		g.b.link.Inject(storetest.Down)
		g.a.must(g.a.Unfreeze(g.Context(), admin))
		g.inject(storetest.Down)
		lost, _ := g.shared.Keys(g.Context(), decisionDir)
		g.a.must(deleteAll(g.Context(), g.shared, lost))

		for commands, f := range []*rig{g.c, g.b, g.a} { // each has seen one more than the one before
			f.link.Inject(nil)
			time.Sleep(2 * heartbeat)
			if len(g.c.logged("freeze"))+len(g.c.logged("unfreeze")) != commands || len(g.c.logged("store")) != 1 {
				g.Errorf("with %s back, the log is %v", f.opts.Name, g.c.Replica.Log())
			}
		}
	})
}

func TestTheReasonForARollbackIsKeptWhenAnotherCameFirst(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		g.deploy(version("v2"))
		g.a.link.Inject(storetest.Down)
		g.a.must(g.a.Rollback(g.Context(), Caller{Identity: "ana", Reason: "slow checkout"}, "", false))
		g.b.must(g.b.Rollback(g.Context(), admin, "", false))
		g.a.link.Inject(nil)
		time.Sleep(2 * heartbeat)
		if log := g.c.Replica.Log(); !slices.ContainsFunc(log, func(e Entry) bool { return e.Reason == "slow checkout" }) {
			g.Errorf("the log is %v", log)
		}
	})
}

func TestAReplicaThatIsDeniedARightGoesOnAloneAndBringsItsRollbackLater(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := newTrio(t, "", local.New(nil))
		g.c.opts.MayGoAlone = true
		g.c.link.Inject(func(storetest.Call) storetest.Fault {
			return storetest.Fault{Err: fmt.Errorf("%w: create secrets", store.ErrDenied)}
		})
		g.start(1)
		g.deploy(version("v2"))
		g.c.must(g.c.Rollback(g.Context(), admin, "", false))
		time.Sleep(moment)
		if g.c.expect(api.RolledBack, labels{"v1": 1}); !g.c.warns("create secrets") {
			g.Errorf("warnings: %v", g.c.Fleet().Warnings)
		}
		g.c.link.Inject(nil)
		time.Sleep(deniedPause + moment)
		g.expect(api.RolledBack, labels{"v1": 3})
	})
}

func TestAnEmptyReplicaInheritsASecretThatItsSourcesLack(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		const user = `---
{"@type": type.googleapis.com/envoy.config.cluster.v3.Cluster, name: s, transport_socket: {name: tls, typed_config: {
 "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext,
 common_tls_context: {validation_context_sds_secret_config: {name: ca, sds_config: {ads: {}}}}}}}
`
		secret := func(file string) string {
			return fmt.Sprintf("---\n{\"@type\": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret, name: ca, validation_context: {trusted_ca: {filename: %s}}}\n", file)
		}
		served := func(f *rig) *discovery.Resource {
			return f.Proxies()[0].Content.Snapshot().Get(discovery.Key{Type: discovery.Secret, Name: "ca"})
		}
		g.edit(version("v1") + user + secret("/first"))
		g.deploy(version("v1") + user + secret("/second"))
		g.c.withoutSecrets = true
		g.replace(g.c)
		if !served(g.c).Equal(served(g.a)) || !g.c.warns("last good copy") {
			g.Errorf("it serves %v, and warns %v", served(g.c), g.c.Fleet().Warnings)
		}
	})
}

func TestAnUpgradeKeepsTheRollbackInTheSecret(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var secret []byte
		old := newRig(t, "")
		old.prepare = func(r *Replica) {
			r.ShareRollback(func(_ context.Context, data, _ []byte, _ bool) error { secret = data; return nil })
		}
		old.start()
		old.edit(version("v2"))
		old.must(old.Rollback(t.Context(), admin, "", false))

		g := newTrio(t, "", local.New(nil))
		for _, f := range g.all {
			f.content, f.prepare = version("v2"), func(r *Replica) { r.FollowRollback(secret) }
		}
		g.start(1)
		if g.expect(api.RolledBack, labels{"v1": 3}); g.offered("v2") > 0 {
			g.Error("what was rolled back from was served")
		}

		// A Secret that is out of date does not bring it back.
		g.a.must(g.a.ClearRollback(t.Context(), admin, false))
		g.replace(g.c)
		g.expect(api.Complete, labels{"v2": 3})
	})
}

func leaderOf(f Fleet) string {
	for _, m := range f.Replicas {
		if m.Leader {
			return m.Name
		}
	}
	return ""
}
