package discovery

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// WithOrigin returns a resource with the same content and another origin. They share their bytes.
func (r *Resource) WithOrigin(origin any) *Resource {
	copied := *r
	copied.origin = origin
	return &copied
}

// WithHostsOf returns the route configuration r, with the virtual hosts of others after its own. The
// result is what [NewResource] makes of the whole, but nothing is decoded. The others must have
// nothing but a name and hosts.
func (r *Resource) WithHostsOf(others []*Resource) *Resource {
	// Fields are encoded in the order of their numbers, and only the name comes before the hosts.
	split := func(routes []byte, last protowire.Number) (upTo, rest []byte) {
		for rest = routes; len(rest) > 0; {
			number, _, size := protowire.ConsumeField(rest)
			if number > last {
				break
			}
			rest = rest[size:]
		}
		return routes[:len(routes)-len(rest)], rest
	}
	whole := *r
	whole.refs, whole.awaits, whole.fetches = slices.Clone(r.refs), slices.Clip(r.awaits), slices.Clip(r.fetches)
	head, tail := split(r.wire.value(), routeHosts)
	parts := [][]byte{head}
	for _, other := range others {
		_, hosts := split(other.wire.value(), routeHosts-1)
		parts = append(parts, hosts)
		whole.refs, whole.awaits, whole.fetches = append(whole.refs, other.refs...), append(whole.awaits, other.awaits...), append(whole.fetches, other.fetches...)
		whole.sensitive = whole.sensitive || other.sensitive
	}
	whole.refs = slices.Clone(sortedKeys(whole.refs))
	whole.seal(slices.Concat(append(parts, tail)...), nil)
	return &whole
}
