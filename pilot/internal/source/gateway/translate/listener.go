package translate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/krt"
)

// The ports that a deployed Envoy keeps for itself.
const (
	AdminPort  = 19000
	ProbesPort = 19001
)

// anyHost is the hostname of a listener or a route that gives none.
const anyHost = "*"

var kindsOfProtocol = map[gatewayv1.ProtocolType][]string{
	gatewayv1.HTTPProtocolType:  {KindHTTPRoute, KindGRPCRoute},
	gatewayv1.HTTPSProtocolType: {KindHTTPRoute, KindGRPCRoute},
	gatewayv1.TLSProtocolType:   {KindTLSRoute},
	gatewayv1.TCPProtocolType:   {KindTCPRoute},
	gatewayv1.UDPProtocolType:   {KindUDPRoute},
}

// Listener is the outcome of one listener of a Gateway or a ListenerSet.
type Listener struct {
	section
	termination
	// Conditions lack Programmed.
	Conditions Conditions
	// HasPort says that it has won its port and hostname. Unless it is Valid too, connections for
	// it are closed, so that they never reach a listener with a wider hostname.
	HasPort, Valid bool
}

// A section is all that routes depend on of a listener.
type section struct {
	owner      ID // the Gateway or the ListenerSet
	Name       string
	Port       int32
	Kinds      []string
	protocol   gatewayv1.ProtocolType
	hostname   string
	terminates bool // it ends TLS
	routes     namespaces
}

// termination names the secrets with which a listener ends TLS.
type termination struct {
	certificates []string
	clientCA     string
	anyClient    bool // a client need not have a certificate that clientCA signed
}

func (s *section) key() string { return s.owner.String() + " " + s.Name }

// UDP reports whether the port is a UDP port.
func (s *section) UDP() bool { return s.protocol == gatewayv1.UDPProtocolType }

// PortName names the Envoy listener, and the port of the Service, as in "tcp-443".
func (s *section) PortName() string {
	if s.UDP() {
		return fmt.Sprint("udp-", s.Port)
	}
	return fmt.Sprint("tcp-", s.Port)
}

func (s *section) isHTTP() bool {
	return s.protocol == gatewayv1.HTTPProtocolType || s.protocol == gatewayv1.HTTPSProtocolType
}

func (s *section) hasSNI() bool {
	return s.protocol == gatewayv1.HTTPSProtocolType || s.protocol == gatewayv1.TLSProtocolType
}

// routeConfig names the listener's route configuration. The plain HTTP listeners of a port share
// one, since only the Host header tells them apart.
func (s *section) routeConfig() string {
	if s.protocol == gatewayv1.HTTPProtocolType {
		return fmt.Sprint("http-", s.Port)
	}
	if s.hostname == anyHost {
		return fmt.Sprint("https-", s.Port)
	}
	return fmt.Sprint("https-", s.Port, "-", s.hostname)
}

// listenersOf translates the listeners of one owner. Those that g has so far win any conflict.
func (t *Translator) listenersOf(ctx *krt.Context, g *Gateway, owner ID, specs []gatewayv1.Listener) []*Listener {
	earlier := slices.DeleteFunc(g.AllListeners(), func(l *Listener) bool { return !l.HasPort })
	listeners := make([]*Listener, len(specs))
	refused, conflicts := make([]*Fault, len(specs)), make([]*Fault, len(specs))
	var contenders []*Listener
	for i, spec := range specs {
		listeners[i] = newListener(owner, spec)
		if refused[i] = listeners[i].refusal(); refused[i] == nil {
			if conflicts[i] = listeners[i].conflict(earlier); conflicts[i] == nil {
				contenders = append(contenders, listeners[i])
			}
		}
	}
	for i, l := range listeners {
		if slices.Contains(contenders, l) {
			conflicts[i] = l.conflict(contenders) // among the listeners of one object, the API picks no winner
			l.HasPort = conflicts[i] == nil
		}
		badKinds := l.setKinds(specs[i].AllowedRoutes)
		badCertificates := t.setCertificates(ctx, g, l, specs[i].TLS)
		badCAs, noCA := t.setClientCA(ctx, g, l)
		l.Conditions.Judge(Accepted, refused[i], conflicts[i], noCA)
		l.Conditions.Judge(ResolvedRefs, slices.Concat(badCertificates, badCAs, []*Fault{badKinds})...)
		if conflicts[i] != nil {
			l.Conditions.Set(string(gatewayv1.ListenerConditionConflicted), metav1.ConditionTrue, conflicts[i])
		}
		l.Valid = l.Conditions.True(Accepted) && len(l.Kinds) > 0 && (!l.terminates || len(l.certificates) > 0)
	}
	return listeners
}

