package check

import (
	"fmt"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

const (
	filterPackage = "envoy.extensions.filters."
	addRouter     = "end the list with envoy.filters.http.router"
	routerType    = filterPackage + "http.router.v3.Router"
)

// discovered is a filter of any sort, whose config may come by ECDS.
type discovered interface {
	GetConfigDiscovery() *corev3.ExtensionConfigSource
}

// filter is a listener, network or HTTP filter.
type filter interface {
	discovered
	GetName() string
	GetTypedConfig() *anypb.Any
}

// filterKind splits the type of one of Envoy's own filters, as in "http" and
// "router". Both are empty for a filter of which nothing is known.
func filterKind(typeName string) (layer, name string) {
	rest, ok := strings.CutPrefix(typeName, filterPackage)
	if parts := strings.Split(rest, "."); ok && len(parts) > 2 && parts[0] != "common" {
		return parts[0], parts[1]
	}
	return "", ""
}

func (at site) checkFilter(f filter, path, layer string) {
	optional := false
	if http, ok := f.(*hcmv3.HttpFilter); ok {
		optional = http.GetIsOptional()
	}
	switch {
	case optional:
	case f.GetTypedConfig() == nil && f.GetConfigDiscovery() == nil:
		at.refuse(path, fmt.Sprintf("the filter %q needs a typed_config", f.GetName()), `Envoy finds a filter by its "@type", not by its name`)
	default:
		at.checkLayer(typeName(f.GetTypedConfig()), layer, path+".typed_config."+typeKey)
	}
}

func (at site) checkLayer(typeName, layer, path string) {
	if actual, name := filterKind(typeName); actual != "" && actual != layer && (actual != "udp" || layer != "listener") {
		at.errorf(path, "%s belongs among the %s filters, not the %s filters", name, actual, layer)
	}
}

// checkOrder checks that a filter ends its list if, and only if, it is one that
// answers or forwards.
func (at site) checkOrder(typeName, layer string, last bool, path string) {
	actual, name := filterKind(typeName)
	switch {
	case actual != layer:
	case layer == "http" && name == "router" && !last:
		at.errorf(path, "the router must be the last HTTP filter")
	case layer == "http" && last && !strings.Contains(name, "router") && name != "dynamic_modules":
		at.refuse(path, "the router filter is missing: the last HTTP filter must answer or forward the request", addRouter)
	case layer == "network" && !last && slices.Contains(terminalFilters, name):
		at.errorf(path, "%s must be the last filter of its chain", name)
	case layer == "network" && last && slices.Contains(passingFilters, name):
		at.refuse(path, name+" cannot be the last filter of its chain", "end the chain with tcp_proxy or http_connection_manager")
	}
}

// The network filters that must end a chain, and those that cannot.
var (
	terminalFilters = []string{"http_connection_manager", "tcp_proxy", "redis_proxy", "thrift_proxy", "dubbo_proxy", "direct_response", "echo"}
	passingFilters  = []string{"rbac", "ext_authz", "ratelimit", "local_ratelimit", "connection_limit", "sni_cluster", "mongo_proxy", "postgres_proxy", "mysql_proxy"}
)

func (at site) checkHTTPFilters(m *hcmv3.HttpConnectionManager) {
	filters := m.GetHttpFilters()
	if len(filters) == 0 && !at.InGRPCListener() {
		at.warn("http_filters", "with no router filter, no request is answered", addRouter)
	}
	for i, f := range filters {
		path, last := fmt.Sprintf("http_filters[%d]", i), i == len(filters)-1
		at.checkFilter(f, path, "http")
		// A router in the wrong place is one mistake, and gets one error.
		if !last || !slices.ContainsFunc(filters, isRouter) {
			at.checkOrder(typeName(f.GetTypedConfig()), "http", last, path)
		}
	}
}

func isRouter(f *hcmv3.HttpFilter) bool { return typeName(f.GetTypedConfig()) == routerType }

func (at site) checkListener(l *listenerv3.Listener) {
	if l.GetApiListener() != nil {
		return
	}
	socket := l.GetAddress().GetSocketAddress()
	switch {
	case l.GetAddress() == nil && l.GetInternalListener() == nil:
		at.errorf("address", "a listener needs an address")
	case isHostName(l.GetAddress()):
		at.refuse("address.socket_address.address", fmt.Sprintf("%q is not an IP address", socket.GetAddress()), "a listener binds an address such as 127.0.0.1 or 0.0.0.0")
	}
	if len(l.GetFilterChains()) == 0 && l.GetDefaultFilterChain() == nil && l.GetFcdsConfig() == nil && socket.GetProtocol() == corev3.SocketAddress_TCP {
		at.errorf("filter_chains", "a TCP listener needs a filter chain")
	}
	if len(l.GetFilterChains()) > 0 && socket.GetProtocol() == corev3.SocketAddress_UDP && l.GetUdpListenerConfig().GetQuicOptions() == nil {
		at.refuse("filter_chains", "a UDP listener takes filter chains only for QUIC", "put udp_proxy among the listener_filters")
	}
	for i, f := range l.GetListenerFilters() {
		at.checkFilter(f, fmt.Sprintf("listener_filters[%d]", i), "listener")
	}
	for path, chain := range config.FilterChains(l) {
		at.checkNetworkFilters(chain.GetFilters(), path)
		if chain.GetTransportSocket().GetTypedConfig().MessageIs((*tlsv3.UpstreamTlsContext)(nil)) {
			at.errorf(path+".transport_socket.typed_config."+typeKey, "a listener takes a DownstreamTlsContext")
		}
	}
	if l.GetFilterChainMatcher() == nil {
		at.checkChainMatches(l)
	}
}

func (at site) checkNetworkFilters(filters []*listenerv3.Filter, chainPath string) {
	for i, f := range filters {
		path, last := fmt.Sprintf("%s.filters[%d]", chainPath, i), i == len(filters)-1
		at.checkFilter(f, path, "network")
		at.checkOrder(typeName(f.GetTypedConfig()), "network", last, path)
	}
}

func (at site) checkChainMatches(l *listenerv3.Listener) {
	owners := map[string]int{}
	for i, chain := range l.GetFilterChains() {
		path, match := fmt.Sprintf("filter_chains[%d].filter_chain_match", i), chain.GetFilterChainMatch()
		for j, name := range match.GetServerNames() {
			if strings.Contains(name, "*") && !strings.HasPrefix(name, "*.") {
				at.refuse(fmt.Sprintf("%s.server_names[%d]", path, j), fmt.Sprintf("%q is a partial wildcard", name),
					"write *.example.com; to match every name, leave server_names out")
			}
		}
		if len(match.GetServerNames()) > 0 && len(l.GetListenerFilters()) == 0 && l.GetUdpListenerConfig() == nil {
			at.warn(path+".server_names", "server_names matches nothing without a listener filter that reads the name",
				"add the listener filter envoy.filters.listener.tls_inspector")
		}
		if at.Misread(path) {
			continue
		}
		for _, connection := range matchedConnections(match) {
			if owner, taken := owners[connection]; taken && owner != i {
				at.refuse(path, fmt.Sprintf("this filter chain matches the same connections as filter_chains[%d]", owner), "give each a filter_chain_match of its own")
				break
			}
			owners[connection] = i
		}
	}
}

// matchedConnections lists the combinations of a match's values. Envoy refuses
// two chains that share one. Of a very long list it returns only the start.
func matchedConnections(m *listenerv3.FilterChainMatch) []string {
	const most = 10000
	var ports []string
	for _, port := range m.GetSourcePorts() {
		ports = append(ports, fmt.Sprint(port))
	}
	combinations := []string{fmt.Sprintf("%d %q %d", m.GetDestinationPort().GetValue(), m.GetTransportProtocol(), m.GetSourceType())}
	for _, values := range [][]string{
		m.GetServerNames(), m.GetApplicationProtocols(), ports,
		ranges(m.GetPrefixRanges()), ranges(m.GetSourcePrefixRanges()), ranges(m.GetDirectSourcePrefixRanges()),
	} {
		if len(values) == 0 {
			values = []string{""}
		}
		var longer []string
		for _, start := range combinations {
			for _, value := range values[:min(len(values), most-len(longer))] {
				longer = append(longer, start+"\x00"+value)
			}
		}
		combinations = longer
	}
	return combinations
}

func ranges(cidrs []*corev3.CidrRange) []string {
	texts := make([]string, len(cidrs))
	for i, r := range cidrs {
		texts[i] = fmt.Sprintf("%s/%d", r.GetAddressPrefix(), r.GetPrefixLen().GetValue())
	}
	return texts
}
