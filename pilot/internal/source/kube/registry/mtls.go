package registry

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	aggregatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/aggregate/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xdspilot/xdspilot/krt"
)

const (
	// mtlsAnnotation is "true", or lists the identities that the Service's servers may have.
	mtlsAnnotation = "xdspilot.dev/mtls"
	// switchStep is the time between the steps of a switch, in which one reaches every proxy of every replica.
	switchStep = 10 * time.Second

	// certificateProvider is the one in the bootstrap that "pilot bootstrap --grpc" prints.
	certificateProvider = "default"
	// Envoy has no providers, and fetches these secrets.
	envoyCertificate, envoyCA = "mtls-certificate", "mtls-ca"
)

// Security is how far a Service is on its way to mTLS, or back. The zero value is plaintext.
type Security struct {
	Identities []string
	// Wanted is what the annotation asks for, and Servers is what the servers have.
	Wanted, Servers bool
	Step            Step
	NextStep        int64 // in Unix milliseconds
}

// A Step is a stage in a switch of transport. A gRPC server cannot take plaintext and TLS on one
// port, but a client can try both.
type Step uint8

const (
	settled Step = iota
	// Clients get an aggregate cluster: the transport that the servers have, and then the other one.
	clientsTryBoth
	// Servers change, and drain their connections. A client fails to connect again, and its calls
	// wait while it goes on to the second cluster.
	serversChanged
	// The first cluster loses its endpoints. gRPC's C core would keep it for 15 minutes and back off
	// from them ever longer, so that a switch back would fail calls.
	firstEmptied
)

func (s Security) switching() bool { return s.Step != settled }

func (s Security) used() bool { return s.Servers || s.switching() }

// fromTLS reports whether the switch is one to plaintext.
func (s Security) fromTLS() bool { return s.Servers == (s.Step == clientsTryBoth) }

func (s Security) next(now time.Time) Security {
	switch {
	case s.Step == serversChanged:
		s.Step = firstEmptied
	case s.Servers == s.Wanted && !s.Wanted:
		return Security{}
	case s.Servers == s.Wanted:
		return Security{Identities: s.Identities, Wanted: true, Servers: true}
	case s.Step == clientsTryBoth:
		s.Step, s.Servers = serversChanged, s.Wanted
	default:
		s.Step = clientsTryBoth
	}
	s.NextStep = now.Add(switchStep).UnixMilli()
	return s
}

// halves returns what ends the names of the aggregate's clusters and their assignments. They differ
// by direction, so that no client finds the second one among those that it has seen fail.
func (s Security) halves() (first, second string) {
	if s.fromTLS() {
		return "/from-mtls", "/to-plaintext"
	}
	return "/from-plaintext", "/to-mtls"
}

// identity fits a DNS name with a dot in it, or a URI such as a SPIFFE id.
var identity = regexp.MustCompile(`^([a-z][a-z0-9+.-]*://[^*]+|[a-z0-9-]+(\.[a-z0-9-]+)+)$`)

// identitiesOf reads the annotation. It returns none if mTLS is off.
func (r *Registry) identitiesOf(s *Service) (identities []string, problem string) {
	switch strings.ToLower(strings.TrimSpace(s.MTLS)) {
	case "", "false":
		return nil, ""
	case "true":
		name := s.Name + "." + s.Namespace + ".svc"
		identities = []string{name, name + "." + r.options.Domain}
	default:
		identities = slices.Collect(listed(s.MTLS))
	}
	if len(identities) == 0 || slices.ContainsFunc(identities, func(id string) bool { return !identity.MatchString(id) }) {
		return nil, fmt.Sprintf(`%s: %q is ignored: write "true", "false", or the servers' SPIFFE ids or DNS names in full`, mtlsAnnotation, s.MTLS)
	}
	return identities, ""
}

// withSecurity returns the Services of an update, each with its place in a switch.
func (r *Registry) withSecurity(u Update, now time.Time) map[string]*Service {
	services := make(map[string]*Service, len(u.Services.Items))
	for key, s := range u.Services.Items {
		before, known := r.services.Get(rowKey(u.Cluster, key))
		if services[key] = s; s == nil || s.MTLS == "" && (!known || !before.object.Security.used()) {
			continue
		}
		identities, problem := r.identitiesOf(s)
		security := Security{Identities: identities, Wanted: identities != nil, Servers: identities != nil}
		if known {
			security = before.object.Security
			if identities != nil {
				security.Identities = identities
			}
			if problem == "" { // a typo must not turn mTLS off
				security.Wanted = identities != nil
			}
			if !security.switching() {
				security = security.next(now)
			}
		}
		services[key] = s.with(security)
	}
	return services
}

func (s Service) with(security Security) *Service {
	s.Security = security
	return &s
}

// Advance takes the steps of switches that are due, and reports whether there were any.
func (r *Registry) Advance(now time.Time) bool {
	due := slices.DeleteFunc(slices.Clone(r.switching.Lookup("")), func(s row[Service]) bool { return s.object.Security.NextStep > now.UnixMilli() })
	return len(due) > 0 && r.update(func(tx *krt.Tx) {
		for _, s := range due {
			r.services.Set(tx, row[Service]{s.key, s.object.with(s.object.Security.next(now))})
		}
	}).changed
}

