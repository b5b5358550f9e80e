package gateway

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/keypair"
)

// offline is the translation of manifests without a cluster.
type offline struct {
	objects  map[translate.ID]*translate.Object
	places   map[translate.ID]manifest
	assumed  map[string]bool
	problems config.Problems
}

// Translate replaces the Kubernetes objects in files with the documents that a server would make of
// them. Each condition that would be false is an error. If there is no Gateway API object, it returns
// the files as they are, and found is false.
//
// A team's repository seldom has all that its objects refer to. So whatever is missing, but for a
// ReferenceGrant, is assumed to exist and to be sound, with a warning.
func Translate(files []source.Document, authenticated bool) (docs []source.Document, problems config.Problems, found bool) {
	var manifests []manifest
	for _, d := range files {
		objects, rest := splitManifests(d)
		if manifests = append(manifests, objects...); objects == nil {
			docs = append(docs, d)
		} else if d.Data = rest; rest != nil {
			docs = append(docs, d)
		}
	}
	first := slices.IndexFunc(manifests, manifest.ofGatewayAPI)
	if first < 0 {
		return files, nil, false
	}
	o := &offline{objects: map[translate.ID]*translate.Object{}, places: map[translate.ID]manifest{}, assumed: map[string]bool{}}
	for _, m := range manifests {
		o.add(m)
	}
	o.assumeParents()
	result := translate.New(translate.Options{Authenticated: authenticated, Assume: o.assume}).Apply(o.objects)
	for _, id := range slices.SortedFunc(maps.Keys(result.Outcomes), byName) {
		o.report(result.Outcomes[id])
	}
	if len(o.assumed) > 0 {
		o.problems = append(o.problems, config.Problem{
			Severity: config.Warning, Position: config.Position{File: manifests[first].file},
			Message: "these are not in the files, and are assumed to exist: " + strings.Join(slices.Sorted(maps.Keys(o.assumed)), ", "),
		})
	}
	return append(docs, result.Documents.Changed...), slices.Compact(o.problems), true
}

func byName(a, b translate.ID) int { return strings.Compare(a.String(), b.String()) }

func (o *offline) add(m manifest) {
	object, problems := m.decode()
	if o.problems = append(o.problems, problems...); object == nil {
		return
	}
	if other, twice := o.places[object.ID]; twice {
		o.problems = append(o.problems, m.problem(config.Error, "%s is defined twice: here and at %s:%d", object.ID, other.file, other.node.Line))
	}
	o.objects[object.ID], o.places[object.ID] = object, m
}

func (o *offline) assume(id translate.ID) any {
	if id.Kind != translate.KindNamespace && id.Kind != translate.KindGatewayClass {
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
	for _, id := range slices.SortedFunc(maps.Keys(o.objects), byName) {
		if id.Kind == translate.KindListenerSet {
			listenersOf(translate.GatewayOfSet(o.objects[id]))
		} else if route, ok := o.objects[id].Spec.(*translate.RouteSpec); ok {
			for _, ref := range route.ParentRefs {
				if listeners := listenersOf(translate.ParentID(id, ref)); listeners != nil {
					*listeners = withListener(*listeners, listenerFor[id.Kind], ref)
				}
			}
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
	for slices.ContainsFunc(listeners, func(other gatewayv1.Listener) bool { return other.Port == l.Port }) {
		l.Port++
	}
	l.Port = ptr.Deref(ref.Port, l.Port)
	l.Name = cmp.Or(ptr.Deref(ref.SectionName, ""), gatewayv1.SectionName(fmt.Sprint("port-", l.Port)))
	l.AllowedRoutes = &gatewayv1.AllowedRoutes{Namespaces: &gatewayv1.RouteNamespaces{From: new(gatewayv1.NamespacesFromAll)}}
	return append(listeners, l)
}

func (o *offline) report(outcome any) {
	listeners := func(owner translate.ID, all []*translate.Listener) {
		for i, l := range all {
			o.reportConditions(owner, fmt.Sprintf("spec.listeners[%d]: ", i), l.Conditions)
		}
	}
	switch outcome := outcome.(type) {
	case *translate.Class:
		o.reportConditions(outcome.ID, "", outcome.Conditions)
	case *translate.Gateway:
		o.reportConditions(outcome.ID, "", outcome.Conditions)
		listeners(outcome.ID, outcome.Listeners)
		for _, set := range outcome.Sets {
			var conditions translate.Conditions
			conditions.Judge(translate.Accepted, set.Fault)
			o.reportConditions(set.ID, "", conditions)
			listeners(set.ID, set.Listeners)
		}
	case *translate.Route:
		for _, p := range outcome.Parents {
			o.reportConditions(outcome.ID, "", p.Conditions)
		}
	case *translate.Policy:
		for _, p := range outcome.Ancestors {
			o.reportConditions(outcome.ID, "", p.Conditions)
		}
	}
}

// summaries are the reasons that only repeat what some other condition says.
var summaries = []string{
	string(gatewayv1.GatewayReasonListenersNotValid), string(gatewayv1.GatewayReasonListenersNotResolved), string(gatewayv1.ListenerSetReasonParentNotAccepted),
}

func (o *offline) reportConditions(id translate.ID, field string, conditions translate.Conditions) {
	m, inFiles := o.places[id]
	for _, c := range conditions {
		bad := c.Status == metav1.ConditionFalse || c.Type == string(gatewayv1.RouteConditionPartiallyInvalid)
		if inFiles && bad && !slices.Contains(summaries, c.Reason) {
			o.problems = append(o.problems, m.problem(config.Error, "%s: %s%s (%s)", id, field, c.Message, c.Reason))
		}
	}
}
