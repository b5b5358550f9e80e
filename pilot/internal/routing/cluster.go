package routing

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	aggregatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/aggregate/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

type endpoint struct {
	*endpointv3.LbEndpoint
	at    place
	group *endpointv3.LocalityLbEndpoints
}

// forward ends a way at a cluster, and lists the endpoints that are in the subset that it asks for.
func (t *tracer) forward(w way, name string, subset labels) {
	w.Cluster = name
	cluster, at := find[*clusterv3.Cluster](t, discovery.Cluster, name)
	if cluster == nil {
		t.end(w.then(api.Step{Ref: api.Ref{Type: "cluster", Name: name}, Detail: "not from this server"}), api.Forwarded, "")
		return
	}
	w = t.enterCluster(w, cluster, at, subset)
	// An aggregate cluster has the endpoints of its members, in their order.
	aggregate, _ := config.Unpack(cluster.GetClusterType().GetTypedConfig()).(*aggregatev3.ClusterConfig)
	for _, name := range aggregate.GetClusters()[:min(len(aggregate.GetClusters()), maxMisses)] {
		if member, at := find[*clusterv3.Cluster](t, discovery.Cluster, name); member != nil {
			w = t.enterCluster(w, member, at, subset)
		}
	}
	t.end(w, api.Forwarded, "")
}

func (t *tracer) enterCluster(w way, cluster *clusterv3.Cluster, at place, subset labels) way {
	step := api.Step{Ref: at.ref("cluster", cluster.GetName()), Detail: cmp.Or(cluster.GetClusterType().GetName(), cluster.GetType().String())}
	all, known := t.endpointsOf(cluster, at)
	picked, exact := pickSubset(all, cluster.GetLbSubsetConfig(), subset)
	switch {
	case !known:
		step.Detail += "; the proxy finds its endpoints by itself"
	case len(all) == 0:
		step.Detail += "; it has no endpoints, so the request fails"
	case !exact:
		step.Detail += "; its lb_subset_config picks among these endpoints"
	case len(picked) == 0:
		step.Detail += fmt.Sprintf("; none of its %d endpoints is in the subset {%s}, so the request fails", len(all), subset)
	case len(picked) < len(all):
		step.Detail += fmt.Sprintf("; a subset of its %d endpoints, for {%s}", len(all), subset)
	}
	w.EndpointCount += len(picked)
	for _, e := range picked[:min(len(picked), maxEndpoints-len(w.Endpoints))] {
		w.Endpoints = append(slices.Clip(w.Endpoints), e.show())
	}
	return w.then(step)
}

// endpointsOf returns those of a cluster by priority, and whether config lists them at all.
func (t *tracer) endpointsOf(cluster *clusterv3.Cluster, at place) (endpoints []endpoint, known bool) {
	assignment, at := cluster.GetLoadAssignment(), at.field("load_assignment")
	if eds := cluster.GetEdsClusterConfig(); cluster.GetType() == clusterv3.Cluster_EDS {
		if !servedHere(eds.GetEdsConfig()) {
			return nil, false
		}
		assignment, at = find[*endpointv3.ClusterLoadAssignment](t, discovery.Endpoint, cmp.Or(eds.GetServiceName(), cluster.GetName()))
	} else if assignment == nil && (cluster.GetClusterType() != nil || cluster.GetType() == clusterv3.Cluster_ORIGINAL_DST) {
		return nil, false
	}
	for i, group := range assignment.GetEndpoints() {
		for j, e := range group.GetLbEndpoints() {
			endpoints = append(endpoints, endpoint{e, at.field("endpoints[%d].lb_endpoints[%d]", i, j), group})
		}
		if collection := group.GetLedsClusterLocalityConfig().GetLedsCollectionName(); collection != "" {
			for r := range t.snapshot.All(discovery.LocalityEndpoint) {
				if config.Glob(collection, r.Key().Name) {
					endpoints = append(endpoints, endpoint{decode[*endpointv3.LbEndpoint](r), place{resource: r}, group})
				}
			}
		}
	}
	slices.SortStableFunc(endpoints, func(a, b endpoint) int { return cmp.Compare(a.group.GetPriority(), b.group.GetPriority()) })
	return endpoints, true
}

