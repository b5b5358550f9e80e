package revision

import (
	"testing"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

func TestImplies(t *testing.T) {
	in := func(patterns ...string) *Selector { return NewSelector(config.Match{Cluster: patterns}) }
	track := func(value string) *Selector {
		return NewSelector(config.Match{Cluster: []string{"edge"}, Metadata: map[string][]string{"track": {value}}})
	}
	for _, tc := range []struct {
		narrow, wide *Selector
		want         bool
	}{
		{in("edge"), in(), true},
		{in(), in("edge"), false},
		{in("edge"), in("edge", "mesh"), true},
		{in("edge", "mesh"), in("edge"), false},
		{in("eu-west-*"), in("eu-*"), true},
		{in("eu-*"), in("eu-west-*"), false},
		{track("stable"), in("edge"), true},
		{in("edge"), track("stable"), false},
		{track("canary"), track("stable"), false},
	} {
		if got := tc.narrow.Implies(tc.wide); got != tc.want {
			t.Errorf("%q implies %q: %v", tc.narrow.ID, tc.wide.ID, got)
		}
	}
}
