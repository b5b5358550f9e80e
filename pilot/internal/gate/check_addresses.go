package gate

import (
	"slices"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// listenerFacts is what the checks need of a listener. It is zero for other resources.
type listenerFacts struct {
	addresses []string // that Envoy binds
	dialled   bool     // it is for gRPC clients
}

func factsOf(r *discovery.Resource) listenerFacts {
	if r.Key().Type != discovery.Listener || !r.Proxyless() {
		return listenerFacts{addresses: revision.Addresses(r)}
	}
	m, _ := r.Message() // it was encoded from this very type
	listener, _ := m.(*listenerv3.Listener)
	return listenerFacts{dialled: listener.GetApiListener() != nil}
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
func (t *trial) checkAddress(e *entry, address string, culprit docID, isRival func(*entry) bool) {
	x := t.gate.index
	var withE []revision.Group
	for _, other := range x.listeners[address] {
		if other.key == e.key {
			continue
		}
		var groups []revision.Group
		switch {
		case e.Selector.Implies(other.Selector):
			groups = []revision.Group{e.Selector.Group()}
		case other.Selector.Implies(e.Selector):
			groups = []revision.Group{other.Selector.Group()}
		default: // only a connected proxy shows that the two selectors can meet
			if withE == nil {
				withE = slices.DeleteFunc(append([]revision.Group{}, t.clients()...), func(a revision.Group) bool { return !a.Sees(e.Selector) })
			}
			groups = withE
		}
		for _, a := range groups {
			if a.Sees(other.Selector) && isRival(other) && x.winner(e.key, a.Sees) == e && x.winner(other.key, a.Sees) == other {
				problem := revision.AddressConflict(e.Resource, other.Resource, address)
				if a.Name != (&revision.Selector{}).Describe() {
					problem.Message += ", for " + a.Name
				}
				t.blame(culprit, problem, "").clashes = true
				return
			}
		}
	}
}
