package e2e_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func TestAClientPastALimitHarmsOnlyItself(t *testing.T) {
	t.Parallel()
	clusters, endpoints := discovery.Cluster.URL(), discovery.Endpoint.URL()
	routesSent := regexp.MustCompile(`"route_sent": "\w`)
	type connect = func() *harness.XDSClient
	oneMoreStream := func(_ *securedPilot, connect connect) *harness.XDSClient {
		connect().Fetch(clusters)
		client := connect()
		client.Subscribe(clusters)
		return client
	}
	for _, tc := range []struct {
		limit, flag, value string
		code               codes.Code
		offend             func(*securedPilot, connect) *harness.XDSClient
	}{
		{"streams", "--max-streams", "2", codes.ResourceExhausted, oneMoreStream},
		{"streams_per_identity", "--max-streams-per-identity", "1", codes.ResourceExhausted, oneMoreStream},
		{"request_bytes", "--max-request-size", "1000", codes.ResourceExhausted, func(_ *securedPilot, connect connect) *harness.XDSClient {
			client := connect()
			client.Subscribe(endpoints, strings.Repeat("x", 1000))
			return client
		}},
		{"names", "--max-names", "2", codes.ResourceExhausted, func(_ *securedPilot, connect connect) *harness.XDSClient {
			client := connect()
			client.Subscribe(endpoints, "a", "b", "c")
			return client
		}},
		{"types", "--max-types", "2", codes.ResourceExhausted, func(_ *securedPilot, connect connect) *harness.XDSClient {
			client := connect()
			for i := range 3 {
				client.Subscribe(fmt.Sprint("example.test/Type", i))
			}
			return client
		}},
		{"request_rate", "--max-request-rate", "2", codes.ResourceExhausted, func(_ *securedPilot, connect connect) *harness.XDSClient {
			client := connect()
			for i := range 200 {
				client.Subscribe(endpoints, fmt.Sprint(i))
			}
			return client
		}},
		{"first_request", "--first-request-timeout", "2s", codes.DeadlineExceeded, func(_ *securedPilot, connect connect) *harness.XDSClient {
			return connect()
		}},
		{"blocked_send", "--send-timeout", "2s", codes.DeadlineExceeded, func(s *securedPilot, connect connect) *harness.XDSClient {
			// The first response fills the window, and the next has to wait.
			large := strings.Repeat("x", 3000)
			var routes []string
			for i := range 100 {
				routes = append(routes, conf.Route(fmt.Sprint(i), conf.Reply(large)))
			}
			s.write("routes.yaml", conf.File(routes...))
			s.AwaitLog("accepted", "routes.yaml")
			client := connect()
			names := make([]string, len(routes))
			for i := range names {
				names[i] = fmt.Sprint(i)
			}
			client.Subscribe(discovery.Route.URL(), names...)
			// Asked for sooner, the clusters could go first, and nothing would wait.
			harness.Until(s.t, "the routes to be sent", func() bool { return routesSent.MatchString(s.Get("/debug/syncz")) })
			client.Subscribe(clusters)
			return client
		}},
	} {
		t.Run(tc.limit, func(t *testing.T) {
			t.Parallel()
			s := startMutualTLSPilot(t, conf.File(conf.Cluster("a")), tc.flag, tc.value)
			bystander := harness.ConnectXDS(t, s.XDSAddr, &corev3.Node{Id: "bystander"}, s.as(edgeIdentity))
			bystander.Fetch(clusters)

			offender := tc.offend(s, func() *harness.XDSClient {
				return harness.ConnectXDS(t, s.XDSAddr, &corev3.Node{Id: "offender"}, s.as("offender.example.test"), grpc.WithStaticStreamWindowSize(1<<16))
			})
			harness.Until(t, "the limit to be counted", func() bool {
				return seriesValue(s.Pilot, fmt.Sprintf("pilot_limit_exceeded_total{limit=%q}", tc.limit)) == 1
			})
			var err error
			for err == nil {
				_, err = offender.Stream.Recv()
			}
			if got := status.Convert(err); got.Code() != tc.code || !strings.Contains(got.Message(), tc.value) {
				t.Errorf("the stream ended with %v, want %v and the limit", err, tc.code)
			}

			s.write("main.yaml", conf.File(conf.Cluster("a"), conf.Cluster("b")))
			if got := bystander.Next(clusters); len(got.GetResources()) != 2 {
				t.Errorf("the bystander got %v", got)
			}
		})
	}
}
