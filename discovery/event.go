package discovery

import (
	"fmt"
	"time"
)

// EventKind says what an [Event] reports.
type EventKind uint8

// The kinds of event, each with the fields that it sets besides Proxy.
const (
	// Connected: the proxy's first request has arrived.
	Connected EventKind = iota + 1
	// Disconnected: Err, ByServer.
	Disconnected
	// Sent: Type, Version, Resources, Bytes. The first response that follows a
	// change also has Reasons, Debounced and Queued.
	Sent
	// Acked: Type, Version, and Elapsed since it was sent.
	Acked
	// Refused: Type, Version, Refusal.
	Refused
	// Converged: the proxy has acknowledged all of a change. Elapsed is the
	// time since the view was set.
	Converged
	// Stuck: Type, and the Elapsed time of a wait that has passed AckTimeout.
	Stuck
	// Limited: Limit, Err. Proxy is nil if none is connected on the stream.
	Limited
)

var eventKindNames = [...]string{
	Connected: "connected", Disconnected: "disconnected", Sent: "sent", Acked: "acked",
	Refused: "refused", Converged: "converged", Stuck: "stuck", Limited: "limited",
}

// String returns the kind's name in lower case, such as "acked".
func (k EventKind) String() string {
	if k == 0 || int(k) >= len(eventKindNames) {
		return fmt.Sprintf("EventKind(%d)", k)
	}
	return eventKindNames[k]
}

// An Event is something that happened on a stream. What it points to is shared,
// and must not be modified.
type Event struct {
	Kind  EventKind
	Proxy *Proxy

	Type      Type
	Version   string
	Resources int
	Bytes     int

	// Reasons holds those given to View.Set or Reselect, or "request".
	Reasons []string
	// Debounced and Queued are how long the change waited at each stage.
	Debounced, Queued time.Duration
	Elapsed           time.Duration

	Refusal *Refusal

	// Limit is one of "streams", "streams_per_identity", "request_bytes",
	// "names", "types", "request_rate", "first_request" and "blocked_send".
	Limit string
	// Err is why the stream ended; nil if the proxy closed it in good order.
	Err error
	// ByServer is set if it ended for a drain, a shutdown or its age.
	ByServer bool
}

// A Refusal is a NACK.
type Refusal struct {
	// Message is the proxy's own text, cut to 4 KiB, and without the sensitive
	// values that it quoted. It comes from outside: escape it where it is shown.
	Message string
	// Resources holds those that the message names or, if it names none, all
	// that the response changed.
	Resources []*Resource
	At        time.Time
}
