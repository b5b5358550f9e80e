package discovery

import (
	"cmp"
	"net"
	"net/netip"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"
)

// A gRPC server asks for a listener whose name ends in the address that it has bound, and
// serves only if that listener has the same address. If the view has no such listener, the
// server gets a copy of a more general one, with its own name and address filled in.

const (
	addressParameter = "resource.listening_address="
	// endpointListener, followed by IP:port, names the listener for the server that clients
	// reach at that address, whatever it has bound.
	endpointListener = "grpc/server/"
)

// isGRPCServerListener knows the names that gRPC's usual bootstrap templates give.
func isGRPCServerListener(name string) bool {
	return strings.Contains(name, addressParameter) ||
		strings.HasPrefix(name, "grpc/server") ||
		strings.Contains(name, ".Listener/grpc/server/") ||
		strings.HasPrefix(name, "xds.istio.io/grpc/lds/inbound/")
}

// isEndpointListener reports whether r comes and goes with an endpoint.
func isEndpointListener(r *Resource) bool {
	return r.key.Type == Listener && strings.HasPrefix(r.key.Name, endpointListener)
}

// generalListeners returns the listeners that can stand for the one that a gRPC server
// asks for, the best first. It returns nil for any other name.
func (c client) generalListeners(name string) []string {
	template, text, isServer := strings.Cut(name, addressParameter)
	if !isServer {
		return nil
	}
	bound, err := netip.ParseAddrPort(text)
	if err != nil {
		return nil
	}
	ip := bound.Addr()
	if ip.IsUnspecified() && c.ip.IsValid() {
		ip = c.ip
	}
	anyAddress := template + addressParameter + "*"
	return []string{
		anyAddress + ":" + strconv.Itoa(int(bound.Port())),
		anyAddress,
		endpointListener + netip.AddrPortFrom(ip.Unmap(), bound.Port()).String(),
	}
}

// withServerListeners returns view with the listeners that a gRPC server asks for, and
// without the general ones that they are copied from.
func (m *machine) withServerListeners(view Snapshot) Snapshot {
	w := m.watches[Listener]
	if w == nil || w.unasked == nil {
		return view
	}
	listeners := view.sets[Listener]
	var edits []edit
	for _, name := range w.names.list() {
		if w.unasked.has(name) {
			edits = append(edits, edit{placeholder(Key{Listener, name}), true})
		} else if r := m.serverListener(name, listeners); r != nil {
			edits = append(edits, edit{Resource: r})
		}
	}
	view.sets[Listener] = listeners.edited(edits)
	return view
}

// serverListener returns the listener for a server that asks for name, or nil.
func (m *machine) serverListener(name string, listeners *set) *Resource {
	general := m.generalListeners(name)
	source := listeners.get(name)
	for _, candidate := range general {
		source = cmp.Or(source, listeners.get(candidate))
	}
	if source == nil || general == nil || source.key.Name == name && m.language != nodeJS {
		return source
	}
	return cached(m.cache, opServerListener.on(source.digest, digestOf([]byte(name)), digestOfNumber(m.language)), func() (*Resource, int) {
		r := source.standIn(func(copied proto.Message) {
			l := copied.(*listenerv3.Listener)
			if l.GetName() != name {
				bindTo(l, name)
			}
			if m.language == nodeJS {
				markTLSChains(l)
			}
		})
		return r, len(r.wire.delta)
	})
}

// markTLSChains makes a chain with TLS differ from one without in its filter too. If TLS is all
// that changes, gRPC for Node crashes when it is added, and goes on with it when it is removed.
func markTLSChains(l *listenerv3.Listener) {
	for _, chain := range append(l.GetFilterChains(), l.GetDefaultFilterChain()) {
		for _, filter := range chain.GetFilters() {
			var manager hcmv3.HttpConnectionManager
			if chain.GetTransportSocket() != nil && filter.GetTypedConfig().UnmarshalTo(&manager) == nil {
				manager.StatPrefix += aliasMark + "tls"
				_ = filter.GetTypedConfig().MarshalFrom(&manager) // it has just been decoded
			}
		}
	}
}

// bindTo keeps the server's own spelling of its address, which gRPC compares as text.
func bindTo(l *listenerv3.Listener, name string) {
	_, address, _ := strings.Cut(name, addressParameter)
	host, _, _ := net.SplitHostPort(address) // generalListeners has parsed it
	l.Name = name
	l.Address = &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address:       host,
		PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(netip.MustParseAddrPort(address).Port())},
	}}}
}
