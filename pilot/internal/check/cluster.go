package check

import (
	"fmt"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

func (at site) checkCluster(c *clusterv3.Cluster) {
	if c.GetTransportSocket().GetTypedConfig().MessageIs((*tlsv3.DownstreamTlsContext)(nil)) {
		at.errorf("transport_socket.typed_config."+typeKey, "a cluster takes an UpstreamTlsContext")
	}
	at.checkOwnMetadata(c)
	// With a field misread, the type may not be the one that was meant.
	if c.GetClusterType() != nil || at.Misread("") {
		return
	}
	if c.GetType() != clusterv3.Cluster_EDS && c.GetEdsClusterConfig() != nil {
		at.refuse("eds_cluster_config", "eds_cluster_config is set in a cluster that is not of type EDS", "add type: EDS")
	}
	switch groups := c.GetLoadAssignment().GetEndpoints(); c.GetType() {
	case clusterv3.Cluster_STATIC:
		at.checkEndpointsAreIPs(c.GetLoadAssignment(), "load_assignment", "to resolve a name, set the cluster's type to STRICT_DNS")
	case clusterv3.Cluster_EDS:
		if c.GetEdsClusterConfig() == nil {
			at.refuse("type", "a cluster of type EDS needs eds_cluster_config", "add eds_cluster_config: {eds_config: {ads: {}}}")
		}
	case clusterv3.Cluster_LOGICAL_DNS:
		if len(groups) != 1 || len(groups[0].GetLbEndpoints()) != 1 {
			at.refuse("load_assignment", "a cluster of type LOGICAL_DNS needs exactly one endpoint", "STRICT_DNS takes several")
		}
	case clusterv3.Cluster_ORIGINAL_DST:
		if c.GetLbPolicy() != clusterv3.Cluster_CLUSTER_PROVIDED && c.GetLoadBalancingPolicy() == nil {
			at.errorf("type", "a cluster of type ORIGINAL_DST needs lb_policy: CLUSTER_PROVIDED")
		}
		if c.GetLoadAssignment() != nil {
			at.errorf("load_assignment", "a cluster of type ORIGINAL_DST takes no load_assignment")
		}
	case clusterv3.Cluster_STRICT_DNS:
	}
	at.checkProtocols(c)
}

//nolint:staticcheck // Envoy still honours the deprecated fields.
func (at site) checkProtocols(c *clusterv3.Cluster) {
	if c.GetHttpProtocolOptions() != nil && c.GetHttp2ProtocolOptions() != nil && c.GetProtocolSelection() == clusterv3.Cluster_USE_CONFIGURED_PROTOCOL &&
		len(c.GetTypedExtensionProtocolOptions()) == 0 {
		at.errorf("http2_protocol_options", "http_protocol_options and http2_protocol_options cannot both be set")
	}
	for i, check := range c.GetHealthChecks() {
		if check.GetGrpcHealthCheck() != nil && !maySpeakHTTP2(c) {
			at.errorf(fmt.Sprintf("health_checks[%d].grpc_health_check", i), "a gRPC health check needs a cluster that speaks HTTP/2")
		}
	}
}

const enableHTTP2 = "set explicit_http_config.http2_protocol_options in the HttpProtocolOptions of its typed_extension_protocol_options"

//nolint:staticcheck // Envoy still honours the deprecated fields.
func maySpeakHTTP2(c *clusterv3.Cluster) bool {
	return c.GetHttp2ProtocolOptions() != nil || len(c.GetTypedExtensionProtocolOptions()) > 0
}

// MayBeEmpty reports whether a cluster's metadata says that it is meant to lose
// its endpoints at times. Proxies ignore that key.
func MayBeEmpty(cluster *discovery.Resource) bool {
	c, _ := decode(cluster).(*clusterv3.Cluster)
	return c.GetMetadata().GetFilterMetadata()[ownMetadata].GetFields()[mayBeEmptyKey].GetBoolValue()
}

const (
	ownMetadata   = "xdspilot"
	mayBeEmptyKey = "may_be_empty"
)

// checkOwnMetadata catches a slip that would silently leave [MayBeEmpty] false.
func (at site) checkOwnMetadata(c *clusterv3.Cluster) {
	for key, value := range c.GetMetadata().GetFilterMetadata()[ownMetadata].GetFields() {
		path := fmt.Sprintf("metadata.filter_metadata.%s[%q]", ownMetadata, key)
		if _, isBool := value.GetKind().(*structpb.Value_BoolValue); key != mayBeEmptyKey {
			at.warn(path, fmt.Sprintf("the key %q means nothing to xdspilot", key), "its only key is "+mayBeEmptyKey)
		} else if !isBool {
			at.warn(path, mayBeEmptyKey+" is ignored unless it is true or false", "write it without quotes")
		}
	}
}

func (at site) checkEndpointsAreIPs(assignment *endpointv3.ClusterLoadAssignment, path, hint string) {
	for i, group := range assignment.GetEndpoints() {
		for j, e := range group.GetLbEndpoints() {
			if address := e.GetEndpoint().GetAddress(); isHostName(address) {
				here := fmt.Sprintf("endpoints[%d].lb_endpoints[%d].endpoint.address.socket_address.address", i, j)
				at.refuse(config.JoinPath(path, here), fmt.Sprintf("%q is not an IP address", address.GetSocketAddress().GetAddress()), hint)
			}
		}
	}
}

// isHostName reports whether Envoy, expecting an IP address, would find none.
func isHostName(address *corev3.Address) bool {
	socket := address.GetSocketAddress()
	return socket.GetAddress() != "" && socket.GetResolverName() == "" && !isIP(socket.GetAddress())
}
