package server

import (
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/auth"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/traffic"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// TrafficOptions says how waves are judged by their traffic.
type TrafficOptions struct {
	WaitOnLowTraffic bool
	Checks           []*traffic.Check
}

// newTraffic returns the monitor that takes the proxies' reports, and the wave gates of which it
// is the first.
func (s *server) newTraffic(opts TrafficOptions) (*traffic.Monitor, []wave.Gate) {
	log, logLimit := s.log.Named("traffic"), rate.NewLimiter(1, 20) // clients must not be able to flood the log
	monitor := traffic.NewMonitor(traffic.Options{
		NoWaves:          len(s.opts.Rollout.Waves) == 0,
		WaitOnLowTraffic: opts.WaitOnLowTraffic,
		Limits:           s.opts.Discovery.Limits,
		Identify:         auth.Identity,
		OnLimit: func(limit string, err error) {
			s.metrics.Observe(discovery.Event{Kind: discovery.Limited, Limit: limit, Err: err})
			if logLimit.Allow() {
				log.Warn("a client is past a limit", zap.Error(err))
			}
		},
	})
	gates := []wave.Gate{monitor}
	for _, check := range opts.Checks {
		gates = append(gates, check)
	}
	return monitor, gates
}
