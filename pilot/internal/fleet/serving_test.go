package fleet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/store/storetest"
)

func TestOneRefusalMovesNobodyElse(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		f.connect(ids("p", 3)...)
		f.each(func(id string, p *proxy) {
			if id == "p0" {
				p.refuses = "v2"
			}
		})
		f.edit(version("v2"))
		f.expect(api.Complete, labels{"v1": 1, "v2": 2})
		for _, p := range f.Proxies() {
			if refusing := len(p.Refusals(p.Status())) > 0; p.Fallback || refusing != (nodeID(p.Proxy) == "p0") {
				f.Errorf("%s: fallback %t, refusing %t", nodeID(p.Proxy), p.Fallback, refusing)
			}
		}
	})
}

func TestASecondRefusalKeepsTheSuspectsOfTheFirst(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		f.connect("p")
		f.each(func(_ string, p *proxy) { p.refuses, p.says = "v1", "no" }) // and so the way back too
		f.edit(version("bad") + "---\n" + cluster("extra", "x"))
		p := f.Proxies()[0]
		if refusals := p.Refusals(p.Status()); len(refusals) != 1 || len(refusals[0].Suspects) == 0 {
			f.Errorf("refusals: %+v", refusals)
		}
	})
}

func TestANewProxyFallsBackToTheNewestAcceptedRevision(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		f.opts.History = 3
		f.restart(version("v1"))
		f.connect("p")
		f.edit(version("v2"))
		for i := range 10 { // more than the history holds
			f.edit(version(fmt.Sprint("bad", i)))
		}
		f.connect("new")
		f.expect(api.Complete, labels{"v2": 2})

		f.restart(f.content)
		f.connect("newer")
		f.expect(api.Complete, labels{"v2": 1})
		if p := f.Proxies()[0]; !p.Fallback || len(p.Refusals(p.Status())) != 1 || len(f.History().Revisions) != 3 {
			f.Errorf("the fallback does not show, or history has %d revisions", len(f.History().Revisions))
		}
		if chunks, _ := f.disk.Keys(f.Context(), chunkDir); len(chunks) > 6 {
			f.Errorf("three revisions left %d chunks", len(chunks))
		}

		f.edit(version("v3"))
		f.expect(api.Complete, labels{"v3": 1})
		if f.Proxies()[0].Fallback || len(f.InService()) != 1 {
			f.Error("the fallback has not ended")
		}
	})
}

func TestAFallbackOutlastsARestartThoughEachProxyHasAViewOfItsOwn(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		proxies, own := ids("p", 300), ""
		for _, id := range proxies {
			own += strings.Replace(only(id, cluster("own", id)), "name: x", "name: "+id, 1)
		}
		f.edit(version("v2") + own)
		f.connect(proxies...)
		f.edit(version("bad") + own)
		for name, answers := range f.Answers() {
			if len(answers.AcceptedBy)+len(answers.RefusedBy) >= len(proxies) {
				f.Errorf("each save lists every view of revision %s", name)
			}
		}
		f.restart(f.content)
		f.connect("p7")
		f.expect(api.Complete, labels{"v2": 1})
	})
}

func TestARevisionThatNoPeerAcceptedIsNoFallback(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		f.edit(version("bad"))
		f.connect("p")
		f.expect(api.Complete, labels{"": 1})
	})
}

func TestARevisionThatOnlyCanariesHadIsNoFallback(t *testing.T) {
	inBubble(t, "1", func(f *rig) {
		f.connect("p", "q")
		f.edit(version("v2"))
		f.must(f.Abort(f.Context(), admin))
		f.disconnect("p")
		f.disconnect("q")
		f.edit(version("bad")) // with no proxy to refuse it, it becomes stable
		time.Sleep(testGrace + testPause)
		f.connect("new")
		f.expect(api.Complete, labels{"v1": 1})
	})
}

func TestARevisionThatWasRolledBackIsNoFallback(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		f.connect("p")
		f.edit(version("v2"))
		f.must(f.Rollback(f.Context(), admin, "", false))
		time.Sleep(time.Second)
		f.expect(api.RolledBack, labels{"v1": 1})
		f.edit(version("bad"))
		f.connect("new")
		f.expect(api.Complete, labels{"v1": 2})
	})
}

func TestARefusalDoesNotWinBackARevokedSecret(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		const secret = `{"@type": type.googleapis.com/envoy.config.cluster.v3.Cluster, name: s, transport_socket: {name: tls, typed_config: {
  "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext,
  common_tls_context: {tls_certificates: [{pkcs12: {filename: /client.p12}, password: {inline_string: hush}}]}}}}`
		f.edit(version("v1") + only("*", secret))
		f.connect("kept-1")
		f.edit(version("bad") + only("kept-*", secret))
		f.connect("kept-2", "revoked")
		f.expect(api.Complete, labels{"v1": 2, "": 1})
		for _, p := range f.Proxies() {
			if has := p.Content.Snapshot().Len(discovery.Cluster) > 1; has == (nodeID(p.Proxy) == "revoked") {
				f.Errorf("%s has the secret: %t", nodeID(p.Proxy), has)
			}
		}
	})
}

