package fleet

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/store/storetest"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func (f *rig) refuses(err error, why string) {
	f.Helper()
	if !errors.Is(err, ErrNotNow) || !strings.Contains(err.Error(), why) {
		f.Errorf("got %v, want a refusal with %q", err, why)
	}
}

func TestOnlyARevisionThatLastsOrIsWaitedForTakesAPlaceInHistory(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		f.opts.Settle = DefaultSettle
		f.restart(version("v1"))
		f.connect("p")
		f.edit(version("undone"))
		f.expect(api.Complete, labels{"undone": 1})
		f.edit(version("v1"))
		f.edit(version("half"))
		f.edit(version("v2"))
		f.must(f.Settle(f.Context(), f.State().Latest))
		f.edit(version("v1"))
		if h := f.History().Revisions; f.outcomes() != "settling good good" || h[0].Name != h[2].Name || f.History().Previous != h[1].Name {
			f.Errorf("history: %+v", h)
		}
	})
}

func TestARollbackPassesOverWhatWasRolledBackFrom(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		f.connect("p")
		f.edit(version("v2"))
		f.must(f.Rollback(f.Context(), Caller{Identity: "ana", Reason: "5xx\x1b on checkout"}, "", false))
		f.edit(version("v3"))
		f.must(f.Rollback(f.Context(), admin, "", false))
		time.Sleep(moment)
		f.expect(api.RolledBack, labels{"v1": 1})
		if why := f.History().Revisions[1].Why; f.outcomes() != "rolled-back rolled-back good" || why != "rolled back by ana: 5xx\ufffd on checkout" {
			f.Errorf("history: %+v", f.History().Revisions)
		}
	})
}

func TestAHeldRollbackOutlastsEdits(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		g.deploy(version("v2"))
		g.a.must(g.b.Rollback(g.Context(), admin, "", true))
		g.edit(version("v3"))
		g.a.must(g.c.Rollback(g.Context(), admin, "", false))
		g.edit(version("v4"))
		g.expect(api.RolledBack, labels{"v1": 6})
		g.a.must(g.a.ClearRollback(g.Context(), admin, false))
		time.Sleep(moment)
		g.expect(api.Complete, labels{"v4": 6})
	})
}

func TestClearingARollbackOntoAHaltedRevisionTakesForce(t *testing.T) {
	inBubble(t, "1", func(f *rig) {
		f.connect("p", "q")
		f.edit(version("bad"))
		f.must(f.Rollback(f.Context(), admin, "", false))
		f.refuses(f.ClearRollback(f.Context(), admin, false), "which was halted (canary")
		f.expect(api.RolledBack, labels{"v1": 2})
		f.must(f.ClearRollback(f.Context(), admin, true))
		time.Sleep(moment)
		f.expect(api.Halted, labels{"v1": 2})
	})
}

func TestClearingARollbackWhileItsFixIsHeldTakesForce(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		f.connect("p")
		f.edit(version("v2"))
		f.must(f.Rollback(f.Context(), admin, "", true))
		time.Sleep(moment)
		f.gate.Inlet("files").Submit(source.Batch{Changed: []source.Document{{Name: "main.yaml", Data: []byte("resources: [{")}}})
		f.refuses(f.ClearRollback(f.Context(), admin, false), "an edit of main.yaml is held")
		f.expect(api.RolledBack, labels{"v1": 1})
		f.edit(version("v3"))
		f.must(f.ClearRollback(f.Context(), admin, false))
		time.Sleep(moment)
		f.expect(api.Complete, labels{"v3": 1})
	})
}

func TestAWaveThatSelectsNobodyIsLogged(t *testing.T) {
	inBubble(t, "cluster=stagng,100%", func(f *rig) {
		f.connect("p")
		f.edit(version("v2"))
		time.Sleep(2 * testPause)
		if e := f.logged("skip"); len(e) != 1 || !strings.Contains(e[0].Message, "cluster=stagng") {
			f.Errorf("the log has %+v", e)
		}
	})
}

