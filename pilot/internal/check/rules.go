package check

import (
	"strings"
	"unicode"

	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/local_ratelimit/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	maglevv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/maglev/v3"
	ringv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/ring_hash/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	upstreamv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// Rules is the [config.Checker] that applies this package's rules.
type Rules struct{}

// Resource applies the rules for what is served on its own.
func (Rules) Resource(m proto.Message, r *discovery.Resource, place config.Place) {
	at := site{place}
	if name := r.Key().Name; strings.TrimSpace(name) != name || strings.ContainsFunc(name, unicode.IsControl) {
		at.warnf("name", "the name %q has a stray space or control character", name)
	}
	if wrapper, ok := m.(*discoveryv3.Resource); ok {
		m = unpack(wrapper.GetResource())
	}
	switch m := m.(type) {
	case *listenerv3.Listener:
		if r.Proxyless() {
			at.checkGRPCListener(m)
		}
	case *endpointv3.ClusterLoadAssignment:
		at.checkEndpoints(m, "", "EDS does not resolve names; use a cluster of type STRICT_DNS")
	}
}

// Message applies the rules for one message, wherever it stands. They find what
// Envoy's code refuses although its API declares no rule against it.
func (Rules) Message(m proto.Message, place config.Place) {
	at := site{place}
	if e, ok := m.(extension); ok {
		at.checkExtension(e)
	}
	switch m := m.(type) {
	case *listenerv3.Listener:
		at.checkListener(m)
	case *corev3.ExtensionConfigSource:
		at.checkFilterDiscovery(m)
	case *hcmv3.HttpConnectionManager:
		at.checkManager(m)
	case *corev3.SubstitutionFormatString:
		at.checkFormats(m)
	case *jwtv3.JwtAuthentication:
		at.checkJWT(m)
	case *ratelimitv3.LocalRateLimit:
		at.checkLocalRateLimit(m)

	case *routev3.RouteConfiguration:
		at.checkRoutes(m)
	case *routev3.VirtualHost:
		at.checkVirtualHost(m)
	case *routev3.Route:
		at.checkRoute(m)
	case *routev3.RouteAction:
		at.checkRouteAction(m)
	case *routev3.WeightedCluster_ClusterWeight:
		at.checkRouteLevel(m)
	case *routev3.RetryPolicy_RetryBackOff:
		at.checkBackOff(m)
	case *routev3.RouteAction_RequestMirrorPolicy:
		at.checkMirror(m)

	case *clusterv3.Cluster:
		at.checkCluster(m)
	case *clusterv3.Cluster_RefreshRate:
		at.checkBackOff(m)
	case *upstreamv3.HttpProtocolOptions:
		at.checkUpstreamFilters(m.GetHttpFilters(), "http_filters")
	case *maglevv3.Maglev:
		at.checkMaglev(m.GetTableSize(), "table_size")
	case *ringv3.RingHash:
		at.checkRing(m, "")
	case *corev3.HealthCheck_HttpHealthCheck:
		at.checkHTTPHealthCheck(m)
	case *corev3.HealthCheck_Payload:
		at.checkPayload(m)
	case *endpointv3.ClusterLoadAssignment_Policy:
		at.checkDrops(m)

	case *corev3.TransportSocket:
		at.checkTransportSocket(m)
	case *tlsv3.DownstreamTlsContext:
		at.checkServerTLS(m)
	case *tlsv3.UpstreamTlsContext:
		at.checkClientTLS(m)
	case *tlsv3.CommonTlsContext:
		at.checkTLS(m)
	case *tlsv3.TlsCertificate:
		at.checkCertificate(m)
	case *tlsv3.CertificateValidationContext:
		at.checkValidationContext(m)
	case *tlsv3.TlsSessionTicketKeys:
		at.checkTicketKeys(m)

	case *discoveryv3.Resource:
		at.checkTTL(m)
	case *corev3.CidrRange:
		if prefix := m.GetAddressPrefix(); prefix != "" && !isIP(prefix) {
			at.refuse("address_prefix", "address_prefix must be an IP address", "the length goes in prefix_len")
		}
	case *corev3.Pipe:
		at.checkPipe(m)
	case *matcherv3.StringMatcher:
		at.notBoth("ignore_case", m.GetIgnoreCase(), "safe_regex", m.GetSafeRegex() != nil)
	case *matcherv3.RegexMatcher:
		at.checkRegex(m.GetRegex())
	case *xdsmatcherv3.RegexMatcher:
		at.checkRegex(m.GetRegex())
	case *durationpb.Duration:
		if m.GetSeconds() < 0 || m.GetNanos() < 0 {
			at.errorf("", "a duration must not be negative")
		}
	}
}
