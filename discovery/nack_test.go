package discovery

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// A proxy refuses whatever has a bad resource in it, and never says which that is.
func TestBisectionFindsTheBadResourcesAndOnlyThose(t *testing.T) {
	bothFramings(t, func(t *testing.T, f framing) {
		for seed := range uint64(100) {
			rng, s := rand.New(rand.NewPCG(seed, 2)), newScenario(t, f)
			typ, n := []Type{Endpoint, Secret, Route}[seed%3], 1+rng.IntN(40)
			var names, before, after, good []string
			for i := range n {
				name, edition := fmt.Sprint("r", i), "bad"
				if rng.IntN(8) > 0 {
					edition, good = "2", append(good, name)
				}
				names = append(names, name)
				before, after = append(before, fmt.Sprintf("%s/%s", typ, name)), append(after, fmt.Sprintf("%s/%s@%s", typ, name, edition))
			}
			if rng.IntN(2) == 0 { // a running proxy, or else one that starts
				s.edit(before)
				s.settle()
			}
			s.edit(after)
			s.peer.watch(typ, names...)

			// Each halving takes a response that goes back, and one for each half.
			bad := n - len(good)
			for budget := 1 + bad*(1+3*bits.Len(uint(n))); len(s.updates) > 0; budget-- {
				if budget == 0 {
					t.Fatalf("seed %d: too many responses for %d bad of %d", seed, bad, n)
				}
				u := s.updates[0]
				if s.updates = s.updates[1:]; slices.ContainsFunc(u.resources, isBad) {
					s.peer.reply(u, "invalid")
				} else {
					s.peer.ack(u)
				}
				s.wait(time.Second)
			}
			for _, name := range names {
				if held := s.machine.watches[typ].acked.get(name).Equal(s.view.Get(Key{typ, name})); held != slices.Contains(good, name) {
					t.Errorf("seed %d: the proxy holds %s: %t", seed, name, held)
				}
			}
			if status := s.status(); status.Refusing() != (bad > 0) || status.Synced() != (bad == 0) {
				t.Errorf("seed %d: with %d bad, the status is %s", seed, bad, showStatus(status))
			}
		}
	})
}
