package translate

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// Gateway is the outcome of a Gateway, and of the ListenerSets that name it.
type Gateway struct {
	*Object
	Spec       *gatewayv1.GatewaySpec
	Parameters Parameters
	// Conditions lack Programmed, which depends on the Envoys.
	Conditions Conditions
	Listeners  []*Listener
	Sets       []*ListenerSet

	audience audience
	secrets  map[string]*tlsv3.Secret
	revoked  []revocation
}

// ListenerSet is the outcome of a ListenerSet.
type ListenerSet struct {
	*Object
	// Fault says why it is not accepted, or is nil.
	Fault     *Fault
	Listeners []*Listener
}

// An audience is the Envoys of one Gateway, as far as their hosts and clusters depend on it.
type audience struct {
	gateway ID
	match   *source.Match
	// clientCertificate names the secret that they show to backends, if any.
	clientCertificate string
}

func (a audience) document(name string, resources ...proto.Message) *document {
	return newDocument(a.gateway.String()+" "+name, a.match, resources...)
}

func audienceOf(_ *krt.Context, g *Gateway) (audience, bool) { return g.audience, true }

// WorkloadName returns the name of the Gateway's Deployment, Service and ServiceAccount.
func (g *Gateway) WorkloadName() string {
	const suffix = "-xdspilot"
	if name := g.Name + suffix; validation.IsDNS1035Label(name) == nil {
		return name
	}
	// The name of a Service is shorter than that of a Gateway, has no dots, and starts with a letter.
	hash := sha256.Sum256([]byte(g.Name))
	return fmt.Sprintf("g-%.40s-%x%s", strings.ReplaceAll(g.Name, ".", "-"), hash[:4], suffix)
}

// Identity returns that of the Envoys that are deployed for the Gateway.
func (g *Gateway) Identity() string {
	return "system:serviceaccount:" + g.Namespace + ":" + g.WorkloadName()
}

// AllListeners returns the Gateway's own listeners, and then those of its ListenerSets.
func (g *Gateway) AllListeners() []*Listener {
	all := slices.Clone(g.Listeners)
	for _, set := range g.Sets {
		all = append(all, set.Listeners...)
	}
	return all
}

// gatewayOf translates even a Gateway that is not accepted, so that a mistake in its parameters or
// addresses takes no listener from the Envoys that it already has.
func (t *Translator) gatewayOf(ctx *krt.Context, o *Object) (*Gateway, bool) {
	g := &Gateway{Object: o, Spec: o.Spec.(*gatewayv1.GatewaySpec), secrets: map[string]*tlsv3.Secret{}}
	class := find[gatewayv1.GatewayClassSpec](ctx, t, ID{Kind: KindGatewayClass, Name: string(g.Spec.GatewayClassName)})
	if class == nil || class.ControllerName != ControllerName {
		return nil, false
	}
	var badParameters *Fault
	g.Parameters, badParameters = t.parametersOf(ctx, g, class)

	// A proxy must both claim the Gateway and prove its identity. The identity alone would let the
	// author of a Gateway push listeners onto any proxy, by naming it in the parameters.
	g.audience = audience{gateway: g.ID, match: &source.Match{Cluster: []string{g.Key()}}}
	if t.options.Authenticated {
		if g.audience.match.Identity = g.Parameters.Identities; len(g.Parameters.Identities) == 0 {
			g.audience.match.Identity = []string{g.Identity()}
		}
	}
	var badClientCertificate *Fault
	if tls := g.Spec.TLS; tls != nil && tls.Backend != nil && tls.Backend.ClientCertificateRef != nil {
		g.audience.clientCertificate, badClientCertificate = t.useKeyPair(ctx, g, g.ID, *tls.Backend.ClientCertificateRef,
			string(gatewayv1.GatewayReasonInvalidClientCertificateRef))
	}

	g.Listeners = t.listenersOf(ctx, g, g.ID, g.Spec.Listeners)
	t.addSets(ctx, g)
	markOverlaps(g.AllListeners())
	g.judge(badParameters, badClientCertificate)
	return g, true
}

func (g *Gateway) judge(badParameters, badClientCertificate *Fault) {
	var invalid, unresolved *Fault
	if names := namesOf(g.Listeners, func(l *Listener) bool { return !l.Valid }); names != "" {
		invalid = Faultf(gatewayv1.GatewayReasonListenersNotValid, "these listeners are not valid: %s", names)
	}
	if names := namesOf(g.Listeners, func(l *Listener) bool { return !l.Conditions.True(ResolvedRefs) }); names != "" {
		unresolved = Faultf(gatewayv1.GatewayReasonListenersNotResolved, "these listeners have references that do not resolve: %s", names)
	}
	switch badAddress := checkAddresses(g.Spec.Addresses); {
	case badParameters != nil || badAddress != nil || invalid == nil:
		g.Conditions.Judge(Accepted, badParameters, badAddress)
	case slices.ContainsFunc(g.AllListeners(), func(l *Listener) bool { return l.Conditions.True(Accepted) }):
		g.Conditions.Set(Accepted, metav1.ConditionTrue, invalid)
	default:
		g.Conditions.Judge(Accepted, invalid)
	}
	g.Conditions.Judge(ResolvedRefs, badClientCertificate, unresolved)
	if names := namesOf(g.AllListeners(), func(l *Listener) bool { return l.anyClient }); names != "" {
		g.Conditions.Set(string(gatewayv1.GatewayConditionInsecureFrontendValidationMode), metav1.ConditionTrue,
			Faultf(gatewayv1.GatewayReasonConfigurationChanged, "these listeners let in clients that have no valid certificate: %s", names))
	}
	for _, set := range g.Sets {
		if set.Fault == nil && !g.Conditions.True(Accepted) {
			set.Fault = Faultf(gatewayv1.ListenerSetReasonParentNotAccepted, "%s is not accepted", g.ID)
		}
	}
}

