// Package translate turns Gateway API objects into Envoy resources and conditions. It does no I/O.
//
//	classes ─ gateways ─┬─ ports ──────────────────┬─ a document for each port
//	                    └─ parents ─ routes ─┬─ claims ─ a document for each virtual host
//	                                         └─ backends ─ a document for each cluster
//	                      Services ─ routes ─── a document for each port, for gRPC clients
//
// # Guarantees
//
//   - The result depends on the objects alone, never on the order in which they arrived.
//   - An edit of an HTTPRoute or a GRPCRoute recomputes that route and its hosts, and nothing else.
//   - Each rule passes the config gate's checks on its own before it joins a virtual host, so no
//     route can get another one held.
//   - Every document is for the Envoys of one Gateway, or for gRPC clients.
package translate

import (
	"reflect"
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// Options configures a Translator.
type Options struct {
	// Authenticated says that proxies have verified identities, to which each Gateway is then bound.
	Authenticated bool
	// ServiceNamespaces are those whose endpoints the server reads. It is empty for all.
	ServiceNamespaces []string
	// Assume, if set, returns the Spec to use for an object that is referred to and missing.
	Assume func(ID) any
}

// A Translator holds the objects and what derives from them. Only Dump may be called during Apply.
type Translator struct {
	options Options
	graph   *krt.Graph
	inputs  map[string]*krt.Input[*Object] // by kind

	setsByGateway, grantsByNamespace, policiesByService *krt.Index[*Object]

	gateways          krt.Collection[*Gateway]
	parents           krt.Collection[parent]
	audiences         krt.Collection[audience]
	ports             krt.Collection[port]
	claims            krt.Collection[claim]
	claimsByPlace     *krt.Index[claim]
	backends          krt.Collection[backend]
	backendsByService *krt.Index[backend]

	attached map[string]int32 // routes, by the key of a listener
	result   Result           // of the running transaction
}

// A Result is what one change to the objects has changed.
type Result struct {
	Documents source.Batch
	// Revocations cut off what a namespace may not use, whichever revision a proxy is on.
	Revocations source.LiveBatch
	// Outcomes has a [*Class], [*Gateway], [*Route] or [*Policy] for each object whose status may
	// differ. The outcome is nil for one that is gone, or is no longer this controller's.
	Outcomes map[ID]any
}

// New returns a translator that has no objects.
func New(options Options) *Translator {
	t := &Translator{options: options, graph: krt.NewGraph(), inputs: map[string]*krt.Input[*Object]{}, attached: map[string]int32{}}
	input := func(name string, kinds ...string) *krt.Input[*Object] {
		in := krt.NewInput(t.graph, name, (*Object).String, deepEqual)
		for _, kind := range kinds {
			t.inputs[kind] = in
		}
		return in
	}
	input("referents", KindService, KindSecret, KindConfigMap, KindNamespace)
	classObjects, gatewayObjects := input("gatewayclasses", KindGatewayClass), input("gateways", KindGateway)
	routeObjects := input("routes", KindHTTPRoute, KindGRPCRoute, KindTLSRoute, KindTCPRoute, KindUDPRoute)
	policyObjects := input("backendtlspolicies", KindBackendTLSPolicy)
	t.policiesByService = krt.NewIndex(policyObjects, "service", servicesOfPolicy)
	t.setsByGateway = krt.NewIndex(input("listenersets", KindListenerSet), "gateway", func(o *Object) []string { return []string{GatewayOfSet(o).String()} })
	t.grantsByNamespace = krt.NewIndex(input("referencegrants", KindReferenceGrant), "namespace", func(o *Object) []string { return []string{o.Namespace} })

	classes := krt.NewCollection(classObjects, "class outcomes", (*Class).String, deepEqual, t.classOf)
	t.gateways = krt.NewCollection(gatewayObjects, "gateway outcomes", (*Gateway).String, identical, t.gatewayOf)
	t.audiences = krt.NewCollection(t.gateways, "audiences", func(a audience) string { return a.gateway.String() }, deepEqual, audienceOf)
	t.parents = krt.NewManyCollection(t.gateways, "parents", func(p parent) string { return p.id.String() }, deepEqual, parentsOf)
	t.ports = krt.NewManyCollection(t.gateways, "ports", port.key, deepEqual, portsOf)

	routes := krt.NewCollection(routeObjects, "route outcomes", (*Route).String, identical, t.routeOf)
	t.claims = krt.NewManyCollection(routes, "claims", claim.key, claim.equal, func(_ *krt.Context, r *Route) []claim { return r.claims })
	t.claimsByPlace = krt.NewIndex(t.claims, "place", func(c claim) []string { return []string{c.place()} })
	hosts := krt.Join("hosts",
		krt.NewManyCollection(t.claims, "hosts of routes", host.key, identical, hostOfClaim),
		krt.NewManyCollection(t.ports, "hosts of listeners", host.key, identical, hostsOfPort))
	t.backends = krt.NewManyCollection(routes, "backends", backend.key, identical, func(_ *krt.Context, r *Route) []backend { return r.backends })
	t.backendsByService = krt.NewIndex(t.backends, "service", func(b backend) []string { return []string{b.service.String()} })
	policies := krt.NewCollection(policyObjects, "policy outcomes", (*Policy).String, deepEqual, t.policyOf)

	name, sameDocument := (*document).key, (*document).equal
	for _, documents := range []krt.Collection[*document]{
		krt.NewManyCollection(t.gateways, "gateway documents", name, sameDocument, documentsOfGateway),
		krt.NewCollection(t.ports, "port documents", name, sameDocument, t.documentOfPort),
		krt.NewCollection(hosts, "host documents", name, sameDocument, t.documentOfHost),
		krt.NewManyCollection(t.backends, "backend documents", name, sameDocument, t.documentsOfBackend),
		meshDocuments(routes),
	} {
		documents.Register(t.collectDocument, false)
	}
	revocations := krt.Join("revocations",
		krt.NewManyCollection(t.gateways, "revoked keys", revocation.key, identical, func(_ *krt.Context, g *Gateway) []revocation { return g.revoked }),
		krt.NewManyCollection(routes, "revoked backends", revocation.key, identical, func(_ *krt.Context, r *Route) []revocation { return r.revoked }))
	krt.NewCollection(revocations, "overrides", func(o override) string { return o.key }, override.equal, t.overrideOf).Register(t.collectOverride, false)

	collectOutcomes(t, classes)
	collectOutcomes(t, t.gateways)
	collectOutcomes(t, routes)
	collectOutcomes(t, policies)
	routes.Register(t.countAttached, false)
	return t
}

// Apply sets objects, and deletes those that are nil, as one change.
func (t *Translator) Apply(objects map[ID]*Object) Result {
	t.result = Result{Outcomes: map[ID]any{}}
	defer func() { t.result = Result{} }()
	err := t.graph.Update(func(tx *krt.Tx) {
		for id, o := range objects {
			if o == nil {
				t.inputs[id.Kind].Delete(tx, id.String())
			} else {
				t.inputs[id.Kind].Set(tx, o)
			}
		}
		for _, in := range t.inputs {
			in.MarkSynced(tx)
		}
	})
	if err != nil {
		panic(err) // krt reports nothing but programming mistakes
	}
	return t.result
}

// Attached counts the routes of a listener.
func (t *Translator) Attached(l *Listener) int32 { return t.attached[l.key()] }

// Dump returns the collections, for debugging.
func (t *Translator) Dump(options krt.DumpOptions) []krt.CollectionDump { return t.graph.Dump(options) }

func (t *Translator) collectDocument(e krt.Event[*document]) {
	if batch := &t.result.Documents; e.Kind == krt.Deleted {
		batch.Removed = append(batch.Removed, e.Key)
	} else {
		batch.Changed = append(batch.Changed, e.New.decode())
	}
}

func (id ID) id() ID { return id }

func collectOutcomes[T interface{ id() ID }](t *Translator, outcomes krt.Collection[T]) {
	outcomes.Register(func(e krt.Event[T]) {
		if e.Kind == krt.Deleted {
			t.result.Outcomes[e.Old.id()] = nil
		} else {
			t.result.Outcomes[e.New.id()] = e.New
		}
	}, false)
}

// countAttached keeps running counts, since a collection would count all the routes of a listener
// whenever one is added.
func (t *Translator) countAttached(e krt.Event[*Route]) {
	var before, after []attachment
	if e.Old != nil {
		before = e.Old.attachments
	}
	if e.New != nil {
		after = e.New.attachments
	}
	if slices.Equal(before, after) {
		return
	}
	count := func(attachments []attachment, step int32) {
		for _, a := range attachments {
			if t.attached[a.listener] += step; t.attached[a.listener] == 0 {
				delete(t.attached, a.listener)
			}
			if g, ok := t.gateways.Get(a.gateway.String()); ok {
				t.result.Outcomes[a.gateway] = g
			}
		}
	}
	count(before, -1)
	count(after, 1)
}

// find returns the spec of an object, or nil.
func find[Spec any](ctx *krt.Context, t *Translator, id ID) *Spec {
	var found any
	if o, ok := krt.FetchKey(ctx, t.inputs[id.Kind], id.String()); ok {
		found = o.Spec
	} else if t.options.Assume != nil {
		found = t.options.Assume(id)
	}
	spec, _ := found.(*Spec)
	return spec
}

// permits reports whether an object may refer to one of the core API group.
func (t *Translator) permits(ctx *krt.Context, from, to ID) bool {
	if from.Namespace == to.Namespace {
		return true
	}
	grants := krt.Fetch(ctx, t.inputs[KindReferenceGrant], krt.FilterIndex(t.grantsByNamespace, to.Namespace))
	return slices.ContainsFunc(grants, func(o *Object) bool {
		grant := o.Spec.(*gatewayv1.ReferenceGrantSpec)
		return slices.ContainsFunc(grant.From, func(f gatewayv1.ReferenceGrantFrom) bool {
			return f.Group == gatewayv1.GroupName && string(f.Kind) == from.Kind && string(f.Namespace) == from.Namespace
		}) && slices.ContainsFunc(grant.To, func(g gatewayv1.ReferenceGrantTo) bool {
			return g.Group == "" && string(g.Kind) == to.Kind && or(g.Name, to.Name) == to.Name
		})
	})
}

// or returns the text of an optional field, or its default.
func or[T ~string](field *T, otherwise string) string {
	if field == nil {
		return otherwise
	}
	return string(*field)
}

func deepEqual[T any](a, b T) bool { return reflect.DeepEqual(a, b) }

func identical[T comparable](a, b T) bool { return a == b }
