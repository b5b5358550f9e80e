package fleet

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

func TestWavesGrowAfterEachPause(t *testing.T) {
	inBubble(t, "1,25%,100%", func(f *rig) {
		f.connect(ids("p", 10)...)
		f.edit(version("v2"))
		f.expect(api.Progressing, labels{"v1": 9, "v2": 1})
		first := f.holding("v2")

		time.Sleep(testPause - 2*moment)
		f.expect(api.Progressing, labels{"v1": 9, "v2": 1})
		time.Sleep(2 * moment)
		f.expect(api.Progressing, labels{"v1": 7, "v2": 3})
		if s := f.State(); s.Wave != 2 || s.Concerned != 10 || s.Acknowledged != 3 {
			f.Errorf("state: %+v", s)
		}
		time.Sleep(testPause)
		f.expect(api.Progressing, labels{"v2": 10}) // the last wave is watched like the others
		time.Sleep(testPause)
		f.expect(api.Complete, labels{"v2": 10})

		// The choice does not depend on the revision, or on who connected first.
		f.restart(version("v2"))
		backwards := ids("p", 10)
		slices.Reverse(backwards)
		f.connect(backwards...)
		f.edit(version("v3"))
		if again := f.holding("v3"); !slices.Equal(again, first) {
			f.Errorf("the canary was %v, and is now %v", first, again)
		}
	})
}

func TestEachChangedViewHasItsOwnCanaries(t *testing.T) {
	inBubble(t, "1", func(f *rig) {
		fixed := only("c*", cluster("main", "own"))
		f.edit(version("v1") + only("a*", cluster("extra", "x")) + fixed)
		f.connect(slices.Concat(ids("a", 3), ids("b", 3), ids("c", 3))...)
		f.edit(version("v2") + only("a*", cluster("extra", "x")) + fixed)
		if canaries := f.holding("v2"); len(canaries) != 2 || canaries[0][0] != 'a' || canaries[1][0] != 'b' || f.State().Concerned != 6 {
			f.Errorf("canaries %v of %d", canaries, f.State().Concerned)
		}
	})
}

func TestACanaryIsOneThatWouldNotice(t *testing.T) {
	inBubble(t, "1", func(f *rig) {
		for _, id := range ids("elsewhere", 20) {
			f.open(id, "other")
		}
		f.connect("p", "q")
		f.edit(version("bad"))
		if f.State().Phase != api.Halted || f.offered("bad") != 1 {
			f.Errorf("%s, having reached %d", f.State().Phase, f.offered("bad"))
		}
	})
}

func TestARefusalReturnsEveryWave(t *testing.T) {
	inBubble(t, "1,50%,100%", func(f *rig) {
		f.connect(ids("p", 6)...)
		f.edit(version("v2"))
		f.each(func(_ string, p *proxy) { p.refuses = "v2" })
		time.Sleep(10 * testPause)
		f.expect(api.Halted, labels{"v1": 6})
		if refusal := f.State().Refusal; f.offered("v2") > 3 || len(refusal.Resources) != 1 || refusal.Resources[0].Describe() != "cluster main (main.yaml:2)" {
			f.Errorf("it reached %d, and was traced to %s", f.offered("v2"), refusal.Resources)
		}

		f.must(f.Resume(f.Context(), admin))
		time.Sleep(moment)
		f.expect(api.Halted, labels{"v1": 6})

		f.each(func(_ string, p *proxy) { p.refuses = "" })
		f.must(f.Resume(f.Context(), admin))
		time.Sleep(4 * testPause)
		f.expect(api.Complete, labels{"v2": 6})
	})
}

func TestACanaryThatStaysAwayHalts(t *testing.T) {
	inBubble(t, "2", func(f *rig) {
		f.connect(ids("p", 4)...)
		f.edit(version("v2"))
		canary := f.holding("v2")[0]

		// One that comes back is a canary again, and is watched anew.
		time.Sleep(testPause - 5*moment)
		f.disconnect(canary)
		time.Sleep(testGrace - 3*moment)
		f.connect(canary)
		time.Sleep(testPause / 2)
		f.expect(api.Progressing, labels{"v1": 2, "v2": 2})

		f.disconnect(canary)
		time.Sleep(testGrace)
		f.expect(api.Halted, labels{"v1": 3})
		f.connect(canary)
		f.expect(api.Halted, labels{"v1": 4})
	})
}

func TestACanaryThatTheServerSendsAwayIsReplaced(t *testing.T) {
	inBubble(t, "1", func(f *rig) {
		f.connect(ids("p", 3)...)
		f.edit(version("v2"))
		for _, p := range f.Proxies() {
			if p.Canary {
				f.Observe(discovery.Event{Kind: discovery.Disconnected, Proxy: p.Proxy, ByServer: true})
				delete(f.proxies, nodeID(p.Proxy))
			}
		}
		time.Sleep(2 * testGrace)
		f.expect(api.Progressing, labels{"v1": 1, "v2": 1})
	})
}