func newListener(owner ID, spec gatewayv1.Listener) *Listener {
	s := section{
		owner: owner, Name: string(spec.Name), Port: spec.Port, protocol: spec.Protocol, hostname: anyHost,
		routes: namespaces{from: gatewayv1.NamespacesFromSame},
	}
	if s.isHTTP() || s.hasSNI() {
		s.hostname = cmp.Or(or(spec.Hostname, ""), anyHost)
	}
	passes := s.protocol == gatewayv1.TLSProtocolType && spec.TLS != nil && or(spec.TLS.Mode, "") == string(gatewayv1.TLSModePassthrough)
	s.terminates = s.hasSNI() && !passes
	if a := spec.AllowedRoutes; a != nil && a.Namespaces != nil && a.Namespaces.From != nil {
		s.routes = namespaces{*a.Namespaces.From, a.Namespaces.Selector}
	}
	return &Listener{section: s}
}

func (l *Listener) refusal() *Fault {
	_, badSelector := metav1.LabelSelectorAsSelector(l.routes.selector)
	switch {
	case kindsOfProtocol[l.protocol] == nil:
		return Faultf(gatewayv1.ListenerReasonUnsupportedProtocol, "the protocol %q is none of HTTP, HTTPS, TLS, TCP and UDP", l.protocol)
	case l.Port < 1 || l.Port > 65535:
		return Faultf(gatewayv1.ListenerReasonPortUnavailable, "the port must be from 1 to 65535")
	case !l.UDP() && (l.Port == AdminPort || l.Port == ProbesPort):
		return Faultf(gatewayv1.ListenerReasonPortUnavailable, "Envoy has its admin interface on port %d, and its probes on %d", AdminPort, ProbesPort)
	case l.hostname != anyHost && !validHostname(l.hostname):
		return Faultf(gatewayv1.ListenerReasonUnsupportedValue, "%q is not a hostname", l.hostname)
	case badSelector != nil:
		return Faultf(gatewayv1.ListenerReasonUnsupportedValue, "allowedRoutes.namespaces.selector: %v", badSelector)
	}
	return nil
}

func (l *Listener) conflict(others []*Listener) *Fault {
	for _, other := range others {
		switch {
		case other == l || other.Port != l.Port || other.UDP() != l.UDP():
		case other.protocol != l.protocol && (!other.hasSNI() || !l.hasSNI()):
			return Faultf(gatewayv1.ListenerReasonProtocolConflict, "listener %s of %s has port %d for %s", other.Name, other.owner, l.Port, other.protocol)
		case other.hostname == l.hostname:
			return Faultf(gatewayv1.ListenerReasonHostnameConflict, "listener %s of %s has the same port and hostname", other.Name, other.owner)
		}
	}
	return nil
}

func (l *Listener) setKinds(allowed *gatewayv1.AllowedRoutes) *Fault {
	possible := kindsOfProtocol[l.protocol]
	if allowed == nil || len(allowed.Kinds) == 0 {
		l.Kinds = possible
		return nil
	}
	var wrong []string
	for _, k := range allowed.Kinds {
		switch group, kind := or(k.Group, gatewayv1.GroupName), string(k.Kind); {
		case group != gatewayv1.GroupName:
			wrong = append(wrong, qualified(group, kind))
		case !slices.Contains(possible, kind):
			wrong = append(wrong, kind)
		case !slices.Contains(l.Kinds, kind):
			l.Kinds = append(l.Kinds, kind)
		}
	}
	if wrong == nil {
		return nil
	}
	return Faultf(gatewayv1.ListenerReasonInvalidRouteKinds, "a listener for %s takes no %s", l.protocol, strings.Join(wrong, " or "))
}

// markOverlaps warns of HTTPS listeners to which a client may send each other's requests, since it
// reuses a connection for every name in the certificate.
func markOverlaps(listeners []*Listener) {
	https := slices.DeleteFunc(listeners, func(l *Listener) bool { return !l.HasPort || l.protocol != gatewayv1.HTTPSProtocolType })
	for _, l := range https {
		i := slices.IndexFunc(https, func(other *Listener) bool {
			return other != l && other.Port == l.Port && intersect(l.hostname, other.hostname) != ""
		})
		if i >= 0 {
			l.Conditions.Set(string(gatewayv1.ListenerConditionOverlappingTLSConfig), metav1.ConditionTrue,
				Faultf(gatewayv1.ListenerReasonOverlappingHostnames, "the hostname overlaps that of listener %s; a request on the wrong connection gets a 421", https[i].Name))
		}
	}
}
