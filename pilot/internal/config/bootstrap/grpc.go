package bootstrap

import (
	"encoding/json"
	"maps"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// GRPC returns the JSON that GRPC_XDS_BOOTSTRAP names, for clients and servers.
func GRPC(c Client) ([]byte, error) {
	type object = map[string]any

	// grpc-js refuses a node without a locality, though it may be empty.
	located := &corev3.Node{Locality: new(corev3.Locality)}
	proto.Merge(located, c.Node)
	node, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(located)
	if err != nil {
		return nil, err
	}
	server := object{
		"channel_creds":   []object{{"type": "insecure"}},
		"server_features": []string{"xds_v3"},
	}
	file := object{
		"node":                                   json.RawMessage(node),
		"server_listener_resource_name_template": "grpc/server?xds.resource.listening_address=%s",
	}
	if c.CAFile != "" {
		files := object{"ca_certificate_file": c.CAFile}
		if c.CertFile != "" {
			files["certificate_file"], files["private_key_file"] = c.CertFile, c.KeyFile
			// Clusters and listeners can then ask for TLS with the same identity.
			file["certificate_providers"] = object{"default": object{"plugin_name": "file_watcher", "config": files}}
		}
		server["channel_creds"] = []object{{"type": "tls", "config": files}}
	}
	if c.TokenFile != "" {
		server["call_creds"] = []object{{"type": "jwt_token_file", "config": object{"jwt_token_file": c.TokenFile}}}
	}
	var servers []object
	for _, address := range c.Servers {
		server["server_uri"] = address.target()
		servers = append(servers, maps.Clone(server))
	}
	file["xds_servers"] = servers
	text, err := json.MarshalIndent(file, "", "  ")
	return append(text, '\n'), err
}
