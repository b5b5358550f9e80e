package discovery

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
)

// A Resource is one xDS resource, encoded once. It is immutable, and may be
// shared by any number of snapshots and servers.
type Resource struct {
	key    Key
	place  uint64 // hashName(key.Name)
	digest digest
	wire   entry
	refs   []Key // sorted
	origin any

	ttl        time.Duration
	staleAfter time.Duration // when Envoy empties an assignment that has not been sent again

	binding *binding
	// original is set on a stand-in: an edited copy that is sent for a short time
	// in place of a resource of the view.
	original *Resource
	// awaits lists the VHDS or LEDS collections that Envoy waits for once it has this
	// resource. It does not always send a request for them.
	awaits []string
	// fetches lists the subscriptions that this resource starts in Envoy; see fetch.go.
	fetches []fetch

	sensitive bool
	proxyless bool
	aggregate bool // it is a cluster of other clusters
	// slowToWarm is set for a cluster that warms on more than this server: on DNS,
	// a health check or an extension's own discovery.
	slowToWarm bool
}

var deterministic = proto.MarshalOptions{Deterministic: true}

// NewResource encodes m, which is a message of one of the [Types], or a
// discoveryv3.Resource that wraps one to give it a TTL or, for a
// [LocalityEndpoint], a name. The origin is the caller's own note of where m
// came from, and has no part in the version.
//
// Equal messages give equal bytes and versions, also inside an Any whose type
// is in protoregistry.GlobalTypes. An Any of another type is served as it is,
// and is not searched for references or sensitive values.
func NewResource(m proto.Message, origin any) (*Resource, error) {
	wrapper, wrapped := m.(*discoveryv3.Resource)
	switch {
	case m == nil || !m.ProtoReflect().IsValid():
		return nil, errors.New("discovery: the resource is nil")
	case wrapped:
		var err error
		if m, err = wrapper.GetResource().UnmarshalNew(); err != nil {
			return nil, fmt.Errorf("discovery: unwrapping resource %q: %w", wrapper.GetName(), err)
		}
	default:
		m = proto.Clone(m) // inspect rewrites each Any
	}
	r, err := inspect(m, wrapper, origin)
	if err != nil {
		return nil, err
	}
	value, err := deterministic.Marshal(m)
	if err != nil {
		return nil, fmt.Errorf("discovery: encoding %s: %w", r.key, err)
	}
	r.seal(value, nil)
	return r, nil
}

// DecodeResource restores what [Resource.MarshalBinary] saved, with the same
// bytes and version.
func DecodeResource(data []byte, origin any) (*Resource, error) {
	var wrapper discoveryv3.Resource
	if err := proto.Unmarshal(data, &wrapper); err != nil {
		return nil, fmt.Errorf("discovery: decoding a resource: %w", err)
	}
	m, err := wrapper.GetResource().UnmarshalNew()
	if err != nil {
		return nil, fmt.Errorf("discovery: decoding resource %q: %w", wrapper.GetName(), err)
	}
	r, err := inspect(m, &wrapper, origin)
	if err != nil {
		return nil, err
	}
	r.seal(wrapper.GetResource().GetValue(), wrapper.GetAliases())
	return r, nil
}

// inspect fills in all of a Resource but its bytes. The wrapper may be nil.
func inspect(m proto.Message, wrapper *discoveryv3.Resource, origin any) (*Resource, error) {
	fullName := m.ProtoReflect().Descriptor().FullName()
	t, ok := TypeOf(urlPrefix + string(fullName))
	if !ok {
		return nil, fmt.Errorf("discovery: %s is not an xDS resource type", fullName)
	}
	name := wrapper.GetName()
	if field := typeInfos[t].nameField; field != nil {
		own := m.ProtoReflect().Get(field).String()
		if name != "" && canonicalName(name) != canonicalName(own) {
			return nil, fmt.Errorf("discovery: %s %q is wrapped under another name, %q", t, own, name)
		}
		name = own
	}
	if name == "" || name == wildcardName {
		return nil, fmt.Errorf("discovery: a %s needs a name, other than %q", t, wildcardName)
	}

	r := placeholder(Key{t, canonicalName(name)})
	r.origin = origin
	r.sensitive = t == Secret
	if r.ttl = wrapper.GetTtl().AsDuration(); r.ttl < 0 {
		return nil, fmt.Errorf("discovery: %s has a negative TTL", r.key)
	}
	walk(m, func(f field) {
		r.sensitive = r.sensitive || f.secret
		for ref := range f.references {
			r.refs = append(r.refs, ref.Key)
		}
		if collection := f.awaited(); collection != "" {
			r.awaits = append(r.awaits, collection)
		}
		if fetch, ok := f.fetch(); ok {
			r.fetches = append(r.fetches, fetch)
		}
	})
	r.refs = slices.Clip(sortedKeys(r.refs))

	switch m := m.(type) {
	case *clusterv3.Cluster:
		dns := m.GetType() == clusterv3.Cluster_STRICT_DNS || m.GetType() == clusterv3.Cluster_LOGICAL_DNS
		custom := m.GetClusterType() != nil && m.GetClusterType().GetName() != "envoy.clusters.aggregate"
		r.slowToWarm = dns || custom || len(m.GetHealthChecks()) > 0
		r.aggregate = m.GetClusterType() != nil && !custom
		r.proxyless = trustsOnlyGRPCProvider(m)
	case *endpointv3.ClusterLoadAssignment:
		r.staleAfter = max(m.GetPolicy().GetEndpointStaleAfter().AsDuration(), 0)
	case *listenerv3.Listener:
		r.binding = listenerBinding(m)
		r.proxyless = m.GetApiListener() != nil || isGRPCServerListener(name)
	case *routev3.ScopedRouteConfiguration:
		r.binding = &binding{addresses: []address{{slot: fmt.Sprint(m.GetKey().GetFragments())}}}
	}
	return r, nil
}

