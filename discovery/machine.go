package discovery

import (
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
)

// A machine is the protocol for one stream, in either framing. It does no I/O
// and reads no clock: requests go in through receive, and plan says what to
// send and when to ask again.
type machine struct {
	*commons
	client
	watches   [numTypes]*watch // nil until the type is asked for
	lastNonce nonce

	resumedAt time.Time      // set if the proxy came with config from an earlier stream
	promised  [numTypes]*set // named by something sent, and not yet sent itself
	lingering []lingering
	late      *lateFetches
	recall    func() []Snapshot // Config.Recall for this proxy, run once; may be nil
	cause     *cause            // of changes that have not led to a response yet
	changedAt time.Time         // of the oldest change of view not yet acknowledged
	stuck     bool

	// What the call in progress works with, and what it has produced.
	now       time.Time
	wakeAt    time.Time
	responses []response
	events    []Event
}

// commons is what all the machines of a server share.
type commons struct {
	*cache
	archive *archive

	ackTimeout, grace, retention time.Duration
}

// client is what a machine knows of its proxy.
type client struct {
	framing    framing
	aggregated bool // only one stream for all types can order them
	envoy      bool
	grpc       bool // it asks for a cluster only once a route names it
	ttls       bool
	identity   string
}

func newClient(node *corev3.Node, identity string, f framing, aggregated bool) client {
	agent := node.GetUserAgentName()
	return client{
		framing:    f,
		aggregated: aggregated,
		envoy:      agent == "envoy",
		grpc:       strings.HasPrefix(agent, "gRPC"),
		ttls:       agent == "envoy" || slices.Contains(node.GetClientFeatures(), "xds.config.supports-resource-ttl"),
		identity:   identity,
	}
}

// receive takes in a request for type t, and reports whether it answered a
// response. Any reply comes from the next plan.
func (m *machine) receive(now time.Time, t Type, req *request) (answered bool) {
	m.now = now
	w := m.watches[t]
	first := w == nil
	if first {
		w = &watch{Subscription: Subscription{typ: t}}
		m.watches[t] = w
		if req.version != "" || req.held != nil {
			w.claim = &claim{req.version, req.held}
		}
		// Even without versions, endpoints before clusters give away an Envoy that is warming one.
		if w.claim != nil || m.envoy && t == Endpoint && m.watches[Cluster] == nil {
			m.resumedAt = now
		}
	} else {
		answered = m.answer(w, req)
	}
	if m.framing == delta {
		m.amendSubscription(w, req, first)
	} else {
		m.replaceSubscription(w, req.names)
	}
	return answered
}

// answer settles the flight that req refers to, and any before it: a
// state-of-the-world Envoy that held its replies answers only the last.
func (m *machine) answer(w *watch, req *request) bool {
	n := parseNonce(req.nonce)
	i := slices.IndexFunc(w.flights, func(f flight) bool { return f.nonce == n })
	if i < 0 {
		return false
	}
	if answered := w.flights[:i+1]; req.refused {
		refused := answered[0]
		for _, later := range answered[1:] {
			refused = refused.then(m.cache, later)
		}
		m.refuse(w, refused, i > 0, req.message)
	} else {
		m.accept(w, answered)
	}
	w.flights = slices.Delete(w.flights, 0, i+1)
	return true
}

func (m *machine) accept(w *watch, answered []flight) {
	m.prolongLingering()
	for _, f := range answered {
		m.setAcked(w, m.overlay(m.without(w.acked, f.gone), f.put))
		w.ackedVersion, w.ackedNonce = f.version, f.nonce
		// A name that was dropped and added back while f was on its way may have got it after all.
		if back := w.pick(m.cache, f.disowned); back != nil && !w.typ.Live() {
			m.setAcked(w, m.overlay(w.acked, back))
			back = m.without(back, w.sent)
			w.sent, w.owed = m.overlay(w.sent, back), m.overlay(w.owed, back)
		}
	}
	last := answered[len(answered)-1]
	m.events = append(m.events, Event{Kind: Acked, Type: w.typ, Version: last.version.String(), Elapsed: m.now.Sub(last.at)})
}

