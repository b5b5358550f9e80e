package revision

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A Drain takes endpoints out of rotation: those that fit all of its fields that are set. It is a
// stored format.
type Drain struct {
	Host    string `json:"host,omitempty"` // in the form that [ParseAddress] gives
	Port    uint32 `json:"port,omitempty"`
	Zone    string `json:"zone,omitempty"`
	Cluster string `json:"cluster,omitempty"`
	// Assignments are those of the cluster that have another name.
	Assignments []string `json:"assignments,omitempty"`
	// Force lets it take the last usable endpoints of a cluster. Without it, the drain is suspended in
	// a cluster for as long as it would.
	Force bool `json:"force,omitempty"`
}

// ParseAddress reads HOST or HOST:PORT. The port is 0 if there is none.
func ParseAddress(address string) (host string, port uint32, err error) {
	host, number, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.TrimSuffix(strings.TrimPrefix(address, "["), "]")
	} else if n, err := strconv.ParseUint(number, 10, 16); err != nil || n == 0 {
		return "", 0, fmt.Errorf("%q is not a port", number)
	} else {
		port = uint32(n)
	}
	const longestName = 253
	if _, err := netip.ParseAddr(host); err != nil && (host == "" || len(host) > longestName || strings.ContainsAny(host, "/:[]*, \t\n")) {
		return "", 0, fmt.Errorf("%q is not an IP address or a host name, with or without a port", address)
	}
	return canonicalHost(host), port, nil
}