func TestASilentCanaryHoldsTheRollout(t *testing.T) {
	inBubble(t, "1", func(f *rig) {
		f.connect("p", "q")
		f.each(func(_ string, p *proxy) { p.silent = true })
		f.edit(version("v2"))
		time.Sleep(3 * testPause)
		if f.State().Phase != api.Progressing || f.offered("v2") != 1 {
			f.Errorf("%s, having reached %d", f.State().Phase, f.offered("v2"))
		}
	})
}

func TestAnEditInMidRolloutStartsOver(t *testing.T) {
	inBubble(t, "1,50%,100%", func(f *rig) {
		f.connect(ids("p", 6)...)
		f.edit(version("v2"))
		time.Sleep(testPause)
		f.expect(api.Progressing, labels{"v1": 3, "v2": 3})
		f.edit(version("v3"))
		f.expect(api.Progressing, labels{"v1": 5, "v3": 1})
		f.edit(version("v1"))
		f.expect(api.Complete, labels{"v1": 6})
	})
}

func TestANewProxyInMidRolloutGetsThePreviousRevision(t *testing.T) {
	inBubble(t, "1,50%,100%", func(f *rig) {
		f.connect("p", "q")
		f.edit(version("v2"))
		f.connect(ids("new", 4)...)
		f.expect(api.Progressing, labels{"v1": 5, "v2": 1})
		time.Sleep(testPause)
		f.expect(api.Progressing, labels{"v1": 3, "v2": 3})
	})
}

func TestARestartInMidRolloutGoesOn(t *testing.T) {
	inBubble(t, "1,50%,100%", func(f *rig) {
		f.connect(ids("p", 6)...)
		f.edit(version("v2"))
		time.Sleep(testPause)
		canaries := f.holding("v2")

		f.restart(version("v2"))
		time.Sleep(testGrace / 2)
		f.connect(ids("p", 6)...)
		if again := f.holding("v2"); !slices.Equal(again, canaries) {
			f.Fatalf("the canaries were %v, and are now %v", canaries, again)
		}
		time.Sleep(testPause)
		f.expect(api.Progressing, labels{"v1": 3, "v2": 3})
		time.Sleep(testGrace + testPause)
		f.expect(api.Complete, labels{"v2": 6})
	})
}

func TestCanariesThatARestartLostAreReplaced(t *testing.T) {
	inBubble(t, "1", func(f *rig) {
		f.connect("p", "q")
		f.edit(version("v2"))
		f.restart(version("v2"))
		f.connect("x", "y", "z")
		time.Sleep(testGrace)
		f.expect(api.Progressing, labels{"v1": 2, "v2": 1})
	})
}

func TestAnEditMadeWhileTheServerWasDownGoesInWaves(t *testing.T) {
	inBubble(t, "1", func(f *rig) {
		f.restart(version("bad"))
		f.connect(ids("p", 3)...)
		time.Sleep(testGrace)
		f.expect(api.Halted, labels{"v1": 3})
		if f.offered("bad") != 1 {
			f.Errorf("it reached %d", f.offered("bad"))
		}
	})
}

func TestPauseOutlastsEditsAndRestarts(t *testing.T) {
	inBubble(t, "1", func(f *rig) {
		f.connect("p", "q")
		if err := f.Pause(f.Context(), admin); !errors.Is(err, ErrNotNow) {
			f.Errorf("pausing no rollout: %v", err)
		}
		f.edit(version("v2"))
		f.must(f.Pause(f.Context(), admin))
		time.Sleep(3 * testPause)
		f.expect(api.Paused, labels{"v1": 1, "v2": 1})

		f.edit(version("v3"))
		f.restart(version("v3"))
		f.connect("p", "q")
		time.Sleep(3 * testPause)
		f.expect(api.Paused, labels{"v1": 2})

		f.must(f.Resume(f.Context(), admin))
		time.Sleep(moment)
		f.expect(api.Progressing, labels{"v1": 1, "v3": 1})
		f.must(f.Abort(f.Context(), admin))
		time.Sleep(3 * testPause)
		f.expect(api.Aborted, labels{"v1": 2})
	})
}

func TestEndpointsBypassWavesAndHistory(t *testing.T) {
	inBubble(t, "1", func(f *rig) {
		f.connect(ids("p", 3)...)
		f.edit(version("v2"))
		f.each(func(_ string, p *proxy) { p.endpoints = 0 })
		f.edit(version("v2") + assignment(80))
		f.edit(version("v2") + assignment(81))
		f.expect(api.Progressing, labels{"v1": 2, "v2": 1})
		f.each(func(id string, p *proxy) {
			if p.endpoints != 2 {
				f.Errorf("%s got %d assignments, want 2", id, p.endpoints)
			}
		})
		if n := len(f.History().Revisions); n != 2 {
			f.Errorf("%d revisions, want 2", n)
		}
	})
}

func TestARevisionThatHaltsIsKeptHoweverSoonItIsReplaced(t *testing.T) {
	inBubble(t, "1", func(f *rig) {
		f.opts.Settle = time.Hour
		f.restart(f.content)
		f.connect("a", "b")
		f.edit(version("bad"))
		f.edit(version("v2"))
		if outcomes := f.outcomes(); !strings.Contains(outcomes, string(Halted)) {
			f.Errorf("the outcomes in history are %q", outcomes)
		}
	})
}
