package discovery

import (
	"cmp"
	"strconv"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	aggregatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/aggregate/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tcpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	runtimev3 "github.com/envoyproxy/go-control-plane/envoy/service/runtime/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

var ads = &corev3.ConfigSource{ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}}}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func typeNamed(name string) Type {
	for _, t := range Types() {
		if t.String() == name {
			return t
		}
	}
	panic("no type " + name)
}

func parseKey(text string) Key {
	typ, name, _ := strings.Cut(text, "/")
	return Key{typeNamed(typ), name}
}

// A spec spells a resource in one word: type/name@edition, then ">type/name"
// for each reference, then ";option" or ";option=value". Its origin is
// "name@edition", which is how scenarios show it.
type spec struct {
	Key
	edition string
	refs    []Key
	options map[string]string
}

func fromSpec(text string) *Resource {
	parts := strings.Split(text, ";")
	words := strings.Split(parts[0], ">")
	key, edition, _ := strings.Cut(words[0], "@")
	s := spec{Key: parseKey(key), edition: edition, options: map[string]string{}}
	for _, ref := range words[1:] {
		s.refs = append(s.refs, parseKey(ref))
	}
	for _, option := range parts[1:] {
		name, value, _ := strings.Cut(option, "=")
		s.options[name] = value
	}
	wrapper := &discoveryv3.Resource{Name: s.Name, Resource: must(anypb.New(s.message()))}
	if ttl, ok := s.options["ttl"]; ok {
		wrapper.Ttl = durationpb.New(must(time.ParseDuration(ttl)))
	}
	_, label, _ := strings.Cut(words[0], "/")
	return must(NewResource(wrapper, label))
}

func snapshotOf(specs ...string) Snapshot {
	var resources []*Resource
	for _, text := range specs {
		resources = append(resources, fromSpec(text))
	}
	return NewSnapshot(resources...)
}

func (s spec) has(option string) bool { _, ok := s.options[option]; return ok }

func (s spec) source() *corev3.ConfigSource {
	if s.has("v3") {
		return &corev3.ConfigSource{ConfigSourceSpecifier: ads.ConfigSourceSpecifier, ResourceApiVersion: corev3.ApiVersion_V3}
	}
	return ads
}

func (s spec) named(t Type) (names []string) {
	for _, ref := range s.refs {
		if ref.Type == t {
			names = append(names, ref.Name)
		}
	}
	return names
}

func (s spec) message() proto.Message {
	switch s.Type {
	case Cluster:
		return s.cluster()
	case Endpoint:
		return s.assignment()
	case LocalityEndpoint:
		return &endpointv3.LbEndpoint{HostIdentifier: &endpointv3.LbEndpoint_EndpointName{EndpointName: s.Name + s.edition}}
	case Secret:
		if s.has("file") {
			file := &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: "/keys/" + s.Name + s.edition}}
			return &tlsv3.Secret{Name: s.Name, Type: &tlsv3.Secret_TlsCertificate{TlsCertificate: &tlsv3.TlsCertificate{PrivateKey: file}}}
		}
		return &tlsv3.Secret{Name: s.Name, Type: &tlsv3.Secret_TlsCertificate{TlsCertificate: inlineKey(s.edition)}}
	case Listener:
		return s.listener()
	case Extension:
		return &corev3.TypedExtensionConfig{Name: s.Name, TypedConfig: tcpProxy(s.edition, s.named(Cluster)[0])}
	case ScopedRoute:
		return &routev3.ScopedRouteConfiguration{Name: s.Name, RouteConfigurationName: s.named(Route)[0]}
	case Route:
		return s.routes()
	case VirtualHost:
		return s.host(s.Name, s.options["domain"])
	default:
		return &runtimev3.Runtime{Name: s.Name, Layer: must(structpb.NewStruct(map[string]any{"edition": s.edition}))}
	}
}

func (s spec) assignment() *endpointv3.ClusterLoadAssignment {
	a := &endpointv3.ClusterLoadAssignment{ClusterName: s.Name, Endpoints: []*endpointv3.LocalityLbEndpoints{s.locality()}}
	if s.has("stale") {
		a.Policy = &endpointv3.ClusterLoadAssignment_Policy{EndpointStaleAfter: durationpb.New(must(time.ParseDuration(s.options["stale"])))}
	}
	return a
}

func (s spec) locality() *endpointv3.LocalityLbEndpoints {
	padding, _ := strconv.Atoi(s.options["size"])
	l := &endpointv3.LocalityLbEndpoints{Locality: &corev3.Locality{Zone: s.edition, SubZone: strings.Repeat("x", padding)}}
	if s.has("leds") {
		l.LbConfig = &endpointv3.LocalityLbEndpoints_LedsClusterLocalityConfig{
			LedsClusterLocalityConfig: &endpointv3.LedsClusterLocalityConfig{LedsConfig: ads, LedsCollectionName: s.options["leds"]},
		}
	}
	return l
}

