package consul

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"github.com/hashicorp/consul/api"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xdspilot/xdspilot/pilot/internal/source/generate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/lookup"
)

// An instance is a registration, in Envoy's terms.
type instance struct {
	address  netip.AddrPort
	node     string
	locality api.Locality
	health   corev3.HealthStatus
	weight   uint32
}

func instanceOf(entry *api.ServiceEntry) (instance, error) {
	service, node := entry.Service, entry.Node
	host := cmp.Or(service.Address, node.Address)
	ip, err := netip.ParseAddr(host)
	if err != nil || ip.Zone() != "" {
		return instance{}, fmt.Errorf("%q on %q has the address %q, and an endpoint needs an IP address", service.ID, node.Node, host)
	}
	if service.Port < 1 || service.Port > math.MaxUint16 {
		return instance{}, fmt.Errorf("%q on %q has no port", service.ID, node.Node)
	}

	health, weight := corev3.HealthStatus_HEALTHY, max(service.Weights.Passing, 1)
	switch status := entry.Checks.AggregatedStatus(); {
	case status == api.HealthMaint:
		health = corev3.HealthStatus_DRAINING
	case status == api.HealthWarning && service.Weights.Warning > 0:
		weight = service.Weights.Warning
	case status != api.HealthPassing:
		health = corev3.HealthStatus_UNHEALTHY
	}

	// Consul has a field for it only from version 1.17 on.
	stated := *cmp.Or(service.Locality, node.Locality, &api.Locality{})
	locality := api.Locality{
		Region: cmp.Or(stated.Region, service.Meta["region"], node.Meta["region"], node.Datacenter),
		Zone:   cmp.Or(stated.Zone, service.Meta["zone"], node.Meta["zone"]),
	}
	return instance{netip.AddrPortFrom(ip.Unmap(), uint16(service.Port)), node.Node, locality, health, uint32(min(weight, math.MaxUint16))}, nil
}

func (w *watch) answer(entries []*api.ServiceEntry) (answer lookup.Answer) {
	var instances []instance
	var problems []string
	for _, entry := range entries {
		if i, err := instanceOf(entry); err == nil {
			instances = append(instances, i)
		} else {
			problems = append(problems, err.Error())
		}
	}
	if problems != nil {
		answer.Warning = fmt.Sprintf("%d of %d instances are left out: %s", len(problems), len(entries), slices.Min(problems))
	}
	switch {
	case instances != nil:
		answer.Assignment = &lookup.Assignment{ClusterName: w.name, Endpoints: localitiesOf(instances)}
	case problems != nil:
		answer.Missing = fmt.Sprintf("Consul has no usable instance of %s: %s", w.target, slices.Min(problems))
	default:
		answer.Missing = fmt.Sprintf("Consul has no instance of %s", w.target)
	}
	return answer
}

// localitiesOf groups instances as gRPC demands: no address twice, and a weight on each locality.
func localitiesOf(instances []instance) (localities []*endpointv3.LocalityLbEndpoints) {
	// A machine that comes back under a new name leaves its old registration behind, so a healthy one wins.
	slices.SortFunc(instances, func(a, b instance) int {
		return cmp.Or(a.address.Compare(b.address), cmp.Compare(a.health, b.health), cmp.Compare(a.node, b.node))
	})
	instances = slices.CompactFunc(instances, func(a, b instance) bool { return a.address == b.address })
	slices.SortStableFunc(instances, func(a, b instance) int {
		return cmp.Or(cmp.Compare(a.locality.Region, b.locality.Region), cmp.Compare(a.locality.Zone, b.locality.Zone))
	})
	for n, i := range instances {
		if n == 0 || i.locality != instances[n-1].locality {
			localities = append(localities, &endpointv3.LocalityLbEndpoints{
				Locality: &corev3.Locality{Region: i.locality.Region, Zone: i.locality.Zone}, LoadBalancingWeight: wrapperspb.UInt32(0),
			})
		}
		group, endpoint := localities[len(localities)-1], generate.Endpoint(i.address, i.node, i.weight)
		if endpoint.HealthStatus = i.health; i.health == corev3.HealthStatus_HEALTHY {
			group.LoadBalancingWeight.Value += i.weight
		}
		group.LbEndpoints = append(group.LbEndpoints, endpoint)
	}
	for _, group := range localities {
		group.LoadBalancingWeight.Value = max(group.LoadBalancingWeight.Value, 1)
	}
	return localities
}

func anyHealthy(assignment *lookup.Assignment) bool {
	return slices.ContainsFunc(assignment.GetEndpoints(), func(group *endpointv3.LocalityLbEndpoints) bool {
		return slices.ContainsFunc(group.GetLbEndpoints(), func(e *endpointv3.LbEndpoint) bool {
			return e.GetHealthStatus() == corev3.HealthStatus_HEALTHY
		})
	})
}
