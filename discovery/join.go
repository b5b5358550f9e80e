package discovery

import (
	"bytes"
	"hash/maphash"
	"iter"
	"slices"
	"unicode"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	routeHosts  protowire.Number = 2 // RouteConfiguration.virtual_hosts
	hostDomains protowire.Number = 2 // VirtualHost.domains
)

// OnDemand reports whether r is a route configuration that uses VHDS.
func (r *Resource) OnDemand() bool { return r.key.Type == Route && r.awaits != nil }

// JoinVirtualHosts returns a route configuration with hosts added after its own. It
// copies their bytes and decodes nothing. A host that has a domain of an earlier one
// is left out and returned, since a proxy would refuse them all.
//
// If routes uses VHDS, its hosts are sent on demand, and the result is routes itself.
func JoinVirtualHosts(routes *Resource, hosts []*Resource, origin any) (joined *Resource, leftOut []*Resource) {
	if routes.key.Type != Route || routes.OnDemand() {
		return routes, nil
	}
	taken := make(map[uint64]bool, len(hosts))
	var domains []uint64
	claim := func(host []byte) bool {
		domains = domains[:0]
		for domain := range bytesFields(host, hostDomains) {
			if domains = append(domains, hashDomain(domain)); taken[domains[len(domains)-1]] {
				return false
			}
		}
		for _, domain := range domains {
			taken[domain] = true
		}
		return true
	}
	for host := range bytesFields(routes.wire.value(), routeHosts) {
		claim(host)
	}

	size := len(routes.wire.value())
	for _, host := range hosts {
		size += 1 + protowire.SizeBytes(len(host.wire.value()))
	}
	r := *routes
	r.origin, r.refs, r.fetches = origin, slices.Clone(r.refs), slices.Clone(r.fetches)
	value := append(make([]byte, 0, size), routes.wire.value()...)
	for _, host := range hosts {
		if host.key.Type != VirtualHost || !claim(host.wire.value()) {
			leftOut = append(leftOut, host)
			continue
		}
		value = appendBytes(value, routeHosts, host.wire.value())
		r.refs, r.fetches = append(r.refs, host.refs...), append(r.fetches, host.fetches...)
		r.sensitive = r.sensitive || host.sensitive
	}
	r.refs = slices.Clone(sortedKeys(r.refs))
	r.seal(value, nil)
	return &r, leftOut
}

var domainSeed = maphash.MakeSeed()

// hashDomain spares an allocation for each domain. With a random seed, nobody can choose one that collides.
func hashDomain(domain []byte) uint64 {
	if bytes.ContainsFunc(domain, unicode.IsUpper) {
		domain = bytes.ToLower(domain)
	}
	return maphash.Bytes(domainSeed, domain)
}

// bytesFields yields the values of a repeated field in a message that is known to be well formed.
func bytesFields(message []byte, field protowire.Number) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := message; len(rest) > 0; {
			number, typ, tagSize := protowire.ConsumeTag(rest)
			if number == field && typ == protowire.BytesType {
				if value, _ := protowire.ConsumeBytes(rest[tagSize:]); !yield(value) {
					return
				}
			}
			rest = rest[tagSize+protowire.ConsumeFieldValue(number, typ, rest[tagSize:]):]
		}
	}
}
