package translate

import (
	"fmt"
	"slices"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// A route whose parent is a Service (GAMMA) is for proxyless gRPC clients. It takes the place of the
// route configuration that the Kubernetes source gives each port of that Service.

// fullySupported is the condition that names what gRPC leaves out of rules that are served.
const fullySupported = "xdspilot.dev/FullySupported"

// A servicePort is what gRPC clients dial.
type servicePort struct {
	service ID
	number  int32
}

// name is that of the port's listener, routes and cluster.
func (p servicePort) name() string {
	return fmt.Sprintf("%s.%s:%d", p.service.Name, p.service.Namespace, p.number)
}

// nowhere names a cluster with no endpoints. It is the one way to fail a call that every gRPC accepts.
func (p servicePort) nowhere() string { return p.name() + "/nowhere" }

// A meshClaim is what one route serves at one port of a Service.
type meshClaim struct {
	port    servicePort
	route   *Object
	entries []keptEntry
}

func (c meshClaim) key() string { return c.port.name() + " " + c.route.String() }

func (c meshClaim) equal(other meshClaim) bool {
	return c.route.Created == other.route.Created && slices.Equal(c.entries, other.entries)
}

// ParentService returns the Service that a reference of an HTTPRoute or a GRPCRoute names, if it names one.
func ParentService(route ID, ref gatewayv1.ParentReference) (ID, bool) {
	group := or(ref.Group, gatewayv1.GroupName)
	isService := or(ref.Kind, "") == KindService && (group == "" || group == "core")
	return ID{KindService, or(ref.Namespace, route.Namespace), string(ref.Name)}, isService && (route.Kind == KindHTTPRoute || route.Kind == KindGRPCRoute)
}

func (t *Translator) attachToService(ctx *krt.Context, r *Route, spec *RouteSpec, ref gatewayv1.ParentReference, service ID) (conditions Conditions) {
	ports, refusal := t.portsFor(ctx, r.ID, ref, service)
	var b *meshBuilder
	if refusal != nil { // its references are reported all the same
		b = t.buildForGRPC(ctx, r.ID, spec, servicePort{service: service})
	}
	for _, port := range ports {
		if b = t.buildForGRPC(ctx, r.ID, spec, port); b.allDropped {
			refusal = Faultf(b.dropped[0].Reason, "%s", messagesOf(b.dropped))
			break
		}
		r.meshClaims = append(r.meshClaims, meshClaim{port, r.Object, keep(b.entries)})
	}
	conditions = b.conditions(refusal)
	if refusal == nil && b.ignored != nil {
		conditions.Judge(fullySupported, b.ignored...)
	}
	return conditions
}

// portsFor returns the ports of a Service that take a route, or else why none does.
func (t *Translator) portsFor(ctx *krt.Context, route ID, ref gatewayv1.ParentReference, id ID) (ports []servicePort, _ *Fault) {
	const noParent = gatewayv1.RouteReasonNoMatchingParent
	if id.Namespace != route.Namespace {
		return nil, Faultf(gatewayv1.RouteReasonUnsupportedValue, "consumer routes are not supported: put the route in %s, the namespace of its Service", id.Namespace)
	}
	if read := t.options.ServiceNamespaces; len(read) > 0 && !slices.Contains(read, id.Namespace) {
		return nil, Faultf(noParent, "the server's --service-namespace leaves out %s", id.Namespace)
	}
	service := find[Service](ctx, t, id)
	if service == nil {
		return nil, Faultf(noParent, "%s does not exist", id)
	}
	if service.AnyPort {
		return []servicePort{{id, ptr.Deref(ref.Port, 0)}}, nil
	}
	for _, p := range service.Ports {
		if !p.UDP && or(ref.SectionName, p.Name) == p.Name && (ref.Port == nil || *ref.Port == p.Number) {
			ports = append(ports, servicePort{id, p.Number})
		}
	}
	if ports == nil {
		return nil, Faultf(noParent, "%s has no such TCP port", id)
	}
	return ports, nil
}

// meshDocuments returns a document for each port of a Service that has routes.
func meshDocuments(routes krt.Collection[*Route]) krt.Collection[*document] {
	claims := krt.NewManyCollection(routes, "claims on Services", meshClaim.key, meshClaim.equal, func(_ *krt.Context, r *Route) []meshClaim { return r.meshClaims })
	byPort := krt.NewIndex(claims, "port", func(c meshClaim) []string { return []string{c.port.name()} })
	ports := krt.NewCollection(claims, "ports of Services", servicePort.name, identical, func(_ *krt.Context, c meshClaim) (servicePort, bool) { return c.port, true })
	return krt.NewCollection(ports, "Service documents", (*document).key, (*document).equal, func(ctx *krt.Context, p servicePort) (*document, bool) {
		return documentOfServicePort(p, krt.Fetch(ctx, claims, krt.FilterIndex(byPort, p.name()))), true
	})
}

func documentOfServicePort(p servicePort, claims []meshClaim) *document {
	slices.SortStableFunc(claims, func(a, b meshClaim) int { return byAge(a.route, b.route) })
	var entries []keptEntry
	for _, c := range claims {
		entries = append(entries, c.entries...)
	}
	host := &routev3.VirtualHost{Name: p.name(), Domains: []string{anyHost}, Routes: inPrecedence(entries)}
	return newDocument(fmt.Sprintf("%s port %d", p.service, p.number), &source.Match{UserAgent: []string{"gRPC*"}},
		&routev3.RouteConfiguration{Name: p.name(), VirtualHosts: []*routev3.VirtualHost{host}},
		&clusterv3.Cluster{
			Name:                 p.nowhere(),
			ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS},
			EdsClusterConfig:     &clusterv3.Cluster_EdsClusterConfig{EdsConfig: config.ADS()},
		})
}