// trustsOnlyGRPCProvider reports whether Envoy would refuse a cluster for having names to check
// and no CA. It does not read gRPC's certificate providers.
func trustsOnlyGRPCProvider(c *clusterv3.Cluster) bool {
	var context tlsv3.UpstreamTlsContext
	if config := c.GetTransportSocket().GetTypedConfig(); config == nil || config.UnmarshalTo(&context) != nil {
		return false
	}
	v := context.GetCommonTlsContext().GetValidationContext()
	checksNames := len(v.GetMatchSubjectAltNames())+len(v.GetMatchTypedSubjectAltNames()) > 0 //nolint:staticcheck // gRPC reads only the deprecated field.
	return checksNames && v.GetCaCertificateProviderInstance() != nil && v.GetTrustedCa() == nil
}

// standIn returns an edited copy of r, or r itself if that cannot be made.
func (r *Resource) standIn(change func(proto.Message)) *Resource {
	m, err := r.Message()
	if err != nil {
		return r
	}
	change(m)
	copied, err := NewResource(m, r.origin)
	if err != nil {
		return r
	}
	copied.original = cmp.Or(r.original, r)
	return copied
}

// placeholder returns a resource with a name and no content.
func placeholder(k Key) *Resource { return &Resource{key: k, place: hashName(k.Name)} }

// unknownResource returns a placeholder for a version that a proxy has, and whose
// content this server has never seen.
func unknownResource(k Key, version string) *Resource {
	r := placeholder(k)
	r.digest = digestOf([]byte(k.Type.URL()), []byte(k.Name), []byte(version))
	return r
}

// known reports whether r exists and can be sent.
func (r *Resource) known() bool { return r != nil && r.wire.delta != nil }

// assignment returns the name of a cluster's assignment, or "" if r is nil or has none.
func (r *Resource) assignment() string {
	if r != nil {
		if i := slices.IndexFunc(r.refs, func(k Key) bool { return k.Type == Endpoint }); i >= 0 {
			return r.refs[i].Name
		}
	}
	return ""
}

// lifetime returns how long a proxy uses r without word from a server, or zero for no limit.
func (r *Resource) lifetime() time.Duration { return shorter(r.ttl, r.staleAfter) }

// seal gives r its encoded bytes and its digest.
func (r *Resource) seal(value []byte, aliases []string) {
	var extras []byte
	if r.ttl != 0 || aliases != nil {
		extras = fmt.Appendf(nil, "%d %q", r.ttl, aliases)
	}
	r.digest = digestOf([]byte(r.key.Type.URL()), []byte(r.key.Name), value, extras)
	r.wire = newEntry(r, aliases, value, true, nil)
}

// Key returns the resource's type and name.
func (r *Resource) Key() Key { return r.key }

// Version returns a hash of the resource's content.
func (r *Resource) Version() string { return r.digest.String() }

// Equal reports whether two resources, either of which may be nil, have the
// same content. Their origins may differ.
func (r *Resource) Equal(other *Resource) bool {
	return r == other || r != nil && other != nil && r.digest == other.digest
}

// Origin returns the value given to [NewResource].
func (r *Resource) Origin() any { return r.origin }

// TTL returns how long a proxy keeps the resource without word from a server,
// or zero for no limit.
func (r *Resource) TTL() time.Duration { return r.ttl }

// References returns the distinct keys of the message's [References], sorted.
// The caller must not modify them.
func (r *Resource) References() []Key { return r.refs }

// Sensitive reports whether the resource is a [Secret], or holds inline a value
// that Envoy's API marks as sensitive. File paths and SDS names do not count.
func (r *Resource) Sensitive() bool { return r.sensitive }

// Proxyless reports whether the resource is for gRPC alone: the listener of a gRPC client or
// server, or a cluster that checks names against a CA which only gRPC's bootstrap has. It is
// sent only to proxies that ask for it by name.
func (r *Resource) Proxyless() bool { return r.proxyless }

// Message decodes a fresh copy of the resource.
func (r *Resource) Message() (proto.Message, error) {
	if !r.wire.hasBody() {
		return nil, fmt.Errorf("discovery: the content of %s is not known", r.key)
	}
	m := typeInfos[r.key.Type].message.New().Interface()
	if err := proto.Unmarshal(r.wire.value(), m); err != nil {
		return nil, fmt.Errorf("discovery: decoding %s: %w", r.key, err)
	}
	return m, nil
}

// MarshalBinary returns the resource, without its origin, as an encoded
// discoveryv3.Resource.
func (r *Resource) MarshalBinary() ([]byte, error) { return slices.Clone(r.wire.wrapper()), nil }
