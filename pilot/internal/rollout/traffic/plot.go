package traffic

import (
	"math"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// plot returns a comparison over the time of the wave. Without others, it has what was usual for the
// canaries in their place.
func (t *totals) plot(c comparison) *api.Plot {
	own, others := t.Canaries.Scopes[c.scope], t.Others.Scopes[c.scope]
	plot := &api.Plot{Unit: "%"}
	if c.signal == latency {
		plot.Unit = "ms"
	}
	_, plot.Before = t.reference(c)
	for i, counted := range own.Intervals {
		add := func(line *[][2]float64, in counts) {
			if in[c.signal.whole] > 0 {
				*line = append(*line, [2]float64{float64((i + 1) << t.Doublings), math.Round(100*c.signal.value(in)) / 100})
			}
		}
		if add(&plot.Canaries, counted); plot.Before {
			add(&plot.Others, own.Usual)
		} else {
			add(&plot.Others, others.at(i))
		}
	}
	return plot
}

// value is the signal's ratio in c, in milliseconds for latency and otherwise in percent.
func (s signal) value(c counts) float64 {
	switch s {
	case latency:
		return min(max(0, math.Exp(s.of(c))-latencyFloor), math.MaxInt32)
	case rate:
		return 100 * s.of(c)
	}
	return 100 * min(1, s.of(c))
}
