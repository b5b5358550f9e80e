package translate

import (
	"cmp"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/krt"
)

// systemCAs is where Envoy's image has the well-known CAs.
const systemCAs = "/etc/ssl/certs/ca-certificates.crt"

// Policy is the outcome of a BackendTLSPolicy.
type Policy struct {
	*Object
	// Ancestors are the Gateways whose routes use a Service that it targets.
	Ancestors []Parent
}

// A target is a Service, or one named port of it.
type target struct {
	service ID
	port    string
}

func targetsOf(policy *Object) (targets []target) {
	for _, ref := range policy.Spec.(*gatewayv1.BackendTLSPolicySpec).TargetRefs {
		if ref.Group == "" && ref.Kind == KindService {
			targets = append(targets, target{ID{KindService, policy.Namespace, string(ref.Name)}, or(ref.SectionName, "")})
		}
	}
	return targets
}

func servicesOfPolicy(policy *Object) (services []string) {
	for _, target := range targetsOf(policy) {
		services = append(services, target.service.String())
	}
	return services
}

// winnerAt returns the oldest policy that has exactly this target, or nil.
func (t *Translator) winnerAt(ctx *krt.Context, at target) *Object {
	policies := krt.Fetch(ctx, t.inputs[KindBackendTLSPolicy], krt.FilterIndex(t.policiesByService, at.service.String()))
	if policies = slices.DeleteFunc(policies, func(p *Object) bool { return !slices.Contains(targetsOf(p), at) }); len(policies) == 0 {
		return nil
	}
	return slices.MinFunc(policies, byAge)
}

// policyOfBackend prefers a policy for the port to one for the whole Service.
func (t *Translator) policyOfBackend(ctx *krt.Context, b backend) *Object {
	if b.carries == opaque || b.carries == datagrams {
		return nil
	}
	if policy := t.winnerAt(ctx, target{b.service, b.port.Name}); policy != nil || b.port.Name == "" {
		return policy
	}
	return t.winnerAt(ctx, target{service: b.service})
}

// backendTLS is a policy with its references resolved.
type backendTLS struct {
	hostname   string
	names      []*tlsv3.SubjectAltNameMatcher
	ca         *tlsv3.Secret // nil for the well-known CAs
	unresolved []*Fault
	refusal    *Fault
}

func (t *Translator) backendTLSOf(ctx *krt.Context, policy *Object) backendTLS {
	validation := policy.Spec.(*gatewayv1.BackendTLSPolicySpec).Validation
	tls := backendTLS{hostname: string(validation.Hostname)}
	if !validHostname(tls.hostname) {
		tls.refusal = Faultf(gatewayv1.PolicyReasonInvalid, "validation.hostname: %q is not a hostname", tls.hostname)
	}
	for _, name := range validation.SubjectAltNames {
		matcher := &tlsv3.SubjectAltNameMatcher{SanType: tlsv3.SubjectAltNameMatcher_DNS, Matcher: exactly(string(name.Hostname))}
		if name.Type == gatewayv1.URISubjectAltNameType {
			matcher = &tlsv3.SubjectAltNameMatcher{SanType: tlsv3.SubjectAltNameMatcher_URI, Matcher: exactly(string(name.URI))}
		}
		tls.names = append(tls.names, matcher)
	}
	if tls.names == nil {
		tls.names = []*tlsv3.SubjectAltNameMatcher{{SanType: tlsv3.SubjectAltNameMatcher_DNS, Matcher: exactly(tls.hostname)}}
	}
	if wellKnown := or(validation.WellKnownCACertificates, ""); wellKnown != "" && len(validation.CACertificateRefs) == 0 {
		if wellKnown != string(gatewayv1.WellKnownCACertificatesSystem) {
			tls.refusal = Faultf(gatewayv1.PolicyReasonInvalid, "validation.wellKnownCACertificates: only System is supported")
		}
		return tls
	}
	var refs []gatewayv1.ObjectReference
	for _, ref := range validation.CACertificateRefs {
		refs = append(refs, gatewayv1.ObjectReference{Group: ref.Group, Kind: ref.Kind, Name: ref.Name})
	}
	tls.ca, tls.unresolved = t.authority(ctx, policy.Kind+"/"+policy.Key(), policy.ID, refs, string(gatewayv1.BackendTLSPolicyReasonInvalidKind))
	if tls.ca == nil {
		tls.refusal = Faultf(gatewayv1.BackendTLSPolicyReasonNoValidCACertificate, "there is no valid CA to check the backend by, so its requests fail")
	}
	return tls
}

func (tls backendTLS) context(clientCertificate string, http2 bool) *tlsv3.UpstreamTlsContext {
	// As a client, Envoy stops at TLS 1.2 by default.
	common := &tlsv3.CommonTlsContext{TlsParams: &tlsv3.TlsParameters{TlsMaximumProtocolVersion: tlsv3.TlsParameters_TLSv1_3}}
	if http2 {
		common.AlpnProtocols = []string{"h2"}
	}
	if clientCertificate != "" {
		common.TlsCertificateSdsSecretConfigs = []*tlsv3.SdsSecretConfig{bySDS(clientCertificate)}
	}
	rules := &tlsv3.CertificateValidationContext{MatchTypedSubjectAltNames: tls.names}
	if tls.ca != nil {
		trust(common, tls.ca.GetName(), rules)
	} else {
		rules.TrustedCa = &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: systemCAs}}
		common.ValidationContextType = &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: rules}
	}
	return &tlsv3.UpstreamTlsContext{Sni: tls.hostname, CommonTlsContext: common}
}

func (t *Translator) policyOf(ctx *krt.Context, o *Object) (*Policy, bool) {
	var gateways []ID
	faults := map[ID]*Fault{}
	for _, at := range targetsOf(o) {
		for _, b := range krt.Fetch(ctx, t.backends, krt.FilterIndex(t.backendsByService, at.service.String())) {
			if _, seen := faults[b.gateway]; !seen {
				gateways = append(gateways, b.gateway)
			}
			faults[b.gateway] = cmp.Or(faults[b.gateway], t.faultAt(ctx, o, at))
		}
	}
	if gateways == nil {
		return nil, false
	}
	policy, tls := &Policy{Object: o}, t.backendTLSOf(ctx, o)
	for _, g := range gateways {
		ancestor := Parent{Gateway: g, Ref: gatewayv1.ParentReference{
			Group: new(gatewayv1.Group(gatewayv1.GroupName)), Kind: new(gatewayv1.Kind(KindGateway)),
			Namespace: new(gatewayv1.Namespace(g.Namespace)), Name: gatewayv1.ObjectName(g.Name),
		}}
		ancestor.Conditions.Judge(Accepted, faults[g], tls.refusal)
		ancestor.Conditions.Judge(ResolvedRefs, tls.unresolved...)
		policy.Ancestors = append(policy.Ancestors, ancestor)
	}
	return policy, true
}

func (t *Translator) faultAt(ctx *krt.Context, policy *Object, at target) *Fault {
	service := find[Service](ctx, t, at.service) // it exists, since a route uses it
	if at.port != "" && !service.AnyPort && !slices.ContainsFunc(service.Ports, func(p ServicePort) bool { return p.Name == at.port }) {
		return Faultf(gatewayv1.PolicyReasonTargetNotFound, "%s has no port named %s", at.service, at.port)
	}
	if winner := t.winnerAt(ctx, at); winner.ID != policy.ID {
		return Faultf(gatewayv1.PolicyReasonConflicted, "%s has the same target, and comes first", winner.ID)
	}
	return nil
}
