package traffic

import (
	"context"
	"fmt"
	"math"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	loadv3 "github.com/envoyproxy/go-control-plane/envoy/service/load_stats/v3"
	metricsv3 "github.com/envoyproxy/go-control-plane/envoy/service/metrics/v3"
	dto "github.com/prometheus/client_model/go"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config/bootstrap"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// A testServer serves a config and takes reports.
type testServer struct {
	*Monitor
	addr    string
	reports atomic.Int64 // messages of the metrics service
}

type methodKey struct{}

func (*testServer) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	return context.WithValue(ctx, methodKey{}, info.FullMethodName)
}

func (*testServer) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (*testServer) HandleConn(context.Context, stats.ConnStats)                       {}

func (s *testServer) HandleRPC(ctx context.Context, event stats.RPCStats) {
	if _, ok := event.(*stats.InPayload); ok && ctx.Value(methodKey{}) == metricsv3.MetricsService_StreamMetrics_FullMethodName {
		s.reports.Add(1)
	}
}

func startServer(t *testing.T, m *Monitor, config *revision.Config) *testServer {
	view := discovery.NewView()
	view.Set(config.View(config.Key(revision.Client{})).Snapshot(), "test")
	xds := discovery.NewServer(discovery.Config{Select: func(*discovery.Proxy) (*discovery.View, error) { return view, nil }})
	xds.SetReady(true)
	listener, err := net.Listen("tcp", harness.Loopback(0))
	if err != nil {
		t.Fatal(err)
	}
	s := &testServer{Monitor: m, addr: listener.Addr().String()}
	server := xds.GRPCServer(m.ServerOption(), grpc.StatsHandler(s))
	m.Register(server)
	go m.Run(t.Context())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() {
		server.Stop()
		xds.Close()
	})
	return s
}

func (s *testServer) counted(in scope) counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.totals == nil {
		return counts{}
	}
	return s.totals.Canaries.Scopes[in].sum()
}

func TestEnvoyReportsOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	web, tcp, st := harness.Addr(t), harness.Addr(t), newStage(t)
	config := compile(t,
		conf.Listener("web", web, conf.HTTP(conf.RDS("web"))), conf.Listener("db", tcp, conf.TCP("dead")),
		conf.Typed("config.route.v3.RouteConfiguration", "name: web", `virtual_hosts: [{name: all, domains: ["*"], routes: [`+
			`{match: {prefix: /ok}, route: {cluster: "api.internal:80"}}, {match: {prefix: /empty}, route: {cluster: empty}}]}]`),
		conf.Cluster("api.internal:80"), conf.Assignment("api.internal:80", harness.StartBackend(t, "api").Addr),
		conf.Typed("config.cluster.v3.Cluster", "name: empty"), conf.Cluster("dead"), conf.Assignment("dead", harness.Addr(t)))
	// With no waves planned, not even a small fleet is asked until there is a canary.
	s := startServer(t, st.newMonitor(func(o *Options) { o.NoWaves = true }), config)

	server, _ := bootstrap.ParseAddress(s.addr)
	text, err := bootstrap.Envoy{
		Client: bootstrap.Client{Servers: []bootstrap.Address{server}, Node: &corev3.Node{Id: "edge-1", Cluster: "edge"}}, ReportTraffic: true,
	}.Bootstrap(new(bootstrapv3.Bootstrap))
	if err != nil {
		t.Fatal(err)
	}
	envoy := harness.StartEnvoy(t, string(text), "--reject-unknown-dynamic-fields")
	awaitSilence := func() {
		// While it is switched off, Envoy tries to start a stream at each flush.
		const tries = "grpc." + bootstrap.ReportsService + ".streams_total"
		harness.Until(t, "two flushes in a row to send nothing", func() bool {
			before := s.reports.Load()
			envoy.AwaitStatAtLeast(tries, envoy.Stats(tries)[tries]+2)
			return before > 0 && s.reports.Load() == before
		})
	}
	awaitSilence()

	st.begin(time.Now(), "edge-1")
	harness.Until(t, "the canary to report", func() bool {
		_, _ = harness.Fetch(http.MethodGet, "http://"+web+"/ok")
		return s.counted(wholeProxy)[requests] > 0
	})
	for range 3 {
		for _, url := range []string{web + "/empty", web + "/empty", web + "/nowhere", tcp} {
			_, _ = harness.Fetch(http.MethodPost, "http://"+url) // each is meant to fail
		}
	}
	harness.Eventually(t, "the failures to be counted", func() error {
		whole, listener := s.counted(wholeProxy), s.counted(listenerScope(config.View(config.Key(revision.Client{})).Snapshot().Get(discovery.Key{Type: discovery.Listener, Name: "web"})))
		api, empty, dead := s.counted("cluster api.internal_80"), s.counted("cluster empty"), s.counted("cluster dead")
		got := fmt.Sprint(whole[serverErrors], whole[clientErrors], whole[unrouted], listener[serverErrors], empty[serverErrors], dead[failedConnections],
			api[requests] > 0, api[timed] == api[requests], s.counted("cluster api.internal_80.external") == counts{})
		if want := "6 3 3 6 6 3 true true true"; got != want {
			return fmt.Errorf("got %s, want %s", got, want)
		}
		return nil
	})

	st.end()
	awaitSilence()
}

