package routing

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

type chain struct {
	*listenerv3.FilterChain
	at place
}

func (c chain) name() string { return cmp.Or(c.GetName(), c.at.path) }

// pickChain goes on to the filter chain that takes the connection.
func (t *tracer) pickChain(w way, l listener, c connection) {
	var chains []chain
	for i, fc := range l.GetFilterChains() {
		chains = append(chains, chain{fc, l.at.field("filter_chains[%d]", i)})
	}
	var (
		misses  []miss
		unknown string
	)
	if l.GetFilterChainMatcher() == nil {
		chains, misses, unknown = narrow(chains, c)
	} else {
		chains, unknown = byMatcher(chains, l, c)
	}
	if fallback := l.GetDefaultFilterChain(); len(chains) == 0 && fallback != nil {
		chains = []chain{{fallback, l.at.field("default_filter_chain")}}
	}
	switch {
	case unknown != "":
		t.end(w.then(noMatch("filter-chain", misses)), api.Unknown, "the filter chain depends on "+unknown)
	case len(chains) == 0:
		t.end(w.then(noMatch("filter-chain", misses)), api.Closed, "no filter chain matches, so Envoy closes the connection")
	default:
		step := api.Step{Ref: chains[0].at.ref("filter-chain", chains[0].name())}
		t.runChain(w.then(withMisses(step, misses)), chains[0], c)
	}
}

// byMatcher returns the chain that a filter_chain_matcher names, if there is one.
func byMatcher(chains []chain, l listener, c connection) (picked []chain, unknown string) {
	found := evaluator{connection: c}.evaluate(l.GetFilterChainMatcher(), l.at)
	if found.action == nil {
		return nil, found.unknown
	}
	name, ok := config.Unpack(found.action).(*wrapperspb.StringValue)
	if !ok {
		return nil, "an action of type " + config.TypeName(found.action)
	}
	picked = slices.DeleteFunc(chains, func(c chain) bool { return c.GetName() != name.GetValue() })
	if len(picked) == 0 && l.GetFcdsConfig() != nil {
		return nil, fmt.Sprintf("whether the chain %q has come by FCDS", name.GetValue())
	}
	if len(picked) == 0 { // a name that no chain has does not lead to the default one
		return []chain{{new(listenerv3.FilterChain), found.at}}, ""
	}
	return picked, ""
}

// A criterion is one field of a FilterChainMatch, as it applies to a connection.
type criterion struct {
	field protoreflect.Name
	// has says what the connection has. If that is not known, it is empty and needs says how to give it.
	has, needs string
	// fit says how specifically a match that sets the field fits, or returns noFit.
	// A match that does not set it has a fit of 0.
	fit func(*listenerv3.FilterChainMatch) int
}

const noFit = -1

// narrow picks as Envoy does. Each criterion in turn keeps only the chains that fit it
// most specifically, and a chain that was dropped never comes back.
func narrow(chains []chain, c connection) (left []chain, misses []miss, unknown string) {
	for stage, crit := range c.criteria() {
		isSet := func(c chain) bool {
			m := c.GetFilterChainMatch().ProtoReflect()
			return m.Has(m.Descriptor().Fields().ByName(crit.field))
		}
		if crit.has == "" && slices.ContainsFunc(chains, isSet) {
			return chains, misses, crit.needs
		}
		fits, best := make([]int, len(chains)), 0
		for i, c := range chains {
			if isSet(c) {
				fits[i] = crit.fit(c.GetFilterChainMatch())
			}
			best = max(best, fits[i])
		}
		left = nil
		for i, c := range chains {
			switch fits[i] {
			case best:
				left = append(left, c)
			case noFit:
				misses = append(misses, miss{c.at, c.name(), fmt.Sprintf("%s does not fit %s", crit.field, crit.has), stage})
			default:
				misses = append(misses, miss{c.at, c.name(), fmt.Sprintf("another chain's %s fits %s more closely", crit.field, crit.has), stage + 1})
			}
		}
		chains = left
	}
	return chains, misses, ""
}

const (
	needsSource      = "the client's address; give --source"
	needsSourcePort  = "the client's port; give --source IP:PORT"
	needsDestination = "the address that the client connects to; give --destination"
)

