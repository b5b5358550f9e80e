package check

import (
	"encoding/hex"
	"fmt"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
)

func (at site) checkHealthChecks(c *clusterv3.Cluster) {
	for i, check := range c.GetHealthChecks() {
		if check.GetGrpcHealthCheck() != nil && !maySpeakHTTP2(c) {
			at.refuse(fmt.Sprintf("health_checks[%d].grpc_health_check", i), "a gRPC health check needs a cluster that speaks HTTP/2", enableHTTP2)
		}
	}
}

func (at site) checkHTTPHealthCheck(h *corev3.HealthCheck_HttpHealthCheck) {
	at.checkHeadersAdded(h.GetRequestHeadersToAdd(), "request_headers_to_add", "a health check has the field host for this")
	at.checkStatusRanges(h.GetExpectedStatuses(), "expected_statuses")
	at.checkStatusRanges(h.GetRetriableStatuses(), "retriable_statuses")
}

func (at site) checkStatusRanges(ranges []*typev3.Int64Range, field string) {
	for i, r := range ranges {
		if r.GetStart() < 100 || r.GetStart() >= r.GetEnd() || r.GetEnd() > 600 {
			at.refuse(fmt.Sprintf("%s[%d]", field, i), "a range of statuses needs 100 <= start < end <= 600", "the end is not included, so 200 alone is {start: 200, end: 201}")
		}
	}
}

func (at site) checkPayload(p *corev3.HealthCheck_Payload) {
	if _, err := hex.DecodeString(p.GetText()); err != nil {
		at.refuse("text", "the text of a health check's payload must be hex digits", "PING, for one, is 50494e47")
	}
}
