package metrics

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// outside stands for text that a proxy or a config author chose.
const outside = "from-outside"

// exercised returns metrics in which everything has happened.
func exercised() *Metrics {
	m := New()
	for _, e := range []discovery.Event{
		{Kind: discovery.Connected},
		{Kind: discovery.Sent, Type: discovery.Cluster, Bytes: 700, Reasons: []string{"request"}},
		{Kind: discovery.Sent, Type: discovery.Route},
		{Kind: discovery.Sent, Type: discovery.Cluster, Bytes: 300, Reasons: []string{outside}, Debounced: time.Second, Queued: 2 * time.Second},
		{Kind: discovery.Sent, Type: discovery.Endpoint, Reasons: []string{outside}},
		{Kind: discovery.Sent, Type: discovery.Secret, Reasons: []string{outside}},
		{Kind: discovery.Acked, Type: discovery.Cluster, Elapsed: 3 * time.Second},
		{Kind: discovery.Refused, Type: discovery.Listener, Refusal: &discovery.Refusal{Message: outside}},
		{Kind: discovery.Converged, Elapsed: 4 * time.Second},
		{Kind: discovery.Stuck},
		{Kind: discovery.Limited, Limit: "streams"},
		{Kind: discovery.Disconnected, Err: status.Error(codes.ResourceExhausted, outside)},
	} {
		m.Observe(e)
	}
	m.ConfigLoaded(5 * time.Second)
	m.AuthFailed("invalid")
	m.StateWritten(nil)
	m.StateWritten(errors.New(outside))
	m.WatchClusters(func() []string { return []string{"synced", "timeout", "synced"} })
	m.WatchStatus(func() api.Status {
		return api.Status{
			Version: "v1.2.3",
			Ready:   true,
			Proxies: api.Counts{Total: 10, Synced: 4, Pending: 3, Stuck: 2, Refusing: 1},
			Fleet: api.Fleet{
				Self: outside, Store: &api.Store{Name: outside, Error: outside}, Digests: map[string]string{"endpoint": "ab", "secret": "cd"},
				Replicas: []api.Member{{Name: outside, Ready: true, Differs: []string{"secrets"}}, {Leader: true, Ready: true}, {Gone: true}},
			},
			Certificates: api.Certificates{Total: 6, Expiring: 2, Expired: 1, Next: []api.Certificate{{Subject: outside, NotAfter: time.Unix(99, 0)}}},
			Resources:    map[string]int{"cluster": 7},
			Held:         []api.Document{{Name: outside}, {Name: outside}, {Name: outside, NeedsApproval: true}},
			Problems:     []api.Problem{{Severity: "warning", Message: outside}},
			Sources:      []api.Source{{Name: outside, Synced: true, Stale: true}, {Name: outside}},
			Rollout: api.Rollout{Phase: api.Halted, Latest: "0000000000ff", Wave: 2, Reached: 6, Verdicts: []api.Verdict{
				{Gate: "traffic", Answer: "pass", Inconclusive: true, Reason: outside},
				{Gate: "check", Answer: "halt"}, {Gate: "check 2", Answer: "halt"}, {Gate: outside, Answer: "wait"},
			}},
		}
	})
	return m
}

func scrape(t *testing.T, m *Metrics) string {
	t.Helper()
	response := httptest.NewRecorder()
	m.Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if response.Code != http.StatusOK {
		t.Fatalf("status %d: %s", response.Code, response.Body)
	}
	return response.Body.String()
}

