package traffic

import (
	"strings"
	"testing"
	"time"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	loadv3 "github.com/envoyproxy/go-control-plane/envoy/service/load_stats/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

func TestACollapseHaltsThoughEarlierLoadReportsCameInBunches(t *testing.T) {
	busy := &loadv3.LoadStatsRequest{ClusterStats: []*endpointv3.ClusterStats{{
		ClusterName: "payments", LoadReportInterval: durationpb.New(time.Second),
		UpstreamLocalityStats: []*endpointv3.UpstreamLocalityStats{{TotalSuccessfulRequests: 100}},
	}}}
	gaps, reports := []time.Duration{1999 * time.Millisecond, time.Millisecond}, map[int]int{}
	steady := func(proxy int) sample {
		reports[proxy]++
		return loadSample(busy, false, gaps[reports[proxy]%len(gaps)])
	}
	verdict, _ := newScene(t, 3, steady).wave(func(proxy int) sample {
		if proxy == 0 {
			return loadSample(&loadv3.LoadStatsRequest{}, false, time.Second)
		}
		return steady(proxy)
	}, "edge-1")
	if verdict.Answer != wave.Halt || !strings.Contains(verdict.Reason, "request rate") {
		t.Errorf("%s: %s", verdict.Answer, verdict.Reason)
	}
}
