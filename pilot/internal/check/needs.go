package check

import (
	"fmt"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	aggregatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/aggregate/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A Kind says what a resource can be used for, such as a certificate or a CA.
// For a filter config it is the name of the config's type.
type Kind string

const (
	certificate   Kind = "a certificate"
	authority     Kind = "a CA"
	ticketKeys    Kind = "session ticket keys"
	genericSecret Kind = "a generic secret"
	emptySecret   Kind = "nothing"

	aggregateCluster Kind = "an aggregate cluster"
	http1Cluster     Kind = "an HTTP/1 cluster"

	onDemandRoutes Kind = "routes with VHDS"
)

// KindOf returns the kind of r. It is empty for a resource that fits wherever
// its type does.
func KindOf(r *discovery.Resource) Kind {
	if r != nil && r.OnDemand() {
		return onDemandRoutes
	}
	if !hasType(r, discovery.Secret, discovery.Extension, discovery.Cluster) {
		return ""
	}
	switch m := decode(r).(type) {
	case *tlsv3.Secret:
		return secretKind(m)
	case *corev3.TypedExtensionConfig:
		return Kind(typeName(m.GetTypedConfig()))
	case *clusterv3.Cluster:
		if _, ok := unpack(m.GetClusterType().GetTypedConfig()).(*aggregatev3.ClusterConfig); ok {
			return aggregateCluster
		} else if !maySpeakHTTP2(m) {
			return http1Cluster
		}
	}
	return ""
}

func hasType(r *discovery.Resource, types ...discovery.Type) bool {
	return r != nil && slices.Contains(types, r.Key().Type)
}

func secretKind(s *tlsv3.Secret) Kind {
	switch s.GetType().(type) {
	case *tlsv3.Secret_TlsCertificate:
		return certificate
	case *tlsv3.Secret_ValidationContext:
		return authority
	case *tlsv3.Secret_SessionTicketKeys:
		return ticketKeys
	case *tlsv3.Secret_GenericSecret:
		return genericSecret
	}
	return emptySecret
}

// A Need is a reference that only some kinds of resource can satisfy.
type Need struct {
	Key  discovery.Key
	Path string // to the name, in the resource that has the reference

	origin *config.Origin
	judge  judge
}

// A judge reports what is wrong with a reference that resolves to this kind.
type judge func(at site, name string, kind Kind)

// Unmet returns the error or warning, if any, for a reference that resolves to
// a resource of this kind.
func (n Need) Unmet(kind Kind) (config.Problem, bool) {
	var found findings
	n.judge(found.site(), n.Key.Name, kind)
	if len(found.problems) == 0 {
		return config.Problem{}, false
	}
	found.problems[0].Path = n.Path
	return n.origin.Place(found.problems[0]), true
}

// Needs lists the references of r for which the right name is not enough.
func Needs(r *discovery.Resource) []Need {
	if r == nil || !slices.ContainsFunc(r.References(), func(k discovery.Key) bool { return k.Type != discovery.Endpoint }) || !judged.catches(r) {
		return nil
	}
	listed := map[discovery.Key]bool{}
	for _, k := range r.References() {
		listed[k] = true
	}
	var needs []Need
	walk(decode(r), func(n *node) {
		judge := judgeOf(n)
		if judge == nil {
			return
		}
		for _, ref := range discovery.References(n.message) {
			// A path with a dot belongs to a message further in. A key that r
			// does not list is fetched from somewhere else.
			if !strings.Contains(ref.Path, ".") && listed[ref.Key] {
				needs = append(needs, Need{ref.Key, config.JoinPath(n.path(), ref.Path), config.OriginOf(r), judge})
			}
		}
	})
	return needs
}

// judged catches the types that judgeOf knows.
var judged = sieve{wants: func(m proto.Message) bool {
	switch m.(type) {
	case *tlsv3.SdsSecretConfig, *aggregatev3.ClusterConfig, *corev3.GrpcService_EnvoyGrpc, *hcmv3.Rds, *corev3.ExtensionConfigSource:
		return true
	}
	return false
}}

// judgeOf returns the judge of the names in a message's own fields, or nil.
func judgeOf(n *node) judge {
	switch m := n.message.(type) {
	case *tlsv3.SdsSecretConfig:
		return needsSecret(n.field)
	case *aggregatev3.ClusterConfig:
		return needsPlainCluster
	case *corev3.GrpcService_EnvoyGrpc:
		return needsHTTP2
	case *hcmv3.Rds:
		if manager, ok := n.parent.message.(*hcmv3.HttpConnectionManager); ok && !mayAskOnDemand(manager) {
			return needsNoVHDS
		}
	case discovered:
		if m.GetConfigDiscovery() != nil {
			return needsFilter(m.GetConfigDiscovery(), n)
		}
	}
	return nil
}

// needsSecret returns the judge for a field of type SdsSecretConfig. Envoy does
// not check the kind of a secret: given a certificate where it expects a CA, it
// verifies no peer at all.
func needsSecret(field protoreflect.FieldDescriptor) judge {
	want, hint := genericSecret, "name a secret that has generic_secret"
	switch field.Name() {
	case "tls_certificate_sds_secret_configs":
		want, hint = certificate, "name a secret that has tls_certificate"
	case "validation_context_sds_secret_config":
		want, hint = authority, "name a secret that has validation_context"
	case "session_ticket_keys_sds_secret_config":
		want, hint = ticketKeys, "name a secret that has session_ticket_keys"
	default:
		if !strings.HasPrefix(string(field.FullName()), "envoy.") {
			return nil // a private extension may take any kind
		}
	}
	return func(at site, name string, kind Kind) {
		if kind != want {
			at.refuse("", fmt.Sprintf("secret %q holds %s, and this place needs %s", name, kind, want), hint)
		}
	}
}

// needsFilter returns the judge for a filter that gets its config by ECDS.
func needsFilter(source *corev3.ExtensionConfigSource, n *node) judge {
	allowed := source.GetTypeUrls()
	layer, last := placeInChain(n)
	return func(at site, name string, kind Kind) {
		if !allowsType(allowed, string(kind)) {
			at.refuse("", fmt.Sprintf("filter config %q is of type %s, which is not among this filter's type_urls", name, kind),
				"add type.googleapis.com/"+string(kind)+" to type_urls")
		}
		if layer != "" {
			at.checkLayer(string(kind), layer, "")
			at.checkOrder(string(kind), layer, last, "")
		}
	}
}

func allowsType(urls []string, name string) bool {
	return slices.ContainsFunc(urls, func(url string) bool { return nameInURL(url) == name })
}

// placeInChain says in which of a listener's lists a filter stands, and whether
// at its end. The layer is empty for any other list, such as upstream filters.
func placeInChain(n *node) (layer string, last bool) {
	layer = map[protoreflect.Name]string{"http_filters": "http", "filters": "network", "listener_filters": "listener"}[n.field.Name()]
	switch n.parent.message.ProtoReflect().Descriptor().Name() {
	case "HttpConnectionManager", "FilterChain", "Listener":
		return layer, layer != "" && n.index == n.parent.message.ProtoReflect().Get(n.field).List().Len()-1
	}
	return "", false
}

func needsPlainCluster(at site, name string, kind Kind) {
	if kind == aggregateCluster {
		at.warn("", fmt.Sprintf("cluster %q is an aggregate too, and Envoy finds no hosts in a nested one", name), "list its members here")
	}
}

func needsHTTP2(at site, name string, kind Kind) {
	if kind == http1Cluster {
		at.warn("", fmt.Sprintf("cluster %q speaks only HTTP/1, so gRPC calls to it fail", name), enableHTTP2)
	}
}

func needsNoVHDS(at site, name string, kind Kind) {
	if kind == onDemandRoutes {
		at.warn("", fmt.Sprintf("route %q uses VHDS, but %s", name, withoutOnDemand), addOnDemand)
	}
}

// mayAskOnDemand reports whether a manager has the on_demand filter, or a filter
// of which it cannot be told.
func mayAskOnDemand(m *hcmv3.HttpConnectionManager) bool {
	return slices.ContainsFunc(m.GetHttpFilters(), func(f *hcmv3.HttpFilter) bool {
		_, name := filterKind(typeName(f.GetTypedConfig()))
		return name == "on_demand" || name == "composite" || name == ""
	})
}
