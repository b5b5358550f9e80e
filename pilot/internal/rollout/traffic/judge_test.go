package traffic

import (
	"fmt"
	"maps"
	"math"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/pilot/internal/config/bootstrap"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// A scene is a fleet on two replicas whose traffic a test dictates.
type scene struct {
	*stage
	replicas []*Monitor
	proxies  []*reporter
	second   float64
}

type traffic func(proxy int) sample

func newScene(t *testing.T, proxies int, usual traffic, edit ...func(*Options)) *scene {
	s := &scene{stage: newStage(t)}
	s.replicas = []*Monitor{s.newMonitor(edit...), s.newMonitor(edit...)}
	for i := range proxies {
		s.proxies = append(s.proxies, joinProxy(s.replicas[(i+1)%2], proxyName(i)))
	}
	for range 20 {
		s.tick(usual)
	}
	return s
}

func (s *scene) tick(now traffic) {
	for i, r := range s.proxies {
		s.replicas[(i+1)%2].record(r, at(s.second+0.5), now(i))
	}
	s.second++
}

// wave returns the first verdict that is not to wait, or the last one after two minutes.
func (s *scene) wave(now traffic, canaries ...string) (verdict wave.Verdict, took time.Duration) {
	began := at(s.second)
	s.begin(began, canaries...)
	for range 120 {
		s.tick(now)
		if verdict = s.judge(at(s.second), 10*time.Second, s.replicas...); verdict.Answer != wave.Wait {
			break
		}
	}
	return verdict, at(s.second).Sub(began)
}

func ok(n float64) counts { return taking(n, 20) }

func taking(n, milliseconds float64) counts {
	return counts{requests: n, timed: n, logLatency: n * math.Log(milliseconds+latencyFloor)}
}

func failing(n, failed float64) counts {
	c := ok(n)
	c[serverErrors] = failed
	return c
}

func everyone(c counts) traffic {
	return func(int) sample { return served(map[string]counts{"payments": c}) }
}

// first gives edge-1 other counts than the rest.
func first(own, rest counts) traffic {
	return func(proxy int) sample {
		if proxy == 0 {
			return everyone(own)(proxy)
		}
		return everyone(rest)(proxy)
	}
}

func TestWhatHaltsAWave(t *testing.T) {
	tcp := func(failed float64) counts { return counts{connections: 50, failedConnections: failed} }
	for _, test := range []struct {
		proxies    int
		usual, now traffic
		want       string
	}{
		{4, everyone(ok(100)), first(failing(100, 41), ok(100)),
			"edge-1: 5xx on cluster payments 41% of 400, against 0% of 1,200 on the others; the edit changed route web at edge.yaml:3"},
		{1, everyone(ok(100)), everyone(failing(100, 100)), "edge-1: 5xx on cluster payments 100% of 400, against 0% of 1,715 just before"},
		{4, everyone(ok(100)), first(counts{requests: 100, clientErrors: 100}, ok(100)), "4xx on cluster payments 100%"},
		{4, everyone(ok(100)), first(taking(100, 200), ok(100)), "latency on cluster payments 200 ms in 400, against 20 ms in 1,200"},
		{4, everyone(ok(100)), first(counts{}, ok(100)), "request rate on cluster payments 0 of the usual 400"},
		{4, everyone(tcp(0)), first(tcp(50), tcp(0)), "failed connections on cluster payments 100% of 200"},
		{4, everyone(ok(100)), func(proxy int) sample {
			s := everyone(ok(100))(proxy)
			s.unknownFields = 1
			return s
		}, "edge-1: it dropped fields"},
	} {
		verdict, took := newScene(t, test.proxies, test.usual).wave(test.now, "edge-1")
		if verdict.Answer != wave.Halt || took > 6*time.Second || !strings.Contains(verdict.Reason, test.want) {
			t.Errorf("after %v: %s: %s\nwant a halt with: %s", took, verdict.Answer, verdict.Reason, test.want)
		}
	}
}

func TestWhatDoesNotHaltAWave(t *testing.T) {
	mixed := func(outage float64) traffic {
		return func(proxy int) sample {
			db := 5.0
			if proxy == 0 {
				db = 95
			}
			return served(map[string]counts{"db": failing(db, db*outage), "web": ok(100 - db)})
		}
	}
	ticks := 0
	for name, test := range map[string]struct{ usual, now traffic }{
		"an outage for everyone":               {everyone(ok(100)), everyone(failing(100, 100))},
		"an outage that the canary feels most": {mixed(0), mixed(1)},
		"a canary that was always worse":       {first(failing(100, 30), ok(100)), first(failing(100, 30), ok(100))},
		"a canary that was always slower":      {first(taking(100, 500), ok(100)), first(taking(100, 500), ok(100))},
		"a canary with a tenth of the load":    {first(ok(30), ok(300)), first(ok(30), ok(300))},
		"a lull for everyone":                  {everyone(ok(1000)), everyone(ok(50))},
		"a burst of three seconds": {everyone(ok(100)), func(proxy int) sample {
			if ticks++; ticks <= 4*4 { // the first report of a wave does not count
				return first(failing(100, 100), ok(100))(proxy)
			}
			return everyone(ok(100))(proxy)
		}},
	} {
		if verdict, _ := newScene(t, 4, test.usual).wave(test.now, "edge-1"); verdict.Answer != wave.Pass || verdict.Inconclusive {
			t.Errorf("%s: %s: %s", name, verdict.Answer, verdict.Reason)
		}
	}
}

func TestTrafficThatAnEditMovesIsNoCollapse(t *testing.T) {
	s := newScene(t, 4, everyone(ok(100)))
	s.candidate = compile(t, conf.Listener("web", "127.0.0.1:80", conf.HTTP(conf.RDS("web"))), conf.Route("web", conf.To("payments-v2")))
	verdict, _ := s.wave(func(proxy int) sample {
		if proxy == 0 {
			return served(map[string]counts{"payments-v2": ok(100)})
		}
		return everyone(ok(100))(proxy)
	}, "edge-1")
	if verdict.Answer != wave.Pass {
		t.Errorf("%s: %s", verdict.Answer, verdict.Reason)
	}
}

func TestTheLastWaveWaitsOutTroubleThatEarlierCanariesShare(t *testing.T) {
	last := func(now traffic) (wave.Verdict, time.Duration) {
		s := newScene(t, 3, everyone(ok(100)))
		s.wave(everyone(ok(100)), "edge-2")
		return s.wave(now, "edge-1", "edge-3")
	}
	if verdict, took := last(first(failing(100, 100), ok(100))); verdict.Answer != wave.Halt || took > 6*time.Second {
		t.Errorf("with harm to a new canary, after %v: %+v", took, verdict.Reason)
	}
	if verdict, took := last(everyone(failing(100, 100))); verdict.Answer != wave.Halt || took < lasting || !strings.Contains(verdict.Reason, "just before") {
		t.Errorf("with lasting harm to all, after %v: %+v", took, verdict.Reason)
	}
	ticks := 0
	verdict, took := last(func(proxy int) sample {
		if ticks++; ticks < 3*20 {
			return everyone(failing(100, 100))(proxy)
		}
		return everyone(ok(100))(proxy)
	})
	if verdict.Answer != wave.Pass || took < 20*time.Second {
		t.Errorf("with an outage of 20 s, after %v: %+v", took, verdict.Reason)
	}
}

func TestOthersThatSeldomUseAServiceStillTellAnOutageFromHarm(t *testing.T) {
	for name, c := range map[string]struct {
		rest, theirs counts
		want         wave.Answer
	}{
		"everything is down":          {failing(10, 10), failing(1, 1), wave.Pass},
		"the service is down":         {ok(10), failing(1, 1), wave.Pass},
		"the edit breaks the service": {ok(10), ok(1), wave.Halt},
	} {
		var s *scene
		fleet := func(rest, theirs, own counts) traffic {
			return func(proxy int) sample {
				clusters := map[string]counts{"rest": rest}
				if proxy == 0 {
					clusters["payments"] = own
				} else if s == nil || int(s.second)%9 == 8 {
					clusters["payments"] = theirs
				}
				return served(clusters)
			}
		}
		s = newScene(t, 2, fleet(ok(10), ok(1), ok(8)))
		s.second = 27 // so that the others' next request is eight seconds into the wave
		if verdict, took := s.wave(fleet(c.rest, c.theirs, failing(8, 8)), "edge-1"); verdict.Answer != c.want {
			t.Errorf("when %s, after %v: %s: %s", name, took, verdict.Answer, verdict.Reason)
		}
	}
}

func TestASlowdownOfEverythingIsNoHarmWhereOnlyCanariesHaveTraffic(t *testing.T) {
	fleet := func(milliseconds float64) traffic {
		return func(proxy int) sample {
			clusters := map[string]counts{"rest": taking(50, milliseconds)}
			if proxy == 0 {
				clusters["payments"] = taking(50, milliseconds)
			}
			return served(clusters)
		}
	}
	if verdict, _ := newScene(t, 2, fleet(20)).wave(fleet(500), "edge-1"); verdict.Answer != wave.Pass {
		t.Errorf("%s: %s", verdict.Answer, verdict.Reason)
	}
}

func TestTheLastWaveWaitsOutTroubleWhereEarlierCanariesHaveNoTraffic(t *testing.T) {
	var s *scene
	fleet := func(troubleUntil float64) traffic {
		return func(proxy int) sample {
			clusters := map[string]counts{"rest": ok(1000)}
			if proxy == 0 && s != nil && s.second < troubleUntil {
				clusters["payments"] = failing(2, 2)
			} else if proxy == 0 {
				clusters["payments"] = ok(2)
			}
			return served(clusters)
		}
	}
	for length, want := range map[float64]wave.Answer{15: wave.Pass, 200: wave.Halt} {
		s = nil
		s = newScene(t, 2, fleet(0))
		s.wave(fleet(0), "edge-2")
		if verdict, took := s.wave(fleet(s.second+length), "edge-1"); verdict.Answer != want {
			t.Errorf("with trouble for %v s, after %v: %s: %s", length, took, verdict.Answer, verdict.Reason)
		}
	}
}

func TestAProxyThatSaysItWillReportIsWaitedFor(t *testing.T) {
	s := newScene(t, 0, nil)
	s.replicas[1].expect(&corev3.Node{Id: "edge-1", ClientFeatures: []string{bootstrap.ReportsFeature}}, "", true)
	s.watch = rollout.Watch{Stable: s.stable, Candidate: s.candidate, Began: at(s.second)}
	if verdict := s.judge(at(s.second), 0, s.replicas...); verdict.Answer != wave.Wait {
		t.Errorf("before its first report: %+v", verdict)
	}
	if verdict, _ := s.wave(nil, "edge-1"); !verdict.Inconclusive || !strings.Contains(verdict.Reason, "no canary reports any") {
		t.Errorf("when it never reports: %+v", verdict)
	}
}

func TestTooLittleTrafficIsNeverAPass(t *testing.T) {
	for wait, want := range map[bool]wave.Answer{false: wave.Pass, true: wave.Wait} {
		s := newScene(t, 4, everyone(ok(1)), func(o *Options) { o.WaitOnLowTraffic = wait })
		if verdict, _ := s.wave(everyone(ok(1)), "edge-1"); verdict.Answer != want || !verdict.Inconclusive || !strings.HasPrefix(verdict.Reason, "too little traffic") {
			t.Errorf("waiting %v: %+v", wait, verdict)
		}
	}
	s := newScene(t, 0, nil, func(o *Options) { o.WaitOnLowTraffic = true })
	if verdict, took := s.wave(nil, "edge-1"); verdict.Answer != wave.Pass || verdict.Reason != "" || took > time.Second {
		t.Errorf("a fleet that reports nothing, after %v: %+v", took, verdict)
	}
}

func TestAWaveWaitsForReportsThatAreLateButNotForEver(t *testing.T) {
	s := newScene(t, 3, everyone(ok(100)))
	began := s.second
	s.begin(at(began), "edge-1")
	for range 4 {
		s.tick(everyone(ok(100)))
	}
	if verdict := s.judge(at(began+10), time.Second, s.replicas...); verdict.Answer != wave.Wait || !strings.Contains(verdict.Reason, "late") {
		t.Errorf("6 s after the last report: %s: %s", verdict.Answer, verdict.Reason)
	}
	if verdict := s.judge(at(began+60), time.Second, s.replicas...); verdict.Answer != wave.Pass {
		t.Errorf("a minute later: %s: %s", verdict.Answer, verdict.Reason)
	}
}

func TestReportsStaySmallAndStillShowOneBrokenCluster(t *testing.T) {
	clusters := map[string]counts{}
	for i := range 300 {
		clusters[fmt.Sprint("service-", i)] = ok(3)
	}
	healthy := served(clusters)
	broken := maps.Clone(clusters)
	broken["service-99"] = failing(3, 3)

	s := newScene(t, 2000, func(int) sample { return sample{seconds: 1} })
	s.begin(at(s.second), "edge-1")
	var verdict wave.Verdict
	for range maxIntervals {
		s.tick(func(proxy int) sample {
			if proxy == 0 {
				return served(broken)
			}
			return healthy
		})
	}
	if verdict = s.judge(at(s.second), time.Minute, s.replicas...); verdict.Answer != wave.Halt || !strings.Contains(verdict.Reason, "service-99") {
		t.Errorf("%s: %s", verdict.Answer, verdict.Reason)
	}
	asked := 0
	for _, r := range s.proxies {
		if r.asked {
			asked++
		}
	}
	if size := len(s.replicas[1].reportAt(at(s.second))); size > 60<<10 || asked != 1+2*rolloutSample {
		t.Errorf("a report has %d bytes, and %d proxies are asked", size, asked)
	}
}

func TestAListenerIsComparedWithTheOthersHoweverManyClustersAreInTrouble(t *testing.T) {
	services := func(each counts) sample {
		clusters := map[string]counts{}
		for i := range 2 * maxScopes {
			clusters[fmt.Sprint("service-", i)] = each
		}
		s := served(clusters)
		s.scopes[webListener] = ok(240)
		return s
	}
	for name, others := range map[string]counts{"none": ok(3), "all are slow": taking(3, 200)} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, 3, func(int) sample { return services(ok(3)) })
			verdict, _ := s.wave(func(proxy int) sample {
				if proxy > 0 {
					return services(others)
				}
				return sample{seconds: 1, scopes: map[scope]counts{wholeProxy: failing(240, 240), webListener: failing(240, 240)}}
			}, "edge-1")
			if !strings.Contains(verdict.Reason, "5xx on listener web 100%") || !strings.Contains(verdict.Reason, "on the others") {
				t.Errorf("%s: %s", verdict.Answer, verdict.Reason)
			}
		})
	}
}

func TestAHaltNamesTheListenerOnWhichTheOthersMakeNoHandshakes(t *testing.T) {
	connecting := func(web counts) sample {
		all := counts{connections: 20}
		all.add(web)
		return sample{seconds: 1, scopes: map[scope]counts{wholeProxy: all, webListener: web, "listener tcp": {connections: 20}}}
	}
	s := newScene(t, 3, func(int) sample { return connecting(counts{connections: 1}) })
	verdict, _ := s.wave(func(proxy int) sample {
		if proxy == 0 {
			return connecting(counts{connections: 100, failedHandshakes: 100})
		}
		return connecting(counts{})
	}, proxyName(0))
	if verdict.Answer != wave.Halt || !strings.Contains(verdict.Reason, "failed handshakes on listener web 100%") {
		t.Errorf("got %v: %s", verdict.Answer, verdict.Reason)
	}
}
