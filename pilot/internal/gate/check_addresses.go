package gate

import (
	"slices"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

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
	// A listener or a patch that goes may have been overriding another address.
	for gone := range t.removals() {
		for _, e := range t.gate.index.versions(gone.subject(), gone.Selector) {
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
	for _, other := range t.gate.index.listeners[address].Near(e.Selector) {
		if other.key == e.key {
			continue
		}
		if group, ok := t.gate.index.meet(e, other, t.clientsOf); ok && isRival(other) {
			t.blame(culprit, forGroup(revision.AddressConflict(e.Resource, other.Resource, address), group), "").clashes = true
			return
		}
	}
}