func (e endpoint) show() api.Endpoint {
	locality := e.group.GetLocality()
	shown := api.Endpoint{
		Address: config.DescribeAddress(e.GetEndpoint().GetAddress()), Origin: e.at.origin(),
		Locality: strings.Trim(locality.GetRegion()+"/"+locality.GetZone()+"/"+locality.GetSubZone(), "/"),
		Priority: int(e.group.GetPriority()), Weight: int(e.GetLoadBalancingWeight().GetValue()),
	}
	if e.GetHealthStatus() != corev3.HealthStatus_UNKNOWN {
		shown.Health = e.GetHealthStatus().String()
	}
	return shown
}

// labels are the metadata by which a subset of endpoints is picked.
type labels map[string]*structpb.Value

// subsetOf merges the labels in some metadata. A later one overrides an earlier.
func subsetOf(metadata ...*corev3.Metadata) labels {
	merged := labels{}
	for _, m := range metadata {
		maps.Copy(merged, m.GetFilterMetadata()["envoy.lb"].GetFields())
	}
	return merged
}

func (l labels) String() string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(l)) {
		pairs = append(pairs, fmt.Sprintf("%s: %v", key, l[key].AsInterface()))
	}
	return strings.Join(pairs, ", ")
}

// pick returns the endpoints that have all of the labels.
func (l labels) pick(endpoints []endpoint) []endpoint {
	return slices.DeleteFunc(slices.Clone(endpoints), func(e endpoint) bool {
		own := subsetOf(e.GetMetadata())
		for key, value := range l {
			if !proto.Equal(own[key], value) {
				return true
			}
		}
		return false
	})
}

// pickSubset returns the endpoints that a subset load balancer chooses from. For settings that
// it does not follow, it returns them all, and exact is false.
func pickSubset(all []endpoint, c *clusterv3.Cluster_LbSubsetConfig, wanted labels) (picked []endpoint, exact bool) {
	if len(c.GetSubsetSelectors()) == 0 {
		return all, true
	}
	if c.GetListAsAny() || c.GetMetadataFallbackPolicy() != clusterv3.Cluster_LbSubsetConfig_METADATA_NO_FALLBACK {
		return all, false
	}
	// A selector's own fallback policy has the same names as the cluster's.
	fallback := c.GetFallbackPolicy().String()
	keys := slices.Sorted(maps.Keys(wanted))
	for _, selector := range c.GetSubsetSelectors() {
		if !slices.Equal(slices.Sorted(slices.Values(selector.GetKeys())), keys) {
			continue
		}
		if picked = wanted.pick(all); len(picked) > 0 {
			return picked, true
		}
		switch own := selector.GetFallbackPolicy(); own {
		case clusterv3.Cluster_LbSubsetConfig_LbSubsetSelector_NOT_DEFINED:
		case clusterv3.Cluster_LbSubsetConfig_LbSubsetSelector_KEYS_SUBSET:
			fewer := maps.Clone(wanted)
			if maps.DeleteFunc(fewer, func(key string, _ *structpb.Value) bool {
				return !slices.Contains(selector.GetFallbackKeysSubset(), key)
			}); len(fewer) < len(wanted) {
				return pickSubset(all, c, fewer)
			}
		default:
			fallback = own.String()
		}
	}
	switch fallback {
	case "ANY_ENDPOINT":
		return all, true
	case "DEFAULT_SUBSET":
		if picked = labels(c.GetDefaultSubset().GetFields()).pick(all); len(picked) == 0 && c.GetPanicModeAny() {
			return all, true
		}
	}
	return picked, true
}
