package config

import (
	"fmt"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
)

func (d *decoder) checkCluster(c *clusterv3.Cluster) {
	if c.GetTransportSocket().GetTypedConfig().MessageIs((*tlsv3.DownstreamTlsContext)(nil)) {
		d.errorf("transport_socket.typed_config."+typeKey, "a cluster takes an UpstreamTlsContext")
	}
	// With a field misread, the type may not be the one that was meant.
	if c.GetClusterType() != nil || d.broken[d.trail.node()] {
		return
	}
	if c.GetType() != clusterv3.Cluster_EDS && c.GetEdsClusterConfig() != nil {
		d.flag(Error, "eds_cluster_config", "eds_cluster_config is set in a cluster that is not of type EDS", "add type: EDS")
	}
	switch groups := c.GetLoadAssignment().GetEndpoints(); c.GetType() {
	case clusterv3.Cluster_STATIC:
		d.checkEndpointsAreIPs(c.GetLoadAssignment(), "load_assignment", "to resolve a name, set the cluster's type to STRICT_DNS")
	case clusterv3.Cluster_EDS:
		if c.GetEdsClusterConfig() == nil {
			d.flag(Error, "type", "a cluster of type EDS needs eds_cluster_config", "add eds_cluster_config: {eds_config: {ads: {}}}")
		}
	case clusterv3.Cluster_LOGICAL_DNS:
		if len(groups) != 1 || len(groups[0].GetLbEndpoints()) != 1 {
			d.flag(Error, "load_assignment", "a cluster of type LOGICAL_DNS needs exactly one endpoint", "STRICT_DNS takes several")
		}
	case clusterv3.Cluster_ORIGINAL_DST:
		if c.GetLbPolicy() != clusterv3.Cluster_CLUSTER_PROVIDED && c.GetLoadBalancingPolicy() == nil {
			d.errorf("type", "a cluster of type ORIGINAL_DST needs lb_policy: CLUSTER_PROVIDED")
		}
		if c.GetLoadAssignment() != nil {
			d.errorf("load_assignment", "a cluster of type ORIGINAL_DST takes no load_assignment")
		}
	case clusterv3.Cluster_STRICT_DNS:
	}
	d.checkProtocols(c)
}

//nolint:staticcheck // Envoy still honours the deprecated fields.
func (d *decoder) checkProtocols(c *clusterv3.Cluster) {
	if c.GetHttpProtocolOptions() != nil && c.GetHttp2ProtocolOptions() != nil && c.GetProtocolSelection() == clusterv3.Cluster_USE_CONFIGURED_PROTOCOL &&
		len(c.GetTypedExtensionProtocolOptions()) == 0 {
		d.errorf("http2_protocol_options", "http_protocol_options and http2_protocol_options cannot both be set")
	}
	mayBeHTTP2 := c.GetHttp2ProtocolOptions() != nil || len(c.GetTypedExtensionProtocolOptions()) > 0
	for i, check := range c.GetHealthChecks() {
		if check.GetGrpcHealthCheck() != nil && !mayBeHTTP2 {
			d.errorf(fmt.Sprintf("health_checks[%d].grpc_health_check", i), "a gRPC health check needs a cluster that speaks HTTP/2")
		}
	}
}

func (d *decoder) checkEndpointsAreIPs(assignment *endpointv3.ClusterLoadAssignment, path, hint string) {
	for i, group := range assignment.GetEndpoints() {
		for j, e := range group.GetLbEndpoints() {
			if address := e.GetEndpoint().GetAddress(); isHostName(address) {
				at := fmt.Sprintf("endpoints[%d].lb_endpoints[%d].endpoint.address.socket_address.address", i, j)
				d.flag(Error, joinPath(path, at), fmt.Sprintf("%q is not an IP address", address.GetSocketAddress().GetAddress()), hint)
			}
		}
	}
}

// isHostName reports whether Envoy, expecting an IP address, would find none.
func isHostName(address *corev3.Address) bool {
	socket := address.GetSocketAddress()
	return socket.GetAddress() != "" && socket.GetResolverName() == "" && !isIP(socket.GetAddress())
}
