package config

import (
	"crypto/sha256"
	"fmt"
	"iter"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// ADS returns the config source that stands for this server.
func ADS() *corev3.ConfigSource {
	return &corev3.ConfigSource{
		ResourceApiVersion:    corev3.ApiVersion_V3,
		ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}},
	}
}

// nameListener names an unnamed listener after its address, so that the name
// stays the same when the rest of the listener is edited.
func (b *fileBuilder) nameListener(l *listenerv3.Listener) {
	if l.GetName() != "" {
		return
	}
	socket := l.GetAddress().GetSocketAddress()
	if socket == nil {
		l.Name = l.GetAddress().GetPipe().GetPath()
		return
	}
	l.Name = fmt.Sprintf("%s_%d", socket.GetAddress(), socket.GetPortValue())
	if socket.GetProtocol() == corev3.SocketAddress_UDP {
		l.Name += "_udp"
	}
	if socket.GetPortValue() == 0 {
		// Any number of listeners may leave their port to the system.
		if b.portless == nil {
			b.portless = map[string]int{}
		}
		b.portless[l.GetName()]++
		b.unnamed, b.lastPortless = b.unnamed+1, l.GetName()
		l.Name += fmt.Sprintf("_%d", b.portless[l.GetName()])
	}
}

// FilterChains yields a listener's chains with their paths.
func FilterChains(l *listenerv3.Listener) iter.Seq2[string, *listenerv3.FilterChain] {
	return func(yield func(string, *listenerv3.FilterChain) bool) {
		for i, chain := range l.GetFilterChains() {
			if !yield(fmt.Sprintf("filter_chains[%d]", i), chain) {
				return
			}
		}
		if chain := l.GetDefaultFilterChain(); chain != nil {
			yield("default_filter_chain", chain)
		}
	}
}

// liftRoutes serves a listener's inline routes by RDS. Envoy drains a
// listener's connections when it changes, but not when its routes do.
func (b *fileBuilder) liftRoutes(l *listenerv3.Listener) {
	taken := map[string]bool{}
	for path, chain := range FilterChains(l) {
		for i, filter := range chain.GetFilters() {
			if name := routeName(l, chain); !taken[name] {
				b.at(fmt.Sprintf("%s.filters[%d].typed_config.route_config", path, i), func() {
					taken[name] = b.lift(filter.GetTypedConfig(), name)
				})
			}
		}
	}
}

func (b *fileBuilder) lift(config *anypb.Any, name string) (lifted bool) {
	manager := new(hcmv3.HttpConnectionManager)
	if config.UnmarshalTo(manager) != nil {
		return false
	}
	routes := manager.GetRouteConfig()
	if routes == nil || routes.GetVhds() != nil { // VHDS asks for hosts under the written name
		return false
	}
	routes.Name = name
	manager.RouteSpecifier = &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{RouteConfigName: name, ConfigSource: ADS()}}
	packed, err := pack(manager)
	if err != nil {
		return false
	}
	config.Value = packed.GetValue()
	b.serve(routes)
	return true
}

// routeName names inline routes after what selects their filter chain. A name
// made from the chain's index would change, and so drain the chain's connections,
// whenever another chain was added before it.
func routeName(l *listenerv3.Listener, chain *listenerv3.FilterChain) string {
	name, match := l.GetName()+"/routes", chain.GetFilterChainMatch()
	hosts := match.GetServerNames()
	switch {
	case chain == l.GetDefaultFilterChain():
		return name + "/default"
	case l.GetFilterChainMatcher() != nil:
		return name + "/chain/" + chain.GetName()
	case proto.Size(match) == 0:
		return name
	case len(hosts) == 1 && proto.Equal(match, &listenerv3.FilterChainMatch{ServerNames: hosts}):
		return name + "/sni/" + hosts[0]
	}
	encoded, _ := pack(match) // it was decoded from valid text
	sum := sha256.Sum256(encoded.GetValue())
	return fmt.Sprintf("%s/%x", name, sum[:6])
}
