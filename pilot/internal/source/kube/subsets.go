package kube

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	subsetv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/subset/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/registry"
)

// subsetLinger is how long a label outlives the last cluster that used it.
// Endpoints reach a proxy at once, while it may keep the old cluster until its wave.
const subsetLinger = time.Minute

// label is a Pod label that is wanted on the endpoints of an assignment.
type label struct {
	assignment, key string
}

// clusterID tells apart the written clusters of a config.
type clusterID struct {
	selector, name string
	priority       int
	patched        bool // what a patch makes of a cluster is apart from the cluster
}

// labelUses is the labels that the clusters of one config balance by.
type labelUses map[clusterID][]label

// follow applies the changes from one config to the next, and returns the
// labels of the clusters that changed.
func (u labelUses) follow(from, to *source.Config) (changed []label) {
	for change := range from.Changes(to) {
		key := cmp.Or(change.New, change.Old).Key()
		if key.Type != discovery.Cluster {
			continue
		}
		id := clusterID{change.Selector, key.Name, change.Priority, change.Patch != nil}
		delete(u, id)
		if labels := labelsOf(change.New); len(labels) > 0 {
			u[id], changed = labels, append(changed, labels...)
		}
	}
	return changed
}

func labelsOf(resource *discovery.Resource) []label {
	if resource == nil {
		return nil
	}
	message, _ := resource.Message()
	cluster, _ := message.(*clusterv3.Cluster)
	subsets := cluster.GetLbSubsetConfig()
	keys := slices.Collect(maps.Keys(subsets.GetDefaultSubset().GetFields()))
	for _, selector := range subsets.GetSubsetSelectors() {
		keys = append(keys, selector.GetKeys()...)
	}
	for _, policy := range cluster.GetLoadBalancingPolicy().GetPolicies() {
		var subsets subsetv3.Subset
		if policy.GetTypedExtensionConfig().GetTypedConfig().UnmarshalTo(&subsets) != nil {
			continue // some other policy
		}
		keys = slices.AppendSeq(keys, maps.Keys(subsets.GetDefaultSubset().GetFields()))
		for _, selector := range subsets.GetSubsetSelectors() {
			keys = append(keys, selector.GetKeys()...)
		}
	}
	labels := make([]label, len(keys))
	for i, key := range keys {
		labels[i] = label{cmp.Or(cluster.GetEdsClusterConfig().GetServiceName(), cluster.GetName()), key}
	}
	return labels
}

// subsets tells the registry which labels some cluster in service uses.
type subsets struct {
	registry *registry.Registry

	mu       sync.Mutex
	newest   labelUses
	config   *source.Config                  // that newest is of
	older    map[string]labelUses            // by revision
	lastUsed map[string]map[string]time.Time // by assignment and key
}

func newSubsets(r *registry.Registry) *subsets {
	return &subsets{registry: r, newest: labelUses{}, lastUsed: map[string]map[string]time.Time{}}
}

// amend returns the assignments that must change for the next config's clusters.
func (s *subsets) amend(prev, next *source.Config) []registry.Output {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := map[string]bool{}
	s.use(s.newest.follow(prev, next), changed)
	s.config = next
	return s.publish(changed)
}

// refresh adds the labels of older configs that proxies are on, drops those that
// have lingered enough, and reports whether an assignment changed.
func (s *subsets) refresh(inService []*source.Config) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	older := map[string]labelUses{}
	for _, c := range inService {
		uses := s.older[c.Revision()]
		if uses == nil {
			uses = maps.Clone(s.newest)
			uses.follow(s.config, c)
		}
		older[c.Revision()] = uses
	}
	s.older = older

	changed := map[string]bool{}
	for _, uses := range append(slices.Collect(maps.Values(older)), s.newest) {
		for _, labels := range uses {
			s.use(labels, changed)
		}
	}
	for assignment, keys := range s.lastUsed {
		for key, used := range keys {
			if time.Since(used) > subsetLinger {
				delete(keys, key)
				changed[assignment] = true
			}
		}
		if len(keys) == 0 {
			delete(s.lastUsed, assignment)
		}
	}
	return len(s.publish(changed)) > 0
}

func (s *subsets) use(labels []label, changed map[string]bool) {
	for _, l := range labels {
		if s.lastUsed[l.assignment] == nil {
			s.lastUsed[l.assignment] = map[string]time.Time{}
		}
		keys := s.lastUsed[l.assignment]
		if _, known := keys[l.key]; !known {
			changed[l.assignment] = true
		}
		keys[l.key] = time.Now()
	}
}

func (s *subsets) publish(assignments map[string]bool) []registry.Output {
	if len(assignments) == 0 {
		return nil
	}
	var subsets []registry.Subset
	for assignment := range assignments {
		subsets = append(subsets, registry.Subset{Assignment: assignment, Keys: s.keysOf(assignment)})
	}
	return s.registry.SetSubsets(subsets...)
}

func (s *subsets) keysOf(assignment string) []string {
	return slices.Sorted(maps.Keys(s.lastUsed[assignment]))
}
