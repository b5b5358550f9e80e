package canary_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	metricsv3 "github.com/envoyproxy/go-control-plane/envoy/service/metrics/v3"
	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/xdspilot/xdspilot/tests/harness"
)

// window is long enough to hold one keepalive ping of each connection.
const window = 30 * time.Second

// usage returns the share of a core that each process takes over the window, and its memory in MB.
func usage(b *testing.B, pids ...int) (percent, megabytes []float64) {
	read := func(pid int) (ticks, pages float64) {
		_, rest, _ := strings.Cut(harness.ReadFile(b, fmt.Sprintf("/proc/%d/stat", pid)), ") ")
		field := func(n int) float64 {
			value, _ := strconv.ParseFloat(strings.Fields(rest)[n-3], 64)
			return value
		}
		return field(14) + field(15), field(24)
	}
	for _, pid := range pids {
		ticks, _ := read(pid)
		percent = append(percent, ticks)
	}
	time.Sleep(window)
	for i, pid := range pids {
		ticks, pages := read(pid)
		percent[i] = (ticks - percent[i]) / window.Seconds() // a tick is a hundredth of a second
		megabytes = append(megabytes, pages*float64(os.Getpagesize())/1e6)
	}
	return percent, megabytes
}

// A tap is a metrics service that keeps the latest report of a real Envoy.
type tap struct {
	healthpb.UnimplementedHealthServer
	latest atomic.Pointer[[]byte]
}

func (*tap) Watch(_ *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	_ = stream.Send(&healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVING})
	<-stream.Context().Done()
	return nil
}

func (t *tap) StreamMetrics(stream metricsv3.MetricsService_StreamMetricsServer) error {
	for {
		var message emptypb.Empty
		if err := stream.RecvMsg(&message); err != nil {
			return err
		}
		t.latest.Store(new([]byte(message.ProtoReflect().GetUnknown())))
	}
}

// mimic behaves as the sink of one more Envoy: it has a connection of its own, and sends the tapped
// report every second for as long as the server asks for it.
func (t *tap) mimic(ctx context.Context, conn *grpc.ClientConn, id string, greeted, sent *atomic.Int64) {
	watch, err := healthpb.NewHealthClient(conn).Watch(ctx, &healthpb.HealthCheckRequest{Service: "xdspilot.reports"})
	node, _ := proto.Marshal(&metricsv3.StreamMetricsMessage{Identifier: &metricsv3.StreamMetricsMessage_Identifier{Node: &corev3.Node{Id: id}}})
	stop, first := func() {}, true
	for err == nil {
		var health *healthpb.HealthCheckResponse
		health, err = watch.Recv()
		if stop(); health.GetStatus() != healthpb.HealthCheckResponse_SERVING {
			continue
		}
		if first {
			first = false
			greeted.Add(1)
		}
		asked, cancel := context.WithCancel(ctx)
		stop = cancel
		go func() {
			stream, err := metricsv3.NewMetricsServiceClient(conn).StreamMetrics(asked)
			for tick := time.Tick(time.Second); err == nil; <-tick {
				var message emptypb.Empty
				message.ProtoReflect().SetUnknown(slices.Concat(node, *t.latest.Load()))
				if err = stream.SendMsg(&message); err == nil {
					sent.Add(1)
				}
			}
		}()
	}
}

// BenchmarkReports measures what reports cost an Envoy with 100 active clusters, and what those of
// 10,000 such Envoys cost the server.
func BenchmarkReports(b *testing.B) {
	const proxies = 10_000
	ca, backend := harness.NewCA(b), startBackend(b)
	f := &fleet{site: newSite(b, 100, backend, ca), backend: backend}
	f.control = startControl(b, 1, f.site.String(), "--rollout", "1", "--rollout-check", "http://"+harness.Addr(b)) // which keeps a wave waiting
	server, neverAsks := f.replicas[0], startControl(b, 1, f.site.String())

	tapped, tapServer := new(tap), grpc.NewServer()
	healthpb.RegisterHealthServer(tapServer, tapped)
	metricsv3.RegisterMetricsServiceServer(tapServer, tapped)
	listener, err := net.Listen("tcp", harness.Loopback(0))
	if err != nil {
		b.Fatal(err)
	}
	go func() { _ = tapServer.Serve(listener) }()
	defer tapServer.Stop()

	for _, bootstrap := range []string{
		f.bootstrap(0), neverAsks.bootstrap(1, "--report-traffic"),
		strings.Replace(neverAsks.bootstrap(2, "--report-traffic"), neverAsks.replicas[0].XDSAddr, listener.Addr().String(), 1),
	} {
		f.attach(startProxy(b, bootstrap), ca, 100)
	}
	f.loads.settle(b, 300)
	cpu, memory := usage(b, f.proxies[0].PID(), f.proxies[1].PID(), f.proxies[2].PID(), server.PID())
	for i, name := range []string{"Envoy with no sink", "Envoy, not asked", "Envoy, asked", "server, no reporters"} {
		b.Logf("%s: %.1f%% of a core, %.0f MB", name, cpu[i], memory[i])
	}
	b.Logf("one report has %d kB", len(*tapped.latest.Load())/1000)
	idle := cpu[3]

	var greeted, sent atomic.Int64
	for i := range proxies {
		go tapped.mimic(b.Context(), harness.Dial(b, server.XDSAddr), fmt.Sprint("mimic-", i), &greeted, &sent)
		if i%200 == 199 {
			harness.Until(b, "the server to greet the proxies", func() bool { return greeted.Load() > int64(i-200) })
		}
	}
	harness.Until(b, "the server to greet every proxy", func() bool { return greeted.Load() == proxies })
	f.loads.settle(b, 500) // a few seconds, for the last greetings to be read
	measure := func(name string) float64 {
		before := sent.Load()
		cpu, memory := usage(b, server.PID())
		b.Logf("server, %s: %.1f%% of a core, %.0f MB, %.0f reports a second", name, cpu[0], memory[0], float64(sent.Load()-before)/window.Seconds())
		return cpu[0] - idle
	}
	outside := measure("outside a rollout")
	edited := f.site
	edited.connectTimeout = "7s"
	f.edit(edited.String())
	f.await("the first wave", func(s rolloutState) bool { return s.Wave == 1 })
	b.ReportMetric(measure("in a wave"), "%core-in-wave")
	if b.ReportMetric(outside, "%core-outside"); outside >= 5 {
		b.Error("outside a rollout, reports must cost under 5% of a core")
	}
}
