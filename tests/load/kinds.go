package load

import (
	"cmp"
	"fmt"
	"slices"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// A kind is one of the resource types that proxies ask for, in Envoy's order.
type kind int

const (
	cluster kind = iota
	endpoint
	listener
	route
	kinds
)

var (
	kindNames = [kinds]string{"cluster", "assignment", "listener", "route"}
	typeURLs  = [kinds]string{
		"type.googleapis.com/envoy.config.cluster.v3.Cluster",
		"type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment",
		"type.googleapis.com/envoy.config.listener.v3.Listener",
		"type.googleapis.com/envoy.config.route.v3.RouteConfiguration",
	}
	// parents lists the kinds that can refer to each kind.
	parents = [kinds][]kind{route: {listener}, cluster: {listener, route}, endpoint: {cluster}}
)

func kindOf(typeURL string) (kind, bool) {
	i := slices.Index(typeURLs[:], typeURL)
	return kind(i), i >= 0
}

func (c *catalog) nameOf(m proto.Message) *name {
	switch m := m.(type) {
	case *clusterv3.Cluster:
		return c.name(cluster, m.Name)
	case *endpointv3.ClusterLoadAssignment:
		return c.name(endpoint, m.ClusterName)
	case *listenerv3.Listener:
		return c.name(listener, m.Name)
	case *routev3.RouteConfiguration:
		return c.name(route, m.Name)
	}
	panic(fmt.Sprintf("load: simulated proxies hold no %T", m))
}

// references returns what a proxy that holds m has to fetch.
func (c *catalog) references(m proto.Message) ([]*name, error) {
	switch m := m.(type) {
	case *clusterv3.Cluster:
		source := m.GetEdsClusterConfig().GetEdsConfig()
		if source.GetAds() != nil || source.GetSelf() != nil {
			return []*name{c.name(endpoint, cmp.Or(m.EdsClusterConfig.ServiceName, m.Name))}, nil
		}
	case *listenerv3.Listener:
		return c.listenerReferences(m)
	case *routev3.RouteConfiguration:
		return c.routeReferences(m), nil
	}
	return nil, nil
}

func (c *catalog) listenerReferences(l *listenerv3.Listener) ([]*name, error) {
	configs := []*anypb.Any{l.GetApiListener().GetApiListener()}
	for _, chain := range append(l.FilterChains, l.DefaultFilterChain) {
		for _, filter := range chain.GetFilters() {
			configs = append(configs, filter.GetTypedConfig())
		}
	}
	var names []*name
	for _, config := range configs {
		var manager hcmv3.HttpConnectionManager
		if !config.MessageIs(&manager) {
			continue
		}
		if err := config.UnmarshalTo(&manager); err != nil {
			return nil, err
		}
		if source := manager.GetRds().GetConfigSource(); source.GetAds() != nil || source.GetSelf() != nil {
			names = append(names, c.name(route, manager.GetRds().RouteConfigName))
		}
		names = append(names, c.routeReferences(manager.GetRouteConfig())...)
	}
	return names, nil
}

func (c *catalog) routeReferences(config *routev3.RouteConfiguration) []*name {
	var names []*name
	for _, host := range config.GetVirtualHosts() {
		for _, r := range host.Routes {
			if target := r.GetRoute().GetCluster(); target != "" {
				names = append(names, c.name(cluster, target))
			}
			for _, weighted := range r.GetRoute().GetWeightedClusters().GetClusters() {
				names = append(names, c.name(cluster, weighted.Name))
			}
		}
	}
	return names
}
