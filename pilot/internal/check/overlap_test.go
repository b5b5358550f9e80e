package check

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"pgregory.net/rapid"
)

func indexes(n int) (all []int) {
	for i := range n {
		all = append(all, i)
	}
	return all
}

func TestChainsOverlapIfTheyShareAValueInEveryRespect(t *testing.T) {
	words := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d"}), 0, 3)
	chain := rapid.Custom(func(t *rapid.T) *listenerv3.FilterChain {
		return &listenerv3.FilterChain{FilterChainMatch: &listenerv3.FilterChainMatch{
			ServerNames: words.Draw(t, "names"), ApplicationProtocols: words.Draw(t, "protocols"),
			SourcePorts: rapid.SliceOfN(rapid.Uint32Range(1, 3), 0, 2).Draw(t, "ports"),
		}}
	})
	share := func(a, b []string) bool {
		return len(a)+len(b) == 0 || slices.ContainsFunc(a, func(value string) bool { return slices.Contains(b, value) })
	}
	rapid.Check(t, func(t *rapid.T) {
		chains, want := rapid.SliceOfN(chain, 2, 20).Draw(t, "chains"), map[int]int{}
		for i, c := range chains {
			if first := slices.IndexFunc(chains[:i], func(earlier *listenerv3.FilterChain) bool {
				return slices.EqualFunc(criteria(c.GetFilterChainMatch()), criteria(earlier.GetFilterChainMatch()), share)
			}); first >= 0 {
				want[i] = first
			}
		}
		if got, complete := overlaps(chains, indexes(len(chains))); !complete || !maps.Equal(got, want) {
			t.Errorf("got %v (complete: %v), want %v", got, complete, want)
		}
	})
}

func TestTheSearchForOverlapsGivesUpOnlyOnContrivedMatches(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, c := range map[string]struct {
		value    func(chain, respect, i int) int
		complete bool
	}{
		"names of their own": {func(chain, respect, i int) int { return i + max(0, 1-respect)*100*chain }, true},
		"ports of their own": {func(chain, respect, i int) int { return i + respect/2*100*chain }, true},
		"a grid":             {func(chain, respect, i int) int { return i + 100*[]int{chain / 15, 0, chain % 15}[respect] }, true},
		"at random":          {func(int, int, int) int { return random.IntN(100) }, false},
	} {
		chains := make([]*listenerv3.FilterChain, 200)
		for chain := range chains {
			m := new(listenerv3.FilterChainMatch)
			for i := range 50 {
				m.ServerNames = append(m.ServerNames, strconv.Itoa(c.value(chain, 0, i)))
				m.ApplicationProtocols = append(m.ApplicationProtocols, strconv.Itoa(c.value(chain, 1, i)))
				m.SourcePorts = append(m.SourcePorts, uint32(c.value(chain, 2, i)))
			}
			chains[chain] = &listenerv3.FilterChain{FilterChainMatch: m}
		}
		// Chains that defeat the search overlap in so many ways that it still finds some.
		if found, complete := overlaps(chains, indexes(len(chains))); complete != c.complete || len(found) == 0 != c.complete {
			t.Errorf("%s: found %d overlaps, and complete is %v", name, len(found), complete)
		}
	}
}
