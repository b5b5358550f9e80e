package discovery

import (
	"slices"
	"time"
)

// maxFlights bounds the unanswered responses that are remembered one by one. Older ones
// are merged.
const maxFlights = 8

// A watch is a stream's state for one type. Its sets are immutable, and shared with
// other streams in the same state.
type watch struct {
	Subscription
	hasNamed bool      // an empty list of names no longer means everything
	unasked  *names    // the part of the subscription that the server has added; see originalsOf
	claim    *claim    // what a reconnecting proxy says it has, until resume has read it
	selected selection // what the view has for this subscription
	sent     *set      // what the proxy will have once it ACKs every flight
	acked    *set      // what it is known to have
	flights  []flight  // unanswered responses, oldest first

	// nack lasts until the view changes what was NACKed. The next two fields describe the
	// proxy, and last until it has ACKed all that it was sent.
	nack          *nackState // nil unless something is being kept from the proxy
	sentButNACKed *set       // the part of sent that was NACKed
	partlyApplied bool       // some of sent may be in use without being acknowledged

	owed      *set   // to send again, changed or not
	asked     *names // Delta: new names, to be listed as removed if they do not exist
	mustReply bool   // send a response even if it is empty
	urgent    bool   // the proxy waits for the next response, so it is not paced

	guessed *set // clusters only: those that a failover took the proxy to have

	// Listeners only: the state of a handover of addresses.
	evicted  *set      // removed to make way, and put back if that comes to nothing
	closing  bool      // the last step closes sockets that the next one needs
	closedAt time.Time // when they will have closed; zero until that step is answered

	behindSince   time.Time // when the oldest change not yet sent was made
	deferredSince time.Time // when something was first deferred
	waitingOn     []Key
	nextBeat      time.Time

	sentVersion, ackedVersion digest
	sentNonce, ackedNonce     nonce
}

// A flight is a response that has not been answered.
type flight struct {
	difference
	listed      *set // all that it lists, in the order that a NACK counts in
	disowned    *set // what it carries that the proxy has since unsubscribed from
	nonce       nonce
	version     digest
	versionText string
	at          time.Time
	since       time.Time // when the oldest change in it was made; zero if it carries none, as in a heartbeat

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

// launch records f as sent and unanswered.
func (w *watch) launch(c *cache, f flight) {
	if len(w.flights) == maxFlights {
		w.flights[1] = w.flights[0].then(c, w.flights[1])
		w.flights = slices.Delete(w.flights, 0, 1)
	}
	w.flights = append(w.flights, f)
	w.sentVersion, w.sentNonce = f.version, f.nonce
}

// has reports whether the proxy has a known version of name, and no unanswered response
// removes it.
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
		return w.deferredSince
	}
	return earliest(w.deferredSince, w.flights[0].at)
}

// earliest returns the earlier of two times, where zero is never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
