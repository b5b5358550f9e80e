package discovery_test

import (
	"context"
	"fmt"
	"log"
	"net"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/xdspilot/xdspilot/discovery"
)

func check[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func Example() {
	view := discovery.NewView()
	server := discovery.NewServer(discovery.Config{
		Select: func(*discovery.Proxy) (*discovery.View, error) { return view, nil },
	})
	grpcServer := server.GRPCServer()
	defer grpcServer.Stop()
	defer server.Close()
	listener := check(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = grpcServer.Serve(listener) }()

	cluster := check(discovery.NewResource(&clusterv3.Cluster{Name: "shop"}, nil))
	view.Set(discovery.NewSnapshot(cluster), "first config")

	// What an Envoy would do.
	conn := check(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	stream := check(discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(context.Background()))
	_ = stream.Send(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: discovery.Cluster.URL()})
	fmt.Println("received", check(stream.Recv()).GetResources()[0].GetName())
	fmt.Println("synced before its ACK:", server.Proxies()[0].Status().Synced())
	// Output:
	// received shop
	// synced before its ACK: false
}

func ExampleSnapshot_Changes() {
	shop := check(discovery.NewResource(&clusterv3.Cluster{Name: "shop"}, nil))
	search := check(discovery.NewResource(&clusterv3.Cluster{Name: "search"}, "search.yaml"))
	before := discovery.NewSnapshot(shop)
	for _, added := range before.Changes(before.With(search)) {
		fmt.Println(added.Key(), "from", added.Origin())
	}
	// Output: cluster/search from search.yaml
}