func namesOf(listeners []*Listener, fits func(*Listener) bool) string {
	var names []string
	for _, l := range listeners {
		if fits(l) {
			names = append(names, l.Name)
		}
	}
	return strings.Join(names, ", ")
}

func checkAddresses(addresses []gatewayv1.GatewaySpecAddress) *Fault {
	const reason, ip = gatewayv1.GatewayReasonUnsupportedAddress, string(gatewayv1.IPAddressType)
	for i, a := range addresses {
		if kind := or(a.Type, ip); kind != ip {
			return Faultf(reason, "spec.addresses[%d]: the type is %s, and only %s is supported", i, kind, ip)
		}
		if _, err := netip.ParseAddr(a.Value); a.Value != "" && err != nil {
			return Faultf(reason, "spec.addresses[%d]: %q is not an IP address", i, a.Value)
		}
	}
	return nil
}

// GatewayOfSet returns the parent that a ListenerSet names.
func GatewayOfSet(set *Object) ID {
	ref := set.Spec.(*gatewayv1.ListenerSetSpec).ParentRef
	return ParentID(set.ID, gatewayv1.ParentReference{Group: ref.Group, Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name})
}

// addSets adds the ListenerSets, oldest first, since the older one keeps a port or a hostname.
func (t *Translator) addSets(ctx *krt.Context, g *Gateway) {
	allowed := namespaces{from: gatewayv1.NamespacesFromNone}
	if a := g.Spec.AllowedListeners; a != nil && a.Namespaces != nil && a.Namespaces.From != nil {
		allowed = namespaces{*a.Namespaces.From, a.Namespaces.Selector}
	}
	sets := krt.Fetch(ctx, t.inputs[KindListenerSet], krt.FilterIndex(t.setsByGateway, g.String()))
	slices.SortFunc(sets, byAge)
	for _, o := range sets {
		set := &ListenerSet{Object: o}
		g.Sets = append(g.Sets, set)
		if !t.admits(ctx, allowed, g.Namespace, o.Namespace) {
			set.Fault = Faultf(gatewayv1.ListenerSetReasonNotAllowed, "the allowedListeners of %s leave out this namespace", g.ID)
			continue
		}
		var specs []gatewayv1.Listener
		for _, entry := range o.Spec.(*gatewayv1.ListenerSetSpec).Listeners {
			specs = append(specs, gatewayv1.Listener(entry))
		}
		set.Listeners = t.listenersOf(ctx, g, o.ID, specs)
		if !slices.ContainsFunc(set.Listeners, func(l *Listener) bool { return l.Valid }) {
			set.Fault = Faultf(gatewayv1.ListenerSetReasonListenersNotValid, "none of the listeners is valid")
		}
	}
}

// namespaces says where the routes of a listener, or the ListenerSets of a Gateway, may be.
type namespaces struct {
	from     gatewayv1.FromNamespaces
	selector *metav1.LabelSelector
}

func (t *Translator) admits(ctx *krt.Context, allowed namespaces, own, other string) bool {
	if allowed.from != gatewayv1.NamespacesFromSelector {
		return allowed.from == gatewayv1.NamespacesFromAll || allowed.from == gatewayv1.NamespacesFromSame && own == other
	}
	selector, err := metav1.LabelSelectorAsSelector(allowed.selector)
	namespace := find[Namespace](ctx, t, ID{Kind: KindNamespace, Name: other})
	return err == nil && namespace != nil && (namespace.AnyLabels || selector.Matches(labels.Set(namespace.Labels)))
}

// documentsOfGateway gives each secret a document of its own, so that one which the gate holds, for
// having expired, holds nothing else.
func documentsOfGateway(_ *krt.Context, g *Gateway) []*document {
	var documents []*document
	for _, name := range slices.Sorted(maps.Keys(g.secrets)) {
		documents = append(documents, g.audience.document("secret "+name, g.secrets[name]))
	}
	if slices.ContainsFunc(g.AllListeners(), func(l *Listener) bool { return l.HasPort && l.protocol != gatewayv1.HTTPProtocolType }) {
		documents = append(documents, g.audience.document("cluster "+noBackend, &clusterv3.Cluster{Name: noBackend}))
	}
	return documents
}