func TestScrapeShowsWhatHappened(t *testing.T) {
	text := scrape(t, exercised())
	lines := strings.Split(text, "\n")
	for _, want := range []string{
		`pilot_store_up 0`,
		`pilot_rollout_verdicts{gate="traffic",verdict="inconclusive"} 1`,
		`pilot_rollout_verdicts{gate="traffic",verdict="pass"} 0`,
		`pilot_rollout_verdicts{gate="check",verdict="halt"} 2`,
		`pilot_rollout_verdicts{gate="other",verdict="wait"} 1`,
		`pilot_fleet_leader 0`,
		`pilot_fleet_replicas{state="ready"} 2`,
		`pilot_fleet_replicas{state="gone"} 1`,
		`pilot_fleet_differs{part="secrets"} 1`,
		`pilot_fleet_differs{part="sources"} 0`,
		`pilot_certificates{state="valid"} 3`,
		`pilot_certificate_expiry_timestamp_seconds 99`,
		`pilot_auth_failures_total{reason="invalid"} 1`,
		`pilot_config_held{reason="approval"} 1`,
		`pilot_config_held{reason="invalid"} 2`,
		`pilot_config_load_seconds_sum 5`,
		`pilot_config_problems{severity="error"} 0`,
		`pilot_config_problems{severity="warning"} 1`,
		`pilot_config_revision 255`,
		`pilot_debounce_time_sum 1`,
		`pilot_info{version="v1.2.3"} 1`,
		`pilot_limit_exceeded_total{limit="streams"} 1`,
		`pilot_proxies{state="refusing"} 1`,
		`pilot_proxies{state="stuck"} 2`,
		`pilot_proxy_convergence_time_sum 4`,
		`pilot_proxy_queue_time_sum 2`,
		`pilot_push_triggers{type="config"} 1`,
		`pilot_push_triggers{type="endpoint"} 1`,
		`pilot_push_triggers{type="proxyrequest"} 1`,
		`pilot_push_triggers{type="secret"} 1`,
		`pilot_ready 1`,
		`pilot_remote_clusters{state="synced"} 2`,
		`pilot_resources{type="cds"} 7`,
		`pilot_rollout_phase{phase="complete"} 0`,
		`pilot_rollout_phase{phase="halted"} 1`,
		`pilot_rollout_proxies{stage="reached"} 6`,
		`pilot_sources{state="stale"} 1`,
		`pilot_sources{state="synced"} 0`,
		`pilot_sources{state="syncing"} 1`,
		`pilot_state_write_errors_total 1`,
		`pilot_total_xds_rejects{type="cds"} 0`,
		`pilot_total_xds_rejects{type="lds"} 1`,
		`pilot_xds 10`,
		`pilot_xds_ack_seconds_sum{type="cds"} 3`,
		`pilot_xds_ack_timeouts_total 1`,
		`pilot_xds_config_size_bytes_sum{type="cds"} 1000`,
		`pilot_xds_connects_total 1`,
		`pilot_xds_disconnects_total{code="ResourceExhausted"} 1`,
		`pilot_xds_pushes{type="cds"} 2`,
	} {
		if !slices.Contains(lines, want) {
			t.Errorf("no line %s", want)
		}
	}
	if strings.Contains(text, outside) {
		t.Errorf("text from outside became a label:\n%s", text)
	}
}

func TestEveryTypeHasALabel(t *testing.T) {
	for _, typ := range discovery.Types() {
		if typeLabels[typ] == "" {
			t.Errorf("%s has no label", typ)
		}
	}
}

var reasons = []string{"endpoints: shop/cart"}

// push records the events of one endpoint change for one proxy.
func push(m *Metrics) {
	m.Observe(discovery.Event{Kind: discovery.Sent, Type: discovery.Endpoint, Bytes: 500, Reasons: reasons})
	m.Observe(discovery.Event{Kind: discovery.Acked, Type: discovery.Endpoint, Elapsed: time.Millisecond})
	m.Observe(discovery.Event{Kind: discovery.Converged, Elapsed: time.Millisecond})
}

func TestAPushAllocatesNothing(t *testing.T) {
	m := New()
	if n := testing.AllocsPerRun(1000, func() { push(m) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkPush(b *testing.B) {
	b.Run("all metrics", func(b *testing.B) {
		m := New()
		for b.Loop() {
			push(m)
		}
	})
	b.Run("baseline of one histogram", func(b *testing.B) {
		histogram := prometheus.NewHistogramVec(seconds("baseline", ""), []string{"type"})
		for b.Loop() {
			histogram.WithLabelValues("eds").Observe(0.001)
		}
	})
}
