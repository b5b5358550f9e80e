package bootstrap

import (
	"encoding/json"
	"maps"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

type object = map[string]any

// Identity is the files with which a gRPC program proves who it is to other services, and checks them.
type Identity struct{ CAFile, CertFile, KeyFile string }

func (id Identity) files() object {
	files := object{"ca_certificate_file": id.CAFile}
	if id.CertFile != "" {
		files["certificate_file"], files["private_key_file"] = id.CertFile, id.KeyFile
	}
	return files
}

// GRPC returns the JSON that GRPC_XDS_BOOTSTRAP names, for clients and servers. Without an
// identity, it uses the certificate with which the client logs in, if there is one.
func GRPC(c Client, id Identity) ([]byte, error) {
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
	login := Identity{c.CAFile, c.CertFile, c.KeyFile}
	if c.CAFile != "" {
		server["channel_creds"] = []object{{"type": "tls", "config": login.files()}}
	}
	if id.CAFile == "" && c.CertFile != "" {
		id = login
	}
	if id.CAFile != "" {
		files := id.files()
		files["refresh_interval"] = "60s" // gRPC for Node has no default, and the others wait 10 minutes
		file["certificate_providers"] = object{"default": object{"plugin_name": "file_watcher", "config": files}}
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

// GRPCNotes says what some languages need, besides the bootstrap, to connect as c does.
func GRPCNotes(c Client) (notes []string) {
	if c.TokenFile != "" {
		notes = append(notes, "gRPC for Go and Python sends the token only if GRPC_EXPERIMENTAL_XDS_BOOTSTRAP_CALL_CREDS=true is in its environment",
			"gRPC 1.85 for Java sends no token: log in by --tls-cert instead")
	}
	switch {
	case c.CertFile != "":
		notes = append(notes, "gRPC for Java reads none of the --tls-* files by itself: add the class XdsTlsFromFiles from examples/grpc/java to the program")
	case c.CAFile != "":
		notes = append(notes, "gRPC for Java ignores --tls-ca: put the CA in the JVM's trust store, or add the class XdsTlsFromFiles from examples/grpc/java")
	}
	if c.CAFile != "" || len(c.Servers) > 1 {
		notes = append(notes, "gRPC for Node has no TLS to an xDS server, and uses only the first address: "+
			"run the tunnel in examples/grpc/node beside it, and give it the tunnel's --xds-addr with no --tls-* flag")
	}
	return notes
}