func family(name string, value float64, timestamp int64) *dto.MetricFamily {
	metric := &dto.Metric{TimestampMs: &timestamp, Counter: &dto.Counter{Value: &value}}
	return &dto.MetricFamily{Name: &name, Metric: []*dto.Metric{metric}}
}

func TestCountersThatRestartAndComeInBatches(t *testing.T) {
	reader := newSink(100)
	var got []string
	send := func(families ...*dto.MetricFamily) {
		message, _ := proto.Marshal(&metricsv3.StreamMetricsMessage{EnvoyMetrics: families})
		samples, err := reader.read(message)
		if err != nil {
			t.Fatal(err)
		}
		for _, s := range samples {
			c := s.scopes["cluster a"]
			got = append(got, fmt.Sprintf("%v of %v in %vs, %v unknown", c[serverErrors], c[requests], s.seconds, s.unknownFields))
		}
	}
	for i, flush := range [][3]float64{{100, 7, 1}, {150, 9, 1}, {20, 1, 3}, {30, math.NaN(), 3}, {40, 1, 3}} {
		timestamp := int64(1000 + 2000*i)
		send(family("cluster.a.upstream_rq_completed", flush[0], timestamp), family("cluster.a.upstream_cx_total", 1, timestamp))
		send(family("cluster.a.upstream_rq_5xx", flush[1], timestamp), family("server.dynamic_unknown_fields", flush[2], timestamp))
	}
	if want := "[2 of 50 in 2s, 0 unknown 1 of 20 in 2s, 2 unknown 0 of 10 in 2s, 0 unknown]"; fmt.Sprint(got) != want {
		t.Errorf("got  %v\nwant %s", got, want)
	}
	if _, err := reader.read([]byte{0x12, 0x7f, 1}); err == nil {
		t.Error("a report that is cut short was read")
	}
}

func TestReportsAreHeldToTheLimits(t *testing.T) {
	t.Parallel()
	identifier := &metricsv3.StreamMetricsMessage_Identifier{Node: &corev3.Node{Id: "edge-1"}}
	first := &metricsv3.StreamMetricsMessage{Identifier: identifier}
	wide := &metricsv3.StreamMetricsMessage{Identifier: identifier, EnvoyMetrics: []*dto.MetricFamily{
		family("cluster.a.upstream_cx_total", 1, 1), family("cluster.b.upstream_cx_total", 1, 1),
	}}
	for limit, test := range map[string]struct {
		set      func(*discovery.Limits)
		message  *metricsv3.StreamMetricsMessage
		repeated int
	}{
		"first_request":        {set: func(l *discovery.Limits) { l.FirstRequest = time.Millisecond }},
		"streams":              {func(l *discovery.Limits) { l.Streams = 0 }, first, 1},
		"streams_per_identity": {func(l *discovery.Limits) { l.StreamsPerIdentity = 0 }, first, 1},
		"request_rate":         {func(l *discovery.Limits) { l.RequestRate = 1 }, first, 100},
		"names":                {func(l *discovery.Limits) { l.Names = 1 }, wide, 1},
	} {
		st, passed := newStage(t), make(chan string, 1)
		s := startServer(t, st.newMonitor(func(o *Options) {
			test.set(&o.Limits)
			o.Identify, o.OnLimit = func(context.Context) string { return "edge" }, func(limit string, _ error) { passed <- limit }
		}), st.stable)
		stream, err := metricsv3.NewMetricsServiceClient(harness.Dial(t, s.addr)).StreamMetrics(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for range test.repeated {
			_ = stream.Send(test.message) // the end of the stream is read below
		}
		if err := stream.RecvMsg(new(metricsv3.StreamMetricsResponse)); status.Code(err) != codes.ResourceExhausted || <-passed != limit {
			t.Errorf("%s: the stream ended with %v", limit, err)
		}
	}
}

func TestOtherHealthWatchesAndNamelessReports(t *testing.T) {
	t.Parallel()
	st := newStage(t)
	conn := harness.Dial(t, startServer(t, st.newMonitor(), st.stable).addr)
	for service, want := range map[string]string{"": "SERVING", "other": "SERVICE_UNKNOWN"} {
		watch, _ := healthpb.NewHealthClient(conn).Watch(t.Context(), &healthpb.HealthCheckRequest{Service: service})
		if response, err := watch.Recv(); response.GetStatus().String() != want {
			t.Errorf("the health of %q is %v, %v", service, response, err)
		}
	}
	load, _ := loadv3.NewLoadReportingServiceClient(conn).StreamLoadStats(t.Context())
	_ = load.Send(new(loadv3.LoadStatsRequest))
	if _, err := load.Recv(); status.Code(err) != codes.InvalidArgument {
		t.Errorf("a report with no node gets %v", err)
	}
}
