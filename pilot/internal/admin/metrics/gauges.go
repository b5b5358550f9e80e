package metrics

import (
	"cmp"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// WatchStatus adds the gauges, which call status once for each scrape.
func (m *Metrics) WatchStatus(status func() api.Status) {
	m.registry.MustRegister(collector(func(out sink) { out.status(status()) }))
}

// WatchClusters adds a gauge of the remote Kubernetes clusters. At each scrape
// it calls states, which gives the sync status of every one.
func (m *Metrics) WatchClusters(states func() []string) {
	m.registry.MustRegister(collector(func(out sink) {
		counts := map[string]int{"syncing": 0, "synced": 0, "timeout": 0, "closed": 0}
		for _, state := range states() {
			counts[state]++
		}
		out.gauges("pilot_remote_clusters", "state", "Remote Kubernetes clusters, by state.", counts)
	}))
}

type collector func(sink)

// Describe is empty, which makes the collector unchecked. Describing the gauges would
// mean collecting them at registration, before the server is running.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (collect collector) Collect(out chan<- prometheus.Metric) { collect(out) }

// A sink takes the gauges of one scrape.
type sink chan<- prometheus.Metric

func (out sink) gauge(name, help string, value int) {
	out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), prometheus.GaugeValue, float64(value))
}

func (out sink) gauges(name, label, help string, values map[string]int) {
	desc := prometheus.NewDesc(name, help, []string{label}, nil)
	for key, value := range values {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), key)
	}
}

func (out sink) status(s api.Status) {
	out.gauges("pilot_info", "version", "Always 1, labelled with the server's version.", map[string]int{s.Version: 1})
	out.gauge("pilot_ready", "1 while the server is ready to serve.", oneIf(s.Ready))
	out.gauge("pilot_xds", "Connected xDS streams.", s.Proxies.Total)
	out.gauges("pilot_proxies", "state", "Connected xDS streams, by state.", map[string]int{
		string(api.Synced):   s.Proxies.Synced,
		string(api.Pending):  s.Proxies.Pending,
		string(api.Stuck):    s.Proxies.Stuck,
		string(api.Refusing): s.Proxies.Refusing,
		string(api.Lacking):  s.Proxies.Lacking,
	})
	out.gauge("pilot_views", "Distinct configs in service.", s.Views)
	out.gauges("pilot_resources", "type", "Resources in service.", resourcesByType(s))
	// A number, since as a label each revision would start a new series. Its 48 bits fit a float.
	if hash, err := strconv.ParseInt(cmp.Or(s.Rollout.Read, s.Rollout.Latest), 16, 64); err == nil {
		out.gauge("pilot_config_revision", "The revision that the sources hold, read as a number.", int(hash))
	}
	out.gauge("pilot_config_documents", "Config files and EnvoyConfig objects.", s.Documents)
	out.gauges("pilot_config_held", "reason", "Documents whose newest content is held.", heldByReason(s))
	out.gauges("pilot_config_problems", "severity",
		"Warnings on accepted documents, and errors of views that cannot be served.", problemsBySeverity(s))
	out.certificates(s.Certificates)
	out.fleet(s)
	out.gauges("pilot_sources", "state", "Config sources, by state.", sourcesByState(s))
	out.gauges("pilot_rollout_phase", "phase", "1 for the phase that the rollout is in.", phases(s))
	out.verdicts(s.Rollout.Verdicts)
	out.gauge("pilot_rollout_wave", "Waves begun in the rollout.", s.Rollout.Wave)
	out.gauges("pilot_rollout_proxies", "stage", "Proxies in the rollout, by how far it has got with them.", map[string]int{
		"concerned":    s.Rollout.Concerned,
		"reached":      s.Rollout.Reached,
		"acknowledged": s.Rollout.Acknowledged,
	})
}

func (out sink) certificates(c api.Certificates) {
	out.gauges("pilot_certificates", "state", "Certificate chains and CA bundles in service, by how near they are to expiry.",
		map[string]int{"valid": c.Total - c.Expiring - c.Expired, "expiring": c.Expiring, "expired": c.Expired})
	if len(c.Next) > 0 {
		out.gauge("pilot_certificate_expiry_timestamp_seconds", "When the first certificate in service expires.", int(c.Next[0].NotAfter.Unix()))
	}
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
	for _, phase := range []api.Phase{api.Complete, api.Progressing, api.Paused, api.Halted, api.Aborted, api.RolledBack, api.Frozen} {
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
