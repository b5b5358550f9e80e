package revision

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// Addresses returns the addresses that Envoy binds for r, sorted. Only a listener has any.
func Addresses(r *discovery.Resource) []string {
	if r.Key().Type != discovery.Listener || r.Proxyless() {
		return nil
	}
	m, _ := r.Message() // it was encoded from this very type
	listener, _ := m.(*listenerv3.Listener)
	addresses := []string{addressOf(listener.GetAddress())}
	for _, more := range listener.GetAdditionalAddresses() {
		addresses = append(addresses, addressOf(more.GetAddress()))
	}
	slices.Sort(addresses)
	return slices.DeleteFunc(slices.Compact(addresses), func(a string) bool { return a == "" })
}

// addressOf returns a form that is equal where Envoy sees a duplicate, or "" where it never does.
// Envoy lets 0.0.0.0 and a single address share a port.
func addressOf(address *corev3.Address) string {
	socket := address.GetSocketAddress()
	if socket.GetPortValue() == 0 {
		return address.GetPipe().GetPath()
	}
	host := socket.GetAddress()
	if ip, err := netip.ParseAddr(host); err == nil {
		host = ip.String()
	}
	text := net.JoinHostPort(host, strconv.Itoa(int(socket.GetPortValue())))
	if socket.GetProtocol() == corev3.SocketAddress_UDP {
		text += " (UDP)"
	}
	if namespace := socket.GetNetworkNamespaceFilepath(); namespace != "" {
		text += " in " + namespace
	}
	return text
}

// AddressConflict returns the error for listener r, which has an address of another.
func AddressConflict(r, other *discovery.Resource, address string) config.Problem {
	problem := config.OriginOf(r).Errorf("address", "listener %q has the same address, %s, as listener %q at %s",
		r.Key().Name, address, other.Key().Name, config.OriginOf(other))
	problem.Suggestion = fmt.Sprintf("change one address, or name both %q so that one overrides the other", other.Key().Name)
	return problem
}

// addressConflicts checks the listeners of one view.
func addressConflicts(view discovery.Snapshot) config.Problems {
	var problems config.Problems
	taken := map[string]*discovery.Resource{}
	for r := range view.All(discovery.Listener) {
		for _, address := range Addresses(r) {
			if other := taken[address]; other != nil {
				problems = append(problems, AddressConflict(r, other, address))
			}
			taken[address] = r
		}
	}
	return problems
}
