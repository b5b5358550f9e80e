package check

import (
	"fmt"
	"math/big"
	"slices"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// ownBalancers lists the cluster types that bring their own load balancer.
var ownBalancers = []string{
	"envoy.extensions.clusters.aggregate.v3.ClusterConfig",
	"envoy.extensions.clusters.composite.v3.ClusterConfig",
	"envoy.extensions.clusters.dynamic_forward_proxy.v3.ClusterConfig",
}

func (at site) checkBalancer(c *clusterv3.Cluster) {
	common, subsets := c.GetCommonLbConfig(), c.GetLbSubsetConfig()
	if c.GetLoadBalancingPolicy() != nil {
		at.notBoth("lb_subset_config", subsets != nil, "load_balancing_policy", true)
		if common.GetLocalityConfigSpecifier() != nil || common.GetConsistentHashingLbConfig() != nil {
			at.refuse("common_lb_config", "locality and hashing settings cannot be in common_lb_config beside a load_balancing_policy", "move them into the policy")
		}
		return
	}
	switch c.GetLbPolicy() {
	case clusterv3.Cluster_LOAD_BALANCING_POLICY_CONFIG:
		at.errorf("lb_policy", "this lb_policy needs a load_balancing_policy")
	case clusterv3.Cluster_CLUSTER_PROVIDED:
		if c.GetClusterType() == nil && c.GetType() != clusterv3.Cluster_ORIGINAL_DST {
			at.errorf("lb_policy", "a cluster of type %s provides no load balancer", c.GetType())
		}
		at.notBoth("lb_subset_config", len(subsets.GetSubsetSelectors()) > 0, "lb_policy: CLUSTER_PROVIDED", true)
	case clusterv3.Cluster_MAGLEV:
		at.checkMaglev(c.GetMaglevLbConfig().GetTableSize(), "maglev_lb_config.table_size")
	case clusterv3.Cluster_RING_HASH:
		at.checkRing(c.GetRingHashLbConfig(), "ring_hash_lb_config")
	default:
	}
	if c.GetLbPolicy() != clusterv3.Cluster_CLUSTER_PROVIDED && slices.Contains(ownBalancers, typeName(c.GetClusterType().GetTypedConfig())) {
		// gRPC takes an aggregate with any policy that it knows.
		at.warn("cluster_type", "Envoy refuses a cluster of this type unless it has lb_policy: CLUSTER_PROVIDED", "")
	}
	if subsets.GetLocalityWeightAware() && common.GetLocalityWeightedLbConfig() == nil {
		at.errorf("lb_subset_config.locality_weight_aware", "locality_weight_aware needs common_lb_config.locality_weighted_lb_config")
	}
	for i, selector := range subsets.GetSubsetSelectors() {
		at.checkSubsetFallback(selector, fmt.Sprintf("lb_subset_config.subset_selectors[%d]", i))
	}
}

func (at site) checkMaglev(size *wrapperspb.UInt64Value, path string) {
	if size.GetValue() > 1 && !new(big.Int).SetUint64(size.GetValue()).ProbablyPrime(0) { // exact for 64 bits
		at.refuse(path, "table_size must be a prime number", "the default is 65537")
	}
}

// ring is the config of ring hashing, in a cluster or as a policy of its own.
type ring interface {
	GetMinimumRingSize() *wrapperspb.UInt64Value
	GetMaximumRingSize() *wrapperspb.UInt64Value
}

func (at site) checkRing(r ring, path string) {
	if least, most := r.GetMinimumRingSize(), r.GetMaximumRingSize(); least != nil && most != nil && least.GetValue() > most.GetValue() {
		at.errorf(path, "minimum_ring_size must not be more than maximum_ring_size")
	}
}

func (at site) checkSubsetFallback(s *clusterv3.Cluster_LbSubsetConfig_LbSubsetSelector, path string) {
	if s.GetFallbackPolicy() != clusterv3.Cluster_LbSubsetConfig_LbSubsetSelector_KEYS_SUBSET || len(s.GetKeys()) == 0 {
		return
	}
	within := func(some, all []string) bool {
		return !slices.ContainsFunc(some, func(key string) bool { return !slices.Contains(all, key) })
	}
	if fallback := s.GetFallbackKeysSubset(); len(fallback) == 0 || !within(fallback, s.GetKeys()) || within(s.GetKeys(), fallback) {
		at.errorf(path+".fallback_keys_subset", "KEYS_SUBSET needs fallback_keys_subset to list some, but not all, of the selector's keys")
	}
}
