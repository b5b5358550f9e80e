// Package graph lays out how traffic flows through a proxy's config: from
// listeners, through routes and clusters, to endpoints.
//
// A graph has a bounded size, and only the resources in it are decoded. It
// holds names, addresses and counts, and no value that could be sensitive.
package graph

import (
	"slices"
	"strings"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// nodesPerStage limits the synced resources in each column of the graph. Those
// that are not in sync may fill it to twice that, so a large config cannot hide them.
const nodesPerStage = 30

// flow lists the types that traffic passes, in that order.
var flow = []discovery.Type{
	discovery.Listener, discovery.Extension, discovery.ScopedRoute, discovery.Route,
	discovery.VirtualHost, discovery.Cluster, discovery.Endpoint,
}

func stageOf(t discovery.Type) string {
	switch t {
	case discovery.Listener:
		return "listeners"
	case discovery.Cluster:
		return "clusters"
	case discovery.Endpoint:
		return "endpoints"
	default:
		return "routes"
	}
}

// Proxy is what a graph is drawn from.
type Proxy struct {
	Config     discovery.Snapshot
	Subscribed func(*discovery.Resource) bool
	State      func(*discovery.Resource) api.State
	Ref        func(discovery.Key) api.Ref
}

// Build returns the graph of what the proxy subscribes to, depth first. With a
// filter, it has only the resources whose names contain that text, in any case,
// and those on a way to or from them.
func Build(proxy Proxy, filter string) api.Graph {
	var resources []*discovery.Resource
	for _, t := range flow {
		for r := range proxy.Config.All(t) {
			if proxy.Subscribed(r) {
				resources = append(resources, r)
			}
		}
	}
	b := builder{
		proxy:  proxy,
		wanted: connectedTo(filter, resources),
		index:  make(map[discovery.Key]int),
		filled: make(map[string]int),
		graph:  api.Graph{Nodes: []api.GraphNode{}},
	}
	for _, r := range resources {
		b.visit(r.Key())
	}
	b.graph.Omitted = len(b.wanted) - len(b.index)
	return b.graph
}

// connectedTo picks the resources that match the filter, with their ancestors and descendants.
func connectedTo(filter string, resources []*discovery.Resource) map[discovery.Key]*discovery.Resource {
	filter = strings.ToLower(filter)
	var matches []discovery.Key
	all := make(map[discovery.Key]*discovery.Resource, len(resources))
	for _, r := range resources {
		all[r.Key()] = r
		if strings.Contains(strings.ToLower(r.Key().Name), filter) {
			matches = append(matches, r.Key())
		}
	}
	if len(matches) == len(all) {
		return all
	}

	children, parents := make(map[discovery.Key][]discovery.Key), make(map[discovery.Key][]discovery.Key)
	for key, r := range all {
		for _, child := range r.References() {
			if all[child] != nil {
				children[key] = append(children[key], child)
				parents[child] = append(parents[child], key)
			}
		}
	}
	connected := make(map[discovery.Key]*discovery.Resource)
	for _, edges := range []map[discovery.Key][]discovery.Key{children, parents} {
		for queue := slices.Clone(matches); len(queue) > 0; queue = queue[1:] {
			key := queue[0]
			connected[key] = all[key]
			queue = append(queue, edges[key]...)
			delete(edges, key) // so that a cycle ends
		}
	}
	return connected
}

type builder struct {
	proxy  Proxy
	wanted map[discovery.Key]*discovery.Resource
	index  map[discovery.Key]int // in graph.Nodes
	filled map[string]int        // nodes in each stage
	graph  api.Graph
}

// visit adds a resource and what it leads to, as far as they are wanted and there is room.
func (b *builder) visit(key discovery.Key) (index int, shown bool) {
	if index, ok := b.index[key]; ok {
		return index, true
	}
	r, stage := b.wanted[key], stageOf(key.Type)
	if r == nil || b.filled[stage] >= 2*nodesPerStage {
		return 0, false
	}
	state := b.proxy.State(r)
	if state == api.Synced && b.filled[stage] >= nodesPerStage {
		return 0, false
	}
	ref := b.proxy.Ref(key)
	summary, inlineEndpoints := summarize(r)
	index = b.add(api.GraphNode{Ref: ref, Stage: stage, State: state, Summary: summary})
	b.index[key] = index

	var next []int
	if inlineEndpoints != "" {
		next = append(next, b.add(api.GraphNode{Ref: ref, Stage: stageOf(discovery.Endpoint), State: state, Summary: inlineEndpoints}))
	}
	// In the order of flow, so that a listener's routes come before the clusters that its filters call.
	references := slices.Clone(r.References())
	slices.SortStableFunc(references, func(x, y discovery.Key) int {
		return slices.Index(flow, x.Type) - slices.Index(flow, y.Type)
	})
	for _, child := range references {
		if i, shown := b.visit(child); shown {
			next = append(next, i)
		}
	}
	b.graph.Nodes[index].Next = next
	return index, true
}

func (b *builder) add(node api.GraphNode) int {
	b.filled[node.Stage]++
	b.graph.Nodes = append(b.graph.Nodes, node)
	return len(b.graph.Nodes) - 1
}
