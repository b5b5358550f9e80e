package discovery

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
)

// A binding is what only one resource of a type may have at a time: a
// listener's sockets, or a scope's key. Most resources have none, which is nil.
type binding struct {
	addresses []address // sorted
	reusePort bool
	options   digest // of the other settings that are fixed when a socket is opened
}

// An address is an IP address and a port, a Unix socket or a scope's key.
type address struct {
	slot string     // all of it but the IP address, such as "TCP/443"
	ip   netip.Addr // not valid for a Unix socket or a key
}

func listenerBinding(l *listenerv3.Listener) *binding {
	b := &binding{reusePort: l.GetEnableReusePort() == nil || l.GetEnableReusePort().GetValue()}
	options := &listenerv3.Listener{
		SocketOptions: l.GetSocketOptions(), Transparent: l.GetTransparent(), Freebind: l.GetFreebind(),
		TcpFastOpenQueueLength: l.GetTcpFastOpenQueueLength(), TcpKeepalive: l.GetTcpKeepalive(),
		EnableMptcp: l.GetEnableMptcp(), BindToPort: l.GetBindToPort(),
	}
	b.add(l.GetAddress())
	for _, more := range l.GetAdditionalAddresses() {
		b.add(more.GetAddress())
		if more.GetSocketOptions() != nil || more.GetTcpKeepalive() != nil {
			options.AdditionalAddresses = append(options.AdditionalAddresses, more)
		}
	}
	if b.addresses == nil {
		return nil
	}
	slices.SortFunc(b.addresses, func(x, y address) int { return cmp.Or(strings.Compare(x.slot, y.slot), x.ip.Compare(y.ip)) })
	encoded, _ := deterministic.Marshal(options) // a failure shows when the listener is encoded
	b.options = digestOf(encoded)
	return b
}

// add leaves out port 0, for which the kernel picks a free port.
func (b *binding) add(a *corev3.Address) {
	if socket := a.GetSocketAddress(); socket.GetPortValue() != 0 {
		ip, err := netip.ParseAddr(socket.GetAddress())
		if err != nil {
			ip = netip.IPv4Unspecified() // it could be any
		}
		b.addresses = append(b.addresses, address{socket.GetProtocol().String() + "/" + strconv.Itoa(int(socket.GetPortValue())), ip})
	} else if path := a.GetPipe().GetPath(); path != "" {
		b.addresses = append(b.addresses, address{slot: path})
	}
}

func (a address) overlaps(other address) bool {
	return a.slot == other.slot && (a.ip == other.ip || a.ip.IsUnspecified() || other.ip.IsUnspecified())
}

// String returns "127.0.0.1:443", "127.0.0.1:443/udp" or a path.
func (a address) String() string {
	if !a.ip.IsValid() {
		return a.slot
	}
	protocol, port, _ := strings.Cut(a.slot, "/")
	return strings.TrimSuffix(net.JoinHostPort(a.ip.String(), port)+"/"+strings.ToLower(protocol), "/tcp")
}

// bindingOf returns the binding of r, which may be nil.
func bindingOf(r *Resource) *binding {
	if r == nil {
		return nil
	}
	return r.binding
}

func (b *binding) equal(other *binding) bool {
	if b == nil || other == nil {
		return b == other
	}
	return b.reusePort == other.reusePort && b.options == other.options && slices.Equal(b.addresses, other.addresses)
}

func (b *binding) overlaps(a address) bool { return slices.ContainsFunc(b.addresses, a.overlaps) }

// mustCloseFor reports whether the kernel lets next bind only once the sockets
// of b are closed. If the two are equal, Envoy hands the open sockets over.
func (b *binding) mustCloseFor(next *binding) bool {
	return !b.equal(next) && slices.ContainsFunc(next.addresses, func(a address) bool {
		return b.overlaps(a) && (!b.reusePort || !next.reusePort || !a.ip.IsValid())
	})
}

// An addressBook finds resources by the addresses that they are bound to.
type addressBook map[string][]*Resource

// add ignores nil, and resources without a binding.
func (book addressBook) add(resources ...*Resource) {
	for _, r := range resources {
		if b := bindingOf(r); b != nil {
			for _, a := range b.addresses {
				book[a.slot] = append(book[a.slot], r)
			}
		}
	}
}

// rivals returns the resources of other names whose addresses overlap those of r.
func (book addressBook) rivals(r *Resource) []*Resource {
	if bindingOf(r) == nil {
		return nil
	}
	var found []*Resource
	for _, a := range r.binding.addresses {
		for _, other := range book[a.slot] {
			if other.key != r.key && other.binding.overlaps(a) {
				found = append(found, other)
			}
		}
	}
	return found
}
