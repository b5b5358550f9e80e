package compile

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

// listenerFacts is what the checks need of a listener. It is zero for other resources.
type listenerFacts struct {
	addresses []string // that Envoy binds
	dialled   bool     // it is for gRPC clients
}

func factsOf(r *discovery.Resource) listenerFacts {
	if r.Key().Type != discovery.Listener {
		return listenerFacts{}
	}
	m, _ := r.Message() // it was encoded from this very type
	listener, _ := m.(*listenerv3.Listener)
	if r.Proxyless() {
		return listenerFacts{dialled: listener.GetApiListener() != nil}
	}
	addresses := []string{addressOf(listener.GetAddress())}
	for _, more := range listener.GetAdditionalAddresses() {
		addresses = append(addresses, addressOf(more.GetAddress()))
	}
	slices.Sort(addresses)
	return listenerFacts{addresses: slices.DeleteFunc(slices.Compact(addresses), func(a string) bool { return a == "" })}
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

func (t *trial) checkAddresses() {
	claims := func(e *entry, address string) bool {
		r, ok := t.rewrites[e]
		return ok && (r.old == nil || !slices.Contains(r.old.addresses, address))
	}
	for r := range t.edits() {
		for _, address := range r.new.addresses {
			if claims(r.new, address) {
				t.checkAddress(r.new, address, r.new.doc, func(other *entry) bool { return !claims(other, address) || follows(r.new, other) })
			}
		}
	}
	// A listener that goes may have been overriding one with another address.
	for gone := range t.removals() {
		for _, e := range t.gate.index.providers[gone.key] {
			for _, address := range e.addresses {
				if !claims(e, address) && !slices.Contains(gone.addresses, address) {
					t.checkAddress(e, address, gone.doc, func(*entry) bool { return true })
				}
			}
		}
	}
}

// checkAddress blames culprit if some proxy would get both e and a rival on the same address.
func (t *trial) checkAddress(e *entry, address, culprit string, isRival func(*entry) bool) {
	x := t.gate.index
	var withE []audience
	for _, other := range x.listeners[address] {
		if other.key == e.key {
			continue
		}
		var audiences []audience
		switch {
		case e.selector.implies(other.selector):
			audiences = []audience{audienceOf(e.selector)}
		case other.selector.implies(e.selector):
			audiences = []audience{audienceOf(other.selector)}
		default: // only a connected proxy shows that the two selectors can meet
			if withE == nil {
				withE = slices.DeleteFunc(append([]audience{}, t.clients()...), func(a audience) bool { return !a.sees(e.selector) })
			}
			audiences = withE
		}
		for _, a := range audiences {
			if a.sees(other.selector) && isRival(other) && x.winner(e.key, a.sees) == e && x.winner(other.key, a.sees) == other {
				problem := addressConflict(e.Resource, other.Resource, address)
				if a.name != (&selector{}).audience() {
					problem.Message += ", for " + a.name
				}
				t.blame(culprit, problem, "").clashes = true
				return
			}
		}
	}
}

func addressConflict(r, other *discovery.Resource, address string) config.Problem {
	problem := config.OriginOf(r).Errorf("address", "%s has the same address, %s, as %s at %s",
		describe(r.Key()), address, describe(other.Key()), config.OriginOf(other))
	problem.Suggestion = fmt.Sprintf("change one address, or name both %q so that one overrides the other", other.Key().Name)
	return problem
}

// addressConflicts checks the listeners of one view.
func addressConflicts(view discovery.Snapshot) config.Problems {
	var problems config.Problems
	taken := map[string]*discovery.Resource{}
	for r := range view.All(discovery.Listener) {
		for _, address := range factsOf(r).addresses {
			if other := taken[address]; other != nil {
				problems = append(problems, addressConflict(r, other, address))
			}
			taken[address] = r
		}
	}
	return problems
}
