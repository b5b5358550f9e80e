package gateway

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	runtimev3 "github.com/envoyproxy/go-control-plane/envoy/service/runtime/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/deploy"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
)

// offline is the translation of manifests without a cluster.
type offline struct {
	objects  map[translate.ID]*translate.Object
	places   map[translate.ID]manifest
	assumed  map[string]bool
	problems config.Problems
}

// A Translation is what a server would make of some files.
type Translation struct {
	// Found says that they have Gateway API objects. If not, Documents is the files as they are.
	Found     bool
	Documents []source.Document
	// Problems has an error for each condition that would be false.
	Problems config.Problems
	// NodeClusters has that of each Gateway's Envoys.
	NodeClusters []string
	// ServiceClusters are those that routes for gRPC clients name, and that a server generates from Services.
	ServiceClusters []string
}

// Translate replaces the Kubernetes objects in files with the documents that a server would make of them.
//
// A team's repository seldom has all that its objects refer to. So whatever is missing, but for a
// ReferenceGrant, is assumed to exist and to be sound, with a warning.
func Translate(files []source.Document, authenticated bool) Translation {
	var docs []source.Document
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
		return Translation{Documents: files}
	}
	o := &offline{objects: map[translate.ID]*translate.Object{}, places: map[translate.ID]manifest{}, assumed: map[string]bool{}}
	for _, m := range manifests {
		o.add(m)
	}
	o.assumeParents()
	result := translate.New(translate.Options{Authenticated: authenticated, Assume: o.assume}).Apply(o.objects)
	t := Translation{Found: true, Documents: append(docs, result.Documents.Changed...), ServiceClusters: serviceClusters(result.Documents.Changed)}
	for _, id := range slices.SortedFunc(maps.Keys(result.Outcomes), byName) {
		if o.report(result.Outcomes[id]); id.Kind == translate.KindGateway {
			t.NodeClusters = append(t.NodeClusters, id.Key())
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(o.places), byName) {
		o.reportOversights(id)
	}
	if len(o.assumed) > 0 {
		o.problems = append(o.problems, config.Problem{
			Severity: config.Warning, Position: config.Position{File: manifests[first].file},
			Message: "these are not in the files, and are assumed to exist: " + strings.Join(slices.Sorted(maps.Keys(o.assumed)), ", "),
		})
	}
	t.Problems = slices.Compact(o.problems)
	return t
}

func serviceClusters(docs []source.Document) (names []string) {
	for _, d := range docs {
		if routes, ok := d.Messages[0].Resource.(*routev3.RouteConfiguration); ok && translate.ParseID(d.Name).Kind == translate.KindService {
			for _, ref := range discovery.References(routes) {
				names = append(names, ref.Key.Name)
			}
		}
	}
	return names
}

// WithRuntime adds to the view of a Gateway the runtime layer that its Envoys have in their bootstrap.
func WithRuntime(view discovery.Snapshot) discovery.Snapshot {
	for listener := range view.All(discovery.Listener) {
		if origin := config.OriginOf(listener); origin != nil && translate.ParseID(origin.File).Kind == translate.KindGateway {
			layer, _ := discovery.NewResource(&runtimev3.Runtime{Name: "gateway", Layer: deploy.Runtime()}, origin) // it has a name
			return view.With(layer)
		}
	}
	return view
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
	if o.places[object.ID] = m; object.Kind != translate.KindSecret || m.text("type") == string(corev1.SecretTypeTLS) {
		o.objects[object.ID] = object
	}
}

// reportOversights finds what has no effect, and yet gets no condition that says so.
func (o *offline) reportOversights(id translate.ID) {
	switch m := o.places[id]; spec := cmp.Or(o.objects[id], &translate.Object{}).Spec.(type) {
	case *translate.RouteSpec:
		for i, ref := range spec.ParentRefs {
			kind := translate.ParentID(id, ref).Kind
			if _, ofService := translate.ParentService(id, ref); ofService || strings.Contains(kind, ".") {
				continue // with a group of its own, it may be another controller's
			}
			if kind != translate.KindGateway && kind != translate.KindListenerSet {
				o.problems = append(o.problems, m.problem(config.Error,
					`%s: spec.parentRefs[%d]: a parent is a Gateway, a ListenerSet, or a Service with group: "", and not a %s of %s`, id, i, kind, gatewayv1.GroupName))
			}
		}
	case *gatewayv1.BackendTLSPolicySpec:
		for i, ref := range spec.TargetRefs {
			service := translate.ID{Kind: translate.KindService, Namespace: id.Namespace, Name: string(ref.Name)}
			if ref.SectionName != nil && o.objects[service] == nil {
				o.problems = append(o.problems, m.problem(config.Warning,
					"%s: spec.targetRefs[%d]: its effect is not shown, since only %s can tell which port is %s; add that to the files", id, i, service, *ref.SectionName))
			}
		}
	}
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
