package revision

import (
	"iter"
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A derivation is the origin of a resource that a view made from another: by a patch, by joining
// virtual hosts to it, or by draining endpoints.
type derivation struct {
	from    *discovery.Resource
	written *config.Origin

	patch    *discovery.Resource
	warnings config.Problems // of the patch

	hosts discovery.Snapshot
	join  *discovery.Join
}

// Written is for [config.OriginOf].
func (d *derivation) Written() *config.Origin { return d.written }

func derivationOf(r *discovery.Resource) *derivation {
	if r == nil {
		return nil
	}
	d, _ := r.Origin().(*derivation)
	return d
}

// A recipe names the inputs of a derivation. Where they are written is part of it, so that the
// result does not point to an old line.
type recipe struct {
	from, with             string // versions
	fromOrigin, withOrigin config.Address
}

// derived has the results that are still in use, so that all views and revisions with the same
// inputs share one copy, and make it once.
var derived weakMap[recipe, discovery.Resource]

// Parts yields what a served resource is made of: its definition, the patches that were applied to
// it, and the same of each virtual host that joined it. It leaves out those that an earlier version
// has too, which may be nil. That costs the size of the difference.
func Parts(r, earlier *discovery.Resource) iter.Seq[*discovery.Resource] {
	return func(yield func(*discovery.Resource) bool) { yieldParts(r, earlier, yield) }
}

func yieldParts(r, earlier *discovery.Resource, yield func(*discovery.Resource) bool) bool {
	parts, hosts := takeApart(r)
	had, hadHosts := takeApart(earlier)
	for _, part := range parts {
		if !slices.ContainsFunc(had, part.Equal) && !yield(part) {
			return false
		}
	}
	for old, host := range hadHosts.Changes(hosts) {
		if !yieldParts(host, old, yield) {
			return false
		}
	}
	return true
}

// PatchesOf returns the patches that were applied to a served resource, in their order.
func PatchesOf(r *discovery.Resource) []*discovery.Resource {
	parts, _ := takeApart(r)
	return parts[1:]
}

// takeApart returns the definition of r followed by its patches, and the hosts that joined it.
func takeApart(r *discovery.Resource) (parts []*discovery.Resource, hosts discovery.Snapshot) {
	d := derivationOf(r)
	if d == nil {
		if r != nil {
			parts = append(parts, r)
		}
		return parts, hosts
	}
	if parts, hosts = takeApart(d.from); d.patch != nil {
		parts = append(parts, d.patch)
	} else if d.hosts.Len(discovery.VirtualHost) > 0 {
		hosts = d.hosts
	}
	return parts, hosts
}
