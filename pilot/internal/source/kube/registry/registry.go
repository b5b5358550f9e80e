// Package registry turns the Services of one or more clusters into xDS
// resources: for each port a cluster, an assignment, and a gRPC listener and
// route; and a listener for each endpoint that may be a gRPC server.
//
// But for the steps of a switch to or from mTLS, the result depends on the objects
// alone, never on the order in which they arrived. A change costs as much as the Services that it concerns, and one that
// alters no resource gives no output.
package registry

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/krt"
)

// Options configures a Registry.
type Options struct {
	// Local is the id of the cluster that the server runs in.
	Local string
	// Domain is the clusters' DNS domain, such as "cluster.local".
	Domain string
	// PreferLocal ranks the endpoints of every Service by distance.
	PreferLocal bool
	// NoExternalNames leaves out the Services of type ExternalName.
	NoExternalNames bool
}

// Output is a generated resource. Several may have one type and name, each for
// another vantage. A proxy should get the most specific one that fits it: that
// for its cluster and zone, else its cluster, else its zone, else anywhere.
type Output struct {
	Resource *discovery.Resource
	Vantage  Vantage
	// ForGRPC says that gRPC clients get it in place of any other of its name.
	ForGRPC bool
}

func (o Output) key() string {
	key := o.Resource.Key().Type.String() + " " + o.Resource.Key().Name
	if o.Vantage != (Vantage{}) {
		key += " from " + o.Vantage.Cluster + "/" + o.Vantage.Zone
	}
	if o.ForGRPC {
		key += " for gRPC"
	}
	return key
}

// Subset names the Pod labels to put on the endpoints of an assignment.
type Subset struct {
	Assignment string
	Keys       []string
}

// Registry holds the objects and what derives from them. It is safe for
// concurrent use.
type Registry struct {
	options Options
	graph   *krt.Graph

	services         table[Service]
	slices           table[Slice]
	pods             table[Pod]
	nodes            table[Node]
	subsets          *krt.Input[Subset]
	servicesByName   *krt.Index[row[Service]] // in all clusters
	slicesByService  *krt.Index[row[Slice]]   // by the Service's row key
	claims           krt.Collection[claim]
	claimsByName     *krt.Index[claim]
	switching        *krt.Index[row[Service]] // all under ""
	servers          krt.Collection[server]
	serversByAddress *krt.Index[server]
	warnings         krt.Collection[string]

	mu      sync.Mutex
	pending map[string]change // by the output's key
	outcome outcome           // of the running transaction
}

type outcome struct {
	changed bool
	set     []Output
}

type change struct {
	Output

	removed bool
}

// New returns an empty registry.
func New(options Options) *Registry {
	g := krt.NewGraph()
	r := &Registry{
		options:  options,
		graph:    g,
		services: newTable[Service](g, "services"),
		slices:   newTable[Slice](g, "endpointslices"),
		pods:     newTable[Pod](g, "pods"),
		nodes:    newTable[Node](g, "nodes"),
		subsets:  krt.NewInput(g, "subsets", func(s Subset) string { return s.Assignment }, deepEqual),
	}
	r.servicesByName = krt.NewIndex(r.services.Input, "name", func(s row[Service]) []string { return []string{s.keyInCluster()} })
	r.slicesByService = krt.NewIndex(r.slices.Input, "service", func(s row[Slice]) []string { return []string{rowKey(s.cluster(), s.object.Service)} })
	r.switching = krt.NewIndex(r.services.Input, "switching", func(s row[Service]) []string {
		if s.object.Security.switching() {
			return []string{""}
		}
		return nil
	})

	ports := krt.NewManyCollection(r.services.Input, "ports", port.name, deepEqual, r.portsOf)
	r.claims = krt.NewManyCollection(ports, "names", claim.key, deepEqual, r.claimsOf)
	r.claimsByName = krt.NewIndex(r.claims, "name", func(c claim) []string { return []string{c.name} })
	r.servers = krt.NewManyCollection(ports, "servers", server.key, func(a, b server) bool { return a == b }, r.serversOf)
	r.serversByAddress = krt.NewIndex(r.servers, "address", func(s server) []string { return []string{s.address.String()} })
	itself := func(warning string) string { return warning }
	r.warnings = krt.Join("warnings",
		krt.NewManyCollection(r.services.Input, "service warnings", itself, deepEqual, r.warningsOf),
		krt.NewCollection(r.servers, "server warnings", itself, deepEqual, r.mismatchOf))

	sameOutput := func(a, b Output) bool { return a.Resource.Equal(b.Resource) }
	krt.NewManyCollection(r.claims, "service resources", Output.key, sameOutput, r.resourcesOf).RegisterBatch(r.collect, false)
	krt.NewManyCollection(ports, "service assignments", Output.key, sameOutput, r.assignmentsWithCopies).RegisterBatch(r.collect, false)
	krt.NewCollection(r.servers, "server listeners", Output.key, sameOutput, r.listenerOf).RegisterBatch(r.collect, false)
	g.OnCommit(func() { r.outcome.changed = true })
	return r
}

