package check

import (
	"fmt"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	forwardv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/dynamic_forward_proxy/v3"
	upstreamv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

const (
	httpOptionsKey = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
	enableHTTP2    = "set explicit_http_config.http2_protocol_options in the HttpProtocolOptions of its typed_extension_protocol_options"
)

func (at site) checkCluster(c *clusterv3.Cluster) {
	if typeName(c.GetTransportSocket().GetTypedConfig()) == tlsServerType {
		at.errorf("transport_socket.typed_config."+typeKey, "a cluster takes an UpstreamTlsContext")
	}
	for i, match := range c.GetTransportSocketMatches() {
		if typeName(match.GetTransportSocket().GetTypedConfig()) == tlsServerType {
			at.errorf(fmt.Sprintf("transport_socket_matches[%d].transport_socket.typed_config.%s", i, typeKey), "a cluster takes an UpstreamTlsContext")
		}
	}
	at.checkOwnMetadata(c)
	at.checkIsIP(c.GetUpstreamBindConfig().GetSourceAddress(), "upstream_bind_config.source_address", "")
	for i, limits := range c.GetCircuitBreakers().GetPerHostThresholds() {
		if limits.GetMaxRequests() != nil || limits.GetMaxPendingRequests() != nil || limits.GetMaxRetries() != nil {
			at.errorf(fmt.Sprintf("circuit_breakers.per_host_thresholds[%d]", i), "only max_connections can be limited for each host")
		}
	}
	// The remaining rules relate fields to each other, so they need all of them.
	if at.Misread("") {
		return
	}
	if c.GetClusterType() == nil {
		at.checkDiscoveryType(c)
	}
	at.checkProtocols(c)
	at.checkHealthChecks(c)
	at.checkBalancer(c)
}

func (at site) checkDiscoveryType(c *clusterv3.Cluster) {
	if c.GetType() != clusterv3.Cluster_EDS && c.GetEdsClusterConfig() != nil {
		at.refuse("eds_cluster_config", "eds_cluster_config is set in a cluster that is not of type EDS", "add type: EDS")
	}
	groups := c.GetLoadAssignment().GetEndpoints()
	switch c.GetType() {
	case clusterv3.Cluster_STATIC:
		at.checkEndpoints(c.GetLoadAssignment(), "load_assignment", "to resolve a name, set the cluster's type to STRICT_DNS")
		for i, group := range groups {
			if group.GetLedsClusterLocalityConfig() != nil {
				at.errorf(fmt.Sprintf("load_assignment.endpoints[%d].leds_cluster_locality_config", i), "LEDS works only in a cluster of type EDS")
			}
		}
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
		if lb := c.GetOriginalDstLbConfig(); lb.GetHttpHeaderName() != "" && !lb.GetUseHttpHeader() {
			at.errorf("original_dst_lb_config.http_header_name", "http_header_name needs use_http_header: true")
		}
	case clusterv3.Cluster_STRICT_DNS:
	}
}

func httpOptions(c *clusterv3.Cluster) *upstreamv3.HttpProtocolOptions {
	options, _ := unpack(c.GetTypedExtensionProtocolOptions()[httpOptionsKey]).(*upstreamv3.HttpProtocolOptions)
	return options
}

//nolint:staticcheck // Envoy still honours the deprecated fields.
func (at site) checkProtocols(c *clusterv3.Cluster) {
	for key, options := range c.GetTypedExtensionProtocolOptions() {
		if typeName(options) == httpOptionsKey && !strings.HasPrefix(key, "envoy.") {
			at.refuse(fmt.Sprintf("typed_extension_protocol_options[%q]", key), "Envoy finds protocol options by their key", "make the key "+httpOptionsKey)
		}
	}
	if c.GetProtocolSelection() == clusterv3.Cluster_USE_CONFIGURED_PROTOCOL && len(c.GetTypedExtensionProtocolOptions()) == 0 {
		at.notBoth("http2_protocol_options", c.GetHttp2ProtocolOptions() != nil, "http_protocol_options", c.GetHttpProtocolOptions() != nil)
	}
	options := httpOptions(c)
	if options == nil {
		return
	}
	path := fmt.Sprintf("typed_extension_protocol_options[%q]", httpOptionsKey)
	at.notBoth("max_requests_per_connection", c.GetMaxRequestsPerConnection() != nil,
		"that of the protocol options", options.GetCommonHttpProtocolOptions().GetMaxRequestsPerConnection() != nil)
	auto, plain := options.GetAutoConfig(), c.GetTransportSocket() == nil && len(c.GetTransportSocketMatches()) == 0
	switch http3 := auto.GetHttp3ProtocolOptions() != nil || options.GetExplicitHttpConfig().GetHttp3ProtocolOptions() != nil; {
	case http3 && (plain || typeName(c.GetTransportSocket().GetTypedConfig()) == tlsClientType):
		at.errorf(path, "HTTP/3 needs a transport socket of type QuicUpstreamTransport")
	case http3 && typeName(c.GetTransportSocket().GetTypedConfig()) == quicClientType && c.GetTransportSocket().GetName() != quicSocketName:
		at.errorf("transport_socket.name", "for HTTP/3, the transport socket must have the name %s", quicSocketName)
	case auto != nil && plain:
		at.refuse(path+".auto_config", "auto_config picks the protocol by ALPN, which needs TLS", "add a transport_socket, or use explicit_http_config")
	case auto.GetHttp3ProtocolOptions() != nil && auto.GetAlternateProtocolsCacheOptions() == nil:
		at.errorf(path+".auto_config", "auto_config with HTTP/3 needs alternate_protocols_cache_options")
	}
	forward, _ := unpack(c.GetClusterType().GetTypedConfig()).(*forwardv3.ClusterConfig)
	if names := options.GetUpstreamHttpProtocolOptions(); forward != nil && !forward.GetAllowInsecureClusterOptions() && !(names.GetAutoSni() && names.GetAutoSanValidation()) {
		at.refuse(path+".upstream_http_protocol_options", "a dynamic forward proxy needs auto_sni and auto_san_validation", "set both, or allow_insecure_cluster_options")
	}
}

//nolint:staticcheck // Envoy still honours the deprecated field.
func maySpeakHTTP2(c *clusterv3.Cluster) bool {
	if options := httpOptions(c); options != nil {
		return options.GetExplicitHttpConfig().GetHttpProtocolOptions() == nil
	}
	return c.GetHttp2ProtocolOptions() != nil || len(c.GetTypedExtensionProtocolOptions()) > 0
}

// checkEndpoints checks an assignment whose addresses Envoy does not look up in DNS.
func (at site) checkEndpoints(assignment *endpointv3.ClusterLoadAssignment, path, hint string) {
	for i, group := range assignment.GetEndpoints() {
		for j, e := range group.GetLbEndpoints() {
			// The path is spelled out only for a fault, as there may be very many endpoints.
			here := func() string {
				return config.JoinPath(path, fmt.Sprintf("endpoints[%d].lb_endpoints[%d].endpoint", i, j))
			}
			if socket := e.GetEndpoint().GetAddress().GetSocketAddress(); isHostName(socket) || socket.GetNamedPort() != "" {
				at.checkIsIP(socket, here()+".address.socket_address", hint)
			} else if e.GetEndpoint().GetAddress() == nil && e.GetEndpointName() == "" {
				at.errorf(here(), "an endpoint needs an address")
			}
		}
	}
}

func (at site) checkDrops(p *endpointv3.ClusterLoadAssignment_Policy) {
	if len(p.GetDropOverloads()) > 1 {
		at.warn("drop_overloads[1]", "Envoy refuses more than one category of drop_overloads", "only gRPC takes several")
	}
	for i, drop := range p.GetDropOverloads() {
		if share := drop.GetDropPercentage(); share.GetDenominator() == typev3.FractionalPercent_HUNDRED && share.GetNumerator() > 100 {
			at.warnf(fmt.Sprintf("drop_overloads[%d].drop_percentage", i), "Envoy refuses to drop more than 100%%")
		}
	}
}
