package discovery

import (
	"cmp"
	"slices"
	"strings"
	"time"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"
)

// Envoy NACKs a listener whose address another listener has. A listener that is
// updated keeps its old address until the new version is warm, and Envoy does not
// say when that is. But Envoy applies a response's removals first, and gives a
// removed listener's open sockets to one that the same response adds. So an
// address changes hands by removing its listener, which is added again, at its
// new address, in a later response.

// closeTime is how long Envoy gets to close the sockets of a removed listener.
// Its workers do that after the ACK.
const closeTime = 250 * time.Millisecond

// A ClosedPort is an address whose socket Envoy has to close and open anew.
// Connections that arrive at that moment may fail.
type ClosedPort struct {
	// Listener names the listener that has the address afterwards.
	Listener string
	// Address is as in "127.0.0.1:443", "[::]:443/udp", or a Unix socket's path.
	Address string
}

// ClosedPorts lists the addresses that are served in both snapshots, and that
// close for a moment on the way from one to the other. An address stays open if it
// passes whole to another listener with the same socket settings, as in a rename
// or a swap.
func ClosedPorts(from, to Snapshot) []ClosedPort {
	var closed []ClosedPort
	h := newHandover(from.sets[Listener], to.sets[Listener])
	for _, next := range h.arriving {
		previous := append(h.leaving.rivals(next), h.have.get(next.key.Name))
		for _, a := range next.binding.addresses {
			if slices.ContainsFunc(previous, func(old *Resource) bool {
				return bindingOf(old) != nil && old.binding.overlaps(a) && !old.binding.equal(next.binding)
			}) {
				closed = append(closed, ClosedPort{next.key.Name, a.String()})
			}
		}
	}
	return closed
}

// A handover is the part of a change of listeners that concerns their sockets.
type handover struct {
	have, want *set
	leaving    addressBook // the old versions of listeners that go or are bound anew
	arriving   []*Resource // the new versions of listeners that come or are bound anew, by name
}

func newHandover(have, want *set) handover {
	h := handover{have: have, want: want, leaving: addressBook{}}
	for before, after := range have.changes(want) {
		if bindingOf(before).equal(bindingOf(after)) {
			continue
		}
		h.leaving.add(before)
		if bindingOf(after) != nil {
			h.arriving = append(h.arriving, after)
		}
	}
	slices.SortFunc(h.arriving, func(a, b *Resource) int { return strings.Compare(a.key.Name, b.key.Name) })
	return h
}

// A handoverStep is one response on the way to the wanted listeners.
type handoverStep struct {
	listeners *set
	evicted   *set // removed to make way
	closes    bool // the next step must wait for sockets to close
}

// step returns as much of the change as Envoy can take in one response.
func (h handover) step() handoverStep {
	// Begin with all that arrives put off, and all that is in its way kept.
	var inTheWay []*Resource
	for _, r := range h.arriving {
		inTheWay = append(inTheWay, h.leaving.rivals(r)...)
	}
	contested := newSet(inTheWay...)
	var (
		edits   []edit
		movable []*Resource
	)
	for _, r := range h.arriving {
		old := h.have.get(r.key.Name)
		edits = append(edits, edit{cmp.Or(old, r), old == nil})
		// A listener whose old address is wanted stays there until that is taken over.
		if contested.get(r.key.Name) == nil {
			movable = append(movable, r)
		}
	}
	if movable == nil {
		movable = h.breakCycle()
	}

	var step handoverStep
	for _, r := range movable {
		evicted := h.leaving.rivals(r)
		wait := slices.ContainsFunc(evicted, func(old *Resource) bool { return old.binding.mustCloseFor(r.binding) })
		// Envoy also NACKs an update that changes enable_reuse_port.
		if old := h.have.get(r.key.Name); bindingOf(old) != nil && (old.binding.reusePort != r.binding.reusePort || old.binding.mustCloseFor(r.binding)) {
			if !wait {
				evicted = nil // their sockets are handed over when r comes
			}
			evicted, wait = append(evicted, old), true
		}
		for _, old := range evicted {
			edits = append(edits, edit{old, true})
		}
		if !wait {
			edits = append(edits, edit{Resource: r})
		}
		step.evicted, step.closes = step.evicted.with(evicted...), step.closes || wait
	}
	step.listeners = h.want.with(inTheWay...).edited(edits)
	return step
}

// breakCycle is for listeners that each wait for another's address, as in a swap.
// It returns a copy of one under a temporary name, which can take the new address
// while the original still serves the old one.
func (h handover) breakCycle() []*Resource {
	for _, r := range h.arriving {
		if slices.ContainsFunc(h.leaving.rivals(r), func(old *Resource) bool { return h.want.get(old.key.Name) != nil }) {
			return []*Resource{r.standIn(func(m proto.Message) {
				m.(*listenerv3.Listener).Name += "~" + r.Version()
			})}
		}
	}
	return nil
}

// handOver returns the next step from the listeners that the proxy has to want.
func (m *machine) handOver(w *watch, want *set) *set {
	if w.typ != Listener || m.grpc {
		return want
	}
	have := m.standing(w)
	if w.closing {
		if len(w.flights) > 0 {
			return have
		}
		if w.closedAt = cmp.Or(w.closedAt, m.now.Add(closeTime)); m.waitUntil(w.closedAt) {
			return have
		}
		w.closing, w.closedAt = false, time.Time{}
	}
	if w.acked.equal(w.selected.set) && len(w.flights) == 0 {
		w.evicted = nil
	}
	// A probe must disturb no other listener, so nothing makes way for it.
	have = m.overlay(have, m.matching(want, w.nack.probe()))
	if have == nil || have.equal(want) {
		return want
	}
	step := cached(m.cache, opHandover.on(have.sum, want.digest()), func() (handoverStep, int) {
		h := newHandover(have, want)
		return h.step(), editCost(len(h.arriving))
	})
	if !m.paced(w) { // so the step is about to be sent
		w.evicted, w.closing = m.overlay(w.evicted, step.evicted), step.closes
	}
	return step.listeners
}

// keepBindings returns want without the changes that only make sense together
// with a deferred or NACKed one: a listener stays until the one that takes over
// its address can be sent, and the other way round. So does a scope, for its key.
func (m *machine) keepBindings(w *watch, want, deferred *set) *set {
	stuck := m.overlay(deferred, w.nack.excluded())
	if stuck == nil || !w.typ.fullState() {
		return want
	}
	have := m.standing(w)
	if w.evicted != nil {
		// What was removed to make way for a listener that cannot come is put back.
		inUse := addressBook{}
		inUse.add(have.list()...)
		back := w.evicted.filter(func(r *Resource) bool { return inUse.rivals(r) == nil })
		have, want = m.overlay(back, have), m.overlay(m.matching(back, stuck), want)
	}

	frozen := addressBook{}
	for r := range stuck.all() {
		frozen.add(r, want.get(r.key.Name), have.get(r.key.Name))
	}
	var tied *set
	for grew := true; grew; {
		grew = false
		for before, after := range have.changes(want) {
			r := cmp.Or(before, after)
			if stuck.get(r.key.Name) != nil || tied.get(r.key.Name) != nil || bindingOf(before).equal(bindingOf(after)) {
				continue
			}
			if frozen.rivals(before) != nil || frozen.rivals(after) != nil {
				frozen.add(before, after)
				tied, grew = tied.with(r), true
			}
		}
	}
	return m.replace(want, tied, have)
}
