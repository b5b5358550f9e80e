package check

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
)

// A finder reports whether a message has what a rule is about, and the path to it from there.
type finder func(n *node, server bool) (path string, ok bool)

// locate makes a finder of a function that returns a path, or "".
func locate[M proto.Message](find func(M) string) finder {
	return func(n *node, _ bool) (path string, ok bool) {
		if m, ok := n.message.(M); ok {
			path = find(m)
		}
		return path, path != ""
	}
}

func when[M proto.Message](path string, holds func(M) bool) finder {
	return func(n *node, _ bool) (string, bool) {
		m, ok := n.message.(M)
		return path, ok && holds(m)
	}
}

func sets[M proto.Message](fields ...protoreflect.Name) finder {
	return locate(func(m M) string { return firstSet(m, fields...) })
}

func firstSet(m proto.Message, fields ...protoreflect.Name) string {
	message := m.ProtoReflect()
	for _, name := range fields {
		if field := message.Descriptor().Fields().ByName(name); field != nil && message.Has(field) {
			return string(name)
		}
	}
	return ""
}

func (f finder) only(applies func(n *node, server bool) bool) finder {
	return func(n *node, server bool) (string, bool) {
		if !applies(n, server) {
			return "", false
		}
		return f(n, server)
	}
}

func onClient(f finder) finder { return f.only(func(_ *node, server bool) bool { return !server }) }
func onServer(f finder) finder { return f.only(func(_ *node, server bool) bool { return server }) }

// inRoutes is for the fields that route configurations, hosts, routes and weights have in common.
func inRoutes(f finder) finder {
	return f.only(func(n *node, _ bool) bool {
		return n.message.ProtoReflect().Descriptor().ParentFile().Package() == "envoy.config.route.v3"
	})
}

// inAssignment leaves out the endpoints that stand inside a cluster.
func inAssignment(f finder) finder {
	return f.only(func(n *node, _ bool) bool {
		for n.parent != nil {
			n = n.parent
		}
		_, ok := n.message.(*endpointv3.ClusterLoadAssignment)
		return ok
	})
}

func elsewhere(s *corev3.ConfigSource) bool { return s.GetAds() == nil && s.GetSelf() == nil }

var experimentalFilters = []string{"ext_proc", "ext_authz", "gcp_authn", "composite"}

func needsFilterNamed(names ...string) finder {
	return when("", func(f *hcmv3.HttpFilter) bool {
		_, name := filterKind(typeName(f.GetTypedConfig()))
		return !f.GetIsOptional() && slices.Contains(names, name)
	})
}

// unknownFilter is false for a type that is not Envoy's own, which a program may have registered.
func unknownFilter(config *anypb.Any) bool {
	_, name := filterKind(typeName(config))
	return !slices.Contains([]string{"", "router", "fault", "rbac", "stateful_session"}, name) && !slices.Contains(experimentalFilters, name)
}

func repeatedFilter(m *hcmv3.HttpConnectionManager) string {
	seen := map[string]bool{}
	for i, f := range m.GetHttpFilters() {
		if seen[f.GetName()] {
			return fmt.Sprintf("http_filters[%d].name", i)
		}
		seen[f.GetName()] = true
	}
	return ""
}

type overrider interface {
	proto.Message
	GetTypedPerFilterConfig() map[string]*anypb.Any
}

func unknownOverride(m overrider) string {
	if _, unread := m.(*routev3.RouteConfiguration); unread {
		return ""
	}
	for _, config := range m.GetTypedPerFilterConfig() {
		if wrapper, ok := unpack(config).(*routev3.FilterConfig); ok && !wrapper.GetIsOptional() {
			config = wrapper.GetConfig()
		}
		if unknownFilter(config) {
			return "typed_per_filter_config"
		}
	}
	return ""
}

func retriesNoCode(p *routev3.RetryPolicy) bool {
	return p.GetRetryOn() != "" && !slices.ContainsFunc(strings.Split(p.GetRetryOn(), ","), func(condition string) bool {
		return slices.Contains([]string{"cancelled", "deadline-exceeded", "internal", "resource-exhausted", "unavailable"}, strings.TrimSpace(condition))
	})
}

// grpcBalancers are the policies that some gRPC knows. The first three suit them all.
var grpcBalancers = []string{"round_robin", "ring_hash", "wrr_locality", "least_request", "pick_first", "client_side_weighted_round_robin"}

