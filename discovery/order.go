package discovery

import (
	"cmp"
	"time"
)

// warmingLimit is how long a resource may be deferred if the proxy has no version of it
// yet. It is half of the 15 s after which Envoy goes live without the resource.
const warmingLimit = 7500 * time.Millisecond

// A deferral is the part of a change that has to wait for something else.
type deferral struct {
	blocked   *set // the versions that cannot be sent yet
	instead   *set // what to send in their place, if not what was sent before
	waitingOn []Key
	nacked    bool // something in waitingOn was NACKed, so waiting will not help
}

// deferUnready is the "make" of make-before-break. It returns want, except that each
// resource whose clusters the proxy cannot use yet stays at the version that the proxy
// has. For a gRPC client, staged says what to defer.
func (m *machine) deferUnready(w *watch, view Snapshot, want *set, staged [numTypes]deferral) *set {
	h := staged[w.typ]
	if m.aggregated && !m.grpc && !w.typ.Live() {
		patient := w.deferredSince.IsZero() || m.waitUntil(w.deferredSince.Add(m.ackTimeout))
		h = readiness{machine: m, view: view, patient: patient}.blocked(w, m.diff(w.sent, want).put)
	}
	w.waitingOn = h.waitingOn
	if h.blocked == nil {
		w.deferredSince = time.Time{}
		return m.keepBindings(w, want, nil)
	}
	w.deferredSince = cmp.Or(w.deferredSince, m.now)
	m.waitUntil(w.deferredSince.Add(m.ackTimeout))

	ready := m.overlay(m.replace(want, h.blocked, m.standing(w)), h.instead)
	if w.typ.fullState() {
		return m.keepBindings(w, ready, h.blocked)
	}

	return m.overlay(ready, m.forWarming(w, view, m.without(h.blocked, w.sent)))
}

// forWarming returns what can be sent of deferred resources of which the proxy has no
// version. A listener is warming on those, and would soon go live without them.
func (m *machine) forWarming(w *watch, view Snapshot, warming *set) *set {
	check := readiness{machine: m, view: view, anyVersion: true}
	h := check.blocked(w, warming)
	// Prefer the version that the view had when the listener was sent, if its clusters
	// are ready.
	earlier := m.matching(m.promised[w.typ], h.blocked)
	earlier = m.without(earlier, check.blocked(w, earlier).blocked)
	if left := m.without(h.blocked, earlier); left != nil && (h.nacked || m.waitUntil(w.deferredSince.Add(warmingLimit))) {
		warming = m.without(warming, left)
	}
	return m.overlay(warming, earlier)
}
