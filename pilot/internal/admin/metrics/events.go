package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xdspilot/xdspilot/discovery"
)

// typeLabels are the short names that Istio's dashboards group by.
var typeLabels = map[discovery.Type]string{
	discovery.Cluster:          "cds",
	discovery.Endpoint:         "eds",
	discovery.LocalityEndpoint: "leds",
	discovery.Secret:           "sds",
	discovery.Listener:         "lds",
	discovery.ScopedRoute:      "srds",
	discovery.Route:            "rds",
	discovery.VirtualHost:      "vhds",
	discovery.Extension:        "ecds",
	discovery.Runtime:          "rtds",
}

// streamMetrics are the metrics that events feed. Those touched by every push
// have their labels resolved once, here.
type streamMetrics struct {
	byType                       map[discovery.Type]*typeMetrics
	requested                    prometheus.Counter
	debounce, queue, convergence prometheus.Histogram
	connects, stuck              prometheus.Counter
	disconnects, limited         *prometheus.CounterVec
}

type typeMetrics struct {
	pushes, rejects, triggers prometheus.Counter
	size, ackTime             prometheus.Observer
}

func newStreamMetrics(add promauto.Factory) *streamMetrics {
	counter := func(name, help string) prometheus.Counter {
		return add.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	counters := func(name, label, help string) *prometheus.CounterVec {
		return add.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	}
	pushes := counters("pilot_xds_pushes", "type", "Responses sent to proxies.")
	rejects := counters("pilot_total_xds_rejects", "type", "Responses that a proxy refused.")
	triggers := counters("pilot_push_triggers", "type", "Pushes to a proxy, by what caused them.")
	size := add.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "pilot_xds_config_size_bytes",
		Help:    "Size of the responses sent to proxies.",
		Buckets: []float64{1, 1e3, 1e4, 1e5, 1e6, 4e6, 1e7, 4e7},
	}, []string{"type"})
	ackTime := add.NewHistogramVec(seconds("pilot_xds_ack_seconds",
		"Time from sending a response to its acknowledgement."), []string{"type"})

	s := &streamMetrics{
		byType:    make(map[discovery.Type]*typeMetrics),
		requested: triggers.WithLabelValues("proxyrequest"),
		debounce: add.NewHistogram(seconds("pilot_debounce_time",
			"Seconds that a change waited to be merged with later ones, for each push.")),
		queue: add.NewHistogram(seconds("pilot_proxy_queue_time",
			"Seconds that a proxy waited in the push queue.")),
		convergence: add.NewHistogram(seconds("pilot_proxy_convergence_time",
			"Seconds from a change until a proxy had acknowledged all of it.")),
		connects:    counter("pilot_xds_connects_total", "Streams opened, and REST polls."),
		disconnects: counters("pilot_xds_disconnects_total", "code", "Streams and REST polls ended, by gRPC code."),
		stuck:       counter("pilot_xds_ack_timeouts_total", "Waits for a proxy that passed their deadline."),
		limited:     counters("pilot_limit_exceeded_total", "limit", "Times that a client went past a limit."),
	}
	startAtZero(s.disconnects, codes.OK.String(), codes.Canceled.String(), codes.Unavailable.String())
	startAtZero(s.limited, "streams", "streams_per_identity", "request_bytes", "names", "types",
		"request_rate", "first_request", "blocked_send")
	for t, label := range typeLabels {
		s.byType[t] = &typeMetrics{
			pushes:   pushes.WithLabelValues(label),
			rejects:  rejects.WithLabelValues(label),
			triggers: triggers.WithLabelValues(triggerOf(t)),
			size:     size.WithLabelValues(label),
			ackTime:  ackTime.WithLabelValues(label),
		}
	}
	return s
}

// triggerOf labels a push by the type of its first response. The push's own
// reasons contain file names, which must not become labels.
func triggerOf(t discovery.Type) string {
	switch {
	case t == discovery.Secret:
		return "secret"
	case t.Live():
		return "endpoint"
	default:
		return "config"
	}
}

// Observe records an event of the xDS server.
func (m *Metrics) Observe(e discovery.Event) {
	s := m.streams
	switch e.Kind {
	case discovery.Connected:
		s.connects.Inc()
	case discovery.Disconnected:
		s.disconnects.WithLabelValues(status.Code(e.Err).String()).Inc()
	case discovery.Sent:
		s.sent(e)
	case discovery.Acked:
		s.byType[e.Type].ackTime.Observe(e.Elapsed.Seconds())
	case discovery.Refused:
		s.byType[e.Type].rejects.Inc()
	case discovery.Converged:
		s.convergence.Observe(e.Elapsed.Seconds())
		m.recent.add(time.Now(), e.Elapsed)
	case discovery.Stuck:
		s.stuck.Inc()
	case discovery.Limited:
		s.limited.WithLabelValues(e.Limit).Inc()
	}
}

func (s *streamMetrics) sent(e discovery.Event) {
	t := s.byType[e.Type]
	t.pushes.Inc()
	t.size.Observe(float64(e.Bytes))
	switch {
	case len(e.Reasons) == 0: // a later step of the same push
	case len(e.Reasons) == 1 && e.Reasons[0] == "request":
		s.requested.Inc()
	default:
		t.triggers.Inc()
		s.debounce.Observe(e.Debounced.Seconds())
		s.queue.Observe(e.Queued.Seconds())
	}
}
