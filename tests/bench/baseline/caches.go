package baseline

import (
	"context"
	"maps"
	"slices"
	"strconv"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
)

func serveCache(c cache.Cache, opts []grpc.ServerOption) *grpc.Server {
	s := grpc.NewServer(opts...)
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(s, server.NewServer(context.Background(), c, nil))
	return s
}

func newLinearCache(opts []grpc.ServerOption) (*grpc.Server, updater) {
	caches := map[string]*cache.LinearCache{}
	mux := &cache.MuxCache{
		Classify:      (*cache.Request).GetTypeUrl,
		ClassifyDelta: (*cache.DeltaRequest).GetTypeUrl,
		Caches:        map[string]cache.Cache{},
	}
	for _, typeURL := range typeURLs {
		caches[typeURL] = cache.NewLinearCache(typeURL)
		mux.Caches[typeURL] = caches[typeURL]
	}
	return serveCache(mux, opts), func(_, changed resources) error {
		for typeURL, byName := range changed {
			if err := caches[typeURL].UpdateResources(byName, nil); err != nil {
				return err
			}
		}
		return nil
	}
}

// oneGroup gives all nodes the same snapshot.
type oneGroup struct{}

func (oneGroup) ID(*corev3.Node) string { return "" }

func newSnapshotCache(opts []grpc.ServerOption) (*grpc.Server, updater) {
	// In ADS mode it would refuse to answer a client that names only some of the resources.
	snapshots := cache.NewSnapshotCache(false, oneGroup{}, nil)
	last, version := &cache.Snapshot{}, 0
	return serveCache(snapshots, opts), func(all, changed resources) error {
		version++
		next := &cache.Snapshot{Resources: last.Resources} // a type that did not change keeps its version
		for typeURL := range changed {
			next.Resources[cache.GetResponseType(typeURL)] = cache.NewResources(strconv.Itoa(version), slices.Collect(maps.Values(all[typeURL])))
		}
		last = next
		return snapshots.SetSnapshot(context.Background(), "", next)
	}
}
