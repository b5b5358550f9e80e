package translate

import (
	"cmp"
	"regexp"
	"strings"
	"sync"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// ControllerName is what a GatewayClass names to be served by this program.
const ControllerName = "xdspilot.dev/gateway"

// The kinds of object that are read.
const (
	KindGatewayClass     = "GatewayClass"
	KindGateway          = "Gateway"
	KindListenerSet      = "ListenerSet"
	KindHTTPRoute        = "HTTPRoute"
	KindGRPCRoute        = "GRPCRoute"
	KindTLSRoute         = "TLSRoute"
	KindTCPRoute         = "TCPRoute"
	KindUDPRoute         = "UDPRoute"
	KindReferenceGrant   = "ReferenceGrant"
	KindBackendTLSPolicy = "BackendTLSPolicy"
	KindService          = "Service"
	KindSecret           = "Secret"
	KindConfigMap        = "ConfigMap"
	KindNamespace        = "Namespace"
)

// ID names an object.
type ID struct{ Kind, Namespace, Name string }

// String returns a form such as "HTTPRoute shop/web".
func (id ID) String() string { return id.Kind + " " + id.Key() }

// Key returns "namespace/name", or the name of an object that has no namespace.
func (id ID) Key() string { return strings.TrimPrefix(id.Namespace+"/"+id.Name, "/") }

// IsRoute reports whether the object is a route of any kind.
func (id ID) IsRoute() bool { return strings.HasSuffix(id.Kind, "Route") }

// ParseID reads the ID that a text begins with, as the name of a generated Envoy route does.
func ParseID(text string) (id ID) {
	id.Kind, text, _ = strings.Cut(text, " ")
	text, _, _ = strings.Cut(text, " ")
	id.Namespace, id.Name, _ = strings.Cut(text, "/")
	return id
}

// An Object is a Kubernetes object, stripped to what is translated. It is never modified.
type Object struct {
	ID
	UID        types.UID
	Generation int64
	Created    int64 // in Unix seconds
	// Spec is a pointer to the API's own spec, or to a [Service], [Secret], [ConfigMap] or [Namespace].
	// Every kind of route has a [RouteSpec].
	Spec any
	// Fallback, if set, is served in place of a route's Spec, which then gives only its status.
	Fallback *RouteSpec
}

// RouteSpec is the spec of any route. An HTTPRoute can say all that the other kinds can.
type RouteSpec = gatewayv1.HTTPRouteSpec

// byAge is the order in which the API settles conflicts.
func byAge(a, b *Object) int {
	if a.Created != b.Created {
		return cmp.Compare(a.Created, b.Created)
	}
	return strings.Compare(a.Key(), b.Key())
}

// Service is a stripped Service.
type Service struct {
	Ports        []ServicePort
	ExternalName bool
	// AnyPort is for a Service that is only assumed to exist.
	AnyPort bool
}

// ServicePort is a port of a Service.
type ServicePort struct {
	Name        string
	Number      int32
	UDP         bool
	AppProtocol string
}

// Secret is a stripped Secret of the type kubernetes.io/tls.
type Secret struct {
	Certificate, Key string

	// Checking a key is slow, so it is done once, and only for a Secret that is used.
	once   sync.Once
	parsed *tlsv3.Secret
	err    error
}

// ConfigMap has the keys of a ConfigMap, and the values of those that are ever read.
type ConfigMap map[string]string

// Namespace is a stripped Namespace.
type Namespace struct {
	Labels map[string]string
	// AnyLabels is for a Namespace that is only assumed to exist. Every selector picks it.
	AnyLabels bool
}

// Strip returns what is translated of an object, or nil if it is of another kind.
func Strip(from metav1.Object) *Object {
	o := &Object{
		ID:  ID{Namespace: from.GetNamespace(), Name: from.GetName()},
		UID: from.GetUID(), Generation: from.GetGeneration(), Created: from.GetCreationTimestamp().Unix(),
	}
	// Each spec is copied, since a pointer into the object would keep all of it in memory.
	switch from := from.(type) {
	case *gatewayv1.GatewayClass:
		o.Kind, o.Spec = KindGatewayClass, new(from.Spec)
	case *gatewayv1.Gateway:
		o.Kind, o.Spec = KindGateway, new(from.Spec)
	case *gatewayv1.ListenerSet:
		o.Kind, o.Spec = KindListenerSet, new(from.Spec)
	case *gatewayv1.ReferenceGrant:
		o.Kind, o.Spec = KindReferenceGrant, new(from.Spec)
	case *gatewayv1.BackendTLSPolicy:
		o.Kind, o.Spec = KindBackendTLSPolicy, new(from.Spec)
	case *gatewayv1.HTTPRoute:
		o.Kind, o.Spec = KindHTTPRoute, new(from.Spec)
	case *gatewayv1.GRPCRoute:
		o.Kind, o.Spec = KindGRPCRoute, fromGRPC(&from.Spec)
	case *gatewayv1.TLSRoute:
		o.Kind, o.Spec = KindTLSRoute, fromStream(from.Spec.CommonRouteSpec, from.Spec.Hostnames, from.Spec.Rules)
	case *gatewayv1.TCPRoute:
		o.Kind, o.Spec = KindTCPRoute, fromStream(from.Spec.CommonRouteSpec, nil, from.Spec.Rules)
	case *gatewayv1.UDPRoute:
		o.Kind, o.Spec = KindUDPRoute, fromStream(from.Spec.CommonRouteSpec, nil, from.Spec.Rules)
	case *corev1.Service:
		o.Kind, o.Spec = KindService, stripService(&from.Spec)
	case *corev1.Secret:
		value := func(key string) string { return cmp.Or(from.StringData[key], string(from.Data[key])) }
		o.Kind, o.Spec = KindSecret, &Secret{Certificate: value(corev1.TLSCertKey), Key: value(corev1.TLSPrivateKeyKey)}
	case *corev1.ConfigMap:
		o.Kind, o.Spec = KindConfigMap, stripConfigMap(from)
	case *corev1.Namespace:
		o.Kind, o.Spec = KindNamespace, &Namespace{Labels: from.Labels}
	default:
		return nil
	}
	return o
}

func stripService(spec *corev1.ServiceSpec) *Service {
	s := &Service{ExternalName: spec.Type == corev1.ServiceTypeExternalName}
	for _, p := range spec.Ports {
		if p.Protocol != corev1.ProtocolSCTP {
			s.Ports = append(s.Ports, ServicePort{p.Name, p.Port, p.Protocol == corev1.ProtocolUDP, ptr.Deref(p.AppProtocol, "")})
		}
	}
	return s
}

func stripConfigMap(from *corev1.ConfigMap) *ConfigMap {
	data := ConfigMap{}
	for key, value := range from.Data {
		if _, isParameter := new(Parameters).fields()[key]; !isParameter && key != caKey {
			value = ""
		}
		data[key] = value
	}
	if ca, ok := from.BinaryData[caKey]; ok {
		data[caKey] = string(ca)
	}
	return &data
}

func fromStream[R gatewayv1.TLSRouteRule | gatewayv1.TCPRouteRule | gatewayv1.UDPRouteRule](
	common gatewayv1.CommonRouteSpec, hostnames []gatewayv1.Hostname, rules []R,
) *RouteSpec {
	spec := &RouteSpec{CommonRouteSpec: common, Hostnames: hostnames}
	for _, r := range rules {
		from := gatewayv1.TCPRouteRule(r)
		rule := gatewayv1.HTTPRouteRule{Name: from.Name}
		for _, ref := range from.BackendRefs {
			rule.BackendRefs = append(rule.BackendRefs, gatewayv1.HTTPBackendRef{BackendRef: ref})
		}
		spec.Rules = append(spec.Rules, rule)
	}
	return spec
}

func fromGRPC(from *gatewayv1.GRPCRouteSpec) *RouteSpec {
	spec := &RouteSpec{CommonRouteSpec: from.CommonRouteSpec, Hostnames: from.Hostnames}
	for _, r := range from.Rules {
		rule := gatewayv1.HTTPRouteRule{Name: r.Name, Filters: fromGRPCFilters(r.Filters), SessionPersistence: r.SessionPersistence}
		for _, m := range r.Matches {
			match := gatewayv1.HTTPRouteMatch{Path: pathOfMethod(m.Method)}
			for _, h := range m.Headers {
				match.Headers = append(match.Headers,
					gatewayv1.HTTPHeaderMatch{Type: (*gatewayv1.HeaderMatchType)(h.Type), Name: gatewayv1.HTTPHeaderName(h.Name), Value: h.Value})
			}
			rule.Matches = append(rule.Matches, match)
		}
		for _, ref := range r.BackendRefs {
			rule.BackendRefs = append(rule.BackendRefs, gatewayv1.HTTPBackendRef{BackendRef: ref.BackendRef, Filters: fromGRPCFilters(ref.Filters)})
		}
		spec.Rules = append(spec.Rules, rule)
	}
	return spec
}

func fromGRPCFilters(from []gatewayv1.GRPCRouteFilter) (filters []gatewayv1.HTTPRouteFilter) {
	for _, f := range from {
		filters = append(filters, gatewayv1.HTTPRouteFilter{
			Type: gatewayv1.HTTPRouteFilterType(f.Type), RequestMirror: f.RequestMirror, ExtensionRef: f.ExtensionRef,
			RequestHeaderModifier: f.RequestHeaderModifier, ResponseHeaderModifier: f.ResponseHeaderModifier,
		})
	}
	return filters
}

// pathOfMethod turns a match of gRPC methods into one of their paths, which are /SERVICE/METHOD.
func pathOfMethod(m *gatewayv1.GRPCMethodMatch) *gatewayv1.HTTPPathMatch {
	if m == nil {
		return nil
	}
	path := func(how gatewayv1.PathMatchType, value string) *gatewayv1.HTTPPathMatch {
		return &gatewayv1.HTTPPathMatch{Type: &how, Value: &value}
	}
	const anyName = "[^/]+"
	service, method := ptr.Deref(m.Service, ""), ptr.Deref(m.Method, "")
	switch how := ptr.Deref(m.Type, gatewayv1.GRPCMethodMatchExact); {
	case how == gatewayv1.GRPCMethodMatchRegularExpression:
		part := func(pattern string) string {
			return "/(?:" + cmp.Or(strings.TrimSuffix(strings.TrimPrefix(pattern, "^"), "$"), anyName) + ")"
		}
		return path(gatewayv1.PathMatchRegularExpression, part(service)+part(method))
	case how != gatewayv1.GRPCMethodMatchExact:
		return path(gatewayv1.PathMatchType(how), "")
	case method == "":
		return path(gatewayv1.PathMatchPathPrefix, "/"+service)
	case service == "":
		return path(pathMatchMethod, "/"+anyName+"/"+regexp.QuoteMeta(method))
	}
	return path(gatewayv1.PathMatchExact, "/"+service+"/"+method)
}

// pathMatchMethod is a regular expression for one method of any gRPC service. It has a type of its
// own because it ranks below the match of a service.
const pathMatchMethod gatewayv1.PathMatchType = "MethodOfAnyService"
