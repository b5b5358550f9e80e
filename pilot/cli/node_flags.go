package cli

import (
	"cmp"
	"os"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

// nodeFlags say what a client tells a server of itself.
type nodeFlags struct {
	id, cluster, region, zone string
	metadata                  map[string]string
}

func (f *nodeFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.id, "node-id", "", "the node's id (default: that of FILE, or this host's name)")
	flags.StringVar(&f.cluster, "node-cluster", "", `the node's cluster (default: that of FILE, or "default")`)
	flags.StringVar(&f.region, "node-region", "", "the node's region")
	flags.StringVar(&f.zone, "node-zone", "", "the node's zone")
	flags.StringToStringVar(&f.metadata, "node-metadata", nil, "`KEY=VALUE` for the node's metadata (repeatable)")
}

// node lays the flags over the file's node. Envoy demands an id and a cluster.
func (f *nodeFlags) node(written *corev3.Node) *corev3.Node {
	host, _ := os.Hostname() // the id has a further default
	node := &corev3.Node{Id: cmp.Or(host, "proxy"), Cluster: "default"}
	proto.Merge(node, written)

	flagged := &corev3.Node{Id: f.id, Cluster: f.cluster}
	if f.region != "" || f.zone != "" {
		flagged.Locality = &corev3.Locality{Region: f.region, Zone: f.zone}
	}
	for key, value := range f.metadata {
		flagged.Metadata = cmp.Or(flagged.GetMetadata(), &structpb.Struct{Fields: map[string]*structpb.Value{}})
		flagged.Metadata.Fields[key] = structpb.NewStringValue(value)
	}
	proto.Merge(node, flagged)
	return node
}
