// Package status writes the status of Gateway API objects.
//
// A status is written only if it differs, and only onto the version of the object that it was made
// from. A condition keeps its time while its status stays, and what other controllers wrote is kept.
package status

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
)

// RolledOut is the condition that says whether the fleet serves the object as it is now.
const RolledOut = "xdspilot.dev/RolledOut"

// The most entries that the API takes.
const maxParents, maxAncestors, maxAddresses = 32, 16, 16

// features are the optional parts of the API that are implemented, in order.
var features = strings.Fields(`
	BackendTLSPolicy BackendTLSPolicySANValidation GRPCRoute GRPCRouteNamedRouteRule Gateway GatewayAddressEmpty
	GatewayBackendClientCertificate GatewayFrontendClientCertificateValidation
	GatewayFrontendClientCertificateValidationInsecureFallback GatewayHTTPListenerIsolation
	GatewayHTTPSListenerDetectMisdirectedRequests GatewayInfrastructure GatewayPort8080 GatewayStaticAddresses HTTPRoute
	HTTPRoute303RedirectStatusCode HTTPRoute307RedirectStatusCode HTTPRoute308RedirectStatusCode HTTPRouteBackendProtocolH2C
	HTTPRouteBackendProtocolWebSocket HTTPRouteBackendRequestHeaderModification HTTPRouteBackendTimeout HTTPRouteCORS
	HTTPRouteDestinationPortMatching HTTPRouteHostRewrite HTTPRouteMethodMatching HTTPRouteNamedRouteRule HTTPRouteParentRefPort
	HTTPRoutePathRedirect HTTPRoutePathRewrite HTTPRoutePortRedirect HTTPRouteQueryParamMatching HTTPRouteRequestMirror
	HTTPRouteRequestMultipleMirrors HTTPRouteRequestPercentageMirror HTTPRouteRequestTimeout HTTPRouteResponseHeaderModification
	HTTPRouteRetry HTTPRouteRetryBackendTimeout HTTPRouteRetryConnectionError HTTPRouteSchemeRedirect ListenerSet ReferenceGrant
	TCPRoute TLSRoute TLSRouteModeMixed TLSRouteModeTerminate UDPRoute`)

// Of returns the status of an object, or nil if it is of a kind whose status is not written.
func Of(object metav1.Object) any {
	switch o := object.(type) {
	case *gatewayv1.GatewayClass:
		return o.Status
	case *gatewayv1.Gateway:
		return o.Status
	case *gatewayv1.ListenerSet:
		return o.Status
	case *gatewayv1.BackendTLSPolicy:
		return o.Status
	case *gatewayv1.HTTPRoute:
		return o.Status.RouteStatus
	case *gatewayv1.GRPCRoute:
		return o.Status.RouteStatus
	case *gatewayv1.TLSRoute:
		return o.Status.RouteStatus
	case *gatewayv1.TCPRoute:
		return o.Status.RouteStatus
	case *gatewayv1.UDPRoute:
		return o.Status.RouteStatus
	}
	return nil
}

// stamp gives conditions their generation and time. It keeps the old ones of other domains, which
// are those of other programs.
func stamp(conditions translate.Conditions, generation int64, old []metav1.Condition) []metav1.Condition {
	stamped := slices.DeleteFunc(slices.Clone(old), func(c metav1.Condition) bool {
		foreign := strings.Contains(c.Type, "/") && c.Type != RolledOut
		return !foreign && meta.FindStatusCondition(conditions, c.Type) == nil
	})
	for _, c := range conditions {
		c.ObservedGeneration = generation
		meta.SetStatusCondition(&stamped, c)
	}
	return stamped
}

// judged returns conditions with one more.
func judged(conditions translate.Conditions, condition string, faults ...*translate.Fault) translate.Conditions {
	conditions = slices.Clip(conditions)
	conditions.Judge(condition, faults...)
	return conditions
}

// Class returns the status of a GatewayClass. The fault is that of the installed CRDs.
func Class(c *translate.Class, old gatewayv1.GatewayClassStatus, crds *translate.Fault) gatewayv1.GatewayClassStatus {
	conditions := judged(c.Conditions, string(gatewayv1.GatewayClassConditionStatusSupportedVersion), crds)
	status := gatewayv1.GatewayClassStatus{Conditions: stamp(conditions, c.Generation, old.Conditions)}
	for _, name := range features {
		status.SupportedFeatures = append(status.SupportedFeatures, gatewayv1.SupportedFeature{Name: gatewayv1.FeatureName(name)})
	}
	return status
}

