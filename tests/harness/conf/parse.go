package conf

import (
	"encoding/json"
	"testing"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	// The types that this package writes.
	_ "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
)

// Parse turns a resource into a message, for servers that read no files. The
// test must import any type that it adds to those of this package.
func Parse(t testing.TB, resource string) proto.Message {
	t.Helper()
	message, err := parse(resource)
	if err != nil {
		t.Fatalf("%v in %s", err, resource)
	}
	return message
}

func parse(resource string) (proto.Message, error) {
	var tree any
	if err := yaml.Unmarshal([]byte(resource), &tree); err != nil {
		return nil, err
	}
	text, err := json.Marshal(tree)
	if err != nil {
		return nil, err
	}
	var packed anypb.Any
	if err := protojson.Unmarshal(text, &packed); err != nil {
		return nil, err
	}
	return packed.UnmarshalNew()
}