// balancesBy finds a cluster that has one of the named policies and none that suits every gRPC.
// The name "" stands for a cluster whose policies no gRPC knows.
func balancesBy(names ...string) finder {
	return locate(func(c *clusterv3.Cluster) string {
		path, policies := "lb_policy", []string{strings.ToLower(c.GetLbPolicy().String())}
		if c.GetLoadBalancingPolicy() != nil {
			path, policies = "load_balancing_policy", nil
		}
		for _, p := range c.GetLoadBalancingPolicy().GetPolicies() {
			name, own := strings.CutPrefix(typeName(p.GetTypedExtensionConfig().GetTypedConfig()), "envoy.extensions.load_balancing_policies.")
			if !own {
				return "" // a program may have registered it
			}
			name, _, _ = strings.Cut(name, ".")
			policies = append(policies, name)
		}
		best := ""
		if i := slices.IndexFunc(grpcBalancers, func(known string) bool { return slices.Contains(policies, known) }); i >= 0 {
			best = grpcBalancers[i]
		}
		if !slices.Contains(names, best) {
			return ""
		}
		return path
	})
}

// weightedGroups yields the groups of endpoints that gRPC reads.
func weightedGroups(a *endpointv3.ClusterLoadAssignment) iter.Seq2[int, *endpointv3.LocalityLbEndpoints] {
	return func(yield func(int, *endpointv3.LocalityLbEndpoints) bool) {
		for i, group := range a.GetEndpoints() {
			if group.GetLoadBalancingWeight().GetValue() > 0 && !yield(i, group) {
				return
			}
		}
	}
}

func repeatedLocality(a *endpointv3.ClusterLoadAssignment) string {
	seen := map[[4]any]bool{}
	for i, group := range weightedGroups(a) {
		l := group.GetLocality()
		key := [4]any{group.GetPriority(), l.GetRegion(), l.GetZone(), l.GetSubZone()}
		if seen[key] {
			return fmt.Sprintf("endpoints[%d].locality", i)
		}
		seen[key] = true
	}
	return ""
}

func repeatedAddress(a *endpointv3.ClusterLoadAssignment) string {
	seen := map[[2]any]bool{}
	for i, group := range weightedGroups(a) {
		for j, e := range group.GetLbEndpoints() {
			socket := e.GetEndpoint().GetAddress().GetSocketAddress()
			key := [2]any{socket.GetAddress(), socket.GetPortValue()}
			if seen[key] {
				return fmt.Sprintf("endpoints[%d].lb_endpoints[%d]", i, j)
			}
			seen[key] = true
		}
	}
	return ""
}

func gapInPriorities(a *endpointv3.ClusterLoadAssignment) string {
	used := map[uint32]bool{}
	for _, group := range weightedGroups(a) {
		used[group.GetPriority()] = true
	}
	for i, group := range weightedGroups(a) {
		if p := group.GetPriority(); p > 0 && !used[p-1] {
			return fmt.Sprintf("endpoints[%d].priority", i)
		}
	}
	return ""
}

const tlsSocketName = "envoy.transport_sockets.tls"

func isTLS(s *corev3.TransportSocket) bool {
	name := typeName(s.GetTypedConfig())
	return name == tlsClientType || name == tlsServerType
}

type tlsContext interface {
	GetCommonTlsContext() *tlsv3.CommonTlsContext
}

// lacksProvider finds TLS that wants a certificate or a CA from anywhere but gRPC's bootstrap.
//
//nolint:staticcheck // Some gRPC releases still read the deprecated providers.
func lacksProvider(n *node, server bool) (string, bool) {
	context, ok := n.message.(tlsContext)
	if !ok {
		return "", false
	}
	c := context.GetCommonTlsContext()
	combined := c.GetCombinedValidationContext()
	v := c.GetValidationContext()
	if v == nil {
		v = combined.GetDefaultValidationContext()
	}
	hasOwn := c.GetTlsCertificateProviderInstance() != nil || c.GetTlsCertificateCertificateProviderInstance() != nil
	hasCA := v.GetCaCertificateProviderInstance() != nil || v.GetSystemRootCerts() != nil ||
		c.GetValidationContextCertificateProviderInstance() != nil || combined.GetValidationContextCertificateProviderInstance() != nil
	needsOwn := server || len(c.GetTlsCertificates())+len(c.GetTlsCertificateSdsSecretConfigs()) > 0
	needsCA := !server || c.GetValidationContextType() != nil
	return "common_tls_context", needsOwn && !hasOwn || needsCA && !hasCA
}