func TestOnlyEndpointsInUseKeepADrainFromBeingMade(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		discover := func(name string, hosts ...string) {
			var text []string
			for _, host := range hosts {
				text = append(text, host+":80")
			}
			file, problems := (&check.Reader{}).Read("found", []byte(conf.File(conf.Assignment(name, text...))))
			f.must(problems.Err())
			f.gate.Inlet("files").SubmitLive(func() source.LiveBatch {
				return source.LiveBatch{Set: []source.Live{{Resource: file.Groups[0].Resources[0]}}}
			})
		}
		discover("retired", "10.0.0.1")
		discover("main", "10.0.0.1", "10.0.0.2")
		f.connect("p") // which asks for main
		f.must(f.DrainEndpoints(f.Context(), admin, revision.Drain{Host: "10.0.0.1"}, 0))
		f.refuses(f.DrainEndpoints(f.Context(), admin, revision.Drain{Host: "10.0.0.2"}, 0), "no usable endpoint in main")
	})
}

func TestAFreezeStopsRevisionsButNotEndpointsOrARollback(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		g.deploy(version("v2"))
		g.a.must(g.b.Freeze(g.Context(), admin))
		g.edit(version("v3") + assignment(81))
		g.expect(api.Frozen, labels{"v2": 6})
		g.c.each(func(id string, p *proxy) {
			if p.port != 81 {
				g.Errorf("%s has port %d", id, p.port)
			}
		})
		g.a.must(g.c.Rollback(g.Context(), admin, "", false))
		g.edit(version("v4"))
		g.expect(api.Frozen, labels{"v1": 6})
		g.a.must(g.a.Unfreeze(g.Context(), admin))
		time.Sleep(moment)
		g.expect(api.Complete, labels{"v4": 6})
	})
}

func TestAMarkedRevisionIsNotServedAgain(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		f.connect("p")
		f.edit(version("v2"))
		marked := f.State().Latest
		f.refuses(f.MarkBad(f.Context(), admin, marked, true), "roll back first")
		f.edit(version("v3"))
		f.must(f.MarkBad(f.Context(), admin, marked[:6], true))
		f.refuses(f.Rollback(f.Context(), admin, marked, false), "marked bad by ana")
		if target, _ := f.RollbackTarget(""); target != f.History().Revisions[2].Name {
			f.Errorf("a rollback would go to %s", target)
		}
		f.edit(version("v2"))
		f.expect(api.Halted, labels{"v3": 1})
		f.must(f.MarkBad(f.Context(), admin, marked, false))
		time.Sleep(moment)
		f.expect(api.Complete, labels{"v2": 1})
	})
}

func TestACommandWhoseAnswerIsLostIsCarriedOutOnce(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		g.deploy(version("v2"))
		g.b.link.Inject(func(c storetest.Call) storetest.Fault {
			return storetest.Fault{LoseReply: c.Key == decisionKey && c.Writes()}
		})
		g.a.must(g.b.Rollback(g.Context(), admin, "", false))
		g.a.must(g.a.ClearRollback(g.Context(), admin, false))
		g.b.link.Inject(nil)
		time.Sleep(heartbeat + moment)
		if g.expect(api.Complete, labels{"v2": 6}); len(g.b.logged("rollback"))+len(g.b.logged("command")) != 1 {
			g.Errorf("the log has %+v", g.b.Replica.Log())
		}
	})
}

// errorGate halts when the replicas have counted two errors in all.
type errorGate struct{ errors atomic.Int32 }

func (*errorGate) Name() string { return "errors" }

func (g *errorGate) Report() json.RawMessage { return json.RawMessage{byte('0' + g.errors.Load())} }

func (*errorGate) Judge(s wave.Situation) wave.Verdict {
	total := 0
	for _, report := range s.Reports {
		total += int(report[0] - '0')
	}
	if total >= 2 && s.Wave > 0 {
		return wave.Verdict{Answer: wave.Halt, Reason: "too many errors"}
	}
	return wave.Verdict{Answer: wave.Pass}
}

