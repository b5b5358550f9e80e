package discovery

import "time"

// plan moves the proxy as far toward view as it can safely go now. It adds to
// m.responses and m.events, and sets m.wakeAt to when it should run again if nothing
// else happens. why says how view changed since the last call, if it did.
//
// It follows no script of steps. Each call derives what to send from the view and from
// what the proxy has, so edits may overlap in any way.
func (m *machine) plan(now time.Time, view Snapshot, why *cause) {
	m.now, m.wakeAt = now, time.Time{}
	m.cause = m.cause.then(why)
	m.prolongLingering()
	if m.restsOn(view) {
		m.planEndpoints(view, why)
		return
	}
	m.resting = false
	written := view
	view = m.fillIn(view)
	for _, w := range m.watches {
		if w != nil {
			w.forgetNACKedOnceSettled()
			m.follow(w, view, why)
		}
	}
	if m.awaitsIntroduction() {
		return
	}
	m.continueFailover(view)

	goal := view
	if view = m.withCutovers(goal); m.watches[Cluster] == nil && !view.Equal(goal) {
		m.waitUntil(m.resumedAt.Add(warmingLimit)) // see resumeCutovers
	}
	var wanted [numTypes]*set
	for t, w := range m.watches {
		if w != nil {
			w.selected = w.selected.update(m.cache, w.Subscription, view.sets[t])
			wanted[t] = m.withoutNACKed(w)
		}
	}
	m.dropUnclaimedPromises()
	m.repeatFetches()
	staged := m.stage(m.withUnaskedClusters(view, written), wanted)
	for t, w := range m.watches {
		if w == nil || w.typ == Cluster && m.failover != nil {
			continue
		}
		ready := m.handOver(w, m.deferUnready(w, view, wanted[t], staged))
		m.deliver(w, view, ready, view.sets[t].equal(goal.sets[t]))
	}
	m.report(m.watches[:])
	if view.Equal(goal) {
		m.tryToRest(written)
	}
}

// deliver offers what is ready, with what must be retained. final says that view is no step
// on the way to another.
func (m *machine) deliver(w *watch, view Snapshot, ready *set, final bool) {
	complete := final && ready.equal(w.selected.set)
	if w.typ == VirtualHost && m.framing == delta {
		ready = m.withOpeners(ready, view)
	}
	if m.offer(w, view, m.retain(w, view, ready)) && complete {
		w.catchUp()
	}
	w.dropSettledNACK()
	m.keepAlive(w)
}

// follow updates w.selected from the view, and notes when the proxy fell behind.
func (m *machine) follow(w *watch, view Snapshot, why *cause) {
	previous := w.selected.set
	w.selected = w.selected.update(m.cache, w.Subscription, view.sets[w.typ])
	if w.claim != nil {
		m.resume(w, view)
	}
	if previous.equal(w.selected.set) {
		return
	}
	if why == nil {
		w.behindSince = earliest(w.behindSince, m.now)
		return
	}
	w.behindSince = earliest(w.behindSince, why.changedAt)
	m.changedAt = earliest(m.changedAt, why.changedAt)
}

// catchUp notes that every change has been sent. From now on, the last unanswered
// response carries the time since which the proxy has been behind.
func (w *watch) catchUp() {
	if n := len(w.flights); n > 0 {
		w.flights[n-1].since = earliest(w.flights[n-1].since, w.behindSince)
	}
	w.behindSince = time.Time{}
}

