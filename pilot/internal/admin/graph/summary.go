package graph

import (
	"cmp"
	"fmt"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// summarize gives one line on a resource, and one on the endpoints that a cluster holds inline.
func summarize(r *discovery.Resource) (summary, inlineEndpoints string) {
	message, err := r.Message()
	if err != nil {
		return "cannot be decoded", ""
	}
	switch m := message.(type) {
	case *listenerv3.Listener:
		if m.GetApiListener() != nil {
			return "gRPC client", ""
		}
		return config.DescribeAddress(m.GetAddress()), ""
	case *routev3.RouteConfiguration:
		routes := 0
		for _, host := range m.GetVirtualHosts() {
			routes += len(host.GetRoutes())
		}
		return counted(routes, "route") + " in " + counted(len(m.GetVirtualHosts()), "virtual host"), ""
	case *clusterv3.Cluster:
		if m.GetLoadAssignment() != nil {
			inlineEndpoints = endpoints(m.GetLoadAssignment())
		}
		return cmp.Or(m.GetClusterType().GetName(), m.GetType().String()), inlineEndpoints
	case *endpointv3.ClusterLoadAssignment:
		return endpoints(m), ""
	}
	return "", ""
}

func endpoints(assignment *endpointv3.ClusterLoadAssignment) string {
	const mostAddresses = 10
	var addresses []string
	total, unusable := 0, 0
	for _, locality := range assignment.GetEndpoints() {
		if locality.GetLedsClusterLocalityConfig() != nil {
			return "endpoints from LEDS"
		}
		for _, endpoint := range locality.GetLbEndpoints() {
			if total++; total <= mostAddresses {
				addresses = append(addresses, config.DescribeAddress(endpoint.GetEndpoint().GetAddress()))
			}
			switch endpoint.GetHealthStatus() {
			case corev3.HealthStatus_UNHEALTHY, corev3.HealthStatus_DRAINING, corev3.HealthStatus_TIMEOUT:
				unusable++
			}
		}
	}
	if total == 0 {
		return "no endpoints"
	}
	if total > mostAddresses {
		addresses = append(addresses, "…")
	}
	text := counted(total, "endpoint")
	if unusable > 0 {
		text += fmt.Sprintf(", %d out of service", unusable)
	}
	return text + ": " + strings.Join(addresses, ", ")
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