// Running is what the status of a Gateway says beyond its translation.
type Running struct {
	Addresses []string
	// Envoys and Rollout say why the Gateway is not programmed, and not rolled out. Either may be nil.
	Envoys, Rollout *translate.Fault
	Attached        func(*translate.Listener) int32
}

// Gateway returns the status of a Gateway.
func Gateway(g *translate.Gateway, old gatewayv1.GatewayStatus, running Running) gatewayv1.GatewayStatus {
	fault := running.Envoys
	if !g.Conditions.True(translate.Accepted) {
		fault = translate.Faultf(gatewayv1.GatewayReasonInvalid, "the Gateway is not accepted")
	} else if !slices.ContainsFunc(g.AllListeners(), func(l *translate.Listener) bool { return l.Valid }) {
		fault = translate.Faultf(gatewayv1.GatewayReasonInvalid, "none of the listeners is valid")
	}
	conditions := judged(judged(g.Conditions, translate.Programmed, fault), RolledOut, running.Rollout)
	status := gatewayv1.GatewayStatus{
		Conditions: stamp(conditions, g.Generation, old.Conditions),
		Listeners:  listeners(g.Listeners, g.Generation, old.Listeners, running),
	}
	for _, address := range running.Addresses[:min(len(running.Addresses), maxAddresses)] {
		kind := gatewayv1.IPAddressType
		if _, err := netip.ParseAddr(address); err != nil {
			kind = gatewayv1.HostnameAddressType
		}
		status.Addresses = append(status.Addresses, gatewayv1.GatewayStatusAddress{Type: &kind, Value: address})
	}
	if g.Spec.AllowedListeners != nil {
		accepted := slices.DeleteFunc(slices.Clone(g.Sets), func(set *translate.ListenerSet) bool { return set.Fault != nil })
		status.AttachedListenerSets = new(int32(len(accepted)))
	}
	return status
}

func (r Running) pending() *translate.Fault {
	if r.Envoys == nil {
		return nil
	}
	return translate.Faultf(gatewayv1.ListenerReasonPending, "the Gateway is not programmed yet")
}

func listeners(all []*translate.Listener, generation int64, old []gatewayv1.ListenerStatus, running Running) (statuses []gatewayv1.ListenerStatus) {
	for _, l := range all {
		fault := running.pending()
		if conflict := meta.FindStatusCondition(l.Conditions, string(gatewayv1.ListenerConditionConflicted)); conflict != nil {
			fault = &translate.Fault{Reason: conflict.Reason, Message: conflict.Message}
		} else if !l.Valid {
			fault = translate.Faultf(gatewayv1.ListenerReasonInvalid, "the listener is not valid")
		}
		status := gatewayv1.ListenerStatus{Name: gatewayv1.SectionName(l.Name), AttachedRoutes: running.Attached(l)}
		before := first(old, func(s gatewayv1.ListenerStatus) bool { return s.Name == status.Name })
		status.Conditions = stamp(judged(l.Conditions, translate.Programmed, fault), generation, before.Conditions)
		for _, kind := range l.Kinds {
			status.SupportedKinds = append(status.SupportedKinds, gatewayv1.RouteGroupKind{Group: new(gatewayv1.Group(gatewayv1.GroupName)), Kind: gatewayv1.Kind(kind)})
		}
		statuses = append(statuses, status)
	}
	return statuses
}

// ListenerSet returns the status of a ListenerSet.
func ListenerSet(set *translate.ListenerSet, old gatewayv1.ListenerSetStatus, running Running) gatewayv1.ListenerSetStatus {
	conditions := judged(judged(nil, translate.Accepted, set.Fault), translate.Programmed, cmp.Or(set.Fault, running.pending()))
	status := gatewayv1.ListenerSetStatus{Conditions: stamp(conditions, set.Generation, old.Conditions)}
	var before []gatewayv1.ListenerStatus
	for _, l := range old.Listeners {
		before = append(before, gatewayv1.ListenerStatus(l))
	}
	for _, l := range listeners(set.Listeners, set.Generation, before, running) {
		status.Listeners = append(status.Listeners, gatewayv1.ListenerEntryStatus(l))
	}
	return status
}

