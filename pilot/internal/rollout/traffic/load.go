package traffic

import (
	"cmp"
	"time"

	loadv3 "github.com/envoyproxy/go-control-plane/envoy/service/load_stats/v3"
)

// loadSample returns what an LRS report holds. Its length is by the client's clock, since reports that
// were delayed arrive together, and steady traffic would then look erratic. A client leaves out its
// idle clusters, so an empty report lasts for the time since the one before.
func loadSample(report *loadv3.LoadStatsRequest, backlog bool, since time.Duration) sample {
	s := sample{backlog: backlog}
	s.add(wholeClient, requests, 0)
	for _, cluster := range report.GetClusterStats() {
		failed := float64(cluster.GetTotalDroppedRequests())
		var succeeded float64
		for _, locality := range cluster.GetUpstreamLocalityStats() {
			succeeded += float64(locality.GetTotalSuccessfulRequests())
			failed += float64(locality.GetTotalErrorRequests())
		}
		for _, to := range []scope{wholeClient, newScope(loadClusterKind, cluster.GetClusterName())} {
			s.add(to, requests, succeeded+failed)
			s.add(to, failedCalls, failed)
		}
		s.seconds = max(s.seconds, cluster.GetLoadReportInterval().AsDuration().Seconds())
	}
	s.seconds = cmp.Or(s.seconds, since.Seconds())
	return s
}