func (s spec) cluster() *clusterv3.Cluster {
	c := &clusterv3.Cluster{Name: s.Name, AltStatName: s.edition, TransportSocket: s.tls()}
	if s.has("dns") {
		c.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STRICT_DNS}
	} else if eds := s.named(Endpoint); eds != nil {
		c.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS}
		c.EdsClusterConfig = &clusterv3.Cluster_EdsClusterConfig{EdsConfig: ads, ServiceName: eds[0]}
	} else if members := s.named(Cluster); members != nil {
		c.ClusterDiscoveryType = &clusterv3.Cluster_ClusterType{ClusterType: &clusterv3.Cluster_CustomClusterType{
			Name: "envoy.clusters.aggregate", TypedConfig: must(anypb.New(&aggregatev3.ClusterConfig{Clusters: members})),
		}}
	}
	return c
}

func inlineKey(text string) *tlsv3.TlsCertificate {
	return &tlsv3.TlsCertificate{PrivateKey: &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: "KEY" + text}}}
}

func (s spec) tls() *corev3.TransportSocket {
	common := &tlsv3.CommonTlsContext{}
	for _, name := range s.named(Secret) {
		common.TlsCertificateSdsSecretConfigs = append(common.TlsCertificateSdsSecretConfigs, &tlsv3.SdsSecretConfig{Name: name, SdsConfig: s.source()})
	}
	if s.has("key") {
		common.TlsCertificates = append(common.TlsCertificates, inlineKey(s.edition))
	}
	config := must(anypb.New(&tlsv3.UpstreamTlsContext{CommonTlsContext: common}))
	return &corev3.TransportSocket{ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: config}}
}

func tcpProxy(prefix, cluster string) *anypb.Any {
	return must(anypb.New(&tcpv3.TcpProxy{StatPrefix: prefix, ClusterSpecifier: &tcpv3.TcpProxy_Cluster{Cluster: cluster}}))
}

func (s spec) listener() *listenerv3.Listener {
	manager := &hcmv3.HttpConnectionManager{RouteSpecifier: &hcmv3.HttpConnectionManager_RouteConfig{RouteConfig: s.routes()}}
	if rds := s.named(Route); rds != nil {
		manager.RouteSpecifier = &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{RouteConfigName: rds[0], ConfigSource: s.source()}}
	}
	for _, name := range s.named(Extension) {
		source := &corev3.ExtensionConfigSource{ConfigSource: ads}
		if s.has("default") {
			source.DefaultConfig = tcpProxy("default", s.options["default"])
		}
		manager.HttpFilters = append(manager.HttpFilters, &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_ConfigDiscovery{ConfigDiscovery: source}})
	}
	l := &listenerv3.Listener{Name: s.Name, StatPrefix: s.edition}
	if s.has("grpc") {
		l.ApiListener = &listenerv3.ApiListener{ApiListener: must(anypb.New(manager))}
		return l
	}
	port, _ := strconv.ParseUint(s.options["port"], 10, 16)
	l.Address = &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(port)},
	}}}
	if s.has("exclusive") {
		l.EnableReusePort = wrapperspb.Bool(false)
	}
	l.FilterChains = []*listenerv3.FilterChain{{
		TransportSocket: s.tls(),
		Filters:         []*listenerv3.Filter{{ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: must(anypb.New(manager))}}},
	}}
	return l
}

func (s spec) routes() *routev3.RouteConfiguration {
	config := &routev3.RouteConfiguration{Name: s.Name, VirtualHosts: []*routev3.VirtualHost{s.host("all", cmp.Or(s.options["domain"], "*"))}}
	if s.has("vhds") {
		config.Vhds = &routev3.Vhds{ConfigSource: ads}
	}
	return config
}

func (s spec) host(name, domain string) *routev3.VirtualHost {
	host := &routev3.VirtualHost{Name: name, Domains: []string{domain}, ResponseHeadersToRemove: []string{s.edition}}
	for _, cluster := range s.named(Cluster) {
		host.Routes = append(host.Routes, &routev3.Route{Action: &routev3.Route_Route{Route: &routev3.RouteAction{
			ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: cluster},
		}}})
	}
	return host
}

func bothFramings(t *testing.T, test func(*testing.T, framing)) {
	t.Helper()
	t.Run("sotw", func(t *testing.T) { test(t, sotw) })
	t.Run("delta", func(t *testing.T) { test(t, delta) })
}
