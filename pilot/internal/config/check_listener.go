package config

import (
	"fmt"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/anypb"
)

const (
	filterPackage = "envoy.extensions.filters."
	routerType    = filterPackage + "http.router.v3.Router"
)

// filter is a listener, network or HTTP filter.
type filter interface {
	GetName() string
	GetTypedConfig() *anypb.Any
	GetConfigDiscovery() *corev3.ExtensionConfigSource
}

// filterKind splits the type of one of Envoy's own filters, as in "http" and
// "router". Both are empty for a filter of which nothing is known.
func filterKind(f filter) (layer, name string) {
	rest, ok := strings.CutPrefix(string(f.GetTypedConfig().MessageName()), filterPackage)
	if parts := strings.Split(rest, "."); ok && len(parts) > 2 && parts[0] != "common" {
		return parts[0], parts[1]
	}
	return "", ""
}

func (d *decoder) checkFilter(f filter, path, layer string) {
	optional := false
	if http, ok := f.(*hcmv3.HttpFilter); ok {
		optional = http.GetIsOptional()
	}
	switch actual, name := filterKind(f); {
	case optional:
	case f.GetTypedConfig() == nil && f.GetConfigDiscovery() == nil:
		d.flag(Error, path, fmt.Sprintf("the filter %q needs a typed_config", f.GetName()), `Envoy finds a filter by its "@type", not by its name`)
	case actual != "" && actual != layer && (actual != "udp" || layer != "listener"):
		d.errorf(path+".typed_config."+typeKey, "%s belongs among the %s filters, not the %s filters", name, actual, layer)
	}
}

func (d *decoder) checkHTTPFilters(m *hcmv3.HttpConnectionManager) {
	const addRouter = "end the list with envoy.filters.http.router"
	filters := m.GetHttpFilters()
	if len(filters) == 0 && !d.inGRPCListener() {
		d.flag(Warning, "http_filters", "with no router filter, no request is answered", addRouter)
	}
	for i, f := range filters {
		path, last := fmt.Sprintf("http_filters[%d]", i), i == len(filters)-1
		d.checkFilter(f, path, "http")
		switch layer, name := filterKind(f); {
		case layer != "http":
		case name == "router" && !last:
			d.errorf(path, "the router must be the last HTTP filter")
		case last && !strings.Contains(name, "router") && name != "dynamic_modules" && !slices.ContainsFunc(filters, isRouter):
			d.flag(Error, path, "the router filter is missing: the last HTTP filter must answer or forward the request", addRouter)
		}
	}
}

func isRouter(f *hcmv3.HttpFilter) bool { return f.GetTypedConfig().MessageName() == routerType }

func (d *decoder) checkListener(l *listenerv3.Listener) {
	if l.GetApiListener() != nil {
		return
	}
	socket := l.GetAddress().GetSocketAddress()
	switch {
	case l.GetAddress() == nil && l.GetInternalListener() == nil:
		d.errorf("address", "a listener needs an address")
	case isHostName(l.GetAddress()):
		d.flag(Error, "address.socket_address.address", fmt.Sprintf("%q is not an IP address", socket.GetAddress()), "a listener binds an address such as 127.0.0.1 or 0.0.0.0")
	}
	if len(l.GetFilterChains()) == 0 && l.GetDefaultFilterChain() == nil && l.GetFcdsConfig() == nil && socket.GetProtocol() == corev3.SocketAddress_TCP {
		d.errorf("filter_chains", "a TCP listener needs a filter chain")
	}
	if len(l.GetFilterChains()) > 0 && socket.GetProtocol() == corev3.SocketAddress_UDP && l.GetUdpListenerConfig().GetQuicOptions() == nil {
		d.flag(Error, "filter_chains", "a UDP listener takes filter chains only for QUIC", "put udp_proxy among the listener_filters")
	}
	for i, f := range l.GetListenerFilters() {
		d.checkFilter(f, fmt.Sprintf("listener_filters[%d]", i), "listener")
	}
	for path, chain := range filterChains(l) {
		d.checkNetworkFilters(chain.GetFilters(), path)
		if chain.GetTransportSocket().GetTypedConfig().MessageIs((*tlsv3.UpstreamTlsContext)(nil)) {
			d.errorf(path+".transport_socket.typed_config."+typeKey, "a listener takes a DownstreamTlsContext")
		}
	}
	if l.GetFilterChainMatcher() == nil {
		d.checkChainMatches(l)
	}
}

func (d *decoder) checkNetworkFilters(filters []*listenerv3.Filter, chainPath string) {
	for i, f := range filters {
		path, last := fmt.Sprintf("%s.filters[%d]", chainPath, i), i == len(filters)-1
		d.checkFilter(f, path, "network")
		layer, name := filterKind(f)
		if layer != "network" {
			continue
		}
		switch name {
		case "http_connection_manager", "tcp_proxy", "redis_proxy", "thrift_proxy", "dubbo_proxy", "direct_response", "echo":
			if !last {
				d.errorf(path, "%s must be the last filter of its chain", name)
			}
		case "rbac", "ext_authz", "ratelimit", "local_ratelimit", "connection_limit", "sni_cluster", "mongo_proxy", "postgres_proxy", "mysql_proxy":
			if last {
				d.flag(Error, path, name+" cannot be the last filter of its chain", "end the chain with tcp_proxy or http_connection_manager")
			}
		}
	}
}

func (d *decoder) checkChainMatches(l *listenerv3.Listener) {
	owners := map[string]int{}
	for i, chain := range l.GetFilterChains() {
		path, match := fmt.Sprintf("filter_chains[%d].filter_chain_match", i), chain.GetFilterChainMatch()
		for j, name := range match.GetServerNames() {
			if strings.Contains(name, "*") && !strings.HasPrefix(name, "*.") {
				d.flag(Error, fmt.Sprintf("%s.server_names[%d]", path, j), fmt.Sprintf("%q is a partial wildcard", name),
					"write *.example.com; to match every name, leave server_names out")
			}
		}
		if len(match.GetServerNames()) > 0 && len(l.GetListenerFilters()) == 0 && l.GetUdpListenerConfig() == nil {
			d.flag(Warning, path+".server_names", "server_names matches nothing without a listener filter that reads the name",
				"add the listener filter envoy.filters.listener.tls_inspector")
		}
		if found, _ := d.trail.follow(path); d.broken[found.node()] {
			continue
		}
		for _, connection := range matchedConnections(match) {
			if owner, taken := owners[connection]; taken && owner != i {
				d.flag(Error, path, fmt.Sprintf("this filter chain matches the same connections as filter_chains[%d]", owner), "give each a filter_chain_match of its own")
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
