// Grpc starts two backends, calls them as xds:///greeter with no proxy between,
// and prints once a second how the calls were split.
//
//	pilot serve --config examples/grpc/config.yaml
//	GRPC_XDS_BOOTSTRAP_CONFIG=$(pilot bootstrap --grpc) go run ./examples/grpc
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	_ "google.golang.org/grpc/xds" // all that a client needs for xds:/// names
)

var backends = map[string]string{"127.0.0.1:10051": "blue", "127.0.0.1:10052": "green"}

func main() {
	for addr := range backends {
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			log.Fatal(err)
		}
		server := grpc.NewServer()
		grpc_health_v1.RegisterHealthServer(server, health.NewServer())
		go func() { log.Fatal(server.Serve(listener)) }()
	}

	conn, err := grpc.NewClient("xds:///greeter", grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	client := grpc_health_v1.NewHealthClient(conn)
	for tick := time.Tick(time.Second); ; <-tick {
		calls := map[string]int{}
		for range 100 {
			calls[call(client)]++
		}
		fmt.Println(calls)
	}
}

// call returns the name of the backend that answered, or why none did.
func call(client grpc_health_v1.HealthClient) string {
	var backend peer.Peer
	if _, err := client.Check(context.Background(), &grpc_health_v1.HealthCheckRequest{}, grpc.Peer(&backend)); err != nil {
		return err.Error()
	}
	return backends[backend.Addr.String()]
}
