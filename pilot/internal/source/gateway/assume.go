package gateway

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/keypair"
)

func (o *offline) assume(id translate.ID) any {
	if m, unlisted := o.places[id]; unlisted {
		o.problems = append(o.problems, m.problem(config.Error, "%s is not of the type %s, so the server does not read it", id, corev1.SecretTypeTLS))
	} else if id.Kind != translate.KindNamespace && id.Kind != translate.KindGatewayClass {
		o.assumed[id.String()] = true
	}
	switch id.Kind {
	case translate.KindGatewayClass:
		return &gatewayv1.GatewayClassSpec{ControllerName: translate.ControllerName}
	case translate.KindNamespace:
		return &translate.Namespace{AnyLabels: true}
	case translate.KindService:
		return &translate.Service{AnyPort: true}
	case translate.KindSecret:
		return translate.Throwaway()
	}
	return &translate.ConfigMap{keypair.CAKey: translate.Throwaway().Certificate}
}

// listenerFor has the listener that is assumed for each kind of route.
var listenerFor = map[string]gatewayv1.Listener{
	translate.KindHTTPRoute: {Protocol: gatewayv1.HTTPProtocolType, Port: 80},
	translate.KindGRPCRoute: {Protocol: gatewayv1.HTTPProtocolType, Port: 80},
	translate.KindTLSRoute:  {Protocol: gatewayv1.TLSProtocolType, Port: 443, TLS: &gatewayv1.ListenerTLSConfig{Mode: new(gatewayv1.TLSModePassthrough)}},
	translate.KindTCPRoute:  {Protocol: gatewayv1.TCPProtocolType, Port: 1024},
	translate.KindUDPRoute:  {Protocol: gatewayv1.UDPProtocolType, Port: 1024},
}

// assumeParents makes up the Gateways and ListenerSets that are missing, with listeners that take
// the routes which name them. So a team's routes can be checked and compared on their own.
func (o *offline) assumeParents() {
	all := new(gatewayv1.NamespacesFromAll)
	madeUp := map[translate.ID]*[]gatewayv1.Listener{}
	listenersOf := func(id translate.ID) *[]gatewayv1.Listener {
		if o.objects[id] == nil && madeUp[id] == nil && (id.Kind == translate.KindGateway || id.Kind == translate.KindListenerSet) {
			madeUp[id], o.assumed[id.String()] = new([]gatewayv1.Listener), true
		}
		return madeUp[id]
	}
	type reference struct {
		gatewayv1.ParentReference
		from translate.ID
	}
	var references []reference
	for _, id := range slices.SortedFunc(maps.Keys(o.objects), byName) {
		if id.Kind == translate.KindListenerSet {
			listenersOf(translate.GatewayOfSet(o.objects[id]))
		} else if route, ok := o.objects[id].Spec.(*translate.RouteSpec); ok {
			for _, ref := range route.ParentRefs {
				references = append(references, reference{ref, id})
			}
		}
	}
	// A reference that says more goes first, since one that says less can share its listener.
	vagueness := func(r reference) int {
		return slices.Index([]bool{r.Port != nil && r.SectionName != nil, r.Port != nil, r.SectionName != nil, true}, true)
	}
	slices.SortStableFunc(references, func(a, b reference) int { return vagueness(a) - vagueness(b) })
	for _, ref := range references {
		if listeners := listenersOf(translate.ParentID(ref.from, ref.ParentReference)); listeners != nil {
			*listeners = withListener(*listeners, listenerFor[ref.from.Kind], ref.ParentReference)
		}
	}
	for id, listeners := range madeUp {
		gateway := &gatewayv1.GatewaySpec{AllowedListeners: &gatewayv1.AllowedListeners{Namespaces: &gatewayv1.ListenerNamespaces{From: all}}}
		if id.Kind == translate.KindGateway {
			gateway.Listeners = *listeners
		} else {
			set := &gatewayv1.ListenerSetSpec{ParentRef: gatewayv1.ParentGatewayReference{Name: gatewayv1.ObjectName("of-" + id.Name)}}
			for _, l := range *listeners {
				set.Listeners = append(set.Listeners, gatewayv1.ListenerEntry(l))
			}
			o.objects[id] = &translate.Object{ID: id, Spec: set}
			id = translate.GatewayOfSet(o.objects[id])
		}
		o.objects[id] = &translate.Object{ID: id, Spec: gateway}
	}
}

// withListener adds a listener like l that ref leads to, unless there is one.
func withListener(listeners []gatewayv1.Listener, l gatewayv1.Listener, ref gatewayv1.ParentReference) []gatewayv1.Listener {
	if slices.ContainsFunc(listeners, func(other gatewayv1.Listener) bool {
		return other.Protocol == l.Protocol && ptr.Deref(ref.SectionName, other.Name) == other.Name && ptr.Deref(ref.Port, other.Port) == other.Port
	}) {
		return listeners
	}
	// The port follows from the name, so that a route for another listener does not move this one in a diff.
	if name := ptr.Deref(ref.SectionName, "http"); name != "http" {
		const first, count = 10000, 50000
		l.Port = first + int32(crc32.ChecksumIEEE([]byte(name))%count)
	}
	for slices.ContainsFunc(listeners, func(other gatewayv1.Listener) bool { return other.Port == l.Port }) {
		l.Port++
	}
	l.Port = ptr.Deref(ref.Port, l.Port)
	l.Name = cmp.Or(ptr.Deref(ref.SectionName, ""), gatewayv1.SectionName(fmt.Sprint("port-", l.Port)))
	l.AllowedRoutes = &gatewayv1.AllowedRoutes{Namespaces: &gatewayv1.RouteNamespaces{From: new(gatewayv1.NamespacesFromAll)}}
	return append(listeners, l)
}
