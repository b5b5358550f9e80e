package registry

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xdspilot/xdspilot/krt"
)

// subsetNamespace is where Envoy's subset balancer reads endpoint metadata.
const subsetNamespace = "envoy.lb"

// Vantage is where a proxy runs. An empty field stands for anywhere.
type Vantage struct {
	Cluster, Zone string
}

// distance ranks a backend as seen from v: its own zone, its own cluster, the rest.
func (v Vantage) distance(b backend) int {
	switch {
	case v.Cluster == "":
		return 0
	case b.cluster != v.Cluster:
		return 2
	case b.locality.Zone != v.Zone && v.Zone != "":
		return 1
	default:
		return 0
	}
}

// assignmentsOf returns the assignment for every proxy, and if the port prefers
// close endpoints, one for each place whose proxies would rank them otherwise.
func (r *Registry) assignmentsOf(ctx *krt.Context, p port) []Output {
	if p.service.ExternalName != "" {
		return nil
	}
	backends := r.backendsOf(ctx, p)
	subset, _ := krt.FetchKey(ctx, r.subsets, p.name())
	endpoints := make([]*endpointv3.LbEndpoint, len(backends))
	for i, b := range backends {
		endpoints[i] = lbEndpoint(b, r.labelsOf(ctx, b, subset.Keys))
	}
	assign := func(from, servedTo Vantage) Output {
		assignment := &endpointv3.ClusterLoadAssignment{ClusterName: p.name(), Endpoints: group(backends, endpoints, from)}
		return output(assignment, p.service.origin(), servedTo)
	}

	if !r.options.PreferLocal && !p.service.PreferClose {
		return []Output{assign(Vantage{}, Vantage{})}
	}
	// A proxy that names no cluster is in the local one, so those assignments select by zone alone.
	outputs := []Output{assign(Vantage{Cluster: r.options.Local}, Vantage{})}
	for from := range vantages(backends) {
		servedTo := from
		if from.Cluster == r.options.Local {
			servedTo.Cluster = ""
		}
		if servedTo != (Vantage{}) {
			outputs = append(outputs, assign(from, servedTo))
		}
	}
	return outputs
}

// vantages returns the places from which some backends are closer than others.
func vantages(backends []backend) map[Vantage]bool {
	zones := map[string]map[string]bool{} // by cluster
	for _, b := range backends {
		if zones[b.cluster] == nil {
			zones[b.cluster] = map[string]bool{}
		}
		zones[b.cluster][b.locality.Zone] = true
	}
	places := map[Vantage]bool{}
	for cluster, inCluster := range zones {
		if len(zones) > 1 {
			places[Vantage{Cluster: cluster}] = true
		}
		if len(inCluster) > 1 {
			for zone := range inCluster {
				places[Vantage{cluster, zone}] = true
			}
		}
	}
	return places
}

// group sorts endpoints into localities as gRPC demands them: each with a
// weight, and with priorities that run from 0 without a gap.
func group(backends []backend, endpoints []*endpointv3.LbEndpoint, from Vantage) []*endpointv3.LocalityLbEndpoints {
	type place struct {
		distance int
		Node
	}
	groups := map[place]*endpointv3.LocalityLbEndpoints{}
	for i, b := range backends {
		at := place{from.distance(b), b.locality}
		if groups[at] == nil {
			groups[at] = &endpointv3.LocalityLbEndpoints{
				Locality:            &corev3.Locality{Region: at.Region, Zone: at.Zone},
				LoadBalancingWeight: wrapperspb.UInt32(0),
			}
		}
		groups[at].LbEndpoints = append(groups[at].LbEndpoints, endpoints[i])
		if b.health == ready {
			groups[at].LoadBalancingWeight.Value++
		}
	}
	places := slices.SortedFunc(maps.Keys(groups), func(a, b place) int {
		return cmp.Or(cmp.Compare(a.distance, b.distance), cmp.Compare(a.Region, b.Region), cmp.Compare(a.Zone, b.Zone))
	})
	sorted := make([]*endpointv3.LocalityLbEndpoints, len(places))
	var priority uint32
	for i, at := range places {
		if i > 0 && at.distance != places[i-1].distance {
			priority++
		}
		sorted[i] = groups[at]
		sorted[i].Priority = priority
		sorted[i].LoadBalancingWeight.Value = max(sorted[i].LoadBalancingWeight.Value, 1)
	}
	return sorted
}

// labelsOf fetches the Pod only if some cluster wants its labels, so that
// otherwise a change to it wakes nothing.
func (r *Registry) labelsOf(ctx *krt.Context, b backend, keys []string) map[string]*structpb.Value {
	if len(keys) == 0 {
		return nil
	}
	labels := map[string]*structpb.Value{}
	if pod := r.podOf(ctx, b); pod != nil {
		for _, key := range keys {
			if value, ok := pod.label(key); ok {
				labels[key] = structpb.NewStringValue(value)
			}
		}
	}
	return labels
}

func lbEndpoint(b backend, labels map[string]*structpb.Value) *endpointv3.LbEndpoint {
	endpoint := &endpointv3.Endpoint{Address: ipAddress(b.address)}
	if b.fallback.IsValid() {
		endpoint.AdditionalAddresses = []*endpointv3.Endpoint_AdditionalAddress{{Address: ipAddress(b.fallback)}}
	}
	lb := &endpointv3.LbEndpoint{
		HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: endpoint},
		HealthStatus:   corev3.HealthStatus_HEALTHY,
	}
	if b.health == draining {
		lb.HealthStatus = corev3.HealthStatus_DRAINING
	}
	if len(labels) > 0 {
		lb.Metadata = &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{subsetNamespace: {Fields: labels}}}
	}
	return lb
}

func ipAddress(address netip.AddrPort) *corev3.Address {
	return socketAddress(address.Addr().String(), uint32(address.Port()))
}

func socketAddress(host string, port uint32) *corev3.Address {
	return &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address:       host,
		PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: port},
	}}}
}
