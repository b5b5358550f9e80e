package check

import (
	"fmt"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// GRPC says what a gRPC client would refuse or skip in a route, virtual host,
// cluster or assignment that its listener leads to. Routes must also have a virtual
// host for each of the listeners named. A [Reader] checks the listener itself.
func GRPC(r *discovery.Resource, listeners ...string) config.Problems {
	found := &findings{origin: config.OriginOf(r)}
	switch at := found.site(); m := decode(r).(type) {
	case *routev3.RouteConfiguration:
		at.grpcRoutes(m, "")
		for _, listener := range listeners {
			at.grpcHost(listener, m, "")
		}
	case *routev3.VirtualHost:
		at.grpcVirtualHost(m, "")
	case *clusterv3.Cluster:
		at.grpcCluster(m)
	case *endpointv3.ClusterLoadAssignment:
		at.grpcAssignment(m)
	}
	return found.problems
}

func (at site) checkGRPCListener(l *listenerv3.Listener) {
	if api := l.GetApiListener(); api != nil {
		const path = "api_listener.api_listener"
		if manager := new(hcmv3.HttpConnectionManager); api.GetApiListener().UnmarshalTo(manager) == nil {
			at.grpcManager(manager, path)
			if routes := manager.GetRouteConfig(); routes != nil {
				at.grpcHost(l.GetName(), routes, path+".route_config")
			}
		} else if api.GetApiListener() == nil || api.GetApiListener().GetTypeUrl() != "" {
			at.refuse(path, "gRPC needs an HttpConnectionManager here", "")
		}
		return
	}
	if len(l.GetListenerFilters()) > 0 {
		at.refuse("listener_filters", "a gRPC server refuses listener filters", "")
	}
	if l.GetUseOriginalDst().GetValue() {
		at.refuse("use_original_dst", "a gRPC server refuses use_original_dst", "")
	}
	for chainPath, chain := range config.FilterChains(l) {
		at.grpcTransport(chain.GetTransportSocket(), chainPath+".transport_socket")
		for i, f := range chain.GetFilters() {
			path := fmt.Sprintf("%s.filters[%d].typed_config", chainPath, i)
			if manager := new(hcmv3.HttpConnectionManager); f.GetTypedConfig().UnmarshalTo(manager) == nil {
				at.grpcManager(manager, path)
			} else if f.GetTypedConfig().GetTypeUrl() != "" {
				at.refuse(path, "a gRPC server takes no network filter but HttpConnectionManager", "")
			}
		}
	}
}

func (at site) grpcManager(m *hcmv3.HttpConnectionManager, path string) {
	if len(m.GetHttpFilters()) == 0 {
		at.refuse(path+".http_filters", "gRPC needs http_filters that end with the router", "")
	}
	seen := map[string]bool{}
	for i, f := range m.GetHttpFilters() {
		here := fmt.Sprintf("%s.http_filters[%d]", path, i)
		if seen[f.GetName()] {
			at.refuse(here+".name", fmt.Sprintf("gRPC needs unique filter names, and %q is repeated", f.GetName()), "")
		}
		seen[f.GetName()] = true
		// Each gRPC release knows more filters, so this is no error.
		if _, name := filterKind(typeName(f.GetTypedConfig())); name != "" && !f.GetIsOptional() && !slices.Contains([]string{"router", "fault", "rbac"}, name) {
			at.warn(here, "most gRPC clients refuse the filter "+name, "set is_optional: true to let them skip it")
		}
	}
	if m.GetXffNumTrustedHops() != 0 {
		at.refuse(path+".xff_num_trusted_hops", "gRPC refuses xff_num_trusted_hops", "")
	}
	if len(m.GetOriginalIpDetectionExtensions()) > 0 {
		at.refuse(path+".original_ip_detection_extensions", "gRPC refuses original_ip_detection_extensions", "")
	}
	if m.GetScopedRoutes() != nil {
		at.refuse(path+".scoped_routes", "gRPC refuses scoped_routes", "")
	}
	if rds := m.GetRds(); rds != nil {
		at.grpcSource(rds.GetConfigSource(), path+".rds.config_source")
	}
	at.grpcRoutes(m.GetRouteConfig(), path+".route_config")
}

func (at site) grpcSource(s *corev3.ConfigSource, path string) {
	if s.GetAds() == nil && s.GetSelf() == nil {
		at.refuse(path, "gRPC fetches only from its own server", "write ads: {}")
	}
}

func (at site) grpcTransport(socket *corev3.TransportSocket, path string) {
	context, ok := unpack(socket.GetTypedConfig()).(tlsContext)
	if !ok {
		return
	}
	common := context.GetCommonTlsContext()
	hasOwn := len(common.GetTlsCertificates())+len(common.GetTlsCertificateSdsSecretConfigs()) > 0
	if hasOwn && common.GetTlsCertificateProviderInstance() == nil || common.GetValidationContextSdsSecretConfig() != nil {
		at.refuse(path, "gRPC takes certificates only from the providers in its bootstrap",
			"use tls_certificate_provider_instance and ca_certificate_provider_instance")
	}
}

type tlsContext interface {
	GetCommonTlsContext() *tlsv3.CommonTlsContext
}

// grpcHost checks that some virtual host fits the name that clients dial. It only
// warns, since a channel may be given another authority.
func (at site) grpcHost(listener string, c *routev3.RouteConfiguration, path string) {
	if !slices.ContainsFunc(c.GetVirtualHosts(), func(host *routev3.VirtualHost) bool { return servesListener(host.GetDomains(), listener) }) {
		at.warn(config.JoinPath(path, "virtual_hosts"), fmt.Sprintf("no virtual host has the domain %q, so gRPC calls to it fail", dialledName(listener)), "")
	}
}

func dialledName(listener string) string { return listener[strings.LastIndexByte(listener, '/')+1:] }

func servesListener(domains []string, listener string) bool {
	escaped := strings.ReplaceAll(listener, "/", "%2F") // the authority, if the slash is part of the dialled name
	return slices.ContainsFunc(domains, func(domain string) bool {
		return config.Glob(domain, dialledName(listener)) || config.Glob(domain, escaped)
	})
}

func (at site) grpcRoutes(c *routev3.RouteConfiguration, path string) {
	for i, host := range c.GetVirtualHosts() {
		at.grpcVirtualHost(host, config.JoinPath(path, fmt.Sprintf("virtual_hosts[%d]", i)))
	}
}

func (at site) grpcVirtualHost(host *routev3.VirtualHost, path string) {
	for i, route := range host.GetRoutes() {
		here := config.JoinPath(path, fmt.Sprintf("routes[%d]", i))
		switch match := route.GetMatch(); {
		case match.GetPathSeparatedPrefix() != "" || match.GetConnectMatcher() != nil || match.GetPathMatchPolicy() != nil:
			at.refuse(here+".match", "gRPC matches a path only by prefix, path or safe_regex", "")
		case len(match.GetQueryParameters()) > 0:
			at.warn(here+".match.query_parameters", "gRPC skips a route that matches on query parameters", "")
		case route.GetRoute().GetClusterHeader() != "":
			at.warn(here+".route.cluster_header", "gRPC skips a route that uses cluster_header", "")
		}
	}
}

func (at site) grpcCluster(c *clusterv3.Cluster) {
	switch {
	case c.GetClusterType().GetName() == "envoy.clusters.aggregate", c.GetType() == clusterv3.Cluster_LOGICAL_DNS:
	case c.GetType() == clusterv3.Cluster_EDS:
		at.grpcSource(c.GetEdsClusterConfig().GetEdsConfig(), "eds_cluster_config.eds_config")
		if strings.HasPrefix(c.GetName(), "xdstp:") && c.GetEdsClusterConfig().GetServiceName() == "" {
			at.refuse("eds_cluster_config", "gRPC needs a service_name in a cluster with an xdstp name", "")
		}
	default:
		at.refuse("type", "a gRPC listener leads to this cluster, and gRPC takes only EDS, LOGICAL_DNS and aggregate clusters", "")
	}
	known := []clusterv3.Cluster_LbPolicy{clusterv3.Cluster_ROUND_ROBIN, clusterv3.Cluster_RING_HASH, clusterv3.Cluster_LEAST_REQUEST}
	if !slices.Contains(known, c.GetLbPolicy()) {
		severity := config.Error
		if c.GetLoadBalancingPolicy() != nil || c.GetClusterType() != nil {
			severity = config.Warning // only some clients still look at lb_policy then
		}
		at.Report(severity, "lb_policy", "gRPC balances only by ROUND_ROBIN, RING_HASH or LEAST_REQUEST", "")
	}
	if lrs := c.GetLrsServer(); lrs != nil && lrs.GetSelf() == nil {
		at.refuse("lrs_server", "gRPC reports load only to its own server", "write self: {}")
	}
	at.grpcTransport(c.GetTransportSocket(), "transport_socket")
}

func (at site) grpcAssignment(a *endpointv3.ClusterLoadAssignment) {
	priorities, seen := map[uint32]bool{}, map[string]bool{}
	repeated := func(parts ...any) bool {
		key := fmt.Sprintf("%#v", parts)
		was := seen[key]
		seen[key] = true
		return was
	}
	for i, group := range a.GetEndpoints() {
		here, locality := fmt.Sprintf("endpoints[%d]", i), group.GetLocality()
		if locality == nil {
			at.refuse(here, "gRPC needs a locality for each group of endpoints", "add locality: {}")
		}
		if group.GetLoadBalancingWeight().GetValue() == 0 {
			at.warn(here, "gRPC skips a group of endpoints that has no weight", "add load_balancing_weight: 1")
			continue
		}
		priorities[group.GetPriority()] = true
		if repeated(group.GetPriority(), locality.GetRegion(), locality.GetZone(), locality.GetSubZone()) {
			at.refuse(here+".locality", "gRPC refuses a locality that is repeated within a priority", "")
		}
		for j, e := range group.GetLbEndpoints() {
			if socket := e.GetEndpoint().GetAddress().GetSocketAddress(); repeated(socket.GetAddress(), socket.GetPortValue()) {
				at.refuse(fmt.Sprintf("%s.lb_endpoints[%d]", here, j), "gRPC refuses an address that is repeated", "")
			}
		}
	}
	for i, group := range a.GetEndpoints() {
		if p := group.GetPriority(); p > 0 && priorities[p] && !priorities[p-1] {
			at.refuse(fmt.Sprintf("endpoints[%d].priority", i), fmt.Sprintf("gRPC refuses a gap in priorities, and %d is missing", p-1), "")
		}
	}
}
