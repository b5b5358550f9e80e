package discovery

import (
	"cmp"
	"time"
)

// warmingLimit bounds a hold on something that a proxy has no version of. It is
// half of the 15 s after which Envoy goes live without the resource.
const warmingLimit = 7500 * time.Millisecond

// A hold is what order keeps from a proxy for now.
type hold struct {
	blocked   *set // the versions that cannot be sent yet
	instead   *set // what to send in their place, if not what was sent before
	waitingOn []Key
	refused   bool // something waited on was refused, so time will not help
}

// holdBack is the "make" of make-before-break: it returns want with each
// resource whose clusters the proxy cannot use yet left as it was.
func (m *machine) holdBack(w *watch, view Snapshot, want *set, staged [numTypes]hold) *set {
	h := staged[w.typ]
	if m.aggregated && !m.grpc && !w.typ.Live() {
		patient := w.heldSince.IsZero() || m.before(w.heldSince.Add(m.ackTimeout))
		h = readiness{machine: m, view: view, patient: patient}.blocked(w, m.diff(w.sent, want).put)
	}
	w.waitingOn = h.waitingOn
	if h.blocked == nil {
		w.heldSince = time.Time{}
		return m.keepBindings(w, want, nil)
	}
	w.heldSince = cmp.Or(w.heldSince, m.now)
	m.before(w.heldSince.Add(m.ackTimeout))

	ready := m.overlay(m.replace(want, h.blocked, m.standing(w)), h.instead)
	if w.typ.fullState() {
		return m.keepBindings(w, ready, h.blocked)
	}

	return m.overlay(ready, m.forWarming(w, view, m.without(h.blocked, w.sent)))
}

// forWarming returns what can be sent of blocked resources that the proxy has
// asked for and has no version of. A listener is warming on those, and would
// soon go live without them.
func (m *machine) forWarming(w *watch, view Snapshot, warming *set) *set {
	check := readiness{machine: m, view: view, anyVersion: true}
	h := check.blocked(w, warming)
	// The version that the listener was released with will do.
	earlier := m.matching(m.promised[w.typ], h.blocked)
	earlier = m.without(earlier, check.blocked(w, earlier).blocked)
	if left := m.without(h.blocked, earlier); left != nil && (h.refused || m.before(w.heldSince.Add(warmingLimit))) {
		warming = m.without(warming, left)
	}
	return m.overlay(warming, earlier)
}