// Route returns the status of a route, which is nil if it has no parent of this controller's.
func Route(r *translate.Route, old gatewayv1.RouteStatus, rollout *translate.Fault) gatewayv1.RouteStatus {
	var ours []gatewayv1.RouteParentStatus
	if r != nil {
		ours = parents(r.Parents, r.Generation, old.Parents, func(c translate.Conditions) translate.Conditions {
			if !c.True(translate.Accepted) && rollout == nil {
				return c
			}
			return judged(c, RolledOut, rollout)
		})
	}
	return gatewayv1.RouteStatus{Parents: merge(old.Parents, ours, maxParents)}
}

// Policy returns the status of a BackendTLSPolicy, which is nil if no Gateway of this controller's uses it.
func Policy(p *translate.Policy, old gatewayv1.PolicyStatus) gatewayv1.PolicyStatus {
	var before, ours []gatewayv1.RouteParentStatus
	for _, a := range old.Ancestors {
		before = append(before, gatewayv1.RouteParentStatus{ParentRef: a.AncestorRef, ControllerName: a.ControllerName, Conditions: a.Conditions})
	}
	if p != nil {
		ours = parents(p.Ancestors, p.Generation, before, func(c translate.Conditions) translate.Conditions { return c })
	}
	status := gatewayv1.PolicyStatus{Ancestors: []gatewayv1.PolicyAncestorStatus{}}
	for _, a := range merge(before, ours, maxAncestors) {
		status.Ancestors = append(status.Ancestors, gatewayv1.PolicyAncestorStatus{AncestorRef: a.ParentRef, ControllerName: a.ControllerName, Conditions: a.Conditions})
	}
	return status
}

// SetAside returns the status of a ListenerSet or a policy whose spec is not translated, because its
// edit has been set aside. It adds why to what the status said before.
func SetAside(old any, generation int64, why *translate.Fault) any {
	add := func(conditions *[]metav1.Condition) {
		rolledOut := judged(nil, RolledOut, why)[0]
		rolledOut.ObservedGeneration = generation
		meta.SetStatusCondition(conditions, rolledOut)
	}
	switch old := old.(type) {
	case gatewayv1.ListenerSetStatus:
		status := old.DeepCopy()
		add(&status.Conditions)
		return *status
	case gatewayv1.PolicyStatus:
		status := old.DeepCopy()
		for i, a := range status.Ancestors {
			if a.ControllerName == translate.ControllerName {
				add(&status.Ancestors[i].Conditions)
			}
		}
		return *status
	}
	return old
}

func parents(all []translate.Parent, generation int64, old []gatewayv1.RouteParentStatus, extend func(translate.Conditions) translate.Conditions) []gatewayv1.RouteParentStatus {
	statuses := make([]gatewayv1.RouteParentStatus, len(all))
	for i, p := range all {
		statuses[i] = gatewayv1.RouteParentStatus{ParentRef: p.Ref, ControllerName: translate.ControllerName}
		statuses[i].Conditions = stamp(extend(p.Conditions), generation, first(old, sameParent(statuses[i])).Conditions)
	}
	return statuses
}

func sameParent(a gatewayv1.RouteParentStatus) func(gatewayv1.RouteParentStatus) bool {
	return func(b gatewayv1.RouteParentStatus) bool {
		return a.ControllerName == b.ControllerName && reflect.DeepEqual(a.ParentRef, b.ParentRef)
	}
}

// merge replaces this controller's entries. Each keeps its place, or two controllers could reorder
// the list in turn for ever.
func merge(old, ours []gatewayv1.RouteParentStatus, limit int) []gatewayv1.RouteParentStatus {
	merged := []gatewayv1.RouteParentStatus{}
	for _, entry := range old {
		if i := slices.IndexFunc(ours, sameParent(entry)); i >= 0 {
			merged = append(merged, ours[i])
			ours = slices.Delete(ours, i, i+1)
		} else if entry.ControllerName != translate.ControllerName {
			merged = append(merged, entry)
		}
	}
	merged = append(merged, ours...)
	return merged[:min(len(merged), limit)]
}

// first returns the first item that fits, or else the zero value.
func first[T any](items []T, fits func(T) bool) (found T) {
	if i := slices.IndexFunc(items, fits); i >= 0 {
		return items[i]
	}
	return found
}
