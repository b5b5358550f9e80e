package translate

import (
	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	tcpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	udpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/udp/udp_proxy/v3"
	inputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	hashingv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/input_matchers/consistent_hashing/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

// noBackend is a cluster without endpoints. It closes the connections that nothing is to get.
const noBackend = "no-backend"

// The metadata of a UDP listener names its route, since it has no filter chain to bear that name.
const metadataNamespace, routeField = "xdspilot", "route"

func (c claim) sharesOrNone() []share {
	if len(c.shares) == 0 {
		return []share{{noBackend, 1}}
	}
	return c.shares
}

// streamChain returns a filter chain that proxies TCP. The claim is empty if no route has the hostname.
func streamChain(statPrefix, hostname string, c claim) *listenerv3.FilterChain {
	proxy := &tcpv3.TcpProxy{StatPrefix: statPrefix}
	if shares := c.sharesOrNone(); len(shares) == 1 {
		proxy.ClusterSpecifier = &tcpv3.TcpProxy_Cluster{Cluster: shares[0].cluster}
	} else {
		split := &tcpv3.TcpProxy_WeightedCluster{}
		for _, s := range shares {
			split.Clusters = append(split.Clusters, &tcpv3.TcpProxy_WeightedCluster_ClusterWeight{Name: s.cluster, Weight: s.weight})
		}
		proxy.ClusterSpecifier = &tcpv3.TcpProxy_WeightedClusters{WeightedClusters: split}
	}
	name := "no route"
	if c.route != nil {
		name = c.route.String()
	}
	return &listenerv3.FilterChain{Name: name + " for " + hostname, Filters: []*listenerv3.Filter{NetworkFilter("envoy.filters.network.tcp_proxy", proxy)}}
}

// proxyDatagrams makes a listener proxy UDP. Envoy's UDP proxy has no weights, so each backend gets
// a range of the hashes of the client's port. A session thus stays with one backend.
func proxyDatagrams(listener *listenerv3.Listener, c claim) {
	extension := func(name string, m proto.Message) *xdscorev3.TypedExtensionConfig {
		return &xdscorev3.TypedExtensionConfig{Name: name, TypedConfig: pack(m)}
	}
	to := func(s share) *xdsmatcherv3.Matcher_OnMatch {
		return &xdsmatcherv3.Matcher_OnMatch{OnMatch: &xdsmatcherv3.Matcher_OnMatch_Action{Action: extension("route", &udpv3.Route{Cluster: s.cluster})}}
	}
	shares := c.sharesOrNone()
	var total uint32
	for _, s := range shares {
		total += s.weight
	}
	ranges, threshold := &xdsmatcherv3.Matcher_MatcherList{}, total
	for _, s := range shares[1:] {
		threshold -= s.weight
		atLeast := &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate{
			Input: extension("envoy.matching.inputs.source_port", &inputsv3.SourcePortInput{}),
			Matcher: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_CustomMatch{
				CustomMatch: extension("envoy.matching.matchers.consistent_hashing", &hashingv3.ConsistentHashing{Threshold: threshold, Modulo: total}),
			},
		}
		ranges.Matchers = append(ranges.Matchers, &xdsmatcherv3.Matcher_MatcherList_FieldMatcher{
			Predicate: &xdsmatcherv3.Matcher_MatcherList_Predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_{SinglePredicate: atLeast}},
			OnMatch:   to(s),
		})
	}
	matcher := &xdsmatcherv3.Matcher{OnNoMatch: to(shares[0])}
	if len(shares) > 1 {
		matcher.MatcherType = &xdsmatcherv3.Matcher_MatcherList_{MatcherList: ranges}
	}
	proxy := &udpv3.UdpProxyConfig{StatPrefix: listener.GetName(), RouteSpecifier: &udpv3.UdpProxyConfig_Matcher{Matcher: matcher}}
	listener.GetAddress().GetSocketAddress().Protocol = corev3.SocketAddress_UDP
	listener.ListenerFilters = []*listenerv3.ListenerFilter{listenerFilter("envoy.filters.udp_listener.udp_proxy", proxy)}
	if c.route != nil {
		fields := map[string]*structpb.Value{routeField: structpb.NewStringValue(c.route.String())}
		listener.Metadata = &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{metadataNamespace: {Fields: fields}}}
	}
}
