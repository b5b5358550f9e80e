package canary_test

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	metricsv3 "github.com/envoyproxy/go-control-plane/envoy/service/metrics/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/xdspilot/xdspilot/tests/harness"
)

func TestAFleetOfOneIsJudgedUnderMutualTLS(t *testing.T) {
	t.Parallel()
	for name, more := range map[string][]string{"on demand": nil, "through SDS": {"--tls-sds-file", filepath.Join(t.TempDir(), "sds.yaml")}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ca, b := harness.NewCA(t), startBackend(t)
			server, edge := ca.Issue("127.0.0.1"), ca.Issue("edge.test")
			f := &fleet{site: newSite(t, 2, b, ca), backend: b}
			f.control = startControl(t, 1, f.site.String(), "--rollout", "1", "--rollout-pause", "15s", "--secrets-to", "edge.test",
				"--tls-cert", server.CertFile, "--tls-key", server.KeyFile, "--tls-client-ca", ca.CertFile)
			flags := append(more, "--report-traffic", "--tls-ca", ca.CertFile, "--tls-cert", edge.CertFile, "--tls-key", edge.KeyFile)
			f.attach(startProxy(t, f.bootstrap(0, flags...)), ca, 30)
			f.loads.settle(t, 30)

			stranger := harness.Dial(t, f.replicas[0].XDSAddr, grpc.WithTransportCredentials(credentials.NewTLS(ca.ClientConfig())))
			stream, err := metricsv3.NewMetricsServiceClient(stranger).StreamMetrics(t.Context())
			if err == nil {
				_, err = stream.CloseAndRecv()
			}
			if status.Code(err) != codes.Unauthenticated {
				t.Errorf("a report without a certificate gets %v", err)
			}

			bad := f.site
			bad.domain = "stie.test"
			f.edit(bad.String())
			state := f.awaitEnd()
			failed, _ := f.loads.settle(t, 30)
			expectHalt(t, "no route", state, failed, "just before")

			// Some edits are meant to turn requests away.
			f.replicas[0].Run("rollout", "promote").OK(t)
			f.await("the promoted revision to be complete", func(s rolloutState) bool { return s.Phase == "complete" })
		})
	}
}

func TestAWaveWaitsForTrafficAndForAnOutsideCheck(t *testing.T) {
	t.Parallel()
	var code atomic.Int64
	code.Store(http.StatusServiceUnavailable)
	check := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(code.Load())) }))
	defer check.Close()
	f := startFleet(t, 1, []int{1}, "--rollout", "1", "--rollout-low-traffic", "wait", "--rollout-check", check.URL)

	edited := f.site
	edited.connectTimeout = "7s"
	f.edit(edited.String())
	for _, reason := range []string{"answers 503", "too little traffic"} {
		f.await("a gate to wait for: "+reason, func(s rolloutState) bool {
			return slices.ContainsFunc(s.Verdicts, func(v struct{ Gate, Answer, Reason string }) bool {
				return v.Answer == "wait" && strings.Contains(v.Reason, reason)
			})
		})
	}
	if shown := f.replicas[0].Run("rollout", "status").Stdout; !strings.Contains(shown, "too little traffic") || !strings.Contains(shown, "whole proxy") {
		t.Errorf("status does not show the verdict and the figures:\n%s", shown)
	}
	code.Store(http.StatusConflict)
	if state := f.awaitEnd(); state.Phase != "halted" || !strings.Contains(state.Message, "answers 409") {
		t.Errorf("got %+v", state)
	}
}
