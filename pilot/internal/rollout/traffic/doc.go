// Package traffic has the wave gates that judge a revision by what it does to requests.
//
// A [Monitor] takes reports from proxies, by Envoy's metrics service and by LRS, and compares the
// canaries of a wave with the proxies that are still on the stable revision. A [Check] asks
// Prometheus or an HTTP service instead.
//
// # Guarantees
//
//   - Only a bounded sample of proxies is asked to report, however large the fleet.
//   - A replica's totals have a bounded size, and the totals of several replicas add up. It does
//     not matter which replica a proxy reports to.
//   - The verdict depends only on the totals and the two revisions, so a new leader gives the same.
//   - The test may be looked at any number of times without raising its rate of false halts.
//
// # The way of a report
//
// services.go admits the stream, and sink.go or load.go turns its messages into samples.
// monitor.go adds each sample to the proxy's past or, during a wave, to the totals. On the leader,
// evidence.go weighs the merged totals, and judge.go words the verdict.
package traffic
