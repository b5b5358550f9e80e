package check

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

func (at site) checkListener(l *listenerv3.Listener) {
	if l.GetApiListener() != nil {
		return
	}
	at.checkListenerAddresses(l)
	udp := l.GetAddress().GetSocketAddress().GetProtocol() == corev3.SocketAddress_UDP
	quic := udp && l.GetUdpListenerConfig().GetQuicOptions() != nil
	switch chainless := len(l.GetFilterChains()) == 0 && l.GetDefaultFilterChain() == nil && l.GetFcdsConfig() == nil; {
	case chainless && !udp:
		at.errorf("filter_chains", "a TCP listener needs a filter chain")
	case chainless && quic:
		at.errorf("filter_chains", "a QUIC listener needs a filter chain")
	case len(l.GetFilterChains()) > 0 && udp && !quic:
		at.refuse("filter_chains", "a UDP listener takes filter chains only for QUIC", "put udp_proxy among the listener_filters")
	}
	at.notBoth("connection_balance_config", l.GetConnectionBalanceConfig() != nil, "quic_options", quic)
	for i, f := range l.GetListenerFilters() {
		path := fmt.Sprintf("listener_filters[%d]", i)
		at.checkFilter(f, path, "listener")
		if layer, name := filterKind(typeName(f.GetTypedConfig())); layer == "udp" && !udp || layer == "listener" && udp && !quic {
			at.errorf(path+".typed_config."+typeKey, "%s does not work on a %s listener", name, l.GetAddress().GetSocketAddress().GetProtocol())
		}
	}
	for path, chain := range config.FilterChains(l) {
		at.checkNetworkFilters(chain.GetFilters(), path)
		at.checkChainProtocol(chain, quic, path)
	}
	if l.GetFilterChainMatcher() == nil {
		at.checkChainMatches(l)
	} else {
		at.checkChainNames(l)
	}
}

func (at site) checkListenerAddresses(l *listenerv3.Listener) {
	const hint = "a listener binds an address such as 127.0.0.1 or 0.0.0.0"
	switch {
	case l.GetAddress() == nil && strings.Contains(l.GetName(), "resource.listening_address=*"): // each gRPC server gets its own
	case l.GetAddress() == nil && l.GetInternalListener() == nil:
		at.errorf("address", "a listener needs an address")
	case l.GetAddress().GetEnvoyInternalAddress() != nil:
		at.refuse("address", "a listener cannot bind an internal address", "write internal_listener: {} in its place")
	default:
		at.notBoth("address", l.GetAddress() != nil, "internal_listener", l.GetInternalListener() != nil)
	}
	socket := l.GetAddress().GetSocketAddress()
	at.checkIsIP(socket, "address.socket_address", hint)
	if ip, err := netip.ParseAddr(socket.GetAddress()); err == nil && socket.GetIpv4Compat() && ip != netip.IPv6Unspecified() && !ip.Is4In6() {
		at.refuse("address.socket_address.ipv4_compat", "ipv4_compat is only for the address ::, or an IPv4-mapped one", `to take both IPv4 and IPv6, bind "::"`)
	}
	for i, more := range l.GetAdditionalAddresses() {
		path, other := fmt.Sprintf("additional_addresses[%d].address.socket_address", i), more.GetAddress().GetSocketAddress()
		at.checkIsIP(other, path, hint)
		if other.GetProtocol() != socket.GetProtocol() {
			at.refuse(path, "a listener's addresses must all be TCP, or all UDP", "give each protocol its own listener")
		}
	}
}

// checkChainProtocol checks that a chain's transport socket and codec fit its listener.
func (at site) checkChainProtocol(chain *listenerv3.FilterChain, quic bool, path string) {
	switch socket := typeName(chain.GetTransportSocket().GetTypedConfig()); {
	case quic && socket != quicServerType:
		at.errorf(path+".transport_socket", "a QUIC listener needs a transport socket of type QuicDownstreamTransport")
	case socket == tlsClientType:
		at.errorf(path+".transport_socket.typed_config."+typeKey, "a listener takes a DownstreamTlsContext")
	}
	for i, f := range chain.GetFilters() {
		here := fmt.Sprintf("%s.filters[%d].typed_config", path, i)
		if manager, ok := unpack(f.GetTypedConfig()).(*hcmv3.HttpConnectionManager); ok {
			if http3 := manager.GetCodecType() == hcmv3.HttpConnectionManager_HTTP3; http3 && !quic {
				at.refuse(here+".codec_type", "the HTTP3 codec needs a QUIC listener", "use a UDP address, and set udp_listener_config.quic_options")
			} else if quic && !http3 {
				at.errorf(here+".codec_type", "a QUIC listener needs codec_type: HTTP3")
			}
		} else if _, name := filterKind(typeName(f.GetTypedConfig())); quic && slices.Contains(terminalFilters, name) {
			at.errorf(here, "a QUIC listener's chain must end with http_connection_manager")
		}
	}
}

func (at site) checkChainNames(l *listenerv3.Listener) {
	seen := map[string]bool{}
	for i, chain := range l.GetFilterChains() {
		if chain.GetName() == "" || seen[chain.GetName()] {
			at.errorf(fmt.Sprintf("filter_chains[%d].name", i), "with a filter_chain_matcher, each chain needs a name of its own")
		}
		seen[chain.GetName()] = true
	}
}

func (at site) checkChainMatches(l *listenerv3.Listener) {
	var wellRead []int
	for i, chain := range l.GetFilterChains() {
		path, match := fmt.Sprintf("filter_chains[%d].filter_chain_match", i), chain.GetFilterChainMatch()
		listed := map[string]int{}
		for j, name := range match.GetServerNames() {
			if listed[name]++; listed[name] > 1 {
				at.errorf(fmt.Sprintf("%s.server_names[%d]", path, j), "%q is listed twice", name)
			} else if strings.Contains(name, "*") && !strings.HasPrefix(name, "*.") {
				at.refuse(fmt.Sprintf("%s.server_names[%d]", path, j), fmt.Sprintf("%q is a partial wildcard", name),
					"write *.example.com; to match every name, leave server_names out")
			}
		}
		if len(match.GetServerNames()) > 0 && len(l.GetListenerFilters()) == 0 && l.GetUdpListenerConfig() == nil {
			at.warn(path+".server_names", "server_names matches nothing without a listener filter that reads the name",
				"add the listener filter envoy.filters.listener.tls_inspector")
		}
		if !at.Misread(path) {
			wellRead = append(wellRead, i)
		}
	}
	earliest, complete := overlaps(l.GetFilterChains(), wellRead)
	for _, i := range slices.Sorted(maps.Keys(earliest)) {
		at.refuse(fmt.Sprintf("filter_chains[%d].filter_chain_match", i),
			fmt.Sprintf("this filter chain matches the same connections as filter_chains[%d]", earliest[i]), "give each a filter_chain_match of its own")
	}
	if !complete {
		at.warn("filter_chains", "the matches share values in too many ways to check that no two chains take the same connection",
			"check the listener with pilot validate --envoy")
	}
}
