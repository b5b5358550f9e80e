package discovery

import (
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/proto"
)

// A cutover changes both how a cluster speaks to its endpoints and where they are,
// as from plaintext on port 80 to TLS on 443. While the new cluster warms, Envoy
// gives its assignment to the old one too, which would then speak plaintext to 443.
//
// So the proxy first gets a stand-in for the new cluster, which fetches the new
// assignment under an alias, and the assignment's own name is left as it was. Once
// the old cluster has gone, the real cluster and assignment follow.

// aliasMark separates an assignment's name from the transport that its alias is for.
const aliasMark = "~"

// withCutovers returns view as the proxy is to see it during the first of those steps.
func (m *machine) withCutovers(view Snapshot) Snapshot {
	clusters, endpoints := m.watches[Cluster], m.watches[Endpoint]
	if !m.envoy || !m.aggregated {
		return view
	}
	if clusters == nil {
		return m.resumeCutovers(view)
	}
	var current *set
	if endpoints != nil {
		current = endpoints.sent
	}
	staged := view
	for _, has := range [...]*set{clusters.acked, clusters.sent} {
		changed := m.changingTransport(has, view.sets[Cluster])
		if changed == nil {
			continue
		}
		c := cached(m.cache, opCutovers.on(changed.sum, current.digest(), view.sets[Endpoint].digest()), func() (cutovers, int) {
			return newCutovers(changed, current, view.sets[Endpoint]), editCost(changed.count)
		})
		staged = m.stageCutovers(staged, c)
	}
	return staged
}

// cutovers is what the first step changes in a view.
type cutovers struct {
	standIns, aliases *set
	deferred          *set // the assignments that the old clusters must not get
}

func (c *cache) stageCutovers(view Snapshot, step cutovers) Snapshot {
	view.sets[Cluster] = c.overlay(view.sets[Cluster], step.standIns)
	view.sets[Endpoint] = c.overlay(c.without(view.sets[Endpoint], step.deferred), step.aliases)
	return view
}

// newCutovers stages those of the clusters whose assignments move from current to wanted.
func newCutovers(clusters, current, wanted *set) cutovers {
	var standIns, aliases, deferred []*Resource
	for cluster := range clusters.all() {
		assignment := wanted.get(cluster.assignment())
		if assignment == nil || !moves(current.get(assignment.key.Name), assignment) {
			continue
		}
		alias := aliasFor(cluster)
		standIns = append(standIns, cluster.standIn(func(m proto.Message) { m.(*clusterv3.Cluster).EdsClusterConfig.ServiceName = alias }))
		aliases = append(aliases, assignment.standIn(func(m proto.Message) { m.(*endpointv3.ClusterLoadAssignment).ClusterName = alias }))
		deferred = append(deferred, assignment)
	}
	return cutovers{newSet(standIns...), newSet(aliases...), newSet(deferred...)}
}

// resumeCutovers is for an Envoy that reconnects while a cluster warms, and so does
// not say which clusters it has. If it asks for an alias, it is in one of the two
// steps. The alias is sent at once, and ends the first step. If the proxy still does
// not ask for clusters, it is in the second, and gets the assignment too.
func (m *machine) resumeCutovers(view Snapshot) Snapshot {
	sub := m.subscription(Endpoint)
	aliases := m.absent(sub, view).filter(func(r *Resource) bool { return strings.Contains(r.key.Name, aliasMark) })
	if aliases == nil {
		return view
	}
	step := cached(m.cache, opResumedCutovers.on(aliases.sum, view.sets[Cluster].digest(), view.sets[Endpoint].digest()), func() (cutovers, int) {
		clusters := view.sets[Cluster].filter(func(r *Resource) bool { return r.assignment() != "" && aliases.get(aliasFor(r)) != nil })
		return newCutovers(clusters, nil, view.sets[Endpoint]), editCost(clusters.len())
	})
	if !m.now.Before(m.resumedAt.Add(warmingLimit)) {
		step.deferred = nil
	}
	return m.stageCutovers(view, step)
}

// changingTransport returns the clusters of want that take over an assignment from a
// cluster of has with another transport.
func (c *cache) changingTransport(has, want *set) *set {
	if has == nil || want == nil || has.equal(want) {
		return nil
	}
	return cached(c, opChangingTransport.on(has.sum, want.sum), func() (*set, int) {
		outgoing := map[string][]*Resource{} // by assignment
		var incoming []*Resource
		for before, after := range has.changes(want) {
			if name := before.assignment(); name != "" && (after.assignment() != name || transportOf(before) != transportOf(after)) {
				outgoing[name] = append(outgoing[name], before)
			}
			if after != nil {
				incoming = append(incoming, after)
			}
		}
		incoming = slices.DeleteFunc(incoming, func(r *Resource) bool {
			return !slices.ContainsFunc(outgoing[r.assignment()], func(old *Resource) bool { return transportOf(old) != transportOf(r) })
		})
		return newSet(incoming...), editCost(len(incoming))
	})
}

// transportOf returns a digest of the settings that say how a cluster speaks to its endpoints.
func transportOf(cluster *Resource) digest {
	m, _ := cluster.Message() // it was encoded from a message
	c, _ := m.(*clusterv3.Cluster)
	encoded, _ := deterministic.Marshal(&clusterv3.Cluster{
		TransportSocket: c.GetTransportSocket(), TransportSocketMatches: c.GetTransportSocketMatches(),
		TypedExtensionProtocolOptions: c.GetTypedExtensionProtocolOptions(), Filters: c.GetFilters(),
		Http2ProtocolOptions: c.GetHttp2ProtocolOptions(), //nolint:staticcheck // deprecated, and still much used
	})
	return digestOf(encoded)
}

func aliasFor(cluster *Resource) string {
	return cluster.assignment() + aliasMark + transportOf(cluster).String()
}

// moves reports whether an assignment goes to a new port, or to wholly other
// endpoints. Other changes are taken for churn, which suits either transport.
func moves(from, to *Resource) bool {
	if from.Equal(to) {
		return false
	}
	if !from.known() {
		return true
	}
	ports, addresses := map[uint32]bool{}, map[string]bool{}
	for _, socket := range socketsOf(from) {
		ports[socket.GetPortValue()], addresses[socket.GetAddress()] = true, true
	}
	stays := false
	for _, socket := range socketsOf(to) {
		if !ports[socket.GetPortValue()] {
			return true
		}
		stays = stays || addresses[socket.GetAddress()]
	}
	return !stays
}

func socketsOf(assignment *Resource) (sockets []*corev3.SocketAddress) {
	m, _ := assignment.Message() // it was encoded from a message
	a, _ := m.(*endpointv3.ClusterLoadAssignment)
	for _, locality := range a.GetEndpoints() {
		for _, endpoint := range locality.GetLbEndpoints() {
			sockets = append(sockets, endpoint.GetEndpoint().GetAddress().GetSocketAddress())
		}
	}
	return sockets
}
