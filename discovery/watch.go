package discovery

import (
	"slices"
	"time"
)

// maxFlights bounds what is remembered of a proxy that answers nothing.
const maxFlights = 8

// A watch is a stream's state for one type. Every set in it is shared with the
// other streams that are in the same state.
type watch struct {
	Subscription
	hasNamed bool      // an empty list of names no longer means everything
	claim    *claim    // what a reconnecting proxy says it holds, until resolved
	selected selection // what the view has for this subscription
	sent     *set      // what the proxy holds once it accepts every flight
	acked    *set      // what it is known to hold
	flights  []flight  // unanswered responses, oldest first

	// A refusal is about the view, and ends when that changes. The other two are
	// about the proxy, and last until it has accepted all that it was sent.
	refusal       *refusal // nil unless something is being kept from the proxy
	doubted       *set     // sent, and then refused
	partlyApplied bool     // some of sent may be in use without being acknowledged

	owed      *set   // to send again, changed or not
	asked     *names // Delta: to list as removed if they do not exist
	mustReply bool   // even with nothing to say
	urgent    bool   // the proxy waits for the next response, so it is not paced

	// Listeners only: the state of a handover of addresses.
	evicted  *set      // removed to make way, and put back if that comes to nothing
	closing  bool      // the last step closes sockets that the next one needs
	closedAt time.Time // when they will have closed; zero until that step is answered

	behindSince time.Time // when the oldest change not yet sent was made
	heldSince   time.Time // when order began to hold something back
	waitingOn   []Key
	nextBeat    time.Time

	sentVersion, ackedVersion digest
	sentNonce, ackedNonce     nonce
}

// A flight is a response that has not been answered.
type flight struct {
	difference
	disowned *set // what it carries that the proxy has since unsubscribed from
	nonce    nonce
	version  digest
	at       time.Time
	since    time.Time // when the oldest change in it was made; zero for housekeeping

	heartbeat bool // its resources have no bodies
}

// then merges a later flight into f.
func (f flight) then(c *cache, later flight) flight {
	later.put = c.overlay(c.without(f.put, later.gone), later.put)
	later.gone = c.overlay(f.gone, later.gone)
	later.disowned = c.overlay(f.disowned, later.disowned)
	later.heartbeat = f.heartbeat && later.heartbeat
	later.at, later.since = f.at, earliest(f.since, later.since)
	return later
}

func (w *watch) launch(c *cache, f flight) {
	if len(w.flights) == maxFlights {
		w.flights[1] = w.flights[0].then(c, w.flights[1])
		w.flights = slices.Delete(w.flights, 0, 1)
	}
	w.flights = append(w.flights, f)
	w.sentVersion, w.sentNonce = f.version, f.nonce
}

// has reports whether the proxy holds a known version of name and has not been
// told to drop it.
func (w *watch) has(name string) bool {
	return w.acked.get(name).known() &&
		!slices.ContainsFunc(w.flights, func(f flight) bool { return f.gone.get(name) != nil })
}

// inView returns the resource of the view that r was sent for: r itself, unless
// it is a stand-in.
func (w *watch) inView(r *Resource) *Resource {
	if r.original == nil || r.Equal(w.selected.get(r.key.Name)) {
		return r
	}
	return r.original
}

// pendingSince returns when the oldest change that the proxy has not accepted
// was made, or zero.
func (w *watch) pendingSince() time.Time {
	since := w.behindSince
	for _, f := range w.flights {
		since = earliest(since, f.since)
	}
	return since
}

// waitingSince returns when the longest wait on the proxy began, or zero.
func (w *watch) waitingSince() time.Time {
	if len(w.flights) == 0 {
		return w.heldSince
	}
	return earliest(w.heldSince, w.flights[0].at)
}

// earliest returns the earlier of two times, where zero is never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
