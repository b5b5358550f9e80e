package discovery

import "time"

// plan moves the proxy as far toward view as it can safely go now. It adds to
// m.responses and m.events, and sets m.wakeAt to when it should run again if
// nothing else happens. why says how view changed since the last call, if it did.
//
// There is no script of steps. Each type's set is derived afresh from the view
// and from what the proxy holds, so edits may overlap in any way.
func (m *machine) plan(now time.Time, view Snapshot, why *cause) {
	m.now, m.wakeAt = now, time.Time{}
	m.cause = m.cause.then(why)
	view = m.fillIn(view)

	var wanted [numTypes]*set
	for t, w := range m.watches {
		if w != nil {
			w.dropDoubts()
			m.follow(w, view, why)
			wanted[t] = m.withoutRefused(w)
		}
	}
	m.prolongLingering()
	m.dropUnclaimedPromises()
	m.repeatFetches()
	staged := m.stage(view, wanted)
	for t, w := range m.watches {
		if w == nil {
			continue
		}
		ready := m.handOver(w, m.holdBack(w, view, wanted[t], staged))
		complete := ready.equal(w.selected.set)
		if w.typ == VirtualHost && m.framing == delta {
			ready = m.withOpeners(ready, view)
		}
		if m.offer(w, view, m.retain(w, view, ready)) && complete {
			w.catchUp()
		}
		w.dropSettledRefusal()
		m.keepAlive(w)
	}
	m.report()
}

// follow brings up to date what the view has for w.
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

// catchUp notes that nothing is left to send: what is owed is now in flight.
func (w *watch) catchUp() {
	if n := len(w.flights); n > 0 {
		w.flights[n-1].since = earliest(w.flights[n-1].since, w.behindSince)
	}
	w.behindSince = time.Time{}
}

// offer sends what takes the proxy to want, if it may be sent now, and reports
// whether all of it has been.
func (m *machine) offer(w *watch, view Snapshot, want *set) bool {
	if w.refusal.repeats(want) && !w.urgent && !w.mustReply {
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
		m.archive.remember(w.typ, d.result, w.sent, m.identity)
		m.send(w, contents{
			typ: w.typ, framing: m.framing, ttls: m.expires(w),
			version: d.result.digest(), resources: d.resources, removed: d.removed,
		}, d.difference)
	}
	w.sent, w.owed, w.asked, w.mustReply, w.urgent = d.result, d.postponed, nil, false, false
	if sends { // last, since a filter's children are of its own type
		m.promiseChildren(w.typ, view, change.put)
		m.rewarm(w.typ, d.put)
		m.answerFetches(w, d.put)
	}
	return w.owed == nil
}

// paced reports whether w must wait for an answer before it sends again. Send
// gives little back-pressure, so this is what merges changes for a slow proxy.
func (m *machine) paced(w *watch) bool {
	n := len(w.flights)
	return n > 0 && !w.urgent && m.before(w.flights[n-1].at.Add(m.ackTimeout))
}

// incomplete reports whether a response would mislead by what it leaves out.
func (m *machine) incomplete(w *watch, want *set) bool {
	if m.sendsWhole(w) && want != nil && want.unknown > 0 {
		return true // it would delete something that the proxy holds and we cannot repeat
	}
	// A starting Envoy takes traffic as soon as it has its first listeners.
	starting := w.typ.fullState() && w.sentNonce == 0 && w.acked == nil
	return starting && w.waitingOn != nil && m.before(w.heldSince.Add(warmingLimit))
}

func (m *machine) send(w *watch, of contents, d difference) {
	m.lastNonce++
	r := response{m.body(of), m.lastNonce}
	m.responses = append(m.responses, r)
	w.launch(m.cache, flight{difference: d, nonce: r.nonce, version: of.version, at: m.now, heartbeat: of.heartbeat})

	e := Event{Kind: Sent, Type: w.typ, Version: r.versionText, Resources: of.resources.len(), Bytes: r.size}
	if why := m.cause; why != nil {
		e.Reasons, e.Debounced, e.Queued = why.reasons, why.publishedAt.Sub(why.changedAt), m.now.Sub(why.publishedAt)
		m.cause = nil
	} else if w.ackedNonce == 0 && w.refusal == nil {
		e.Reasons = requestReasons
	}
	m.events = append(m.events, e)
}

var requestReasons = []string{"request"}

// report tells the observer when a change has arrived, or a wait has run out.
func (m *machine) report() {
	var pending time.Time
	stuck := false
	for _, w := range m.watches {
		if w == nil {
			continue
		}
		pending = earliest(pending, w.pendingSince())
		if since := w.waitingSince(); !stuck && !since.IsZero() && !m.before(since.Add(m.ackTimeout)) {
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
