package gate

import (
	"bytes"
	"slices"
	"sort"
	"strings"
	"sync"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// facts is what the checks across documents need to know of one resource. They are worked out
// while documents are read, which is in parallel and with the gate unlocked.
type facts struct {
	addresses  []string // that Envoy binds
	dialled    bool     // it is a listener for gRPC clients
	needs      []check.Need
	claims     []check.Claim // by name
	validities []check.Validity
	kind       func() check.Kind
	routes     func() *check.Routes // of a route configuration
	host       func() *check.Host   // of a virtual host
}

func distinctClaims(r *discovery.Resource) []check.Claim {
	claims := check.Claims(r)
	slices.SortStableFunc(claims, func(a, b check.Claim) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(claims, check.Claim.Equal)
}

func (f *facts) claimsOn(name string) []check.Claim {
	from := sort.Search(len(f.claims), func(i int) bool { return f.claims[i].Name >= name })
	return f.claims[from:sort.Search(len(f.claims), func(i int) bool { return f.claims[i].Name > name })]
}

func factsOf(r *discovery.Resource) facts {
	f := facts{
		addresses: revision.Addresses(r), needs: check.Needs(r), claims: distinctClaims(r),
		kind: sync.OnceValue(func() check.Kind { return check.KindOf(r) }),
	}
	switch t := r.Key().Type; {
	case t == discovery.Route:
		f.routes = sync.OnceValue(func() *check.Routes { return check.NewRoutes(r) })
	case t == discovery.VirtualHost:
		f.host = sync.OnceValue(func() *check.Host { return check.NewHost(r) })
	case t == discovery.Listener && r.Proxyless():
		m, _ := r.Message() // it was encoded from this very type
		f.dialled = m.(*listenerv3.Listener).GetApiListener() != nil
	}
	// Few resources have a certificate, and a search costs far less than decoding.
	if data, _ := r.MarshalBinary(); bytes.Contains(data, []byte("BEGIN CERTIFICATE")) {
		f.validities = check.Validities(r)
	}
	return f
}
