package importer

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/xdspilot/xdspilot/discovery"
)

// newResource returns m as a resource. In the place of an origin, it carries the
// keys that a proxy would ask for once it had m.
func newResource(m proto.Message) (*discovery.Resource, error) {
	var needs []discovery.Key
	probe := proto.Clone(m)
	err := protorange.Range(probe.ProtoReflect(), func(at protopath.Values) error {
		message, ok := at.Index(-1).Value.Interface().(protoreflect.Message)
		if !ok {
			return nil
		}
		switch part := message.Interface().(type) {
		case *corev3.ConfigSource:
			// Many servers name themselves by a cluster rather than by "ads". So
			// treat any such source as this server, and see whether it answers.
			if part.GetApiConfigSource() != nil {
				part.ConfigSourceSpecifier = &corev3.ConfigSource_Ads{Ads: new(corev3.AggregatedConfigSource)}
			}
		case *hcmv3.ScopedRds:
			needs = append(needs, discovery.Key{Type: discovery.ScopedRoute, Name: wildcard})
		case *routev3.Vhds:
			needs = append(needs, discovery.Key{Type: discovery.VirtualHost, Name: wildcard})
		case *endpointv3.LedsClusterLocalityConfig:
			needs = append(needs, discovery.Key{Type: discovery.LocalityEndpoint, Name: part.GetLedsCollectionName()})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, reference := range discovery.References(probe) {
		needs = append(needs, reference.Key)
	}
	return discovery.NewResource(m, needs)
}

func needsOf(r *discovery.Resource) []discovery.Key {
	needs, _ := r.Origin().([]discovery.Key)
	return needs
}
