package metrics

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// gateLabels are the kinds of wave gate. Outside checks are numbered, as in
// "check 2", and share one label.
var gateLabels = []string{"acknowledged", "connected", "replicas", "pause", "person", "traffic", "check", "other"}

func (out sink) verdicts(verdicts []api.Verdict) {
	counts := map[[2]string]int{}
	for _, v := range verdicts {
		gate, _, _ := strings.Cut(v.Gate, " ")
		if !slices.Contains(gateLabels, gate) {
			gate = "other"
		}
		counts[[2]string{gate, v.Word()}]++
	}
	desc := prometheus.NewDesc("pilot_rollout_verdicts", "Wave gates, by what they say of the present wave or said at the halt.", []string{"gate", "verdict"}, nil)
	for _, gate := range gateLabels {
		for _, verdict := range []string{"wait", "pass", "halt", "inconclusive"} {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(counts[[2]string{gate, verdict}]), gate, verdict)
		}
	}
}
