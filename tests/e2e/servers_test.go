package e2e_test

import (
	"net"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	cachev3 "github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/config"
	"github.com/envoyproxy/go-control-plane/pkg/server/sotw/v3"
	serverv3 "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// An xdsServer gives every client the resources that it was last told to serve.
type xdsServer struct {
	addr  string
	serve func(resources ...string)
	pilot *harness.Pilot // nil for another server
}

// A serverStarter starts a server with its first resources.
type serverStarter func(t *testing.T, resources ...string) xdsServer

// pilotOnFiles starts "pilot serve" on one file, and edits that by single saves.
func pilotOnFiles(flags ...string) serverStarter {
	return func(t *testing.T, resources ...string) xdsServer {
		t.Helper()
		file := filepath.Join(t.TempDir(), "config.yaml")
		save := func(resources ...string) { harness.WriteFile(t, file, conf.File(resources...)) }
		save(resources...)
		pilot := harness.StartPilot(t, append([]string{"--config", file}, flags...)...)
		return xdsServer{addr: pilot.XDSAddr, serve: save, pilot: pilot}
	}
}

// snapshotCache starts go-control-plane as most of its users run it. In ADS
// mode it sends the types of a change in order, though it waits for nothing;
// gRPC, which asks for only some of the resources, needs that mode off.
func snapshotCache(ads bool) serverStarter {
	return func(t *testing.T, resources ...string) xdsServer {
		t.Helper()
		return serveCache(t, ads, resources)
	}
}

func serveCache(t *testing.T, ads bool, resources []string) xdsServer {
	t.Helper()
	cache, version := cachev3.NewSnapshotCache(ads, oneGroup{}, nil), 0
	set := func(resources ...string) {
		byType := map[string][]types.Resource{}
		for _, resource := range resources {
			message := conf.Parse(t, resource)
			url := "type.googleapis.com/" + string(message.ProtoReflect().Descriptor().FullName())
			byType[url] = append(byType[url], message)
		}
		version++
		snapshot, err := cachev3.NewSnapshot(strconv.Itoa(version), byType)
		if err == nil {
			err = cache.SetSnapshot(t.Context(), "", snapshot)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	set(resources...)
	var options []config.XDSOption
	if ads {
		options = append(options, sotw.WithOrderedADS())
	}
	server := grpc.NewServer()
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(server, serverv3.NewServer(t.Context(), cache, nil, options...))
	return xdsServer{addr: listenAndServe(t, server), serve: set}
}

type oneGroup struct{}

func (oneGroup) ID(*corev3.Node) string { return "" }

func listenAndServe(t *testing.T, server *grpc.Server) (addr string) {
	t.Helper()
	listener, err := net.Listen("tcp", harness.Loopback(0))
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}