// Apply applies updates as one transaction, and reports whether any field that
// is used has changed. An update that has a listing must come before the other
// updates of its cluster.
func (r *Registry) Apply(updates ...Update) bool {
	return r.update(func(tx *krt.Tx) {
		r.subsets.MarkSynced(tx)
		r.nodes.MarkSynced(tx) // the server may lack the right to list them
		for _, u := range updates {
			u.Services.Items = r.withSecurity(u, time.Now())
			r.services.apply(tx, u.Cluster, u.Services)
			r.slices.apply(tx, u.Cluster, u.Slices)
			r.pods.apply(tx, u.Cluster, u.Pods)
			r.nodes.apply(tx, u.Cluster, u.Nodes)
		}
	}).changed
}

// SetSubsets replaces the label keys of some assignments, and returns those
// that differ for it. Take has them too.
func (r *Registry) SetSubsets(subsets ...Subset) []Output {
	return r.update(func(tx *krt.Tx) {
		for _, s := range subsets {
			if len(s.Keys) == 0 {
				r.subsets.Delete(tx, s.Assignment)
			} else {
				r.subsets.Set(tx, s)
			}
		}
	}).set
}

// update holds mu throughout, so that Take never gets half of a transaction.
func (r *Registry) update(write func(*krt.Tx)) outcome {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer func() { r.outcome = outcome{} }()
	if err := r.graph.Update(write); err != nil {
		panic(err) // krt reports nothing but programming mistakes
	}
	return r.outcome
}

func (r *Registry) collect(events []krt.Event[Output]) {
	if r.pending == nil {
		r.pending = make(map[string]change, len(events))
	}
	for _, event := range events {
		if event.Kind == krt.Deleted {
			r.pending[event.Key] = change{Output: event.Old, removed: true}
		} else {
			r.pending[event.Key] = change{Output: event.New}
			r.outcome.set = append(r.outcome.set, event.New)
		}
	}
}

// Take returns the outputs that changed since the last call, in a fixed order.
func (r *Registry) Take() (set, removed []Output) {
	r.mu.Lock()
	pending := r.pending
	r.pending = nil
	r.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(pending)) {
		if c := pending[key]; c.removed {
			removed = append(removed, c.Output)
		} else {
			set = append(set, c.Output)
		}
	}
	return set, removed
}

func (r *Registry) tables() []savedTable { return []savedTable{r.services, r.slices, r.pods, r.nodes} }

// TakeUnsaved returns the objects that changed since the last call, as keys and values for the state
// directory. The value of a deleted object is nil.
func (r *Registry) TakeUnsaved() map[string][]byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	values := map[string][]byte{}
	for _, t := range r.tables() {
		t.takeUnsaved(values)
	}
	return values
}

// Restore fills an empty registry with saved objects, and ignores other keys. After an error it is empty.
func (r *Registry) Restore(values map[string][]byte) (err error) {
	r.update(func(tx *krt.Tx) {
		for _, t := range r.tables() {
			err = cmp.Or(err, t.restore(tx, values))
		}
	})
	if err != nil {
		_ = r.Restore(nil)
	}
	r.TakeUnsaved() // they are saved already
	return err
}

// Warnings lists what is ignored of each Service, and why.
func (r *Registry) Warnings() []string { return r.warnings.List() }

// Dump returns the collections, for debugging.
func (r *Registry) Dump(options krt.DumpOptions) []krt.CollectionDump { return r.graph.Dump(options) }
