package discovery

import (
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// gRPC's C core crashes if a cluster that it routes to turns into an aggregate, or back: it gives
// the new config to the old balancer. So its routes always name an aggregate by an alias, and such
// a change reaches it as a move to another cluster.

const aggregateSuffix = aliasMark + "aggregate"

// aliasedCluster returns the cluster that name is an alias of, if it is one.
func aliasedCluster(name string) []string {
	if cluster, ok := strings.CutSuffix(name, aggregateSuffix); ok {
		return []string{cluster}
	}
	return nil
}

// withAggregateAliases returns view as the C core is to see it.
func (m *machine) withAggregateAliases(view Snapshot) Snapshot {
	if m.language != cCore {
		return view
	}
	clusters := view.sets[Cluster]
	for _, t := range [...]Type{Listener, Route} {
		for _, r := range m.subscription(t).named(view.sets[t]) {
			if aliased := m.routedToAliases(r, clusters); aliased != r {
				view.sets[t] = view.sets[t].with(aliased)
			}
		}
	}
	w := m.watches[Cluster]
	if w == nil {
		return view
	}
	var edits []edit
	for _, r := range w.named(clusters) {
		name := r.key.Name
		if r.aggregate && w.names.has(name+aggregateSuffix) {
			edits = append(edits, edit{Resource: m.aliasOf(r)})
		}
		// The cluster that it replaces stays, like any that is deleted, while calls use it.
		if old := w.sent.get(name); w.unasked.has(name) || r.aggregate && old.known() && !old.aggregate {
			edits = append(edits, edit{r, true})
		}
	}
	view.sets[Cluster] = clusters.edited(edits)
	return view
}

// withUnaskedClusters lets a move from an alias back to its own name be staged. The C core may have
// kept that name's balancer from before, which fails calls until it has heard of the change.
func (m *machine) withUnaskedClusters(view, written Snapshot) Snapshot {
	if w := m.watches[Cluster]; w != nil && w.unasked != nil {
		view.sets[Cluster] = view.sets[Cluster].with(Subscription{names: w.unasked}.named(written.sets[Cluster])...)
	}
	return view
}

func (c *cache) aliasOf(aggregate *Resource) *Resource {
	return cached(c, opAggregateAlias.on(aggregate.digest), func() (*Resource, int) {
		alias := aggregate.standIn(func(m proto.Message) { m.(*clusterv3.Cluster).Name += aggregateSuffix })
		return alias, len(alias.wire.delta)
	})
}

// routedToAliases returns r with an alias in place of each aggregate that it names.
func (c *cache) routedToAliases(r *Resource, clusters *set) *Resource {
	var aggregates []string
	for _, ref := range r.refs {
		if target := clusters.get(ref.Name); ref.Type == Cluster && target != nil && target.aggregate {
			aggregates = append(aggregates, ref.Name)
		}
	}
	if aggregates == nil {
		return r
	}
	return cached(c, opRoutedToAliases.on(r.digest, digestOf([]byte(strings.Join(aggregates, "\n")))), func() (*Resource, int) {
		aliased := r.standIn(func(m proto.Message) {
			walk(m, func(f field) {
				if n, _, ok := f.naming(); ok && n.target == Cluster && !f.desc.IsList() {
					if name := canonicalName(f.owner.Get(f.desc).String()); slices.Contains(aggregates, name) {
						f.owner.Set(f.desc, protoreflect.ValueOfString(name+aggregateSuffix))
					}
				}
			})
		})
		return aliased, len(aliased.wire.delta)
	})
}
