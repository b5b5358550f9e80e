package registry

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// Few names and addresses make for many collisions.
func randomHistories(random *rand.Rand) [][]Update {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	ip := func() string { return pick("10.0.0.1", "10.0.0.2", "10.0.0.3") }
	makers := []func() Update{func() Update { return node("n1", pick("eu", "us"), pick("a", "b")) }}
	for _, name := range []string{"web", "api"} {
		makers = append(makers, func() Update {
			return annotatedService(name, random.Int64N(2), pick("", "shared", "web.shop"),
				pick("ports: [{port: 80}]", "ports: [{port: 80}], trafficDistribution: PreferClose", "ports: [{port: 81}], publishNotReadyAddresses: true"))
		})
	}
	for _, name := range []string{"web-1", "web-2", "api-1"} {
		makers = append(makers, func() Update {
			endpoints := make([]string, random.IntN(4))
			for i := range endpoints {
				endpoints[i] = fmt.Sprintf("{addresses: [%s], targetRef: {kind: Pod, name: %s}, conditions: {%s}, %s}",
					ip(), pick("a", "b", "c"), pick("", "ready: false", "terminating: true"), pick("", "nodeName: n1", "zone: b"))
			}
			return slice(name, "endpoints: ["+strings.Join(endpoints, ",")+"]")
		})
	}
	for _, name := range []string{"a", "b", "c"} {
		makers = append(makers, func() Update { return pod(name, ip(), pick("n1", "n2"), "version: "+pick("v1", "v2")) })
	}

	var histories [][]Update
	for _, cluster := range []string{local, "east"} {
		for _, next := range makers {
			history := make([]Update, 1+random.IntN(3))
			for i := range history {
				if history[i] = in(cluster, next()); random.IntN(6) == 0 {
					history[i] = deleted(history[i])
				}
			}
			histories = append(histories, history)
		}
	}
	return histories
}

// Whatever the order of events, the outputs end as those of a replica that has
// only listed the final objects.
func TestOrderOfEventsDoesNotMatter(t *testing.T) {
	subset := Subset{web, []string{"version"}}
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			histories := randomHistories(random)
			fresh := newConsumer(testOptions())
			fresh.SetSubsets(subset)
			for _, history := range histories {
				fresh.apply(history[len(history)-1])
			}

			var turns []int
			for i, history := range histories {
				for range history {
					turns = append(turns, i)
				}
			}
			for range 5 {
				random.Shuffle(len(turns), func(i, j int) { turns[i], turns[j] = turns[j], turns[i] })
				c, next, subsetAt := newConsumer(testOptions()), make([]int, len(histories)), random.IntN(len(turns))
				for step, i := range turns {
					if step == subsetAt {
						c.SetSubsets(subset)
					}
					c.apply(histories[i][next[i]])
					next[i]++
				}
				expect(t, c.versions(), fresh.versions())
			}

			restored := newConsumer(testOptions())
			restored.SetSubsets(subset)
			if err := restored.Restore(fresh.TakeUnsaved()); err != nil {
				t.Fatal(err)
			}
			restored.apply()
			expect(t, restored.versions(), fresh.versions())

			restored.apply(Removal(local), Removal("east"))
			expect(t, len(restored.outputs), 0)
		})
	}
}
