//go:build linux

package node

import (
	"net/netip"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// StaticIP is a load balancer's address that only a Service which asks for it gets.
const StaticIP = "172.30.0.250"

var (
	balancerNetwork = netip.MustParsePrefix("172.30.0.0/16")
	firstDynamicIP  = netip.MustParseAddr("172.30.1.1")
)

// A balancer gives each Service of type LoadBalancer an address, and kube-proxy
// does the forwarding. A Service that asks for an address which is taken, or is
// outside the network, gets none.
type balancer struct {
	node     *Node
	next     netip.Addr
	assigned map[types.UID]netip.Addr
}

func newBalancer(n *Node) *balancer {
	return &balancer{node: n, next: firstDynamicIP, assigned: map[types.UID]netip.Addr{}}
}

func (b *balancer) update(object any, gone bool) {
	service := object.(*corev1.Service)
	address := b.assigned[service.UID]
	delete(b.assigned, service.UID)
	if gone || service.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return
	}
	if service.Spec.LoadBalancerIP != "" {
		address, _ = netip.ParseAddr(service.Spec.LoadBalancerIP) // one that is invalid is not free
	} else {
		for ; !b.isFree(address); b.next = b.next.Next() {
			address = b.next
		}
	}
	var ingress []corev1.LoadBalancerIngress
	if b.isFree(address) {
		b.assigned[service.UID] = address
		ingress = []corev1.LoadBalancerIngress{{IP: address.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)}}
	}
	if !reflect.DeepEqual(ingress, service.Status.LoadBalancer.Ingress) {
		b.node.setStatus("services", service, map[string]any{"loadBalancer": map[string]any{"ingress": ingress}})
	}
}

func (b *balancer) isFree(address netip.Addr) bool {
	for _, taken := range b.assigned {
		if taken == address {
			return false
		}
	}
	return balancerNetwork.Contains(address)
}
