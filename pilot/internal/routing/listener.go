package routing

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

type listener struct {
	*listenerv3.Listener
	at    place
	bound netip.AddrPort // the address that takes the connection, if it is one of IP
}

// connect finds the listener that takes the connection.
func (t *tracer) connect(w way) {
	var all []listener
	for r := range t.snapshot.All(discovery.Listener) {
		if !r.Proxyless() {
			all = append(all, listener{Listener: decode[*listenerv3.Listener](r), at: place{resource: r}})
		}
	}
	found := t.listenersFor(all)
	if len(found) == 1 {
		l := found[0]
		t.accept(w.then(api.Step{Ref: l.at.ref("listener", l.GetName()), Detail: l.addresses()}), l)
		return
	}
	outcome, reason := api.Closed, fmt.Sprintf("no listener takes connections to port %d", t.destination.Port())
	switch {
	case len(found) > 1:
		all, outcome, reason = found, api.Unknown, "several listeners could take the connection; give --destination or --listener"
	case len(all) == 0:
		reason = "this server gives the proxy no listener"
	case t.listener != "":
		reason = fmt.Sprintf("the proxy has no listener %q", t.listener)
	default:
		reason += "; if a load balancer or a Service changes the port, give --listener or --destination"
	}
	var misses []miss
	for _, l := range all {
		misses = append(misses, miss{at: l.at, name: l.GetName(), why: "it is on " + l.addresses()})
	}
	t.end(w.then(noMatch("listener", misses)), outcome, reason)
}

// listenersFor returns the listeners that the connection may come to.
func (t *tracer) listenersFor(all []listener) []listener {
	var named, exact, onPort, redirecting []listener
	ip := t.destination.Addr()
	for _, l := range all {
		var takes *[]listener
		for i, bound := range l.sockets() {
			switch reaches := bound.Port() == t.destination.Port() && !l.isUDP(); {
			case reaches && bound.Addr() == ip:
				takes, l.bound = &exact, bound
			case reaches && takes == nil && (!ip.IsValid() || bound.Addr().IsUnspecified() && l.hasFamilyOf(ip, bound.Addr())):
				takes, l.bound = &onPort, bound
			case i == 0:
				l.bound = bound
			}
		}
		switch {
		case l.GetName() == t.listener:
			named = append(named, l)
		case takes != nil:
			*takes = append(*takes, l)
		case l.restoresDestination():
			redirecting = append(redirecting, l)
		}
	}
	switch {
	case t.listener != "":
		return named
	case exact != nil:
		return exact
	case onPort != nil:
		return onPort
	case len(all) == 1 && t.portIsDefault:
		t.note("No listener is on port %d, so the only one is taken.", t.destination.Port())
		all[0].bound = append(all[0].sockets(), netip.AddrPort{})[0]
		return all
	}
	return redirecting
}

// sockets returns the listener's IP addresses.
func (l listener) sockets() (sockets []netip.AddrPort) {
	for _, address := range l.allAddresses() {
		if ip, err := netip.ParseAddr(address.GetSocketAddress().GetAddress()); err == nil {
			sockets = append(sockets, netip.AddrPortFrom(ip, uint16(address.GetSocketAddress().GetPortValue())))
		}
	}
	return sockets
}

func (l listener) allAddresses() []*corev3.Address {
	addresses := []*corev3.Address{l.GetAddress()}
	for _, more := range l.GetAdditionalAddresses() {
		addresses = append(addresses, more.GetAddress())
	}
	return addresses
}

func (l listener) addresses() string {
	var texts []string
	for _, address := range l.allAddresses() {
		texts = append(texts, config.DescribeAddress(address))
	}
	if l.isUDP() {
		return strings.Join(texts, ", ") + " (UDP)"
	}
	return strings.Join(texts, ", ")
}

func (l listener) isUDP() bool {
	return l.GetAddress().GetSocketAddress().GetProtocol() == corev3.SocketAddress_UDP
}

func (l listener) hasFamilyOf(ip, wildcard netip.Addr) bool {
	return ip.Is4() == wildcard.Is4() || ip.Is4() && l.GetAddress().GetSocketAddress().GetIpv4Compat()
}

// restoresDestination reports whether the listener is for connections that the kernel
// has redirected to it, and goes by the address that the client dialled.
func (l listener) restoresDestination() bool {
	return l.GetUseOriginalDst().GetValue() || slices.ContainsFunc(l.GetListenerFilters(), func(f *listenerv3.ListenerFilter) bool {
		return builtInName(f.GetTypedConfig()) == "original_dst"
	})
}

// A connection is what a listener knows when it picks a filter chain.
type connection struct {
	source, destination netip.AddrPort
	peer                netip.Addr // the source, unless the PROXY protocol names another
	serverName          string
	transport           string
	protocols           []string
}

// accept runs the listener filters, and goes on to the filter chain that they lead to.
func (t *tracer) accept(w way, l listener) {
	c := connection{source: t.source, peer: t.source.Addr(), destination: t.destination, transport: "raw_buffer"}
	if !l.restoresDestination() && l.bound.IsValid() {
		ip := l.bound.Addr()
		if ip.IsUnspecified() || len(l.sockets()) > 1 {
			ip = t.destination.Addr()
		}
		c.destination = netip.AddrPortFrom(ip, l.bound.Port())
	}
	if l.isUDP() {
		if l.GetUdpListenerConfig().GetQuicOptions() == nil {
			t.end(w, api.Unknown, "the listener is for UDP datagrams, which its filters route by rules of their own")
			return
		}
		c.serverName, c.transport, c.protocols = t.serverName, "quic", []string{"h3"}
	}
	for i, f := range l.GetListenerFilters() {
		if f.GetFilterDisabled() != nil && holds(f.GetFilterDisabled(), c.destination.Port()) {
			continue
		}
		switch typed := t.configOf(f); builtInName(typed) {
		case "tls_inspector":
			if t.tls {
				c.serverName, c.transport = t.serverName, "tls"
			}
			if t.tls && t.headers != nil {
				c.protocols = []string{"h2", "http/1.1"} // as browsers and curl offer
			}
		case "http_inspector":
			if !t.tls && t.headers != nil {
				c.protocols = []string{"http/1.1"}
			}
			if !t.tls && t.isGRPC() {
				c.protocols = []string{"h2c"}
			}
		case "proxy_protocol":
			c.peer = netip.Addr{}
		case "original_dst":
		default:
			w = t.pass(w, l.at.field("listener_filters[%d]", i), cmp.Or(f.GetName(), "unnamed"), typed)
		}
	}
	t.pickChain(w, l, c)
}

// holds evaluates the condition under which a listener filter is off.
func holds(p *listenerv3.ListenerFilterChainMatchPredicate, port uint16) bool {
	is := func(want bool) func(*listenerv3.ListenerFilterChainMatchPredicate) bool {
		return func(rule *listenerv3.ListenerFilterChainMatchPredicate) bool { return holds(rule, port) == want }
	}
	switch ports := p.GetDestinationPortRange(); {
	case ports != nil:
		return ports.GetStart() <= int32(port) && int32(port) < ports.GetEnd()
	case p.GetOrMatch() != nil:
		return slices.ContainsFunc(p.GetOrMatch().GetRules(), is(true))
	case p.GetAndMatch() != nil:
		return !slices.ContainsFunc(p.GetAndMatch().GetRules(), is(false))
	case p.GetNotMatch() != nil:
		return !holds(p.GetNotMatch(), port)
	}
	return p.GetAnyMatch()
}
