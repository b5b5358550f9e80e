package discovery

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"iter"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	routeHosts  protowire.Number = 2 // RouteConfiguration.virtual_hosts
	hostDomains protowire.Number = 2 // VirtualHost.domains
)

// OnDemand reports whether r is a route configuration that uses VHDS.
func (r *Resource) OnDemand() bool { return r.key.Type == Route && r.awaits != nil }

// A Join is a route configuration with virtual hosts added after its own, by name. It is immutable.
type Join struct {
	routes  *Resource
	members *set
	leftOut []*Resource

	// These are sorted, and have an item as often as it occurs, so that an edit can be spliced in.
	hosts   []*Resource
	domains []uint64 // see hashDomain
	refs    []Key

	distinctRefs []Key
	size         int // of the hosts, as fields of the route configuration
}

// NewJoin returns a route configuration that no host has joined yet. It must not use VHDS.
func NewJoin(routes *Resource) *Join {
	j := &Join{routes: routes, refs: routes.refs, distinctRefs: routes.refs}
	for host := range bytesFields(routes.wire.value(), routeHosts) {
		j.domains = appendDomains(j.domains, host)
	}
	slices.Sort(j.domains)
	return j
}

// With returns the join of the same route configuration with the virtual hosts of a snapshot. It
// decodes none, and looks only at those that differ.
func (j *Join) With(hosts Snapshot) *Join {
	members := hosts.sets[VirtualHost]
	if next, clash := j.with(members); !clash {
		return next
	}
	bare := NewJoin(j.routes)
	taken := map[uint64]bool{}
	for _, domain := range bare.domains {
		taken[domain] = true
	}
	var kept, leftOut []*Resource
	for _, host := range byName(members) {
		domains := appendDomains(nil, host.wire.value())
		if slices.ContainsFunc(domains, func(domain uint64) bool { return taken[domain] }) {
			leftOut = append(leftOut, host)
			continue
		}
		for _, domain := range domains {
			taken[domain] = true
		}
		kept = append(kept, host)
	}
	next, _ := bare.with(newSet(kept...))
	next.leftOut = leftOut
	return next
}

func (j *Join) with(members *set) (next *Join, clash bool) {
	var out, in Join
	for before, after := range j.members.changes(members) {
		out.add(before)
		in.add(after)
	}
	next = &Join{
		routes: j.routes, members: members, distinctRefs: j.distinctRefs, size: j.size - out.size + in.size,
		hosts:   splice(j.hosts, out.hosts, in.hosts, func(a, b *Resource) int { return strings.Compare(a.key.Name, b.key.Name) }),
		domains: splice(j.domains, out.domains, in.domains, cmp.Compare),
		refs:    splice(j.refs, out.refs, in.refs, compareKeys),
	}
	if !slices.Equal(out.refs, in.refs) {
		next.distinctRefs = slices.Compact(slices.Clone(next.refs))
	}
	return next, slices.ContainsFunc(in.domains, func(domain uint64) bool {
		i, _ := slices.BinarySearch(next.domains, domain)
		return i+1 < len(next.domains) && next.domains[i+1] == domain
	})
}

func (j *Join) add(host *Resource) {
	if host != nil {
		j.hosts, j.refs, j.domains = append(j.hosts, host), append(j.refs, host.refs...), appendDomains(j.domains, host.wire.value())
		j.size += 1 + protowire.SizeBytes(len(host.wire.value()))
	}
}

// hostBytes accepts a nil Join.
func (j *Join) hostBytes() int {
	if j == nil {
		return 0
	}
	return j.size
}

func appendHosts(routes []byte, hosts []*Resource) []byte {
	for _, host := range hosts {
		routes = appendBytes(routes, routeHosts, host.wire.value())
	}
	return routes
}

// runs yields the hosts, about leafSize at a time, with the sum of their digests. Where a run ends
// depends only on the name of its last host, so an edit leaves the other runs as they were.
func (j *Join) runs(yield func([]*Resource, digest) bool) {
	start, sum := 0, digest{}
	for i, host := range j.hosts {
		if sum = sum.plus(host.digest); host.place%leafSize == 0 || i == len(j.hosts)-1 {
			if !yield(j.hosts[start:i+1], sum) {
				return
			}
			start, sum = i+1, digest{}
		}
	}
}

// LeftOut returns the hosts that have a domain of an earlier one. With them, a proxy would refuse all.
func (j *Join) LeftOut() []*Resource { return j.leftOut }

// Resource returns the route configuration to serve.
func (j *Join) Resource(origin any) *Resource {
	r := *j.routes
	r.origin, r.refs, r.fetches = origin, j.distinctRefs, slices.Clip(r.fetches)
	for _, host := range j.hosts {
		r.sensitive, r.fetches = r.sensitive || host.sensitive, append(r.fetches, host.fetches...)
	}
	own := j.routes.wire.value()
	if j.size <= maxArchivedRoute { // with a rest, the archive would keep the hosts' origins
		r.seal(appendHosts(append(make([]byte, 0, len(own)+j.size), own...), j.hosts), nil)
	} else {
		r.digest = j.routes.digest.then(j.members.digest())
		r.wire = newEntry(&r, nil, own, true, j)
	}
	return &r
}

// splice returns a sorted list without the items of out, which it has, and with those of in. It
// sorts those two. If they are the same, it returns the list itself.
func splice[T comparable](list, out, in []T, compare func(a, b T) int) []T {
	slices.SortFunc(out, compare)
	slices.SortFunc(in, compare)
	if slices.Equal(out, in) {
		return list
	}
	next := make([]T, 0, len(list)-len(out)+len(in))
	copyUpTo := func(item T) {
		i, _ := slices.BinarySearchFunc(list, item, compare)
		next, list = append(next, list[:i]...), list[i:]
	}
	for len(out)+len(in) > 0 {
		if len(in) == 0 || len(out) > 0 && compare(out[0], in[0]) <= 0 {
			copyUpTo(out[0])
			list, out = list[1:], out[1:]
		} else {
			copyUpTo(in[0])
			next, in = append(next, in[0]), in[1:]
		}
	}
	return append(next, list...)
}

func appendDomains(to []uint64, host []byte) []uint64 {
	for domain := range bytesFields(host, hostDomains) {
		to = append(to, hashDomain(domain))
	}
	return to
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
