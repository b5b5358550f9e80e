package diff

import (
	"cmp"
	"encoding/json"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// RefOf names r, and says where it is from.
func RefOf(r *discovery.Resource) api.Ref {
	return api.Ref{Type: r.Key().Type.String(), Name: r.Key().Name, Origin: cmp.Or(config.OriginOf(r).String(), "generated")}
}

// Redacted returns r without its sensitive values.
func Redacted(r *discovery.Resource) (*anypb.Any, error) { return pack(r, discovery.Redact) }

// Body returns r as it would be written in a config file, without its sensitive values.
func Body(r *discovery.Resource) (json.RawMessage, error) { return body(r, discovery.Redact) }

func pack(r *discovery.Resource, filter func(proto.Message) proto.Message) (*anypb.Any, error) {
	m, err := r.Message()
	if err != nil {
		return nil, err
	}
	return anypb.New(filter(m))
}

func body(r *discovery.Resource, filter func(proto.Message) proto.Message) (json.RawMessage, error) {
	packed, err := pack(r, filter)
	if err != nil {
		return nil, err
	}
	// The message itself has no place for a TTL, or for an endpoint's name.
	if r.TTL() > 0 || r.Key().Type == discovery.LocalityEndpoint {
		wrapper := &discoveryv3.Resource{Name: r.Key().Name, Resource: packed}
		if r.TTL() > 0 {
			wrapper.Ttl = durationpb.New(r.TTL())
		}
		if packed, err = anypb.New(wrapper); err != nil {
			return nil, err
		}
	}
	return protojson.MarshalOptions{UseProtoNames: true}.Marshal(packed)
}