func TestAGateJudgesAllReplicasTotalsUntilItIsOverridden(t *testing.T) {
	inTrio(t, "1", func(g *trio) {
		gates := []*errorGate{{}, {}, {}}
		for i, f := range g.all {
			f.opts.Gates = []wave.Gate{gates[i]}
			g.replace(f)
		}
		time.Sleep(leaseTTL)
		g.edit(version("v2"))
		gates[1].errors.Store(1)
		time.Sleep(testPause + 2*moment)
		g.expect(api.Progressing, labels{"v2": 6})
		gates[2].errors.Store(1)
		time.Sleep(2 * rolloutBeat)
		g.expect(api.Halted, labels{"v1": 6})

		g.a.must(g.c.Promote(g.Context(), admin))
		time.Sleep(moment)
		if v := g.b.State().Verdicts; !slices.ContainsFunc(v, func(v api.Verdict) bool { return v.Inconclusive && v.Reason == "overridden: too many errors" }) {
			g.Errorf("verdicts: %+v", v)
		}
		time.Sleep(3 * testPause)
		g.expect(api.Complete, labels{"v2": 6})
		if e := g.a.logged("promote"); len(e) != 1 || e[0].Who != "ana" || !strings.Contains(e[0].Message, "overriding the gate errors") {
			g.Errorf("the log has %+v", e)
		}
	})
}

func TestWavesCanSelectTheirCanariesAndWaitForAPerson(t *testing.T) {
	inTrio(t, "id=b*,promote,1@id=c*", func(g *trio) {
		g.edit(version("v2"))
		time.Sleep(10 * testPause)
		g.b.expect(api.Progressing, labels{"v2": 2})
		if g.expect(api.Progressing, labels{"v1": 4, "v2": 2}); g.c.State().Message != "waiting for pilot rollout promote" {
			g.Errorf("it is %s", g.c.State().Message)
		}
		g.a.must(g.c.Promote(g.Context(), admin))
		time.Sleep(moment)
		g.c.expect(api.Progressing, labels{"v1": 1, "v2": 1})
		time.Sleep(3 * testPause)
		g.expect(api.Complete, labels{"v2": 6})

		g.edit(version("bad"))
		g.a.refuses(g.a.Promote(g.Context(), admin), "pilot rollout resume")
	})
}

func TestOfTwoPromotesOfOneWaveOnlyTheFirstCounts(t *testing.T) {
	inTrio(t, "1,promote,2,promote,3", func(g *trio) {
		g.edit(version("v2"))
		time.Sleep(3 * testPause)
		errPassed, sawWave1 := errors.New("the wave has passed"), admin
		sawWave1.Check = func(s api.Rollout) error {
			if s.Wave != 1 {
				return errPassed
			}
			return nil
		}
		g.a.must(g.b.Promote(g.Context(), sawWave1))
		time.Sleep(3 * testPause)
		if err := g.c.Promote(g.Context(), sawWave1); !errors.Is(err, errPassed) {
			g.Errorf("the second promote gives %v", err)
		}
		time.Sleep(3 * testPause)
		g.expect(api.Progressing, labels{"v1": 4, "v2": 2})
	})
}

func TestACanaryIsJudgedOnlyByTheRevisionsOwnContent(t *testing.T) {
	inBubble(t, "1", func(f *rig) {
		standing := "---\n" + cluster("other", "bad") + "\n"
		f.edit(version("v1") + standing)
		f.connect("p")
		f.each(func(_ string, p *proxy) { p.badPort = 666 })
		f.edit(version("v2") + standing)
		f.edit(version("v2") + standing + assignment(666))
		time.Sleep(testPause)
		f.expect(api.Complete, labels{"v2": 1})

		// An assignment that changes with its cluster is the revision's own.
		f.edit(withEndpoints("v3", 80))
		time.Sleep(testPause + moment)
		f.edit(withEndpoints("v4", 666))
		f.expect(api.Halted, labels{"v3": 1})
	})
}
