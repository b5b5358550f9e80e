package check

import (
	"bytes"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// StaticSecrets lists the secrets that a listener or cluster with TLS names without a config source.
// Envoy takes those from its bootstrap.
func StaticSecrets(r *discovery.Resource) (refs []discovery.Reference) {
	if !hasType(r, discovery.Listener, discovery.Cluster) {
		return nil
	}
	// A search costs far less than decoding.
	if data, _ := r.MarshalBinary(); !bytes.Contains(data, []byte("envoy.extensions.transport_sockets.")) {
		return nil
	}
	walk(decode(r), func(n *node) {
		if m, ok := n.message.(*tlsv3.SdsSecretConfig); ok && m.GetSdsConfig() == nil {
			refs = append(refs, discovery.Reference{
				Key: discovery.Key{Type: discovery.Secret, Name: m.GetName()}, Path: config.JoinPath(n.path(), "name"),
			})
		}
	})
	return refs
}