func TestAMatchOnEndpointsDoesNotHideAFallback(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		f.connect("p")
		f.edit(version("bad") + only("*", strings.TrimPrefix(assignment(80), "---\n")))
		f.connect("new")
		f.expect(api.Complete, labels{"v1": 2})
	})
}

func TestAChangedMatchMovesProxiesStraightToTheirNewView(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		f.edit(version("v1") + only("a", cluster("main", "own")))
		f.connect("a", "b")
		f.edit(version("v1") + only("b", cluster("main", "theirs")))
		f.expect(api.Complete, labels{"v1": 1, "theirs": 1})
		f.disconnect("a")
		f.disconnect("b")
		if f.offered("theirs") > 1 || len(f.Views()) != 0 || len(f.Proxies()) != 0 {
			f.Errorf("%d views and %d proxies are left", len(f.Views()), len(f.Proxies()))
		}
	})
}

func TestRollback(t *testing.T) {
	inBubble(t, "1", func(f *rig) {
		f.connect("p", "q")
		f.edit(version("bad")) // never served to all, so not the one to go back to
		f.edit(version("v2"))
		time.Sleep(3 * testPause)
		if err := f.Rollback(f.Context(), admin, f.State().Latest, false); !errors.Is(err, ErrNotNow) {
			f.Errorf("rolling back to the latest: %v", err)
		}
		if err := f.Rollback(f.Context(), admin, "zz", false); !errors.Is(err, ErrUnknownRevision) {
			f.Errorf("rolling back to nothing known: %v", err)
		}
		for range 2 { // as after a command that missed a replica
			f.must(f.Rollback(f.Context(), admin, "", false))
			time.Sleep(moment)
			f.expect(api.RolledBack, labels{"v1": 2})
		}

		f.edit(version("v2") + assignment(80))
		f.restart(f.content)
		f.connect("p", "q")
		f.expect(api.RolledBack, labels{"v1": 2})

		f.edit(version("v3"))
		f.expect(api.Progressing, labels{"v1": 1, "v3": 1})
		f.edit(version("v2")) // what was rolled back from, asked for anew
		f.expect(api.Progressing, labels{"v1": 1, "v2": 1})
	})
}

func TestARollbackReachesACanaryThatHadFallenBack(t *testing.T) {
	inBubble(t, "1", func(f *rig) {
		first := f.State().Latest
		f.connect("p")
		f.edit(version("v2"))
		time.Sleep(testPause)
		f.expect(api.Complete, labels{"v2": 1})
		f.disconnect("p")
		f.edit(version("bad")) // concerns nobody, so it completes
		f.connect("x", "y")
		f.expect(api.Complete, labels{"v2": 2})
		f.edit(version("v3"))
		f.expect(api.Progressing, labels{"v2": 1, "v3": 1})

		f.must(f.Rollback(f.Context(), admin, first, false))
		time.Sleep(moment)
		f.expect(api.RolledBack, labels{"v1": 2})
	})
}

func TestARollbackIsSavedOnceTheDiskTakesIt(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		f.edit(version("v2"))
		f.disk.Inject(storetest.Down)
		if err := f.Rollback(f.Context(), admin, "", false); err == nil {
			f.Fatal("the rollback claims to be saved")
		}
		f.disk.Inject(nil)
		time.Sleep(2 * retryPause)

		f.kill()
		f.start()
		f.connect("p")
		f.expect(api.RolledBack, labels{"v1": 1})
	})
}

func TestAnEditWhileDownEndsARollback(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		f.edit(version("v2"))
		f.must(f.Rollback(f.Context(), admin, "", false))
		f.restart(version("v3"))
		f.connect("p")
		f.expect(api.Complete, labels{"v3": 1})
	})
}

func TestALaterReplicaFollowsASharedRollback(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var (
			mu   sync.Mutex
			kept []byte
		)
		read := func() []byte { mu.Lock(); defer mu.Unlock(); return kept }
		share := func(c *Replica) {
			c.ShareRollback(func(_ context.Context, data, previous []byte, force bool) error {
				mu.Lock()
				defer mu.Unlock()
				if force || bytes.Equal(kept, previous) {
					kept = data
				}
				return nil
			})
			c.FollowRollback(read())
		}
		first, later := newRig(t, ""), newRig(t, "")
		first.prepare, later.prepare = share, share
		first.start()
		first.edit(version("v2"))
		first.must(first.Rollback(t.Context(), admin, "", false))
		first.FollowRollback(read())

		// Its files lag, and it has never seen the revision to go back to.
		later.content = version("v0")
		later.start()
		later.connect("p")
		later.expect(api.Complete, labels{"v0": 1})
		later.edit(version("v2"))
		later.expect(api.RolledBack, labels{"v1": 1})

		first.edit(version("v3"))
		// The edit has yet to reach it, so it must not serve what was rolled back from.
		later.FollowRollback(read())
		time.Sleep(moment)
		later.expect(api.RolledBack, labels{"v1": 1})
		later.edit(version("v3"))
		later.expect(api.Complete, labels{"v3": 1})

		// The rollback does not wake up when its revision is asked for anew.
		later.restart(version("v2"))
		later.connect("p")
		later.expect(api.Complete, labels{"v2": 1})
	})
}

