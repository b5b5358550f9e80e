package registry

import (
	"fmt"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/krt"
)

// resourcesOf returns the cluster and the gRPC listener of a name. All names of
// a port share its route and assignment, so one written route governs them all.
func (r *Registry) resourcesOf(ctx *krt.Context, c claim) []Output {
	if c.alias && r.owner(ctx, c.name).key() != c.key() {
		return nil
	}
	messages := []proto.Message{envoyCluster(c.name, c.port), grpcListener(c.name, c.port.name())}
	if c.name == c.port.name() {
		messages = append(messages, route(c.name))
	}
	outputs := make([]Output, len(messages))
	for i, m := range messages {
		outputs[i] = output(m, c.port.service.origin(), Vantage{})
	}
	for _, m := range grpcClusters(c.name, c.port) {
		o := output(m, c.port.service.origin(), Vantage{})
		o.ForGRPC = true
		outputs = append(outputs, o)
	}
	return outputs
}

func cluster(name string, p port) *clusterv3.Cluster {
	// gRPC clients report their calls to the LRS server, for the judge of traffic. Envoy ignores the field.
	self := &corev3.ConfigSource{ConfigSourceSpecifier: &corev3.ConfigSource_Self{Self: &corev3.SelfConfigSource{}}}
	c := &clusterv3.Cluster{Name: name, LrsServer: self}
	if host := p.service.ExternalName; host != "" {
		c.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_LOGICAL_DNS}
		c.DnsLookupFamily = clusterv3.Cluster_V4_PREFERRED // deprecated, but its successor is an extension that gRPC lacks
		c.LoadAssignment = &endpointv3.ClusterLoadAssignment{
			ClusterName: name,
			Endpoints: []*endpointv3.LocalityLbEndpoints{{LbEndpoints: []*endpointv3.LbEndpoint{{
				HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: &endpointv3.Endpoint{Address: socketAddress(host, uint32(p.Number))}},
			}}}},
		}
	} else {
		c.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS}
		c.EdsClusterConfig = &clusterv3.Cluster_EdsClusterConfig{EdsConfig: ads(), ServiceName: p.name()}
		// In a panic, Envoy would send requests to Pods that are shutting down.
		c.CommonLbConfig = &clusterv3.Cluster_CommonLbConfig{HealthyPanicThreshold: &typev3.Percent{}}
	}
	if p.HTTP2 {
		options := &httpv3.HttpProtocolOptions{UpstreamProtocolOptions: &httpv3.HttpProtocolOptions_ExplicitHttpConfig_{
			ExplicitHttpConfig: &httpv3.HttpProtocolOptions_ExplicitHttpConfig{
				ProtocolConfig: &httpv3.HttpProtocolOptions_ExplicitHttpConfig_Http2ProtocolOptions{Http2ProtocolOptions: &corev3.Http2ProtocolOptions{}},
			},
		}}
		c.TypedExtensionProtocolOptions = map[string]*anypb.Any{string(proto.MessageName(options)): must(anypb.New(options))}
	}
	return c
}

// grpcManager returns a connection manager that has no routes yet.
func grpcManager() *hcmv3.HttpConnectionManager {
	return &hcmv3.HttpConnectionManager{
		StatPrefix: "grpc",
		HttpFilters: []*hcmv3.HttpFilter{{
			Name:       "envoy.filters.http.router",
			ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: must(anypb.New(&routerv3.Router{}))},
		}},
	}
}

func grpcListener(name, routeName string) *listenerv3.Listener {
	manager := grpcManager()
	manager.RouteSpecifier = &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{ConfigSource: ads(), RouteConfigName: routeName}}
	return &listenerv3.Listener{Name: name, ApiListener: &listenerv3.ApiListener{ApiListener: must(anypb.New(manager))}}
}

func route(name string) *routev3.RouteConfiguration {
	routes := catchAll(name)
	routes.VirtualHosts[0].Routes[0].Action = &routev3.Route_Route{Route: &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: name}}}
	return routes
}

// catchAll returns one route for all calls, which has no action yet.
func catchAll(name string) *routev3.RouteConfiguration {
	return &routev3.RouteConfiguration{
		Name: name,
		VirtualHosts: []*routev3.VirtualHost{{
			Name:    name,
			Domains: []string{"*"},
			Routes:  []*routev3.Route{{Match: &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/"}}}},
		}},
	}
}

func ads() *corev3.ConfigSource {
	return &corev3.ConfigSource{
		ResourceApiVersion:    corev3.ApiVersion_V3,
		ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}},
	}
}

func output(m proto.Message, from Origin, vantage Vantage) Output {
	return Output{Resource: must(discovery.NewResource(m, from)), Vantage: vantage}
}

// must is for encoding, which fails only on a missing name or invalid UTF-8.
// Names are built here, and every string in a message is checked on its way in.
func must[T any](value T, err error) T {
	if err != nil {
		panic(fmt.Sprintf("registry: %v", err))
	}
	return value
}
