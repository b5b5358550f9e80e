package config

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
)

// Unserved returns the part of a bootstrap file that stays with the proxy:
// everything but its static resources, and those of them that Envoy needs
// before it has reached a server. A file without a bootstrap gives an empty one.
func (r Reader) Unserved(name string, data []byte) (*bootstrapv3.Bootstrap, Problems, error) {
	b, problems := r.read(name, data)
	switch {
	case problems.HasErrors():
		return nil, problems, fmt.Errorf("%s is not valid", name)
	case len(b.file.Groups) == 0:
		return nil, problems, fmt.Errorf("%s holds no Envoy config", name)
	case len(b.unserved) > 1:
		return nil, problems, errors.New(name + " holds more than one bootstrap")
	case len(b.unserved) == 0:
		return new(bootstrapv3.Bootstrap), problems, nil
	}
	return b.unserved[0], problems, nil
}

func (b *fileBuilder) bootstrap() {
	rest := new(bootstrapv3.Bootstrap)
	b.decode(rest, "static_resources", "staticResources", typeKey)
	kept := keptStatic(b.trail.node())
	for key, value := range entries(b.trail.node()) {
		if key.Value == "static_resources" || key.Value == "staticResources" {
			b.push(step{key: key, value: value})
			b.staticResources(kept)
			b.pop()
		}
	}
	if len(kept.resources.GetClusters())+len(kept.resources.GetSecrets()) > 0 {
		rest.StaticResources = kept.resources
	}
	b.unserved = append(b.unserved, rest)

	encoded, err := pack(rest)
	if err != nil {
		b.fail("cannot be encoded: "+err.Error(), "")
	}
	sum := sha256.Sum256(append([]byte(b.file.Bootstrap), encoded.GetValue()...))
	b.file.Bootstrap = hex.EncodeToString(sum[:8])
}

// staticResources serves listeners, clusters and secrets. It leaves out the clusters
// that kept lists, which stay in the proxy's bootstrap. Kept may be nil.
func (b *fileBuilder) staticResources(kept *staticSet) {
	b.fields(map[string]func(){
		"listeners": func() { b.eachServed("listeners", func() { b.withHostsApart(true, b.staticListener) }) },
		"clusters": func() {
			b.eachServed(fmt.Sprintf("clusters but %q", kept.clusterNames()), func() { b.staticCluster(kept) })
		},
		"secrets": func() { b.eachResource(func() { b.staticSecret(kept) }) },
	})
}

// decodeServed reads a static resource that is to be served. The static secrets
// that it names are served too, so it is made to fetch them by ADS.
func (b *fileBuilder) decodeServed(m proto.Message) {
	b.secretsByADS = true
	b.decode(m)
	b.secretsByADS = false
}

func (b *fileBuilder) staticListener() {
	listener := new(listenerv3.Listener)
	b.decodeServed(listener)
	b.nameListener(listener)
	b.liftRoutes(listener)
	b.serve(listener)
}

func (b *fileBuilder) staticCluster(kept *staticSet) {
	cluster := new(clusterv3.Cluster)
	if kept == nil || !kept.clusters[text(b.trail.node(), "name")] {
		b.decodeServed(cluster)
		b.serve(cluster)
		return
	}
	b.decode(cluster)
	kept.resources.Clusters = append(kept.resources.Clusters, cluster)
	b.file.Static = append(b.file.Static, discovery.Key{Type: discovery.Cluster, Name: cluster.GetName()})
}

// staticSecret serves a secret even if it is kept: Envoy holds static and
// served secrets apart, and both may be in use.
func (b *fileBuilder) staticSecret(kept *staticSet) {
	secret := new(tlsv3.Secret)
	b.decode(secret)
	b.serve(secret)
	if kept != nil && kept.secrets[secret.GetName()] {
		kept.resources.Secrets = append(kept.resources.Secrets, secret)
	}
}

// staticSet is the static resources that must stay in the proxy's bootstrap.
type staticSet struct {
	clusters, secrets map[string]bool
	resources         *bootstrapv3.Bootstrap_StaticResources

	list    *node          // of the bootstrap's clusters; may be nil
	indexes map[string]int // into the list, by name
}

func (s *staticSet) clusterNames() []string {
	if s == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(s.clusters))
}

// written returns the bootstrap's cluster of that name, or nil.
func (s *staticSet) written(name string) *node {
	if s.indexes == nil && s.list != nil {
		s.indexes = map[string]int{}
		i := 0
		for cluster := range items(s.list) {
			s.indexes[text(cluster, "name")] = i
			i++
		}
	}
	if i, ok := s.indexes[name]; !ok {
		return nil
	} else if s.list.Kind == yaml.SequenceNode {
		return s.list.item(i)
	}
	return s.list
}

// keptStatic finds the clusters that the unserved part of a bootstrap names,
// those behind an api_config_source, and whatever these name in turn. It goes
// by the names of fields, so that it also understands private extensions.
func keptStatic(bootstrap *node) *staticSet {
	s := &staticSet{
		clusters:  map[string]bool{},
		secrets:   map[string]bool{},
		resources: new(bootstrapv3.Bootstrap_StaticResources),
		list:      lookup(lookup(bootstrap, "static_resources"), "clusters"),
	}
	for key, value := range entries(bootstrap) {
		if sameName(key.Value, "static_resources") {
			s.findSources(value)
		} else if key.Value != "node" {
			s.keepNamed(key.Value, value)
		}
	}
	return s
}

// findSources keeps the clusters behind each api_config_source under n.
func (s *staticSet) findSources(n *node) {
	if f := n.fold; f != nil && f.mayHold("api_config_source", "apiConfigSource") {
		for _, item := range f.unfold() {
			s.findSources(item)
		}
	}
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 0 && (child.Value == "api_config_source" || child.Value == "apiConfigSource") {
			s.keepNamed("", n.Content[i+1])
		}
		s.findSources(child)
	}
}

// keepNamed keeps the clusters and secrets that are named anywhere under n, which
// is the value of the given field.
func (s *staticSet) keepNamed(field string, n *node) {
	switch lower := strings.ToLower(field); {
	case sameName(field, "load_assignment"):
		// Its cluster_name is a label, and often copied from another cluster.
	case n.Kind == yaml.SequenceNode:
		for item := range items(n) {
			s.keepNamed(field, item)
		}
	case n.Kind == yaml.MappingNode:
		if lookup(n, "sds_config") == nil && (strings.Contains(lower, "secret") || strings.Contains(lower, "credential")) {
			s.secrets[text(n, "name")] = true
		}
		for key, value := range entries(n) {
			s.keepNamed(key.Value, value)
		}
	case strings.Contains(lower, "cluster") && !s.clusters[n.Value] && s.written(n.Value) != nil:
		s.clusters[n.Value] = true
		s.keepNamed("", s.written(n.Value))
	}
}
