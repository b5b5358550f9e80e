package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/admin/api"
)

// WatchStatus adds the gauges, which call status once for each scrape. It must
// be called only once.
func (m *Metrics) WatchStatus(status func() api.Status) {
	m.registry.MustRegister(statusCollector(status))
}

type statusCollector func() api.Status

// Describe describes nothing, since status may not be callable yet.
func (statusCollector) Describe(chan<- *prometheus.Desc) {}

func (status statusCollector) Collect(out chan<- prometheus.Metric) {
	s := status()
	gauge := func(name, help string, value int) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), prometheus.GaugeValue, float64(value))
	}
	gauges := func(name, label, help string, values map[string]int) {
		desc := prometheus.NewDesc(name, help, []string{label}, nil)
		for key, value := range values {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), key)
		}
	}

	gauges("pilot_info", "version", "Always 1, labelled with the server's version.", map[string]int{s.Version: 1})
	gauge("pilot_ready", "1 while the server is ready to serve.", oneIf(s.Ready))
	gauge("pilot_xds", "Connected xDS streams.", s.Proxies.Total)
	gauges("pilot_proxies", "state", "Connected xDS streams, by state.", map[string]int{
		string(api.Synced):   s.Proxies.Synced,
		string(api.Pending):  s.Proxies.Pending,
		string(api.Stuck):    s.Proxies.Stuck,
		string(api.Refusing): s.Proxies.Refusing,
	})
	gauge("pilot_views", "Distinct configs in service.", s.Views)
	gauges("pilot_resources", "type", "Resources in service.", resourcesByType(s))
	gauge("pilot_config_documents", "Config files and EnvoyConfig objects.", s.Documents)
	gauges("pilot_config_held", "reason", "Documents whose newest content is held.", heldByReason(s))
	gauges("pilot_config_problems", "severity",
		"Warnings on accepted documents, and errors of views that cannot be served.", problemsBySeverity(s))
	gauges("pilot_sources", "state", "Config sources, by state.", sourcesByState(s))
	gauges("pilot_rollout_phase", "phase", "1 for the phase that the rollout is in.", phases(s))
	gauge("pilot_rollout_wave", "Waves begun in the rollout.", s.Rollout.Wave)
	gauges("pilot_rollout_proxies", "stage", "Proxies in the rollout, by how far it has got with them.", map[string]int{
		"concerned":    s.Rollout.Concerned,
		"reached":      s.Rollout.Reached,
		"acknowledged": s.Rollout.Acknowledged,
	})
}

func resourcesByType(s api.Status) map[string]int {
	counts := make(map[string]int)
	for _, t := range discovery.Types() {
		counts[typeLabels[t]] = s.Resources[t.String()]
	}
	return counts
}

func heldByReason(s api.Status) map[string]int {
	approval := 0
	for _, document := range s.Held {
		approval += oneIf(document.NeedsApproval)
	}
	return map[string]int{"approval": approval, "invalid": len(s.Held) - approval}
}

func problemsBySeverity(s api.Status) map[string]int {
	errors := 0
	for _, problem := range s.Problems {
		errors += oneIf(problem.Severity == "error")
	}
	return map[string]int{"error": errors, "warning": len(s.Problems) - errors}
}

func sourcesByState(s api.Status) map[string]int {
	counts := map[string]int{"synced": 0, "syncing": 0, "stale": 0}
	for _, source := range s.Sources {
		switch {
		case source.Stale:
			counts["stale"]++
		case source.Synced:
			counts["synced"]++
		default:
			counts["syncing"]++
		}
	}
	return counts
}

func phases(s api.Status) map[string]int {
	values := make(map[string]int)
	for _, phase := range []api.Phase{api.Complete, api.Progressing, api.Paused, api.Halted, api.Aborted, api.RolledBack} {
		values[string(phase)] = oneIf(phase == s.Rollout.Phase)
	}
	return values
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
