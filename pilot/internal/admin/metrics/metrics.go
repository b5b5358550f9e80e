// Package metrics exports the server's Prometheus metrics, and keeps the
// recent convergence times that the status page plots.
//
// Every label takes its values from a small fixed set: nothing that a proxy or
// a config author writes becomes one. Recording an event allocates nothing.
// Gauges are read at each scrape, so they cannot drift from what status shows.
// All methods are safe for concurrent use.
package metrics

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// Metrics is one server's metrics, in a registry of their own.
type Metrics struct {
	registry *prometheus.Registry
	streams  *streamMetrics
	recent   series

	loadTime     prometheus.Histogram
	authFailures *prometheus.CounterVec
	stateErrors  prometheus.Counter
}

// New returns metrics with every counter at zero.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	add := promauto.With(registry)
	m := &Metrics{
		registry: registry,
		streams:  newStreamMetrics(add),
		loadTime: add.NewHistogram(seconds("pilot_config_load_seconds",
			"Time to read, check and commit one batch of changed documents.")),
		authFailures: add.NewCounterVec(prometheus.CounterOpts{
			Name: "pilot_auth_failures_total",
			Help: "Calls that were turned away for their credentials.",
		}, []string{"reason"}),
		stateErrors: add.NewCounter(prometheus.CounterOpts{
			Name: "pilot_state_write_errors_total",
			Help: "Writes to the state directory that failed.",
		}),
	}
	startAtZero(m.authFailures, "missing", "invalid", "expired", "forbidden", "origin", "unavailable", "handshake")
	return m
}

// Handler serves the metrics in Prometheus's exposition formats.
func (m *Metrics) Handler() http.Handler {
	// The route is open to anyone, so the work it can be made to do is capped.
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8})
}

// ConfigLoaded records how long a batch of documents took to pass the gate.
func (m *Metrics) ConfigLoaded(took time.Duration) { m.loadTime.Observe(took.Seconds()) }

// AuthFailed counts a caller that was turned away. The reason must come from
// a fixed set, never from the caller.
func (m *Metrics) AuthFailed(reason string) { m.authFailures.WithLabelValues(reason).Inc() }

// StateWritten records the outcome of a write to the state directory.
func (m *Metrics) StateWritten(err error) {
	if err != nil {
		m.stateErrors.Inc()
	}
}

// Convergence returns the most recent convergence times.
func (m *Metrics) Convergence() api.Convergence {
	return api.Convergence{Samples: m.recent.samples()}
}

// seconds describes a histogram of durations. Its buckets include all of
// Istio's, so that a query which names one of those bounds still works.
func seconds(name, help string) prometheus.HistogramOpts {
	return prometheus.HistogramOpts{
		Name:    name,
		Help:    help,
		Buckets: []float64{.001, .005, .01, .025, .05, .1, .25, .5, 1, 3, 5, 10, 20, 30},
	}
}

// startAtZero exports series before their first event, which rate() would otherwise miss.
func startAtZero(counters *prometheus.CounterVec, labels ...string) {
	for _, label := range labels {
		counters.WithLabelValues(label)
	}
}
