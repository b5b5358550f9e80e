package baseline

import (
	"strconv"
	"sync"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// The floor never looks into a request. A starting Envoy always sends the same
// series, so it counts them: clusters, assignments, two ACKs, listeners, routes.
var floorScript = []string{resource.ClusterType, resource.EndpointType, "", "", resource.ListenerType, resource.RouteType}

// A floor sends ready-made bytes to proxies that connect before the first edit.
type floor struct {
	version int
	packed  map[string]map[string]*discoveryv3.Resource // by type URL and name
	first   map[string]response                         // by type URL

	mu     sync.Mutex
	latest *push
}

// A response is encoded in both framings.
type response struct{ sotw, delta mem.SliceBuffer }

// A push is a link in a list that every stream follows.
type push struct {
	ready     chan struct{} // closed once the other fields are set
	responses []response
	next      *push
}

func newFloor(opts []grpc.ServerOption) (*grpc.Server, updater) {
	f := &floor{packed: map[string]map[string]*discoveryv3.Resource{}, latest: &push{ready: make(chan struct{})}}
	return grpc.NewServer(append(opts, grpc.ForceServerCodecV2(dropCodec{}), grpc.UnknownServiceHandler(f.serve))...), f.update
}

func (f *floor) update(_, changed resources) error {
	f.version++
	fresh := map[string][]*discoveryv3.Resource{}
	for typeURL, byName := range changed {
		if f.packed[typeURL] == nil {
			f.packed[typeURL] = map[string]*discoveryv3.Resource{}
		}
		for name, m := range byName {
			body, err := anypb.New(m)
			if err != nil {
				return err
			}
			f.packed[typeURL][name] = &discoveryv3.Resource{Name: name, Version: strconv.Itoa(f.version), Resource: body}
			fresh[typeURL] = append(fresh[typeURL], f.packed[typeURL][name])
		}
	}
	// Envoy needs a changed cluster's assignment again.
	for name := range changed[resource.ClusterType] {
		if changed[resource.EndpointType][name] == nil {
			fresh[resource.EndpointType] = append(fresh[resource.EndpointType], f.packed[resource.EndpointType][name])
		}
	}

	byType := map[string]response{}
	var inOrder []response
	for _, typeURL := range typeURLs {
		if len(fresh[typeURL]) == 0 {
			continue
		}
		r, err := f.encode(typeURL, fresh[typeURL])
		if err != nil {
			return err
		}
		byType[typeURL], inOrder = r, append(inOrder, r)
	}
	if f.first == nil {
		f.first = byType
		return nil
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	p := f.latest
	f.latest = &push{ready: make(chan struct{})}
	p.responses, p.next = inOrder, f.latest
	close(p.ready)
	return nil
}

func (f *floor) encode(typeURL string, fresh []*discoveryv3.Resource) (r response, err error) {
	version := strconv.Itoa(f.version)
	sotw := &discoveryv3.DiscoveryResponse{TypeUrl: typeURL, VersionInfo: version, Nonce: version}
	if typeURL == resource.ClusterType || typeURL == resource.ListenerType {
		for _, wrapped := range f.packed[typeURL] {
			sotw.Resources = append(sotw.Resources, wrapped.Resource)
		}
	} else {
		for _, wrapped := range fresh {
			sotw.Resources = append(sotw.Resources, wrapped.Resource)
		}
	}
	if r.sotw, err = proto.Marshal(sotw); err != nil {
		return r, err
	}
	r.delta, err = proto.Marshal(&discoveryv3.DeltaDiscoveryResponse{TypeUrl: typeURL, Nonce: version, Resources: fresh})
	return r, err
}

func (f *floor) serve(_ any, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	send := func(r response) error {
		if method == discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResources_FullMethodName {
			return stream.SendMsg(r.delta)
		}
		return stream.SendMsg(r.sotw)
	}
	f.mu.Lock()
	p := f.latest
	f.mu.Unlock()

	for _, typeURL := range floorScript {
		if err := stream.RecvMsg(nil); err != nil {
			return err
		}
		if typeURL == "" {
			continue
		}
		if err := send(f.first[typeURL]); err != nil {
			return err
		}
	}
	go func() {
		for stream.RecvMsg(nil) == nil { // it fails once this handler has returned
		}
	}()
	for ; ; p = p.next {
		select {
		case <-p.ready:
		case <-stream.Context().Done():
			return nil
		}
		for _, r := range p.responses {
			if err := send(r); err != nil {
				return err
			}
		}
	}
}

// dropCodec sends a mem.SliceBuffer as it is, and discards what it receives.
type dropCodec struct{}

func (dropCodec) Name() string                         { return "proto" }
func (dropCodec) Unmarshal(mem.BufferSlice, any) error { return nil }
func (dropCodec) Marshal(v any) (mem.BufferSlice, error) {
	return mem.BufferSlice{v.(mem.SliceBuffer)}, nil
}
