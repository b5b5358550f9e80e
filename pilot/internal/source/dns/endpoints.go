package dns

import (
	"cmp"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xdspilot/xdspilot/pilot/internal/source/generate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/lookup"
)

// lowestPriority is the last that Envoy allows.
const lowestPriority = 128

// assignmentOf numbers the priorities from 0 without a gap, and has no address twice, as gRPC
// demands. Each target is a locality of its own, because gRPC weighs only those.
func assignmentOf(name string, targets []target) *lookup.Assignment {
	slices.SortFunc(targets, func(a, b target) int {
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.Target, b.Target), cmp.Compare(a.Port, b.Port), cmp.Compare(b.Weight, a.Weight))
	})
	assignment, scale := &lookup.Assignment{ClusterName: name}, scaleOf(targets)
	seen := map[netip.AddrPort]bool{}
	var priority uint32
	var previous *target // the last that had an endpoint
	for _, t := range targets {
		host := strings.TrimSuffix(t.Target, ".")
		group := &endpointv3.LocalityLbEndpoints{
			Locality: &corev3.Locality{SubZone: net.JoinHostPort(host, strconv.Itoa(int(t.Port)))}, LoadBalancingWeight: wrapperspb.UInt32(0),
		}
		weight := max(uint32(t.Weight)*scale/uint32(len(t.addresses)), 1)
		for _, ip := range t.addresses {
			if address := netip.AddrPortFrom(ip, t.Port); !seen[address] {
				seen[address] = true
				group.LbEndpoints = append(group.LbEndpoints, generate.Endpoint(address, host, weight))
				group.LoadBalancingWeight.Value += weight
			}
		}
		if group.LbEndpoints == nil {
			continue
		}
		if previous != nil && previous.Priority != t.Priority {
			priority = min(priority+1, lowestPriority)
		}
		previous, group.Priority = &t, priority
		assignment.Endpoints = append(assignment.Endpoints, group)
	}
	return assignment
}

// scaleOf returns the factor for SRV weights. Envoy's smallest weight is 1. That has to stand for an SRV
// weight of 0, or for one address's share of a small weight, so the other weights are scaled up.
func scaleOf(targets []target) uint32 {
	var total uint32 // a DNS message has too few records to overflow it
	fine := false
	for _, t := range targets {
		total += uint32(t.Weight) + uint32(len(t.addresses))
		fine = fine || t.Weight == 0 || len(t.addresses) > 1
	}
	if !fine {
		return 1
	}
	return min(100, math.MaxUint32/total)
}
