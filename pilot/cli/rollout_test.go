package cli

import (
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

func TestAWaveShowsCanariesBesideTheRestAndNoFalsePass(t *testing.T) {
	var text strings.Builder
	screen{Writer: &text}.wave(api.Rollout{Canaries: []string{"edge-1"}, Reached: 3, Verdicts: []api.Verdict{
		{Gate: "check", Answer: "wait", Reason: "100% down", Details: []byte(`"no table"`)},
		{
			Gate: "traffic", Answer: "pass", Inconclusive: true, Reason: "too little traffic",
			Details: []byte(`{"rows": [{"scope": "cluster pay", "signal": "5xx", "canaries": "0% of 2", "others": "1% of 9"}]}`),
		},
	}})
	const want = `Canaries  edge-1 and 2 more

GATE     VERDICT       WHY
check    wait          100% down
traffic  inconclusive  too little traffic

SCOPE        SIGNAL  CANARIES  OTHERS
cluster pay  5xx     0% of 2   1% of 9
`
	if text.String() != want {
		t.Errorf("got:\n%s\nwant:\n%s", &text, want)
	}
}
