package gate

import (
	"slices"
	"strconv"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// A pipeline derives a Config from the accepted and the generated resources. One commit gives one
// Config.
type pipeline struct {
	graph              *krt.Graph
	written, generated *krt.Input[revision.Placement]
	brought            *krt.Input[patchWants]
	config             *revision.Config
	edits              []revision.Edit // of the commit under way
}

// A want is a key that something written under a selector names.
type want struct {
	selector *revision.Selector
	key      discovery.Key
	optional bool // its stand-in only records that it is named, and is not served
}

// patchWants are the keys that the patches of a target make it name, each under its patch's selector.
type patchWants struct {
	target discovery.Key
	wants  []want
}

// newPipeline takes a function that tells the names which a source may discover.
func newPipeline(p revision.Policy, isDiscoverable func(discovery.Key) bool) *pipeline {
	graph := krt.NewGraph()
	same := func(a, b revision.Placement) bool { return a.Resource == b.Resource }
	pl := &pipeline{
		graph:     graph,
		written:   krt.NewInput(graph, "accepted", placementID, same),
		generated: krt.NewInput(graph, "generated", placementID, same),
		brought: krt.NewInput(graph, "patches", func(p patchWants) string { return p.target.String() },
			func(a, b patchWants) bool { return slices.Equal(a.wants, b.wants) }),
		config: revision.Empty(p),
	}
	wantID := func(w want) string { return w.key.String() + " " + w.selector.ShortID() }
	alike := func(_, _ want) bool { return true } // two wants with one id are the same
	wants := krt.NewManyCollection(pl.written, "wanted", wantID, alike, func(_ *krt.Context, r revision.Placement) []want {
		return wantsOf(r.Selector, r.References(), p.Services, isDiscoverable)
	})
	patchesWant := krt.NewManyCollection(pl.brought, "wanted by patches", wantID, alike, func(_ *krt.Context, brought patchWants) (all []want) {
		for _, w := range brought.wants {
			all = append(all, wantsOf(w.selector, []discovery.Key{w.key}, p.Services, isDiscoverable)...)
		}
		return all
	})
	standIns := krt.NewCollection(krt.Join("all wanted", wants, patchesWant), "stand-ins", placementID, same,
		func(_ *krt.Context, w want) (revision.Placement, bool) {
			r, err := discovery.NewResource(standInFor(w), standInOrigin{})
			return revision.Placement{Resource: r, Selector: w.selector, Rank: revision.Rank{Tier: revision.StandIn}}, err == nil // it fails only for a name that no resource can have
		})
	for _, c := range []krt.Collection[revision.Placement]{pl.written, pl.generated, standIns} {
		c.RegisterBatch(pl.collect, false)
	}
	graph.OnCommit(func() {
		if len(pl.edits) > 0 {
			pl.config, pl.edits = pl.config.With(pl.edits), nil
		}
	})
	return pl
}

func placementID(p revision.Placement) string {
	if p.Selector.IsBase() && p.Rank.Priority == 0 {
		return p.Key().String()
	}
	return p.Key().String() + "\t" + strconv.Itoa(p.Rank.Priority) + "\t" + p.Selector.ShortID()
}

func (pl *pipeline) collect(events []krt.Event[revision.Placement]) {
	for _, e := range events {
		if e.Kind == krt.Deleted {
			pl.edits = append(pl.edits, revision.Edit{Placement: e.Old, Drop: true})
		} else {
			pl.edits = append(pl.edits, revision.Edit{Placement: e.New})
		}
	}
}

// commit takes the placements of drop out of an input, then puts those of put in.
func (pl *pipeline) commit(input *krt.Input[revision.Placement], drop, put []revision.Placement, brought ...patchWants) {
	err := pl.graph.Update(func(tx *krt.Tx) {
		for _, p := range drop {
			input.Delete(tx, placementID(p))
		}
		input.Set(tx, put...)
		for _, b := range brought {
			if b.wants == nil {
				pl.brought.Delete(tx, b.target.String())
			} else {
				pl.brought.Set(tx, b)
			}
		}
		input.MarkSynced(tx)
		pl.brought.MarkSynced(tx)
		pl.generated.MarkSynced(tx) // a source generates before it reports its documents
	})
	if err != nil {
		panic(err) // krt reports only mistakes in this file
	}
}

func wantsOf(s *revision.Selector, references []discovery.Key, services bool, isDiscoverable func(discovery.Key) bool) []want {
	var wants []want
	for _, k := range references {
		switch {
		case k.Type == discovery.Endpoint || k.Type == discovery.Secret:
			wants = append(wants, want{selector: s, key: k})
		case k.Type == discovery.Cluster && isDiscoverable(k):
			endpoints := discovery.Key{Type: discovery.Endpoint, Name: k.Name}
			wants = append(wants, want{selector: s, key: k}, want{selector: s, key: endpoints})
		case k.Type == discovery.Cluster && services: // a Service may have any name as an alias
			wants = append(wants, want{selector: s, key: k, optional: true})
		}
	}
	return wants
}

// standInFor returns an empty resource. A cluster finishes warming on an empty assignment, and a
// route to a missing Service fails its own requests without holding up the routes beside it.
func standInFor(w want) proto.Message {
	switch name := w.key.Name; {
	case w.key.Type == discovery.Endpoint:
		return &endpointv3.ClusterLoadAssignment{ClusterName: name}
	case w.key.Type == discovery.Secret:
		return &tlsv3.Secret{Name: name}
	case w.optional:
		return &clusterv3.Cluster{Name: name}
	default:
		return &clusterv3.Cluster{
			Name:                 name,
			ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS},
			EdsClusterConfig: &clusterv3.Cluster_EdsClusterConfig{EdsConfig: &corev3.ConfigSource{
				ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}},
				ResourceApiVersion:    corev3.ApiVersion_V3,
			}},
		}
	}
}

type standInOrigin struct{}

func (standInOrigin) String() string { return "empty, because nothing provides it" }
