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

// Route is the outcome of a route of any kind.
type Route struct {
	*Object
	// Parents has those of its parents that are this controller's.
	Parents []Parent

	attachments []attachment
	claims      []claim
	meshClaims  []meshClaim
	backends    []backend
	revoked     []revocation
}

// Parent is the status of a route or a policy at one parent.
type Parent struct {
	Ref        gatewayv1.ParentReference
	Gateway    ID // or the Service, for a route of one
	Conditions Conditions
}

// A parent is what a route can attach to: a Gateway, or a ListenerSet of one.
type parent struct {
	id, gateway ID
	sections    []section
}

type attachment struct {
	gateway  ID
	listener string
}

// A claim is what one route serves under one hostname of one listener.
type claim struct {
	host
	route *Object
	// An HTTP listener gets entries, and any other gets shares.
	entries []keptEntry
	shares  []share
	isHTTP  bool
}

func (c claim) key() string { return c.host.key() + " " + c.route.String() }

// place is what the claim becomes a part of: a virtual host, or else an Envoy listener.
func (c claim) place() string {
	if c.isHTTP {
		return c.host.key()
	}
	return c.port
}

func (c claim) equal(other claim) bool {
	return c.host == other.host && c.route.Created == other.route.Created && slices.Equal(c.shares, other.shares) && slices.Equal(c.entries, other.entries)
}

func parentsOf(_ *krt.Context, g *Gateway) []parent {
	of := func(id ID, listeners []*Listener) parent {
		p := parent{id: id, gateway: g.ID}
		for _, l := range listeners {
			p.sections = append(p.sections, l.section)
		}
		return p
	}
	parents := []parent{of(g.ID, g.Listeners)}
	for _, set := range g.Sets {
		parents = append(parents, of(set.ID, set.Listeners))
	}
	return parents
}

// ParentID returns what a reference names. A kind of another API group is qualified by it.
func ParentID(from ID, ref gatewayv1.ParentReference) ID {
	id := ID{or(ref.Kind, KindGateway), or(ref.Namespace, from.Namespace), string(ref.Name)}
	if group := or(ref.Group, gatewayv1.GroupName); group != gatewayv1.GroupName {
		id.Kind += "." + group
	}
	return id
}

func (t *Translator) routeOf(ctx *krt.Context, o *Object) (*Route, bool) {
	r := t.attach(ctx, o, o.Spec.(*RouteSpec))
	if o.Fallback != nil {
		served := t.attach(ctx, o, o.Fallback)
		r.claims, r.backends, r.revoked = served.claims, served.backends, append(r.revoked, served.revoked...)
		r.meshClaims = served.meshClaims
	}
	return r, len(r.Parents)+len(r.claims)+len(r.meshClaims) > 0
}

func (t *Translator) attach(ctx *krt.Context, o *Object, spec *RouteSpec) *Route {
	r := &Route{Object: o}
	for _, ref := range spec.ParentRefs {
		if service, ok := ParentService(o.ID, ref); ok {
			r.Parents = append(r.Parents, Parent{ref, service, t.attachToService(ctx, r, spec, ref, service)})
		} else if p, ours := krt.FetchKey(ctx, t.parents, ParentID(o.ID, ref).String()); ours {
			r.Parents = append(r.Parents, Parent{ref, p.gateway, t.attachTo(ctx, r, spec, ref, p)})
		}
	}
	return r
}