func canonicalHost(host string) string {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.Unmap().String()
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

// Address returns the host and port, as far as they are set.
func (d Drain) Address() string {
	if d.Port == 0 {
		return d.Host
	}
	return net.JoinHostPort(d.Host, strconv.Itoa(int(d.Port)))
}

func (d Drain) covers(name string, locality *corev3.Locality, e *endpointv3.LbEndpoint) bool {
	if d.Cluster != "" && d.Cluster != name && !slices.Contains(d.Assignments, name) || d.Zone != "" && d.Zone != locality.GetZone() {
		return false
	}
	at := func(address *corev3.Address) bool {
		socket := address.GetSocketAddress()
		return (d.Port == 0 || d.Port == socket.GetPortValue()) &&
			(d.Host == canonicalHost(socket.GetAddress()) || d.Host == canonicalHost(e.GetEndpoint().GetHostname()))
	}
	return d.Host == "" || at(e.GetEndpoint().GetAddress()) ||
		slices.ContainsFunc(e.GetEndpoint().GetAdditionalAddresses(), func(more *endpointv3.Endpoint_AdditionalAddress) bool { return at(more.GetAddress()) })
}

// Usable reports whether an endpoint may get requests.
func Usable(e *endpointv3.LbEndpoint) bool {
	status := e.GetHealthStatus()
	return status == corev3.HealthStatus_UNKNOWN || status == corev3.HealthStatus_HEALTHY || status == corev3.HealthStatus_DEGRADED
}

// Drains is the drains in force. It is immutable, and nil is empty.
type Drains struct {
	list []Drain
	id   string
}

// With returns the set of the given drains, which is ds itself if that has the same.
func (ds *Drains) With(list []Drain) *Drains {
	if len(list) == 0 {
		return nil
	}
	if id := fmt.Sprintf("%#v", list); ds == nil || ds.id != id {
		return &Drains{list, id}
	}
	return ds
}

// Draining returns c with drains, which are part of its live layer. With an earlier result for the
// same drains, the cost is that of the difference. Otherwise earlier may be nil.
func (c *Config) Draining(drains *Drains, earlier *Config) *Config {
	if c.policy.drains == drains {
		return c
	}
	if earlier == nil || earlier.policy.drains != drains {
		earlier = c
	}
	p := c.policy
	p.drains = drains
	return earlier.successor(p, c.scopes)
}

// apply returns r, or a copy in which endpoints are drained.
func (ds *Drains) apply(r *discovery.Resource) *discovery.Resource {
	if ds == nil || !hasEndpoints(r) {
		return r
	}
	origin := config.OriginOf(r)
	return cmp.Or(derived.obtain(recipe{from: r.Version(), with: ds.id, fromOrigin: origin.Address()}, func() *discovery.Resource {
		p := poolOf(r)
		if !p.drain(ds.list) {
			return nil
		}
		drained, _ := remake(r, p.message, &derivation{from: r, written: origin}) // as r was encoded, so is this
		return drained
	}), r)
}

func hasEndpoints(r *discovery.Resource) bool {
	t := r.Key().Type
	return t == discovery.Endpoint || t == discovery.LocalityEndpoint ||
		t == discovery.Cluster && !slices.ContainsFunc(r.References(), func(k discovery.Key) bool { return k.Type == discovery.Endpoint })
}

// A pool is the endpoints of one resource, decoded.
type pool struct {
	name       string
	message    proto.Message
	localities []*endpointv3.LocalityLbEndpoints
	partial    bool // its cluster has others, which come by LEDS
}

func poolOf(r *discovery.Resource) pool {
	m, _ := r.Message() // it was encoded from this very type
	p := pool{name: r.Key().Name, message: m}
	switch m := m.(type) {
	case *endpointv3.ClusterLoadAssignment:
		p.localities = m.GetEndpoints()
	case *clusterv3.Cluster:
		p.localities = m.GetLoadAssignment().GetEndpoints()
	case *endpointv3.LbEndpoint:
		p.localities, p.partial = []*endpointv3.LocalityLbEndpoints{{LbEndpoints: []*endpointv3.LbEndpoint{m}}}, true
	}
	p.partial = p.partial || slices.ContainsFunc(p.localities, func(l *endpointv3.LocalityLbEndpoints) bool { return l.GetLedsClusterLocalityConfig() != nil })
	return p
}

// covered returns the endpoints that any of the drains is for, and whether they are all the usable ones.
func (p pool) covered(drains []Drain) (covered []*endpointv3.LbEndpoint, empties bool) {
	left := p.partial
	for _, locality := range p.localities {
		for _, e := range locality.GetLbEndpoints() {
			if slices.ContainsFunc(drains, func(d Drain) bool { return d.covers(p.name, locality.GetLocality(), e) }) {
				covered, empties = append(covered, e), empties || Usable(e)
			} else {
				left = left || Usable(e)
			}
		}
	}
	return covered, empties && !left
}

// inForce returns the drains, oldest first, without those that would empty the pool and are not forced to.
func (p pool) inForce(drains []Drain) (kept []Drain) {
	if _, empties := p.covered(drains); !empties {
		return drains
	}
	for _, d := range drains {
		if _, empties := p.covered(append(kept, d)); !empties || d.Force {
			kept = append(kept, d)
		}
	}
	return kept
}

// drain reports whether it changed anything. It marks endpoints rather than removing them, since Envoy
// goes on using a removed one for as long as it passes its health checks.
func (p pool) drain(drains []Drain) bool {
	covered, empties := p.covered(p.inForce(drains))
	for _, e := range covered {
		e.HealthStatus = corev3.HealthStatus_DRAINING
	}
	// With nothing usable left, Envoy would panic and use all that it has. A cluster of logical DNS
	// must keep its one endpoint.
	cluster, _ := p.message.(*clusterv3.Cluster)
	if empties && cluster.GetType() != clusterv3.Cluster_LOGICAL_DNS && cluster.GetClusterType() == nil {
		for _, locality := range p.localities {
			locality.LbEndpoints = slices.DeleteFunc(locality.LbEndpoints, func(e *endpointv3.LbEndpoint) bool { return slices.Contains(covered, e) })
		}
	}
	return len(covered) > 0
}

// A Reach is what a drain does to the endpoints of a Config.
type Reach struct {
	// Endpoints counts those that are out of rotation, and Clusters names their assignments and clusters.
	Endpoints int
	Clusters  []string
	// Suspended names those where the drain does nothing, because it would leave no usable endpoint.
	Suspended []string
}

// Reach returns the reach of each of the drains, which are oldest first. It decodes every endpoint.
func (c *Config) Reach(drains []Drain) []Reach {
	reaches := make([]Reach, len(drains))
	counts := make([]map[string]int, len(drains)) // a name may have several definitions
	for i := range counts {
		counts[i] = map[string]int{}
	}
	judge := func(r *discovery.Resource) {
		if !hasEndpoints(r) {
			return
		}
		p := poolOf(r)
		inForce := p.inForce(drains)
		for i, d := range drains {
			switch covered, _ := p.covered(drains[i : i+1]); {
			case covered == nil:
			case slices.ContainsFunc(inForce, d.Same):
				counts[i][p.name] = max(counts[i][p.name], len(covered))
			default:
				reaches[i].Suspended = append(reaches[i].Suspended, p.name)
			}
		}
	}
	for entry := range c.All() {
		judge(entry.Resource)
	}
	for patched := range c.Patched() {
		judge(patched.Result)
	}
	for i := range reaches {
		reach := &reaches[i]
		reach.Clusters, reach.Suspended = slices.Sorted(maps.Keys(counts[i])), slices.Compact(slices.Sorted(slices.Values(reach.Suspended)))
		for _, n := range counts[i] {
			reach.Endpoints += n
		}
	}
	return reaches
}

// Same reports whether two drains are for the same endpoints.
func (d Drain) Same(other Drain) bool {
	return d.Host == other.Host && d.Port == other.Port && d.Zone == other.Zone && d.Cluster == other.Cluster
}

// AssignmentsOf returns the assignments that a cluster has under other names than its own.
func (c *Config) AssignmentsOf(cluster string) (names []string) {
	k := discovery.Key{Type: discovery.Cluster, Name: cluster}
	definitions := c.definitions(k)
	for _, patched := range Cases(definitions, patchesOf(k, c.scopes)) {
		definitions = append(definitions, Placement{Resource: patched.Result})
	}
	for _, definition := range definitions {
		for _, named := range definition.References() {
			if named.Type == discovery.Endpoint && named.Name != cluster && !slices.Contains(names, named.Name) {
				names = append(names, named.Name)
			}
		}
	}
	return names
}
