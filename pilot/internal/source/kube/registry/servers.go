package registry

import (
	"fmt"
	"net/netip"
	"slices"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xdspilot/xdspilot/krt"
)

// A server is an endpoint that may be an xDS-enabled gRPC server, as one Service sees it.
type server struct {
	address netip.AddrPort
	service Origin
	// wantsTLS is what the Service asks for, and hasTLS is what its servers have now.
	wantsTLS, hasTLS bool
}

func (s server) key() string { return s.address.String() + " " + string(s.service) }

// serversOf includes the Pods that are not ready, since a server may need its listener to become so.
func (r *Registry) serversOf(ctx *krt.Context, p port) (servers []server) {
	security := p.security()
	if !p.HTTP2 && !security.used() {
		return nil
	}
	for _, service := range krt.Fetch(ctx, r.services.Input, krt.FilterIndex(r.servicesByName, p.service.key())) {
		for _, b := range r.backendsInCluster(ctx, service, p.Number) {
			for _, address := range []netip.AddrPort{b.address, b.fallback} {
				if address.IsValid() {
					servers = append(servers, server{address, p.service.origin(), security.Wanted, security.Servers})
				}
			}
		}
	}
	return servers
}

// securedBy returns a server at the same address for which holds is true.
func (r *Registry) securedBy(ctx *krt.Context, s server, holds func(server) bool) (server, bool) {
	peers := krt.Fetch(ctx, r.servers, krt.FilterIndex(r.serversByAddress, s.address.String()))
	if i := slices.IndexFunc(peers, holds); i >= 0 {
		return peers[i], true
	}
	return s, false
}

// listenerOf returns the listener that package discovery gives to the gRPC server at an address,
// whatever that has bound. It demands mTLS if any of the server's Services does.
func (r *Registry) listenerOf(ctx *krt.Context, s server) (Output, bool) {
	s, secured := r.securedBy(ctx, s, func(s server) bool { return s.hasTLS })
	routes := catchAll("inbound")
	routes.VirtualHosts[0].Routes[0].Action = &routev3.Route_NonForwardingAction{NonForwardingAction: &routev3.NonForwardingAction{}}
	manager := grpcManager()
	manager.RouteSpecifier = &hcmv3.HttpConnectionManager_RouteConfig{RouteConfig: routes}
	chain := &listenerv3.FilterChain{Name: "inbound", Filters: []*listenerv3.Filter{{
		Name: "envoy.filters.network.http_connection_manager", ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: must(anypb.New(manager))},
	}}}
	if secured {
		chain.TransportSocket = tlsSocket(&tlsv3.DownstreamTlsContext{CommonTlsContext: fromProviders(), RequireClientCertificate: wrapperspb.Bool(true)})
	}
	listener := &listenerv3.Listener{Name: "grpc/server/" + s.address.String(), Address: ipAddress(s.address), FilterChains: []*listenerv3.FilterChain{chain}}
	return output(listener, s.service, Vantage{}), true
}

// mismatchOf warns of a Service whose clients would speak plaintext to servers that demand mTLS.
func (r *Registry) mismatchOf(ctx *krt.Context, s server) (string, bool) {
	if s.wantsTLS {
		return "", false
	}
	other, secured := r.securedBy(ctx, s, func(s server) bool { return s.wantsTLS })
	return fmt.Sprintf("%s: it shares Pods with %s, so calls through it fail unless it has the annotation %s too", s.service, other.service, mtlsAnnotation), secured
}
