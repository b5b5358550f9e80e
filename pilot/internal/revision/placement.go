package revision

import (
	"cmp"
	"math"
	"strings"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A Tier is where a resource came from. For one key, the earlier tier wins. The values are stored.
type Tier uint8

// The tiers.
const (
	Written   Tier = iota // in a document
	Generated             // by a source, outside any document, as for a Kubernetes Service
	kept                  // written once, and still named by an older revision
	StandIn               // named by something written; served where nothing else has the key
	tied                  // never served; marks what does not follow the live layer (see [Config.Keeping])
	Patching              // never served; changes the resource that wins under another key (see [PackPatches])
)

// A Rank orders the definitions of one key under one selector.
type Rank struct {
	Tier     Tier
	Priority int
}

// Overriding is the rank of a generated resource that wins even over written ones.
var Overriding = Rank{Generated, math.MaxInt32}

func (r Rank) compare(other Rank) int {
	switch {
	case r == other:
		return 0
	case r == Overriding:
		return -1
	case other == Overriding:
		return 1
	}
	return cmp.Or(cmp.Compare(r.Tier, other.Tier), cmp.Compare(other.Priority, r.Priority))
}

// A Placement is a resource, who it is for, and how it ranks against others of its key.
type Placement struct {
	*discovery.Resource
	Selector *Selector
	Rank     Rank
}

// An Edit adds a placement to a Config. With Drop, it removes the placement that has the same key,
// selector and rank.
type Edit struct {
	Placement
	Drop bool
}

// Compare orders the candidates for one key, the winner first: by rank, then a match before none,
// then by the name of the EnvoyConfig.
func (p Placement) Compare(other Placement) int {
	if order := p.Rank.compare(other.Rank); order != 0 {
		return order
	}
	if p.Selector.IsBase() != other.Selector.IsBase() {
		return strings.Compare(other.Selector.ID, p.Selector.ID)
	}
	if order := strings.Compare(groupOf(p.Resource), groupOf(other.Resource)); order != 0 {
		return order
	}
	return strings.Compare(p.Selector.ID, other.Selector.ID)
}

func groupOf(r *discovery.Resource) string {
	if origin := config.OriginOf(r); origin != nil {
		return origin.Group
	}
	return ""
}