// criteria are in the order in which Envoy applies them.
func (c connection) criteria() []criterion {
	type match = *listenerv3.FilterChainMatch
	return []criterion{
		{"destination_port", fmt.Sprint("port ", c.destination.Port()), "", func(m match) int {
			return fitIf(m.GetDestinationPort().GetValue() == uint32(c.destination.Port()))
		}},
		{"prefix_ranges", ipText(c.destination.Addr()), needsDestination, func(m match) int { return longestPrefix(m.GetPrefixRanges(), c.destination.Addr()) }},
		{"server_names", c.describeServerName(), "", func(m match) int { return bestServerName(m.GetServerNames(), c.serverName) }},
		{"transport_protocol", c.transport, "", func(m match) int { return fitIf(m.GetTransportProtocol() == c.transport) }},
		{"application_protocols", cmp.Or(strings.Join(c.protocols, ", "), "a connection with no known protocol"), "", func(m match) int {
			for i, protocol := range c.protocols { // the client's order decides
				if slices.Contains(m.GetApplicationProtocols(), protocol) {
					return len(c.protocols) - i
				}
			}
			return noFit
		}},
		{"direct_source_prefix_ranges", ipText(c.peer), "the address of the connection's own peer; give --source, unless the PROXY protocol is in use",
			func(m match) int { return longestPrefix(m.GetDirectSourcePrefixRanges(), c.peer) }},
		{"source_type", ipText(c.source.Addr()), needsSource, func(m match) int {
			return fitIf(c.isLocal() == (m.GetSourceType() == listenerv3.FilterChainMatch_SAME_IP_OR_LOOPBACK))
		}},
		{"source_prefix_ranges", ipText(c.source.Addr()), needsSource, func(m match) int { return longestPrefix(m.GetSourcePrefixRanges(), c.source.Addr()) }},
		{"source_ports", portText(c.source.Port()), needsSourcePort, func(m match) int {
			return fitIf(slices.Contains(m.GetSourcePorts(), uint32(c.source.Port())))
		}},
	}
}

// isLoopback is narrower than [netip.Addr.IsLoopback]: to Envoy, 127.0.0.2 is an address like any other.
func isLoopback(ip netip.Addr) bool {
	return ip == netip.AddrFrom4([4]byte{127, 0, 0, 1}) || ip == netip.IPv6Loopback()
}

func (c connection) isLocal() bool {
	return isLoopback(c.source.Addr()) || c.source.Addr() == c.destination.Addr()
}

func (c connection) describeServerName() string {
	if c.serverName == "" {
		return "a connection with no server name, which takes TLS and the tls_inspector filter"
	}
	return fmt.Sprintf("%q", c.serverName)
}

func fitIf(fits bool) int {
	if fits {
		return 1
	}
	return noFit
}

// ipText and portText are empty for what is not known.
func ipText(ip netip.Addr) string {
	text, _ := ip.MarshalText()
	return string(text)
}

func portText(port uint16) string { return strings.TrimLeft(fmt.Sprint(port), "0") }

// A cidr is the CidrRange of Envoy's API, or that of the xds one.
type cidr interface {
	GetAddressPrefix() string
	GetPrefixLen() *wrapperspb.UInt32Value
}

// longestPrefix returns the length of the longest range that holds ip, or noFit.
func longestPrefix[R cidr](ranges []R, ip netip.Addr) int {
	longest := noFit
	for _, r := range ranges {
		start, _ := netip.ParseAddr(r.GetAddressPrefix()) // an invalid range holds nothing
		if bits := int(r.GetPrefixLen().GetValue()); netip.PrefixFrom(start, bits).Contains(ip) {
			longest = max(longest, bits)
		}
	}
	return longest
}

// bestServerName ranks an exact name above the wildcards, and a longer wildcard above a shorter.
func bestServerName(patterns []string, name string) int {
	best := noFit
	for _, pattern := range patterns {
		pattern = strings.ToLower(pattern)
		if suffix, wild := strings.CutPrefix(pattern, "*"); wild && len(name) > len(suffix) && strings.HasSuffix(name, suffix) {
			best = max(best, len(suffix))
		} else if pattern == name {
			best = len(name)
		}
	}
	return best
}
