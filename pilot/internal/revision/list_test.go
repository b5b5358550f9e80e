package revision

import (
	"fmt"
	"slices"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

func TestASearchMissesNoSelectorThatConcernsIt(t *testing.T) {
	var all List[*Selector]
	patterns := [][]string{nil, {"a"}, {"b"}, {"a", "a"}, {"a", "b"}, {"a*"}}
	for _, id := range patterns {
		for _, identity := range patterns {
			for _, cluster := range patterns {
				all = all.With(NewSelector(config.Match{ID: id, Identity: identity, Cluster: cluster}))
			}
		}
	}
	byID, byCluster := NewSelector(config.Match{ID: []string{"a"}}), NewSelector(config.Match{Cluster: []string{"b"}})
	all = all.With(byID.and(byCluster)).With(byCluster.and(byID))
	client := Client{Node: &corev3.Node{Id: "a", Cluster: "b"}, Identity: "ab"}
	for _, s := range all {
		wider, near := all.Wider(s), all.Near(s)
		for _, other := range all {
			if s.Implies(other) && !slices.Contains(wider, other) || !s.Excludes(other) && !slices.Contains(near, other) {
				t.Fatalf("a search for %q misses %q", s.ID, other.ID)
			}
		}
		if s.Selects(client) && !slices.Contains(all.search(client.pins(), false), s) {
			t.Fatalf("a search for the client misses %q", s.ID)
		}
	}
}

func TestASearchLeavesOutTheSelectorsOfOtherNodes(t *testing.T) {
	base := &Selector{}
	all := List[*Selector]{base}
	for i := range 1000 {
		all = all.With(NewSelector(config.Match{ID: []string{fmt.Sprint(i)}, Cluster: []string{"edge"}}))
	}
	own := all[500]
	if want := (List[*Selector]{base, own}); !slices.Equal(all.Near(own), want) || !slices.Equal(all.Wider(own), want) {
		t.Errorf("the searches find %d and %d selectors, want 2", len(all.Near(own)), len(all.Wider(own)))
	}
	if rest := all.Without(own); !slices.Equal(rest.Near(own), List[*Selector]{base}) {
		t.Error("a selector that was removed is still found")
	}
}
