// Embed is an xDS server of your own. Each input line, "NAME IP PORT", moves the
// route "web" to a new cluster and deletes the old one, with no failed request.
package main

import (
	"fmt"
	"log"
	"net"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/publish"
)

type release struct {
	name, ip string
	port     uint32
}

func main() {
	graph := krt.NewGraph()
	releases := krt.NewInput(graph, "releases", func(r release) string { return r.name }, func(a, b release) bool { return a == b })
	resources := krt.NewManyCollection(releases, "resources", publish.Key, (*discovery.Resource).Equal, translate)

	server := publish.NewServer(resources, discovery.Config{
		Observe: func(e discovery.Event) {
			if e.Kind == discovery.Acked {
				log.Printf("%s has its %v; in sync: %t", e.Proxy.Node().GetId(), e.Type, e.Proxy.Status().Synced())
			}
		},
	})
	go func() { log.Fatal(server.GRPCServer().Serve(must(net.Listen("tcp", "127.0.0.1:15010")))) }()

	for {
		var r release
		must(fmt.Scanln(&r.name, &r.ip, &r.port))
		must(r, graph.Update(func(tx *krt.Tx) {
			releases.Replace(tx, []release{r})
			releases.MarkSynced(tx) // until this, proxies are sent nothing and keep what they have
		}))
	}
}

func translate(_ *krt.Context, r release) []*discovery.Resource {
	ads := &corev3.ConfigSource{ConfigSourceSpecifier: &corev3.ConfigSource_Ads{}}
	socket := &corev3.SocketAddress{Address: r.ip, PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: r.port}}
	endpoint := &endpointv3.Endpoint{Address: &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: socket}}}
	route := &routev3.Route{
		Match:  &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/"}},
		Action: &routev3.Route_Route{Route: &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: r.name}}},
	}
	return []*discovery.Resource{
		must(discovery.NewResource(&clusterv3.Cluster{
			Name:                 r.name,
			ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS},
			EdsClusterConfig:     &clusterv3.Cluster_EdsClusterConfig{EdsConfig: ads},
		}, r)),
		must(discovery.NewResource(&endpointv3.ClusterLoadAssignment{ClusterName: r.name, Endpoints: []*endpointv3.LocalityLbEndpoints{{
			LbEndpoints: []*endpointv3.LbEndpoint{{HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: endpoint}}},
		}}}, r)),
		must(discovery.NewResource(&routev3.RouteConfiguration{Name: "web", VirtualHosts: []*routev3.VirtualHost{{
			Name: "all", Domains: []string{"*"}, Routes: []*routev3.Route{route},
		}}}, r)),
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