func (m *machine) setAcked(w *watch, acked *set) {
	if acked.equal(w.sent) {
		acked = w.sent // one copy is enough
	}
	m.linger(w.typ, w.acked, acked)
	w.acked = acked
}

// replaceSubscription applies a state-of-the-world list of names. The list
// counts even under a stale nonce, or a name dropped there and added back
// later would not be sent again. The reply still waits for the current nonce.
func (m *machine) replaceSubscription(w *watch, list *names) {
	w.hasNamed = w.hasNamed || list != nil
	next := listed(w.typ, list, w.hasNamed)
	if next == w.Subscription {
		return
	}
	gained := next.wildcard && !w.wildcard || w.typ.fullState() && !w.names.includes(next.names)
	m.subscribe(w, next)
	w.mustReply = (w.mustReply || gained) && (next.wildcard || next.names != nil)
}

// amendSubscription applies a Delta request, whatever its nonce.
func (m *machine) amendSubscription(w *watch, req *request, first bool) {
	add, drop := req.names, req.unsubscribe
	if add == nil && drop == nil && !first {
		return
	}
	next := w.Subscription
	if drop.has(wildcardName) {
		next.wildcard = false
	}
	if add.has(wildcardName) || first && add == nil && w.typ.fullState() {
		// Envoy's star for virtual hosts only spells out its first, empty request.
		next.wildcard, w.mustReply = w.typ != VirtualHost, true
		add = add.minus(newNames(wildcardName))
	}
	next.names = w.names.minus(drop).plus(add)

	// Under a wildcard, the proxy cannot tell whether to keep what it no
	// longer names, so that is answered like a new name.
	asked := add
	if next.wildcard {
		asked = asked.plus(w.names.minus(next.names))
	}
	m.subscribe(w, next)
	w.asked = w.asked.minus(drop).plus(asked)
	if again := (Subscription{typ: w.typ, names: asked}); w.typ == VirtualHost {
		w.owed = w.owed.with(again.named(w.sent)...)
	} else {
		w.owed = m.overlay(w.owed, again.pick(m.cache, w.sent))
	}
	w.urgent = w.urgent || asked != nil
	w.mustReply = w.mustReply || first && w.claim != nil
}

// subscribe forgets what the proxy drops with the names that it lets go of.
func (m *machine) subscribe(w *watch, next Subscription) {
	shrinks := w.wildcard && !next.wildcard || !next.names.includes(w.names)
	hadTTLs := m.expires(w)
	w.Subscription = next
	if shrinks {
		m.forget(w, func(s *set) *set { return next.pick(m.cache, s) })
	}
	if m.expires(w) != hadTTLs && w.sent != nil && w.sent.lifetime > 0 {
		m.owe(w, w.sent) // to start or stop the proxy's timers
	}
}

// forget narrows all that is known of what the proxy holds, without a response.
func (m *machine) forget(w *watch, narrow func(*set) *set) {
	w.sent, w.owed = narrow(w.sent), narrow(w.owed)
	m.setAcked(w, narrow(w.acked))
	for i := range w.flights {
		f := &w.flights[i]
		kept := narrow(f.put)
		f.put, f.disowned = kept, m.overlay(f.disowned, m.diff(f.put, kept).gone)
	}
}

// sendsWhole reports whether each response holds all that the proxy is to have.
func (m *machine) sendsWhole(w *watch) bool { return m.framing == stateOfTheWorld && w.typ.fullState() }

// before reports whether deadline is still ahead, and if so asks to plan again then.
func (m *machine) before(deadline time.Time) bool {
	if !m.now.Before(deadline) {
		return false
	}
	m.wakeAt = earliest(m.wakeAt, deadline)
	return true
}

func (m *machine) subscription(t Type) Subscription {
	if w := m.watches[t]; w != nil {
		return w.Subscription
	}
	return Subscription{typ: t}
}
