package load

import (
	"fmt"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	sharedRoute = "mesh"

	// Every endpoint has a loopback address of its own: 127.service.service.endpoint.
	maxServices  = 255 * 256
	maxEndpoints = 254
)

// ServiceName returns the name of a mesh's service, which its cluster and assignment bear.
func ServiceName(service int) string { return fmt.Sprintf("service-%05d.mesh:8080", service) }

func meshCluster(service, edit int) *clusterv3.Cluster {
	return &clusterv3.Cluster{
		Name:                 ServiceName(service),
		ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS},
		EdsClusterConfig:     &clusterv3.Cluster_EdsClusterConfig{EdsConfig: ads()},
		ConnectTimeout:       durationpb.New(time.Second + time.Duration(edit)*time.Millisecond),
	}
}

func meshAssignment(service, endpoints, edit int) *endpointv3.ClusterLoadAssignment {
	group := &endpointv3.LocalityLbEndpoints{
		Locality:            &corev3.Locality{Region: "local"},
		LoadBalancingWeight: wrapperspb.UInt32(1),
	}
	for i := range endpoints {
		port := 8080
		if i == 0 && edit > 0 {
			// The count of ports is prime, so edits that go round the services do not soon repeat one.
			port = 10000 + edit%55511
		}
		host := fmt.Sprintf("127.%d.%d.%d", 1+service/256, service%256, 1+i)
		group.LbEndpoints = append(group.LbEndpoints, &endpointv3.LbEndpoint{
			HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: &endpointv3.Endpoint{Address: address(host, port)}},
		})
	}
	return &endpointv3.ClusterLoadAssignment{ClusterName: ServiceName(service), Endpoints: []*endpointv3.LocalityLbEndpoints{group}}
}

// meshRoute has a virtual host for each service in [from, to).
func meshRoute(name string, from, to int) *routev3.RouteConfiguration {
	config := &routev3.RouteConfiguration{Name: name}
	for i := from; i < to; i++ {
		service := ServiceName(i)
		config.VirtualHosts = append(config.VirtualHosts, &routev3.VirtualHost{
			Name:    service,
			Domains: []string{service},
			Routes: []*routev3.Route{{
				Match:  &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/"}},
				Action: &routev3.Route_Route{Route: &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: service}}},
			}},
		})
	}
	return config
}

func envoyListener(name string) *listenerv3.Listener {
	return &listenerv3.Listener{
		Name:    name,
		Address: address("127.0.0.1", 15001),
		FilterChains: []*listenerv3.FilterChain{{Filters: []*listenerv3.Filter{{
			Name:       "envoy.filters.network.http_connection_manager",
			ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: connectionManager(sharedRoute)},
		}}}},
	}
}

func grpcListener(service int) *listenerv3.Listener {
	name := ServiceName(service)
	return &listenerv3.Listener{Name: name, ApiListener: &listenerv3.ApiListener{ApiListener: connectionManager(name)}}
}

func connectionManager(routeName string) *anypb.Any {
	return pack(&hcmv3.HttpConnectionManager{
		StatPrefix:     "mesh",
		RouteSpecifier: &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{RouteConfigName: routeName, ConfigSource: ads()}},
		HttpFilters: []*hcmv3.HttpFilter{{
			Name:       "envoy.filters.http.router",
			ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: pack(&routerv3.Router{})},
		}},
	})
}

func ads() *corev3.ConfigSource {
	return &corev3.ConfigSource{
		ResourceApiVersion:    corev3.ApiVersion_V3,
		ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}},
	}
}

func address(host string, port int) *corev3.Address {
	return &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address:       host,
		PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(port)},
	}}}
}

func pack(m proto.Message) *anypb.Any { return must(anypb.New(m)) }

// must is for encoding the messages of this file, which cannot fail.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
