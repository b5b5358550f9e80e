package discovery

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// A refusal is what follows from a NACK, for as long as it matters.
type refusal struct {
	report *Refusal

	suspects   *set   // not sent again until they change, or earn a retry or a trial
	instead    *set   // what the proxy gets under their names, if anything
	retriedFor digest // the view that earned the last retry: each earns only one

	// trials are groups of suspects to send on their own, the last first.
	trials []*set
	// unproven are secrets whose trials say nothing, until one of them changes.
	// Envoy stores a secret before it refuses it, and accepts a repeat unless
	// another version came between.
	unproven *set

	// last is the set that was refused last, until another is wanted. Never
	// sending it twice in a row is what rules out a loop.
	last    digest
	hasLast bool

	retry retries
}

func (r *refusal) suspect(name string) bool { return r != nil && r.suspects.get(name) != nil }

func (r *refusal) isUnproven(name string) bool { return r != nil && r.unproven.get(name) != nil }

func (r *refusal) inDoubt(name string) bool { return r.suspect(name) || r.isUnproven(name) }

func (r *refusal) repeats(want *set) bool {
	if r == nil {
		return false
	}
	r.hasLast = r.hasLast && r.last == want.digest()
	return r.hasLast
}

// refuse takes in a NACK. The proxy may have applied any part of the response,
// so all of it is sent again, with the suspects as they were last accepted.
// merged is whether f stands for several responses.
func (m *machine) refuse(w *watch, f flight, merged bool, message string) {
	if f.heartbeat { // it came too late, and the proxy has nothing to renew
		m.owe(w, m.expiring(w))
		return
	}
	fresh := m.diff(w.acked, m.overlay(w.acked, f.put)).put
	blamed, named := blame(fresh, message)
	var suspects *set
	if blamed != nil {
		list := slices.Clone(blamed.list())
		for i, sent := range list {
			list[i] = w.inView(sent)
		}
		suspects = blamed.subset(list)
	}
	report := &Refusal{Message: m.scrub(message, f.put, w.sent), Resources: reported(suspects), At: m.now}

	if w.refusal == nil {
		w.refusal = &refusal{}
	}
	r := w.refusal
	r.last, r.hasLast = f.version, true
	if !m.attemptFailed(w, suspects, message) {
		m.events = append(m.events, Event{Kind: Refused, Type: w.typ, Version: f.version.String(), Refusal: report})
		if r.report == nil || suspects != nil {
			r.report = report
		}
	} else if !addressTrouble.MatchString(message) {
		// The NACK is no news, but its cause may have changed.
		r.report = &Refusal{Message: report.Message, Resources: r.report.Resources, At: r.report.At}
	}
	// After holding its replies, Envoy may pin an earlier response's error on
	// the last one. Sending that once more, alone, gets a clear answer.
	if m.framing == stateOfTheWorld && w.typ == Cluster && merged {
		suspects, blamed, w.mustReply, r.hasLast = nil, nil, true, false
	}
	r.suspects = m.overlay(r.suspects, suspects)
	r.instead = m.overlay(m.without(r.instead, suspects), m.fallback(w, suspects, named))
	w.behindSince = earliest(w.behindSince, f.since)

	if !w.typ.fullState() {
		m.planTrials(w, suspects, named)
		m.updateReport(r)
	}

	stored := w.typ == Secret && m.matching(w.acked, fresh) != nil
	if len(w.flights) == 1 && f.gone == nil && fresh.len() == 1 && suspects != nil && !stored {
		// Of one change, no part can have taken effect. Only a secret is kept
		// even so, and would be given to the next listener that names it.
		w.sent = m.replace(w.sent, fresh, w.acked)
		return
	}
	w.doubted = m.overlay(w.doubted, m.without(blamed, m.common(blamed, r.instead)))
	w.partlyApplied = true
	m.linger(w.typ, fresh, m.matching(w.sent, fresh)) // what later flights have replaced already
	w.sent = m.overlay(w.sent, m.without(f.gone, w.sent))
	w.owed = m.overlay(w.owed, m.overlay(m.without(fresh, blamed), f.gone))
	if w.typ == Cluster {
		m.setAcked(w, m.without(w.acked, f.gone))
	}
}

// planTrials arranges to find the bad ones among suspects by halves. Envoy
// stops at the first bad assignment, secret or route, and does not name it.
func (m *machine) planTrials(w *watch, suspects *set, named bool) {
	r := w.refusal
	if w.typ == Secret && suspects == nil { // going back was cut short
		r.unproven = m.overlay(r.unproven, r.suspects)
	}
	// What the view lacks, such as a staged route, may be in every response.
	if suspects = m.common(suspects, w.selected.set); named || suspects.len() < 2 {
		return
	}
	first := cached(m.cache, opHalves.on(suspects.sum), func() (*set, int) {
		return newSet(suspects.list()[:suspects.count/2]...), editCost(suspects.count)
	})
	// The empty trial lets what was accepted go back alone, so that a
	// refusal of that convicts nobody.
	r.trials = append(r.trials, m.without(suspects, first), first, nil)
	if w.typ == Secret {
		r.unproven = m.overlay(r.unproven, m.without(suspects, w.acked))
	}
}