func TestUnreadableHistoryIsNoObstacle(t *testing.T) {
	inBubble(t, "1", func(f *rig) {
		f.edit(version("v2"))
		f.stop()
		chunks, _ := f.disk.Keys(f.Context(), chunkDir)
		for _, chunk := range chunks {
			_, err := f.disk.Put(f.Context(), chunk.Key, []byte("garbage"), chunk.Version)
			f.must(err)
		}
		f.restart(version("v3"))
		f.connect("p")
		f.expect(api.Complete, labels{"v3": 1})
	})
}

// Whatever came before, a good edit ends up with everyone, and nothing leaks.
func TestAnySequenceConverges(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inBubble(t, []string{"", "1,50%"}[seed%2], func(f *rig) {
				random := rand.New(rand.NewPCG(seed, 0))
				for range 60 {
					id, label := fmt.Sprint("p", random.IntN(5)), []string{"v1", "v2", "v3", "bad"}[random.IntN(4)]
					switch random.IntN(12) {
					case 0, 1:
						f.apply(version(label) + assignment(1+random.IntN(2)))
					case 2:
						f.apply(version("v1") + only(id, cluster("main", label)))
					case 3, 4, 5, 6:
						if f.proxies[id] == nil {
							f.open(id)
						} else {
							f.disconnect(id)
						}
					case 7:
						_ = f.Rollback(f.Context(), admin, "", false)
					case 8:
						_ = f.ClearRollback(f.Context(), admin, true)
					case 9:
						_ = []func(context.Context, Caller) error{f.Pause, f.Resume, f.Abort}[random.IntN(3)](f.Context(), admin)
					case 10:
						f.restart(f.content)
					}
					time.Sleep([]time.Duration{0, time.Millisecond, moment, testGrace}[random.IntN(4)])
				}
				f.connect("last")
				f.edit(version("final"))
				_ = f.Resume(f.Context(), admin)
				time.Sleep(4 * testPause)
				f.expect(api.Complete, labels{"final": len(f.proxies)})
				if len(f.Views()) != 1 || len(f.Proxies()) != len(f.proxies) {
					f.Errorf("%d views and %d members for %d proxies", len(f.Views()), len(f.Proxies()), len(f.proxies))
				}
			})
		})
	}
}

func TestEndpointChurnLeavesEditsInThePushLog(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		f.connect("p")
		f.edit(version("bad"))
		for port := range 30 {
			f.edit(version("bad") + assignment(port+1))
		}
		pushes := f.Proxies()[0].Pushes()
		edit := pushes[slices.IndexFunc(pushes, func(p rollout.Push) bool { return !p.Type.Live() })]
		if edit.Outcome != rollout.Refused || edit.Reasons[0] != "config: main.yaml" || pushes[0].Reasons[0] != "endpoints: main.yaml" {
			f.Errorf("pushes: %+v", pushes)
		}
	})
}

func TestAPushAndItsAnswerAllocateNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newRig(t, "")
		f.start()
		f.connect("p")
		sent := discovery.Event{Kind: discovery.Sent, Proxy: f.server.Proxies()[0], Type: discovery.Endpoint, Version: "1"}
		acked := sent
		acked.Kind = discovery.Acked
		if n := testing.AllocsPerRun(100, func() { f.Observe(sent); f.Observe(acked) }); n != 0 {
			t.Errorf("%v allocations", n)
		}
	})
}

func TestAnEnvoyConfigForOneNodeLeavesAnotherOnItsView(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		content := version("v1") + only("a", cluster("main", "own-a"))
		f.edit(content)
		f.connect("a", "b", "c")
		views := func() (all []*discovery.View) {
			for _, p := range f.server.Proxies() {
				if nodeID(p) == "a" {
					all = append(all, p.View())
				}
			}
			return all
		}
		before := views()
		f.edit(content + only("b", cluster("main", "own-b")))
		f.expect(api.Complete, labels{"own-a": 1, "own-b": 1, "v1": 1})
		f.edit(content)
		if f.expect(api.Complete, labels{"own-a": 1, "v1": 2}); !slices.Equal(views(), before) {
			f.Error("a proxy that the edits did not concern was moved")
		}
	})
}
