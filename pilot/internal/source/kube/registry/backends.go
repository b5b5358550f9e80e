package registry

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/xdspilot/xdspilot/krt"
)

// backend is one endpoint of a port, with all that is known of it.
type backend struct {
	address  netip.AddrPort
	fallback netip.AddrPort // in the second family of a dual-stack Service, if valid
	cluster  string
	locality Node
	health   Health
	endpoint *Endpoint
}

// backendsOf merges the slices of a port in all clusters. The result has each
// address once, since gRPC refuses a repeat, and is sorted by address.
func (r *Registry) backendsOf(ctx *krt.Context, p port) []backend {
	var backends []backend
	for _, service := range krt.Fetch(ctx, r.services.Input, krt.FilterIndex(r.servicesByName, p.service.key())) {
		backends = append(backends, r.backendsInCluster(ctx, service, p.Number)...)
	}
	slices.SortStableFunc(backends, func(a, b backend) int {
		if order := a.address.Compare(b.address); order != 0 {
			return order
		}
		return cmp.Or(
			falseFirst(a.cluster != r.options.Local, b.cluster != r.options.Local),
			falseFirst(r.isOutdated(ctx, a), r.isOutdated(ctx, b)),
			cmp.Compare(a.health, b.health),
			falseFirst(!r.isConfirmed(ctx, a), !r.isConfirmed(ctx, b)))
	})
	backends = slices.CompactFunc(backends, func(a, b backend) bool { return a.address == b.address })
	backends = slices.DeleteFunc(backends, func(b backend) bool { return b.health == notReady })
	// Like kube-proxy, use Pods that are terminating but still serve while no other is ready.
	if !slices.ContainsFunc(backends, func(b backend) bool { return b.health == ready }) {
		for i := range backends {
			backends[i].health = ready
		}
	}

	taken := map[netip.AddrPort]bool{}
	for i := range backends {
		b := &backends[i]
		b.locality = r.localityOf(ctx, *b)
		if b.fallback.IsValid() {
			_, listed := slices.BinarySearchFunc(backends, b.fallback, func(b backend, a netip.AddrPort) int { return b.address.Compare(a) })
			if address := b.fallback; listed || taken[address] {
				b.fallback = netip.AddrPort{}
			} else {
				taken[address] = true
			}
		}
	}
	return backends
}

func (r *Registry) backendsInCluster(ctx *krt.Context, service row[Service], number int32) []backend {
	s, cluster := service.object, service.cluster()
	servicePort, ok := s.port(number)
	if !ok {
		return nil
	}
	var first, second []backend
	for _, slice := range krt.Fetch(ctx, r.slices.Input, krt.FilterIndex(r.slicesByService, service.key)) {
		i := slices.IndexFunc(slice.object.Ports, func(p SlicePort) bool { return p.Name == servicePort.Name })
		if i < 0 {
			continue
		}
		target := uint16(cmp.Or(slice.object.Ports[i].Number, number))
		family := &first
		if slice.object.Family == s.SecondFamily {
			family = &second
		}
		for i := range slice.object.Endpoints {
			e := &slice.object.Endpoints[i]
			b := backend{address: netip.AddrPortFrom(e.Address, target), cluster: cluster, health: e.Health, endpoint: e}
			if s.PublishNotReady {
				b.health = ready
			}
			*family = append(*family, b)
		}
	}
	return pairFamilies(first, second)
}

// pairFamilies gives one backend for each Pod of a dual-stack Service. The
// first family decides which Pods there are, so that a Pod does not switch
// families while its two slices are updated one after the other.
func pairFamilies(first, second []backend) []backend {
	if len(first) == 0 || len(second) == 0 {
		return append(first, second...)
	}
	byPod := make(map[string]netip.AddrPort, len(second))
	for _, b := range second {
		if b.endpoint.Pod == "" {
			first = append(first, b) // nothing tells which address it goes with
		} else {
			byPod[b.endpoint.Pod] = b.address
		}
	}
	for i, b := range first {
		first[i].fallback = byPod[b.endpoint.Pod]
	}
	return first
}

// podOf finds a Pod by reference, never by IP, which another may have had.
func (r *Registry) podOf(ctx *krt.Context, b backend) *Pod {
	e := b.endpoint
	if e.Pod == "" {
		return nil
	}
	pod := r.pods.fetch(ctx, b.cluster, e.Pod)
	if pod != nil && e.PodUID != "" && e.PodUID != pod.UID {
		return nil // another Pod of the same name
	}
	return pod
}

// isConfirmed reports whether a backend's Pod says that it has the address.
func (r *Registry) isConfirmed(ctx *krt.Context, b backend) bool {
	pod := r.podOf(ctx, b)
	return pod != nil && slices.Contains(pod.IPs[:], b.address.Addr())
}

// isOutdated reports whether a backend's Pod says that it has another address now.
func (r *Registry) isOutdated(ctx *krt.Context, b backend) bool {
	pod := r.podOf(ctx, b)
	return pod != nil && pod.IPs[0].IsValid() && !slices.Contains(pod.IPs[:], b.address.Addr())
}

func (r *Registry) localityOf(ctx *krt.Context, b backend) Node {
	name := b.endpoint.Node
	if name == "" {
		if pod := r.podOf(ctx, b); pod != nil {
			name = pod.Node
		}
	}
	var locality Node
	if name != "" {
		locality = valueOr(r.nodes.fetch(ctx, b.cluster, name), Node{})
	}
	locality.Zone = cmp.Or(b.endpoint.Zone, locality.Zone)
	return locality
}