// offer sends the response that takes the proxy to want, unless it has to wait. It
// reports whether nothing is left to send.
func (m *machine) offer(w *watch, view Snapshot, want *set) bool {
	if w.nack.repeats(want) && !w.urgent && !w.mustReply {
		return false
	}
	if w.sent.equal(want) && w.owed == nil && w.asked == nil && !w.mustReply {
		w.urgent = false
		return true
	}
	if m.paced(w) || m.incomplete(w, want) {
		return false
	}

	change := m.diff(w.sent, want)
	d := m.draft(w, want, change)
	sends := d.len() > 0 || d.removed != nil || w.mustReply
	if sends {
		if w.partlyApplied = w.partlyApplied && !w.sent.equal(w.acked); w.partlyApplied {
			m.linger(w.typ, w.sent, d.result)
		}
		m.remember(w, d.result, w.sent)
		m.send(w, contents{
			typ: w.typ, framing: m.framing, ttls: m.expires(w),
			version: d.result.digest(), resources: d.resources, removed: d.removed,
		}, d.difference)
	}
	w.sent, w.owed, w.asked, w.mustReply, w.urgent = d.result, d.postponed, nil, false, false
	// This comes after w is updated, because a filter config can name others of its own type.
	if sends {
		m.promiseChildren(w.typ, view, change.put)
		m.rewarm(w.typ, d.put)
		m.answerFetches(w, d.put)
	}
	return w.owed == nil
}

// paced reports whether w must wait for an ACK or NACK before it sends again. gRPC
// buffers what is sent, so without this wait a slow proxy would get every change in turn
// instead of one merged change.
func (m *machine) paced(w *watch) bool {
	n := len(w.flights)
	return n > 0 && !w.urgent && m.waitUntil(w.flights[n-1].at.Add(m.ackTimeout))
}

// incomplete reports whether a response must wait, because the proxy would take harm
// from what it leaves out.
func (m *machine) incomplete(w *watch, want *set) bool {
	if m.sendsWhole(w) && want != nil && want.unknown > 0 {
		return true // the proxy has a resource whose content is unknown, and leaving it out deletes it
	}
	// A starting Envoy takes traffic as soon as it has its first listeners, so its first
	// response waits a while for any that are deferred.
	starting := w.typ.fullState() && w.sentNonce == 0 && w.acked == nil
	return starting && w.waitingOn != nil && m.waitUntil(w.deferredSince.Add(warmingLimit))
}

// send queues a response, and records it as unanswered.
func (m *machine) send(w *watch, of contents, d difference) {
	m.lastNonce++
	r := response{m.body(of), m.lastNonce}
	m.responses = append(m.responses, r)
	w.launch(m.cache, flight{difference: d, listed: of.resources, nonce: r.nonce, version: of.version, versionText: r.versionText, at: m.now, heartbeat: of.heartbeat})

	e := Event{Kind: Sent, Type: w.typ, Version: r.versionText, Resources: of.resources.len(), Bytes: r.size}
	if why := m.cause; why != nil {
		e.Reasons, e.Debounced, e.Queued = why.reasons, why.publishedAt.Sub(why.changedAt), m.now.Sub(why.publishedAt)
		m.cause = nil
	} else if w.ackedNonce == 0 && w.nack == nil {
		e.Reasons = requestReasons
	}
	m.events = append(m.events, e)
}

var requestReasons = []string{"request"}

// report emits a Converged event when the proxy has ACKed all of a change, and a Stuck
// event when a wait has passed the ACK timeout.
func (m *machine) report(watches []*watch) {
	var pending time.Time
	stuck := false
	for _, w := range watches {
		if w == nil {
			continue
		}
		pending = earliest(pending, w.pendingSince())
		if since := w.waitingSince(); !stuck && !since.IsZero() && !m.waitUntil(since.Add(m.ackTimeout)) {
			if stuck = true; !m.stuck {
				m.events = append(m.events, Event{Kind: Stuck, Type: w.typ, Elapsed: m.now.Sub(since)})
			}
		}
	}
	m.stuck = stuck
	if pending.IsZero() {
		m.cause = nil
	}
	if !m.changedAt.IsZero() && (pending.IsZero() || pending.After(m.changedAt)) {
		m.events = append(m.events, Event{Kind: Converged, Elapsed: m.now.Sub(m.changedAt)})
		m.changedAt = pending
	}
}