// blame returns the resources that message names, or all if it names none.
// Envoy writes `name: reason`, and gRPC puts the name in quotes.
func blame(candidates *set, message string) (suspects *set, named bool) {
	var found []*Resource
	for word := range strings.FieldsSeq(message) {
		if !strings.HasSuffix(word, ":") && !strings.ContainsAny(word[:1], `"'`) {
			continue
		}
		if r := candidates.get(strings.Trim(strings.TrimRight(word, ":,;."), `"'`)); r != nil {
			found = append(found, r)
		}
	}
	if found == nil {
		return candidates, false
	}
	return newSet(found...), true
}

// fallback returns what to serve in place of suspects.
func (m *machine) fallback(w *watch, suspects *set, named bool) *set {
	accepted := m.matching(w.acked, suspects)
	switch {
	case !w.typ.fullState():
		return accepted
	case w.acked == nil && !named && suspects.len() > 1:
		// There is nothing to go back to, and leaving them all out would
		// delete the good ones that the proxy did apply.
		return suspects
	case m.framing == stateOfTheWorld:
		// Nor can we go back to a version that we never saw.
		unknown := accepted.filter(func(r *Resource) bool { return !r.known() })
		return m.replace(accepted, unknown, suspects)
	}
	return accepted
}

// withoutRefused returns what the view has for w, less what the proxy refused.
func (m *machine) withoutRefused(w *watch) *set {
	r, want := w.refusal, w.selected.set
	if r == nil {
		return want
	}
	// A suspect is cleared when the view changes it, or the proxy accepts it after all.
	changed := m.without(r.suspects, m.common(r.suspects, want))
	cleared := m.overlay(m.overlay(changed, m.common(r.suspects, w.acked)), m.endAttempt(w))
	switch {
	case w.typ.fullState() && changed != nil && r.retriedFor != want.digest():
		// Clusters and listeners can be at odds with each other, so all get another try.
		// It is not used up while a response from before may yet be refused.
		if cleared = r.suspects; len(w.flights) == 0 {
			r.retriedFor = want.digest()
		}
	case len(r.trials) > 0 && len(w.flights) == 0:
		m.before(m.now.Add(time.Millisecond)) // no answer may be coming to prompt the next
		if last := len(r.trials) - 1; cleared == nil {
			cleared, r.trials = m.common(r.suspects, r.trials[last]), r.trials[:last]
		}
	}
	if !m.common(r.unproven, want).equal(r.unproven) {
		r.unproven = nil
	}
	if cleared != nil {
		again := m.diff(m.matching(w.acked, cleared), m.matching(want, cleared)).put
		for _, f := range w.flights {
			again = m.without(again, f.put)
		}
		w.owed = m.overlay(w.owed, again)
		r.suspects, r.instead = m.without(r.suspects, cleared), m.without(r.instead, cleared)
		m.updateReport(r)
	}
	return m.overlay(m.replace(want, r.suspects, r.instead), m.nextAttempt(w))
}

// dropSettledRefusal forgets a NACK once nothing follows from it any more.
func (w *watch) dropSettledRefusal() {
	if r := w.refusal; r != nil && r.suspects == nil && r.unproven == nil && !r.hasLast {
		w.refusal = nil
	}
}

// standing returns what to repeat of a resource that cannot change yet: the
// version that was sent, unless that one was refused.
func (m *machine) standing(w *watch) *set {
	return m.replace(w.sent, m.common(w.doubted, w.sent), w.acked)
}

// dropDoubts forgets what was refused, once it is known what the proxy holds.
func (w *watch) dropDoubts() {
	if len(w.flights) == 0 && w.sent.equal(w.acked) {
		w.doubted = nil
	}
}

// updateReport makes the report name the present suspects, if there are any.
func (m *machine) updateReport(r *refusal) {
	if suspects := m.overlay(r.suspects, r.unproven); suspects != nil {
		report := *r.report // events and statuses share the old one
		report.Resources = reported(suspects)
		r.report = &report
	}
}

// reported lists suspects as their authors know them, with no stand-ins.
func reported(suspects *set) []*Resource {
	list := byName(suspects)
	for i, r := range list {
		list[i] = cmp.Or(r.original, r)
	}
	return list
}