// security applies to the ports that are marked as gRPC, so that one for metrics is left alone.
// If none is marked, it applies to all.
func (p port) security() Security {
	if p.HTTP2 || !slices.ContainsFunc(p.service.Ports, func(other ServicePort) bool { return other.HTTP2 }) {
		return p.service.Security
	}
	return Security{}
}

// grpcClusters returns what gRPC clients get in place of Envoy's cluster while mTLS is in use.
func grpcClusters(name string, p port) []proto.Message {
	s := p.security()
	clusterOf := func(suffix string, secured bool) *clusterv3.Cluster {
		c := cluster(name+suffix, p)
		if eds := c.GetEdsClusterConfig(); eds != nil {
			eds.ServiceName += suffix
		}
		if secured {
			common := fromProviders()
			for _, id := range s.Identities {
				v := common.GetValidationContext()
				v.MatchSubjectAltNames = append(v.MatchSubjectAltNames, exactly(id)) //nolint:staticcheck // gRPC reads only the deprecated field.
			}
			c.TransportSocket = tlsSocket(&tlsv3.UpstreamTlsContext{CommonTlsContext: common})
		}
		return c
	}
	switch {
	case !s.used():
		return nil
	case !s.switching():
		return []proto.Message{clusterOf("", true)}
	}
	first, second := s.halves()
	both := &clusterv3.Cluster{Name: name, ClusterDiscoveryType: &clusterv3.Cluster_ClusterType{ClusterType: &clusterv3.Cluster_CustomClusterType{
		Name: "envoy.clusters.aggregate", TypedConfig: must(anypb.New(&aggregatev3.ClusterConfig{Clusters: []string{name + first, name + second}})),
	}}}
	return []proto.Message{both, clusterOf(first, s.fromTLS()), clusterOf(second, !s.fromTLS())}
}

// assignmentsWithCopies adds the assignments that gRPC clients need for mTLS.
func (r *Registry) assignmentsWithCopies(ctx *krt.Context, p port) []Output {
	outputs, s := r.assignmentsOf(ctx, p), p.security()
	first, second := s.halves()
	for _, o := range outputs {
		if s.Servers {
			outputs = append(outputs, inSecuredLocalities(o, p))
		}
		if !s.switching() {
			continue
		}
		// Each half of the aggregate needs its own. gRPC for Go takes two clusters with one assignment for the same.
		for _, suffix := range []string{first, second} {
			copied := must(o.Resource.Message()).(*endpointv3.ClusterLoadAssignment)
			if copied.ClusterName += suffix; suffix == first && s.Step == firstEmptied {
				copied.Endpoints = nil
			}
			outputs = append(outputs, output(copied, p.service.origin(), o.Vantage))
		}
	}
	return outputs
}

// inSecuredLocalities returns an assignment with other localities than it has for plaintext. When a
// switch ends, gRPC's C core takes up the balancer that it had before, whose connections have
// failed since. It fails calls until that has reconnected, unless the localities are new to it.
func inSecuredLocalities(o Output, p port) Output {
	assignment := must(o.Resource.Message()).(*endpointv3.ClusterLoadAssignment)
	for _, group := range assignment.GetEndpoints() {
		group.Locality.SubZone = "mtls"
	}
	o = output(assignment, p.service.origin(), o.Vantage)
	o.ForGRPC = true
	return o
}

// envoyCluster changes along with the servers, since Envoy cannot try both transports.
func envoyCluster(name string, p port) *clusterv3.Cluster {
	c, s := cluster(name, p), p.security()
	if !s.Servers {
		return c
	}
	names := &tlsv3.CertificateValidationContext{}
	for _, id := range s.Identities {
		kind := tlsv3.SubjectAltNameMatcher_DNS
		if strings.Contains(id, "://") {
			kind = tlsv3.SubjectAltNameMatcher_URI
		}
		names.MatchTypedSubjectAltNames = append(names.MatchTypedSubjectAltNames, &tlsv3.SubjectAltNameMatcher{SanType: kind, Matcher: exactly(id)})
	}
	common := &tlsv3.CommonTlsContext{
		TlsCertificateSdsSecretConfigs: []*tlsv3.SdsSecretConfig{{Name: envoyCertificate, SdsConfig: ads()}},
		ValidationContextType: &tlsv3.CommonTlsContext_CombinedValidationContext{CombinedValidationContext: &tlsv3.CommonTlsContext_CombinedCertificateValidationContext{
			DefaultValidationContext: names, ValidationContextSdsSecretConfig: &tlsv3.SdsSecretConfig{Name: envoyCA, SdsConfig: ads()},
		}},
	}
	if p.HTTP2 {
		common.AlpnProtocols = []string{"h2"}
	}
	c.TransportSocket = tlsSocket(&tlsv3.UpstreamTlsContext{CommonTlsContext: common})
	return c
}

func fromProviders() *tlsv3.CommonTlsContext {
	provider := &tlsv3.CertificateProviderPluginInstance{InstanceName: certificateProvider}
	return &tlsv3.CommonTlsContext{
		TlsCertificateProviderInstance: provider,
		ValidationContextType: &tlsv3.CommonTlsContext_ValidationContext{
			ValidationContext: &tlsv3.CertificateValidationContext{CaCertificateProviderInstance: provider},
		},
	}
}

func tlsSocket(context proto.Message) *corev3.TransportSocket {
	return &corev3.TransportSocket{Name: "envoy.transport_sockets.tls", ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: must(anypb.New(context))}}
}

func exactly(value string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Exact{Exact: value}}
}