func (t *Translator) attachTo(ctx *krt.Context, r *Route, spec *RouteSpec, ref gatewayv1.ParentReference, p parent) Conditions {
	sections, refusal := t.sectionsFor(ctx, r.ID, spec, ref, p)
	var b *builder
	if refusal != nil { // its references are reported all the same
		b = t.build(ctx, r.ID, spec, p.gateway, &section{})
	}
	for _, s := range sections {
		b = t.build(ctx, r.ID, spec, p.gateway, s)
		switch at := (attachment{p.gateway, s.key()}); {
		case b.allDropped:
			// It is not accepted, but its requests still fail, or a wider route would serve them without its filters.
			if refusal = Faultf(b.dropped[0].Reason, "%s", messagesOf(b.dropped)); b.entries == nil {
				continue
			}
		case slices.Contains(r.attachments, at):
			continue // two references lead to it
		default:
			r.attachments, r.backends, r.revoked = append(r.attachments, at), append(r.backends, b.backends...), append(r.revoked, b.revoked...)
		}
		entries := keep(b.entries)
		for _, hostname := range hostnamesAt(s, spec) {
			r.claims = append(r.claims, claim{newHost(p.gateway, s, hostname), r.Object, entries, b.shares, s.isHTTP()})
		}
	}
	return b.conditions(refusal)
}

// conditions returns the status of the route at a parent.
func (b *builder) conditions(refusal *Fault) (conditions Conditions) {
	conditions.Judge(Accepted, refusal)
	conditions.Judge(ResolvedRefs, b.unresolved...)
	if refusal == nil && b.dropped != nil {
		// The API demands the first two words.
		conditions.Set(string(gatewayv1.RouteConditionPartiallyInvalid), metav1.ConditionTrue,
			Faultf(gatewayv1.RouteReasonUnsupportedValue, "Dropped Rule: %s", messagesOf(b.dropped)))
	}
	return conditions
}

func messagesOf(faults []*Fault) string {
	var messages []string
	for _, f := range faults {
		messages = append(messages, f.Message)
	}
	return strings.Join(messages, "; ")
}

// sectionsFor returns the listeners that take a route, or else why the closest one does not.
func (t *Translator) sectionsFor(ctx *krt.Context, route ID, spec *RouteSpec, ref gatewayv1.ParentReference, p parent) (sections []*section, _ *Fault) {
	for i, hostname := range spec.Hostnames {
		if !validHostname(string(hostname)) {
			return nil, Faultf(gatewayv1.RouteReasonUnsupportedValue, "spec.hostnames[%d]: %q is not a hostname", i, hostname)
		}
	}
	var notAllowed, noHostname *Fault
	for i := range p.sections {
		switch s := &p.sections[i]; {
		case or(ref.SectionName, s.Name) != s.Name || ref.Port != nil && *ref.Port != s.Port:
		case !slices.Contains(s.Kinds, route.Kind):
			notAllowed = cmp.Or(notAllowed, Faultf(gatewayv1.RouteReasonNotAllowedByListeners, "listener %s takes no %s", s.Name, route.Kind))
		case !t.admits(ctx, s.routes, s.owner.Namespace, route.Namespace):
			notAllowed = Faultf(gatewayv1.RouteReasonNotAllowedByListeners, "the allowedRoutes of listener %s leave out the namespace %s", s.Name, route.Namespace)
		case hostnamesAt(s, spec) == nil:
			noHostname = Faultf(gatewayv1.RouteReasonNoMatchingListenerHostname, "none of the hostnames fits %s, that of listener %s", s.hostname, s.Name)
		default:
			sections = append(sections, s)
		}
	}
	if sections != nil {
		return sections, nil
	}
	wanted := strings.TrimSpace("listener " + or(ref.SectionName, ""))
	if ref.Port != nil {
		wanted += fmt.Sprint(" on port ", *ref.Port)
	}
	return nil, cmp.Or(noHostname, notAllowed, Faultf(gatewayv1.RouteReasonNoMatchingParent, "%s has no %s", p.id, wanted))
}

// hostnamesAt returns the hostnames that a route has at a listener.
func hostnamesAt(s *section, spec *RouteSpec) (hostnames []string) {
	if len(spec.Hostnames) == 0 {
		return []string{s.hostname}
	}
	for _, own := range spec.Hostnames {
		if both := intersect(s.hostname, string(own)); both != "" && !slices.Contains(hostnames, both) {
			hostnames = append(hostnames, both)
		}
	}
	return hostnames
}
