package translate

import (
	"fmt"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A backend is a port of a Service, as the routes of one Gateway use it. Each is one cluster.
type backend struct {
	gateway, service ID
	cluster          string
	port             ServicePort
	carries          payload
}

func (b backend) key() string { return b.gateway.String() + " " + b.cluster }

// SendsTo reports whether a route uses a cluster.
func (r *Route) SendsTo(cluster string) bool {
	return slices.ContainsFunc(r.backends, func(b backend) bool { return b.cluster == cluster })
}

// payload is what goes to a backend. It ends the name of the cluster.
type payload string

const (
	requests  payload = ""
	calls     payload = "/grpc"
	decrypted payload = "/tls" // connections whose TLS the listener has ended
	opaque    payload = "/tcp"
	datagrams payload = "/udp"
)

func (b *builder) payload() payload {
	switch {
	case b.route.Kind == KindHTTPRoute:
		return requests
	case b.route.Kind == KindGRPCRoute:
		return calls
	case b.route.Kind == KindUDPRoute:
		return datagrams
	case b.at.terminates:
		return decrypted
	}
	return opaque
}

// useBackend returns the cluster of a reference, or "" if it does not resolve.
func (b *builder) useBackend(field string, ref gatewayv1.BackendObjectReference) string {
	found, fault := b.resolve(ref)
	if fault != nil {
		b.unresolved = append(b.unresolved, Faultf(fault.Reason, "%s: %s", field, fault.Message))
		return ""
	}
	b.backends = append(b.backends, found)
	return found.cluster
}

func (b *builder) resolve(ref gatewayv1.BackendObjectReference) (backend, *Fault) {
	const notFound = gatewayv1.RouteReasonBackendNotFound
	id := ID{or(ref.Kind, KindService), or(ref.Namespace, b.route.Namespace), string(ref.Name)}
	found := backend{gateway: b.gateway, service: id, carries: b.payload()}
	if group := or(ref.Group, ""); group != "" || id.Kind != KindService {
		return found, Faultf(gatewayv1.RouteReasonInvalidKind, "a backend must be a Service, not a %s", qualified(group, id.Kind))
	}
	if ref.Port == nil {
		return found, Faultf(notFound, "the port of %s is missing", id)
	}
	found.cluster = granted(fmt.Sprintf("%s:%d%s", id.Key(), *ref.Port, found.carries), b.route, id)
	// The grant comes first, so that the status tells nothing of what another namespace has.
	if !b.permits(b.ctx, b.route, id) {
		b.revoked = append(b.revoked, revocation{gateway: b.gateway, name: found.cluster})
		return found, notPermitted(b.route, id)
	}
	if read := b.options.ServiceNamespaces; len(read) > 0 && !slices.Contains(read, id.Namespace) {
		return found, Faultf(notFound, "the server's --service-namespace leaves out %s", id.Namespace)
	}
	service := find[Service](b.ctx, b.Translator, id)
	switch {
	case service == nil:
		return found, Faultf(notFound, "%s does not exist", id)
	case service.ExternalName: // it could lead to any namespace, or to Envoy's own admin port
		return found, Faultf(gatewayv1.RouteReasonInvalidKind, "%s is of the type ExternalName, which cannot be a backend", id)
	case service.AnyPort:
		found.port.Number = *ref.Port
		return found, nil
	}
	fault := Faultf(notFound, "%s has no port %d", id, *ref.Port)
	for _, found.port = range service.Ports {
		if found.port.Number != *ref.Port {
			continue
		}
		if found.port.UDP == (found.carries == datagrams) {
			return found, nil
		}
		fault = Faultf(gatewayv1.RouteReasonUnsupportedProtocol, "port %d of %s has the wrong protocol for a %s", *ref.Port, id, b.route.Kind)
	}
	return found, fault
}

func (b backend) speaksHTTP2() bool {
	return b.carries == calls ||
		b.carries == requests && slices.Contains([]string{"kubernetes.io/h2c", "h2c", "http2", "grpc"}, strings.ToLower(b.port.AppProtocol))
}

// documentsOfBackend returns the cluster, and the CAs that it trusts. The endpoints are the assignment
// that the Kubernetes source gives every port of a Service, and that no alias can stand for.
func (t *Translator) documentsOfBackend(ctx *krt.Context, b backend) (documents []*document) {
	a, _ := krt.FetchKey(ctx, t.audiences, b.gateway.String())
	c := &clusterv3.Cluster{
		Name:                 b.cluster,
		ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS},
		EdsClusterConfig: &clusterv3.Cluster_EdsClusterConfig{
			EdsConfig: config.ADS(), ServiceName: fmt.Sprintf("%s.%s:%d", b.service.Name, b.service.Namespace, b.port.Number),
		},
		// In a panic, Envoy would send requests to Pods that are shutting down.
		CommonLbConfig: &clusterv3.Cluster_CommonLbConfig{HealthyPanicThreshold: &typev3.Percent{}},
	}
	if b.speaksHTTP2() {
		options := &httpv3.HttpProtocolOptions{UpstreamProtocolOptions: &httpv3.HttpProtocolOptions_ExplicitHttpConfig_{
			ExplicitHttpConfig: &httpv3.HttpProtocolOptions_ExplicitHttpConfig{
				ProtocolConfig: &httpv3.HttpProtocolOptions_ExplicitHttpConfig_Http2ProtocolOptions{Http2ProtocolOptions: &corev3.Http2ProtocolOptions{}},
			},
		}}
		c.TypedExtensionProtocolOptions = map[string]*anypb.Any{string(proto.MessageName(options)): pack(options)}
	}
	if policy := t.policyOfBackend(ctx, b); policy != nil {
		tls := t.backendTLSOf(ctx, policy)
		if tls.refusal != nil {
			c = &clusterv3.Cluster{Name: b.cluster} // requests must fail, and never go in the clear
		} else if c.TransportSocket = tlsSocket(tls.context(a.clientCertificate, b.speaksHTTP2())); tls.ca != nil {
			documents = append(documents, a.document("secret "+tls.ca.GetName(), tls.ca))
		}
	}
	return append(documents, a.document("cluster "+b.cluster, c))
}
