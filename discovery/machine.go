package discovery

import (
	"net/netip"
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
	promised  [numTypes]*set // see promiseChildren
	lingering []lingering
	failover  *failover // nil unless it is still unknown which clusters the proxy has
	late      *lateFetches
	recall    func() []Snapshot // Config.Recall for this proxy; may be nil
	cause     *cause            // why the view changed, until a response reports it
	changedAt time.Time         // when the oldest change that is not ACKed yet was made
	stuck     bool
	resting   bool // see rest.go
	restingOn digest

	// What the call in progress works with, and what it has produced.
	now       time.Time
	wakeAt    time.Time
	responses []response
	events    []Event
}

// commons is the state and the settings that all machines of a server share.
type commons struct {
	*cache
	archive *archive

	ackTimeout, grace, retention time.Duration
}

// client is what a machine knows of its proxy.
type client struct {
	framing    framing
	aggregated bool // it uses ADS, the only way to order one type after another
	envoy      bool
	grpc       bool // it asks for a cluster only once a route names it
	ttls       bool
	identity   string
	language   language   // of a gRPC client
	ip         netip.Addr // that the stream comes from, if any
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
		language:   languageOf(agent),
	}
}

// receive takes in a request for type t, and reports whether it was the ACK or NACK of a
// response. It sends nothing: any reply comes from the next plan.
func (m *machine) receive(now time.Time, t Type, req *request) (answered bool) {
	m.now, m.resting = now, m.resting && t == Endpoint && !req.nacked
	m.prolongLingering()
	w := m.watches[t]
	first := w == nil
	if first {
		w = &watch{Subscription: Subscription{typ: t}}
		m.watches[t] = w
		if req.version != "" || req.initial != nil {
			w.claim = &claim{req.version, req.initial}
		}
		// A proxy that names versions is reconnecting. So is an Envoy that asks for
		// endpoints before clusters: it does that only while a cluster is warming.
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

// answer applies an ACK or NACK to the response that req names, and to all unanswered
// ones before it. While a cluster warms, a SotW Envoy pauses its replies, and afterwards
// answers only the last response.
func (m *machine) answer(w *watch, req *request) bool {
	n := parseNonce(req.nonce)
	i := slices.IndexFunc(w.flights, func(f flight) bool { return f.nonce == n })
	if i < 0 {
		return false
	}
	if answered := w.flights[:i+1]; req.nacked {
		nacked := answered[0]
		for _, later := range answered[1:] {
			nacked = nacked.then(m.cache, later)
		}
		m.takeNACK(w, nacked, i > 0, req.message)
	} else {
		m.takeACK(w, answered)
	}
	w.flights = slices.Delete(w.flights, 0, i+1)
	return true
}

// takeACK records that the proxy has what the answered responses carried.
func (m *machine) takeACK(w *watch, answered []flight) {
	for _, f := range answered {
		m.setAcked(w, m.overlay(m.without(w.acked, f.gone), f.put))
		w.ackedVersion, w.ackedNonce = f.version, f.nonce
		// If the proxy dropped a name and subscribed again while f was on its way, it may
		// have taken the resource from f after all. Assume so, and send it again to be
		// sure.
		if back := w.pick(m.cache, f.disowned); back != nil && !w.typ.Live() {
			m.setAcked(w, m.overlay(w.acked, back))
			back = m.without(back, w.sent)
			w.sent, w.owed = m.overlay(w.sent, back), m.overlay(w.owed, back)
		}
	}
	last := answered[len(answered)-1]
	m.events = append(m.events, Event{Kind: Acked, Type: w.typ, Version: last.versionText, Elapsed: m.now.Sub(last.at)})
}

// setAcked changes what the proxy is known to have, and starts the grace period of
// whatever that no longer names.
func (m *machine) setAcked(w *watch, acked *set) {
	if acked.equal(w.sent) {
		acked = w.sent // share the memory
	}
	m.linger(w.typ, w.acked, acked)
	w.acked = acked
}

// replaceSubscription applies a SotW list of names. It does so even if the request has a
// stale nonce. Otherwise a name that is dropped there and added back later would look
// unchanged, and not be sent again. The reply still waits for the current nonce.
func (m *machine) replaceSubscription(w *watch, list *names) {
	w.hasNamed = w.hasNamed || list != nil
	if m.grpc && w.typ.fullState() {
		if w.unasked = m.originalsOf(w.typ, list); w.unasked != nil {
			asked := Subscription{typ: w.typ, names: list}
			m.forget(w, func(s *set) *set { return asked.pick(m.cache, s) }) // it may have asked for one before
		}
		list = list.plus(w.unasked)
	}
	next := listed(w.typ, list, w.hasNamed)
	if next == w.Subscription {
		return
	}
	gained := next.wildcard && !w.wildcard || w.typ.fullState() && !w.names.includes(next.names)
	m.subscribe(w, next)
	w.mustReply = (w.mustReply || gained) && (next.wildcard || next.names != nil)
	if m.language == java && next.names == nil && !next.wildcard {
		w.flights = nil // it drops, unanswered, a response of a type that it no longer watches
	}
}

// originalsOf returns the resources from which the server may make those that a gRPC client asks
// for. They join its subscription, so that a change to one wakes the stream and is seen to concern
// the proxy. They are not sent: see fillInForGRPC.
func (m *machine) originalsOf(t Type, asked *names) *names {
	var originals []string
	for _, name := range asked.list() {
		if t == Listener {
			originals = append(originals, m.generalListeners(name)...)
		} else if t == Cluster && m.language == cCore {
			originals = append(originals, aliasedCluster(name)...)
		}
	}
	return newNames(originals...).minus(asked)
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
		// For virtual hosts, "*" is no wildcard: Envoy sends it in its first request,
		// before it wants any host.
		next.wildcard, w.mustReply = w.typ != VirtualHost, true
		add = add.minus(newNames(wildcardName))
	}
	next.names = w.names.minus(drop).plus(add)

	// A proxy that drops a name but keeps a wildcard cannot tell whether the wildcard
	// covers that resource. So the name is answered as if it were new.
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

// subscribe sets the subscription. The proxy discards the resources whose names it
// drops, so they are forgotten here too.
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

// forget applies narrow to every record of what the proxy has. It is for resources that
// the proxy discards without being told to.
func (m *machine) forget(w *watch, narrow func(*set) *set) {
	w.sent, w.owed = narrow(w.sent), narrow(w.owed)
	m.setAcked(w, narrow(w.acked))
	for i := range w.flights {
		f := &w.flights[i]
		kept := narrow(f.put)
		f.put, f.disowned = kept, m.overlay(f.disowned, m.diff(f.put, kept).gone)
	}
}

// sendsWhole reports whether each response lists all that the proxy is to have, so that
// leaving a resource out deletes it.
func (m *machine) sendsWhole(w *watch) bool { return m.framing == sotw && w.typ.fullState() }

// waitUntil reports whether deadline is still ahead. If so, it also arranges for plan to
// run again at that time.
func (m *machine) waitUntil(deadline time.Time) bool {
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
