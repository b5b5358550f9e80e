package deploy

import (
	"net/netip"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xdspilot/xdspilot/pilot/internal/config/bootstrap"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
)

const readyPath, metricsPath = "/ready", "/stats/prometheus"

// bootstrapOf has the CA inline. Envoy reads it only once, so a new CA must replace the Pods anyway.
func bootstrapOf(g *translate.Gateway, server bootstrap.Address, ca string) (string, error) {
	const adminCluster = "envoy-admin"
	admin := translate.SocketAddress(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), translate.AdminPort))
	endpoint := &endpointv3.LbEndpoint{HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: &endpointv3.Endpoint{Address: admin}}}
	base := &bootstrapv3.Bootstrap{
		Admin: &bootstrapv3.Admin{Address: admin},
		StaticResources: &bootstrapv3.Bootstrap_StaticResources{
			Listeners: []*listenerv3.Listener{probesListener(g.Parameters.Address, adminCluster)},
			Clusters: []*clusterv3.Cluster{{Name: adminCluster, LoadAssignment: &endpointv3.ClusterLoadAssignment{
				ClusterName: adminCluster, Endpoints: []*endpointv3.LocalityLbEndpoints{{LbEndpoints: []*endpointv3.LbEndpoint{endpoint}}},
			}}},
		},
		LayeredRuntime: &bootstrapv3.LayeredRuntime{Layers: []*bootstrapv3.RuntimeLayer{
			{Name: "limits", LayerSpecifier: &bootstrapv3.RuntimeLayer_StaticLayer{StaticLayer: Runtime()}},
		}},
	}
	text, err := bootstrap.Envoy{
		Client: bootstrap.Client{Servers: []bootstrap.Address{server}, Node: &corev3.Node{Cluster: g.Key()}, TokenFile: tokenFile},
		CA:     ca, Delta: true, ReportTraffic: true,
	}.Bootstrap(base)
	return string(text), err
}

// probesListener opens two harmless pages of the admin interface to the kubelet and to Prometheus.
func probesListener(address netip.Addr, adminCluster string) *listenerv3.Listener {
	const name = "probes"
	host := &routev3.VirtualHost{Name: name, Domains: []string{"*"}}
	for _, path := range []string{readyPath, metricsPath} {
		host.Routes = append(host.Routes, &routev3.Route{
			Match:  &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Path{Path: path}},
			Action: &routev3.Route_Route{Route: &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: adminCluster}}},
		})
	}
	manager := &hcmv3.HttpConnectionManager{
		StatPrefix:     name,
		RouteSpecifier: &hcmv3.HttpConnectionManager_RouteConfig{RouteConfig: &routev3.RouteConfiguration{VirtualHosts: []*routev3.VirtualHost{host}}},
		HttpFilters:    []*hcmv3.HttpFilter{translate.HTTPFilter(translate.RouterFilter, &routerv3.Router{})},
	}
	return &listenerv3.Listener{
		Name: name, StatPrefix: name, Address: translate.SocketAddress(netip.AddrPortFrom(address, translate.ProbesPort)),
		FilterChains: []*listenerv3.FilterChain{{Filters: []*listenerv3.Filter{translate.NetworkFilter(translate.HTTPConnectionManager, manager)}}},
	}
}

// Runtime returns the runtime keys that a Gateway's Envoys need.
func Runtime() *structpb.Struct {
	return &structpb.Struct{Fields: map[string]*structpb.Value{"re2.max_program_size.error_level": structpb.NewNumberValue(translate.RegexProgramSize)}}
}
