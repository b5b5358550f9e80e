package traffic

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// A world is ten unlike proxies on two replicas, in front of five services.
//
//   - Proxies have 10 to 100 requests a second, each with its own mix of services, and all swing
//     together by up to 30%.
//   - A service has 0.05% to 1% of 5xx and 0.5% to 10% of 4xx, and each proxy sees from half to twice that.
//   - Every two minutes on average, a service fails 5% to 100% of its requests for everyone, and is
//     slow, for five seconds on average.
//   - Every five minutes on average, one proxy alone fails 5% to 50% of all its requests, for one
//     second on average.
//
// Proxies report at different instants, and see a shared burst only when it covers their reports.
type world struct {
	*rand.Rand
	stage    *stage
	replicas []*Monitor
	proxies  []*simulatedProxy
	services []simulatedService
	second   int
	swing    float64
}

type simulatedService struct {
	serverErrors, clientErrors, latency float64
	bursts                              []burst
}

type simulatedProxy struct {
	*reporter
	replica *Monitor
	phase   float64   // of its reports within a second
	rates   []float64 // by service
	luck    float64
	bursts  []burst

	harm      float64 // the share of requests that its revision fails
	harmSince float64
	harmed    float64 // requests since then
}

type burst struct{ from, to, share float64 }

// during returns the share of the requests of one second that bursts fail.
func during(bursts []burst, from float64) (share float64) {
	for _, b := range bursts {
		share += b.share * max(0, min(b.to, from+1)-max(b.from, from))
	}
	return min(1, share)
}

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func at(second float64) time.Time { return epoch.Add(time.Duration(second * float64(time.Second))) }

func newWorld(s *stage, seed uint64) *world {
	s.end()
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), stage: s, replicas: []*Monitor{s.newMonitor(), s.newMonitor()}}
	w.swing = w.Float64() * 2 * math.Pi
	for range 5 {
		w.services = append(w.services, simulatedService{w.between(0.0005, 0.01), w.between(0.005, 0.1), w.between(2, 200), w.bursts(120, 5, 1)})
	}
	for i := range 10 {
		p := &simulatedProxy{replica: w.replicas[i%2], phase: w.Float64(), luck: w.between(0.5, 2), bursts: w.bursts(300, 1, 0.5)}
		p.reporter = joinProxy(p.replica, proxyName(i))
		total, sum := w.between(10, 100), 0.0
		for j := range w.services {
			p.rates = append(p.rates, w.ExpFloat64())
			sum += p.rates[j]
		}
		for j := range p.rates {
			p.rates[j] *= total / sum
		}
		w.proxies = append(w.proxies, p)
	}
	for range 60 {
		w.tick()
	}
	return w
}

// between draws evenly on a logarithmic scale.
func (w *world) between(low, high float64) float64 { return low * math.Pow(high/low, w.Float64()) }

func (w *world) bursts(every, length, worst float64) (bursts []burst) {
	for from := w.ExpFloat64() * every; from < 1000; from += w.ExpFloat64() * every {
		bursts = append(bursts, burst{from, from + w.ExpFloat64()*length, w.between(0.05, worst)})
	}
	return bursts
}

// tick lets a second pass, in which each proxy reports once.
func (w *world) tick() {
	for _, p := range w.proxies {
		end := float64(w.second) + p.phase
		load := 1 + 0.3*math.Sin(w.swing+end/20)
		harmedPart := min(1, max(0, end-p.harmSince))
		clusters := map[string]counts{}
		for i, service := range w.services {
			shared := during(service.bursts, end-1)
			failing := service.serverErrors*p.luck + shared + during(p.bursts, end-1) + p.harm*harmedPart
			var c counts
			for arrival := w.ExpFloat64(); arrival < p.rates[i]*load; arrival += w.ExpFloat64() {
				c[requests]++
				if draw := w.Float64(); draw < failing {
					c[serverErrors]++
				} else if draw < failing+service.clientErrors*p.luck {
					c[clientErrors]++
				}
			}
			c[timed] = c[requests]
			c[logLatency] = c[requests] * math.Log(service.latency*(1+5*shared)*math.Exp(0.2*w.NormFloat64())+latencyFloor)
			clusters[fmt.Sprint("service-", i)] = c
			p.harmed += c[requests] * harmedPart
		}
		p.replica.record(p.reporter, at(end), served(clusters))
	}
	w.second++
}

// watch runs a wave that adds some proxies, until it halts or passes.
func (w *world) watch(from, to int, harm float64, pause time.Duration, giveUp func() bool) wave.Verdict {
	var ids []string
	for _, p := range w.proxies[from:to] {
		ids, p.harm, p.harmSince, p.harmed = append(ids, p.node.GetId()), harm, float64(w.second), 0
	}
	w.stage.begin(at(float64(w.second)), ids...)
	for {
		w.tick()
		if verdict := w.stage.judge(at(float64(w.second)), pause, w.replicas...); verdict.Answer != wave.Wait || giveUp() {
			return verdict
		}
	}
}

// rollouts is how many each simulation runs. "make canary-simulation" sets 1,000.
func rollouts(t *testing.T) int {
	text := os.Getenv("SIMULATED_ROLLOUTS")
	if text == "" {
		return 30
	}
	n, err := strconv.Atoi(text)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// A quick run has too few rollouts to show a rate, so it allows one more than the target does.
func allowed(n int, share float64) int {
	if n < 1000 {
		return int(math.Ceil(float64(n)*share)) + 1
	}
	return int(float64(n) * share)
}

func TestSimulatedGoodRolloutsRarelyHalt(t *testing.T) {
	t.Parallel()
	s, n := newStage(t), rollouts(t)
	halts := make([]int, 3)
	for seed := range uint64(n) {
		w := newWorld(s, seed)
		for i, size := range [][2]int{{0, 1}, {1, 3}, {3, 10}} {
			if verdict := w.watch(size[0], size[1], 0, 30*time.Second, func() bool { return false }); verdict.Answer == wave.Halt {
				t.Logf("seed %d, wave %d: %s", seed, i+1, verdict.Reason)
				halts[i]++
				break
			}
		}
	}
	total := halts[0] + halts[1] + halts[2]
	t.Logf("%d of %d good rollouts halted; by wave: %v", total, n, halts)
	if total > allowed(n, 0.01) {
		t.Error("want at most 1%")
	}
}

func TestSimulatedRolloutsThatAddFivePointsOfErrorsHalt(t *testing.T) {
	t.Parallel()
	s, n := newStage(t), rollouts(t)
	var costs []float64
	for seed := range uint64(n) {
		w := newWorld(s, 1<<32+seed)
		canary := w.proxies[0]
		verdict := w.watch(0, 1, 0.05, time.Hour, func() bool { return canary.harmed > 1000 })
		if verdict.Answer == wave.Halt && canary.harmed <= 1000 {
			costs = append(costs, canary.harmed)
		} else {
			t.Logf("seed %d: not halted after %d s: %s", seed, w.second-60, verdict.Reason)
		}
	}
	slices.Sort(costs)
	if n-len(costs) > allowed(n, 0.05) {
		t.Error("want at least 95%")
	}
	if len(costs) > 0 {
		t.Logf("%d of %d halted within 1,000 canary requests, half of them within %.0f", len(costs), n, costs[len(costs)/2])
	}
}
