package discovery

import (
	"cmp"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	runtimev3 "github.com/envoyproxy/go-control-plane/envoy/service/runtime/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Type is a kind of xDS resource. Its numeric value may change between
// releases: store its URL or its String instead.
type Type uint8

// The types that a server can serve, in the order in which it sends them.
const (
	Runtime          Type = iota // RTDS
	Cluster                      // CDS
	Endpoint                     // EDS: a cluster's whole assignment
	LocalityEndpoint             // LEDS: one endpoint
	Secret                       // SDS
	Listener                     // LDS
	Extension                    // ECDS
	ScopedRoute                  // SRDS
	Route                        // RDS
	VirtualHost                  // VHDS

	numTypes
)

const urlPrefix = "type.googleapis.com/"

type typeInfo struct {
	name      string
	url       string
	message   protoreflect.MessageType
	nameField protoreflect.FieldDescriptor // nil if the message has no name of its own
}

var typeInfos = [numTypes]typeInfo{
	Runtime:          describe("runtime", &runtimev3.Runtime{}, "name"),
	Cluster:          describe("cluster", &clusterv3.Cluster{}, "name"),
	Endpoint:         describe("endpoint", &endpointv3.ClusterLoadAssignment{}, "cluster_name"),
	LocalityEndpoint: describe("locality-endpoint", &endpointv3.LbEndpoint{}, ""),
	Secret:           describe("secret", &tlsv3.Secret{}, "name"),
	Listener:         describe("listener", &listenerv3.Listener{}, "name"),
	Extension:        describe("extension", &corev3.TypedExtensionConfig{}, "name"),
	ScopedRoute:      describe("scoped-route", &routev3.ScopedRouteConfiguration{}, "name"),
	Route:            describe("route", &routev3.RouteConfiguration{}, "name"),
	VirtualHost:      describe("virtual-host", &routev3.VirtualHost{}, "name"),
}

func describe(name string, m proto.Message, nameField protoreflect.Name) typeInfo {
	desc := m.ProtoReflect().Descriptor()
	return typeInfo{
		name:      name,
		url:       urlPrefix + string(desc.FullName()),
		message:   m.ProtoReflect().Type(),
		nameField: desc.Fields().ByName(nameField),
	}
}

// Types lists every Type, in sending order.
func Types() []Type {
	all := make([]Type, numTypes)
	for t := range numTypes {
		all[t] = t
	}
	return all
}

// TypeOf returns the Type with the given type URL.
func TypeOf(url string) (Type, bool) {
	for t := range numTypes {
		if typeInfos[t].url == url {
			return t, true
		}
	}
	return 0, false
}

// URL returns the type URL that names t on the wire.
func (t Type) URL() string { return typeInfos[t].url }

// String returns a short name, such as "cluster" or "scoped-route".
func (t Type) String() string { return typeInfos[t].name }

// Live reports whether t belongs to a snapshot's live layer (endpoints and
// secrets) rather than to its revision.
func (t Type) Live() bool { return t == Endpoint || t == LocalityEndpoint || t == Secret }

// fullState reports whether a SotW response of this type deletes whatever it leaves out.
// These are also the types for which a first request without names is a wildcard.
func (t Type) fullState() bool { return t == Cluster || t == Listener || t == ScopedRoute }

// referable reports whether other resources name this type, so that its
// removal has to wait for them.
func (t Type) referable() bool {
	return t == Cluster || t == Endpoint || t == Secret || t == Extension || t == Route
}

// archived reports whether the order of a change depends on which resources of this
// type a reconnecting proxy has, so that what was sent is worth remembering.
func (t Type) archived() bool { return !t.Live() && t != Runtime && t != VirtualHost }

// mayName reports whether a resource of type t whose content is unknown must be assumed
// to name resources of type child. The relation has no cycles, or unknown resources
// would keep each other in use for ever.
func (t Type) mayName(child Type) bool {
	switch t {
	case Listener:
		return child != Endpoint
	case ScopedRoute:
		return child == Route || child == Cluster
	case Cluster:
		return child.Live()
	default:
		return child == Cluster
	}
}

// Key identifies a resource within a snapshot.
type Key struct {
	Type Type
	Name string
}

// String returns the key as "type/name".
func (k Key) String() string { return k.Type.String() + "/" + k.Name }

func compareKeys(a, b Key) int {
	return cmp.Or(cmp.Compare(a.Type, b.Type), strings.Compare(a.Name, b.Name))
}

func sortedKeys(keys []Key) []Key {
	slices.SortFunc(keys, compareKeys)
	return slices.Compact(keys)
}

func containsKey(sorted []Key, k Key) bool {
	_, found := slices.BinarySearchFunc(sorted, k, compareKeys)
	return found
}

// canonicalName sorts the parameters of an xdstp:// name, since their order
// does not tell two names apart.
func canonicalName(name string) string {
	if !strings.HasPrefix(name, "xdstp://") {
		return name
	}
	base, query, ok := strings.Cut(name, "?")
	if !ok {
		return name
	}
	params := strings.Split(query, "&")
	slices.Sort(params)
	return base + "?" + strings.Join(params, "&")
}
