package translate

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	corsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/cors/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	inspectorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/tls_inspector/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A port is one Envoy listener, and the listeners of a Gateway that share it.
type port struct {
	audience
	name      string
	address   netip.AddrPort
	listeners map[string]*Listener // by hostname
}

func portKey(gateway ID, name string) string { return gateway.String() + " " + name }

func (p port) key() string { return portKey(p.gateway, p.name) }

func portsOf(_ *krt.Context, g *Gateway) []port {
	ports := map[string]port{}
	for _, l := range g.AllListeners() {
		if name := l.PortName(); l.HasPort {
			if ports[name].listeners == nil {
				ports[name] = port{g.audience, name, netip.AddrPortFrom(g.Parameters.Address, uint16(l.Port)), map[string]*Listener{}}
			}
			ports[name].listeners[l.hostname] = l
		}
	}
	return slices.Collect(maps.Values(ports))
}

// listenerOf returns the one listener that gets the traffic of a hostname, or nil.
func (p port) listenerOf(hostname string) *Listener {
	for _, wider := range widenings(hostname) {
		if l := p.listeners[wider]; l != nil {
			return l
		}
	}
	return nil
}

func (t *Translator) documentOfPort(ctx *krt.Context, p port) (*document, bool) {
	// Of the routes for one hostname, the oldest gets its connections.
	claims := krt.Fetch(ctx, t.claims, krt.FilterIndex(t.claimsByPlace, p.key()))
	slices.SortStableFunc(claims, olderClaim)
	winners := map[string]claim{}
	for _, c := range claims {
		if l := p.listenerOf(c.hostname); l != nil && l.Valid && l.key() == c.listener && winners[c.hostname].route == nil {
			winners[c.hostname] = c
		}
	}
	hostnames := slices.Concat(slices.Collect(maps.Keys(p.listeners)), slices.Collect(maps.Keys(winners)))
	slices.Sort(hostnames)
	hostnames = slices.Compact(hostnames)

	first := p.listenerOf(hostnames[0])
	listener := &listenerv3.Listener{Name: p.name, Address: SocketAddress(p.address)}
	resources := []proto.Message{listener}
	switch {
	case first.UDP():
		proxyDatagrams(listener, winners[anyHost])
	case first.protocol == gatewayv1.HTTPProtocolType:
		listener.FilterChains = []*listenerv3.FilterChain{httpChain(first)}
		resources = append(resources, routeConfiguration(first))
	default:
		if first.hasSNI() {
			listener.ListenerFilters = []*listenerv3.ListenerFilter{listenerFilter("envoy.filters.listener.tls_inspector", &inspectorv3.TlsInspector{})}
		}
		for _, hostname := range hostnames {
			chain, routes := p.chainOf(hostname, winners[hostname])
			if listener.FilterChains = append(listener.FilterChains, chain); routes != nil {
				resources = append(resources, routes)
			}
		}
	}
	return p.document("port "+p.name, resources...), true
}

// chainOf returns the filter chain for one server name, and its route configuration if it has one.
func (p port) chainOf(hostname string, winner claim) (chain *listenerv3.FilterChain, routes *routev3.RouteConfiguration) {
	l := p.listenerOf(hostname)
	if l.isHTTP() && l.Valid {
		chain, routes = httpChain(l), routeConfiguration(l)
		routes.VirtualHosts = p.misdirected(l)
	} else {
		chain = streamChain(p.name, hostname, winner)
	}
	if l.terminates && (routes != nil || winner.route != nil) {
		chain.TransportSocket = tlsSocket(l.downstreamTLS())
	}
	if hostname != anyHost {
		chain.FilterChainMatch = &listenerv3.FilterChainMatch{ServerNames: []string{hostname}}
	}
	return chain, routes
}

// misdirected answers 421 to a request that came on a connection of l and is for another listener.
// The client then opens a connection with the right server name.
func (p port) misdirected(l *Listener) []*routev3.VirtualHost {
	var others []string
	for hostname := range p.listeners {
		// A listener for any host stands for all those that l's own hostname does not cover.
		if hostname != l.hostname && (p.listeners[anyHost] == nil || hostname == anyHost || covers(l.hostname, hostname)) {
			others = append(others, hostname)
		}
	}
	if others == nil {
		return nil
	}
	slices.Sort(others)
	return []*routev3.VirtualHost{{Name: "misdirected", Domains: others, Routes: []*routev3.Route{{
		Match:  &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/"}},
		Action: &routev3.Route_DirectResponse{DirectResponse: &routev3.DirectResponseAction{Status: http.StatusMisdirectedRequest}},
	}}}}
}

func routeConfiguration(l *Listener) *routev3.RouteConfiguration {
	return &routev3.RouteConfiguration{Name: l.routeConfig(), IgnorePortInHostMatching: true, MostSpecificHeaderMutationsWins: true}
}

func httpChain(l *Listener) *listenerv3.FilterChain {
	manager := &hcmv3.HttpConnectionManager{
		StatPrefix:       fmt.Sprint(strings.ToLower(string(l.protocol)), "-", l.Port),
		RouteSpecifier:   &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{ConfigSource: config.ADS(), RouteConfigName: l.routeConfig()}},
		UseRemoteAddress: wrapperspb.Bool(true),
		NormalizePath:    wrapperspb.Bool(true), // or /public/../admin would match /public
		UpgradeConfigs:   []*hcmv3.HttpConnectionManager_UpgradeConfig{{UpgradeType: "websocket"}},
		HttpFilters:      []*hcmv3.HttpFilter{HTTPFilter(corsFilter, &corsv3.Cors{}), HTTPFilter(RouterFilter, &routerv3.Router{})},
	}
	return &listenerv3.FilterChain{Name: l.routeConfig(), Filters: []*listenerv3.Filter{NetworkFilter(HTTPConnectionManager, manager)}}
}

func (l *Listener) downstreamTLS() *tlsv3.DownstreamTlsContext {
	common := &tlsv3.CommonTlsContext{}
	for _, name := range l.certificates {
		common.TlsCertificateSdsSecretConfigs = append(common.TlsCertificateSdsSecretConfigs, bySDS(name))
	}
	if l.isHTTP() {
		common.AlpnProtocols = []string{"h2", "http/1.1"}
	}
	context := &tlsv3.DownstreamTlsContext{CommonTlsContext: common}
	if l.clientCA != "" {
		validation := &tlsv3.CertificateValidationContext{}
		if l.anyClient {
			validation.TrustChainVerification = tlsv3.CertificateValidationContext_ACCEPT_UNTRUSTED
		}
		trust(common, l.clientCA, validation)
		context.RequireClientCertificate = wrapperspb.Bool(!l.anyClient)
	}
	return context
}

// SocketAddress returns a TCP address to bind. That for all of IPv6 takes IPv4 too.
func SocketAddress(address netip.AddrPort) *corev3.Address {
	return &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address:       address.Addr().String(),
		PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(address.Port())},
		Ipv4Compat:    address.Addr() == netip.IPv6Unspecified(),
	}}}
}
