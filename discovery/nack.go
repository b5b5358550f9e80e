package discovery

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A nackState is what a watch remembers of NACKs, for as long as they affect what is
// sent.
type nackState struct {
	report *Refusal

	suspects   *set   // may have caused a NACK; sent again only if changed, bisected or retried
	instead    *set   // what the proxy gets in their place, if anything
	retriedFor digest // the state of the view for which all suspects were last sent again

	// halves is the stack of groups of suspects that bisection has yet to send, each
	// alone.
	halves []*set
	// unproven are new secrets that were NACKed as a group. Bisection cannot clear them:
	// Envoy stores a secret before it NACKs it, and then ACKs a repeat without looking.
	// They stay in doubt until one of them changes or a retry decides.
	unproven *set

	// last is the version that was NACKed last, until another one is wanted. It is never
	// sent twice in a row, which rules out a loop of responses and NACKs.
	last    digest
	hasLast bool

	retry retries
}

func (r *nackState) suspect(name string) bool { return r != nil && r.suspects.get(name) != nil }

func (r *nackState) isUnproven(name string) bool { return r != nil && r.unproven.get(name) != nil }

func (r *nackState) inDoubt(name string) bool { return r.suspect(name) || r.isUnproven(name) }

// repeats reports whether want is the set that was NACKed last. If not, it forgets that
// set.
func (r *nackState) repeats(want *set) bool {
	if r == nil {
		return false
	}
	r.hasLast = r.hasLast && r.last == want.digest()
	return r.hasLast
}

// takeNACK handles the NACK of f. The proxy may have applied any part of the response,
// so all of it is sent again, with the suspects at their last ACKed versions. merged
// says that f stands for several responses.
func (m *machine) takeNACK(w *watch, f flight, merged bool, message string) {
	if f.heartbeat { // the resources had expired already, so send them in full
		m.owe(w, m.expiring(w))
		return
	}
	if m.dropWrongGuess(w, message) {
		return
	}
	fresh := m.diff(w.acked, m.overlay(w.acked, f.put)).put
	blamed, named := blameByIndex(fresh, f.listed, message)
	var suspects *set
	if blamed != nil {
		list := slices.Clone(blamed.list())
		for i, sent := range list {
			list[i] = w.inView(sent)
		}
		suspects = blamed.subset(list)
	}
	report := &Refusal{Message: m.scrub(message, f.put, w.sent), Resources: reported(suspects), At: m.now}

	if w.nack == nil {
		w.nack = &nackState{}
	}
	r := w.nack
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
	// After pausing its replies, a SotW Envoy may report the error of an earlier response
	// against the last one. So blame nothing yet, and send the last one again to get a
	// clear answer.
	if m.framing == sotw && w.typ == Cluster && merged {
		suspects, blamed, w.mustReply, r.hasLast = nil, nil, true, false
	}
	r.suspects = m.overlay(r.suspects, suspects)
	r.instead = m.overlay(m.without(r.instead, suspects), m.fallback(w, suspects, named))
	w.behindSince = earliest(w.behindSince, f.since)

	if !w.typ.fullState() {
		m.planBisection(w, suspects, named)
		m.updateReport(r)
	}

	stored := w.typ == Secret && m.matching(w.acked, fresh) != nil
	if len(w.flights) == 1 && f.gone == nil && fresh.len() == 1 && suspects != nil && !stored {
		// The response had a single change, so none of it took effect and nothing needs
		// undoing. A secret is the exception: Envoy stores it even so, and would give it
		// to the next listener that names it.
		w.sent = m.replace(w.sent, fresh, w.acked)
		return
	}
	w.sentButNACKed = m.overlay(w.sentButNACKed, m.without(blamed, m.common(blamed, r.instead)))
	w.partlyApplied = true
	m.linger(w.typ, fresh, m.matching(w.sent, fresh)) // these may be in use though later responses replace them
	w.sent = m.overlay(w.sent, m.without(f.gone, w.sent))
	w.owed = m.overlay(w.owed, m.overlay(m.without(fresh, blamed), f.gone))
	if w.typ == Cluster {
		m.setAcked(w, m.without(w.acked, f.gone))
	}
}

// planBisection arranges to send the suspects again in two halves. Envoy stops at the
// first bad assignment, secret or route of a response, and does not name it.
func (m *machine) planBisection(w *watch, suspects *set, named bool) {
	r := w.nack
	if w.typ == Secret && suspects == nil { // Envoy NACKed the way back, and may have stopped part-way
		r.unproven = m.overlay(r.unproven, r.suspects)
	}
	// Only resources of the view can be sent alone. Others, such as a staged route, may
	// be part of every response.
	if suspects = m.common(suspects, w.selected.set); named || suspects.len() < 2 {
		return
	}
	first := cached(m.cache, opHalves.on(suspects.sum), func() (*set, int) {
		return newSet(suspects.list()[:suspects.count/2]...), editCost(suspects.count)
	})
	// The empty group goes first. It lets the last ACKed versions go back in a response
	// of their own, so that a NACK of those is not blamed on a suspect.
	r.halves = append(r.halves, m.without(suspects, first), first, nil)
	if w.typ == Secret {
		r.unproven = m.overlay(r.unproven, m.without(suspects, w.acked))
	}
}

// resourceIndex is how gRPC for Node, and its C core, give a resource's place in a response.
var resourceIndex = regexp.MustCompile(`(?:\[|; )resource index (\d+):`)

// blameByIndex is blame for a message that may count the resources which the response listed.
func blameByIndex(candidates, listed *set, message string) (suspects *set, named bool) {
	var list, found []*Resource
	for _, match := range resourceIndex.FindAllStringSubmatch(message, -1) {
		if list == nil {
			list = listed.list()
		}
		if i, err := strconv.Atoi(match[1]); err == nil && i < len(list) && list[i].Equal(candidates.get(list[i].key.Name)) {
			found = append(found, list[i])
		}
	}
	if found == nil {
		return blame(candidates, message)
	}
	return newSet(found...), true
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

// fallback returns what to serve in place of suspects: normally their last ACKed
// versions.
func (m *machine) fallback(w *watch, suspects *set, named bool) *set {
	accepted := m.matching(w.acked, suspects)
	switch {
	case !w.typ.fullState():
		return accepted
	case w.acked == nil && !named && suspects.len() > 1:
		// There is nothing to go back to, and leaving them all out would
		// delete the good ones that the proxy did apply.
		return suspects
	case m.framing == sotw:
		// A version whose content is unknown cannot be sent, and leaving it out would
		// delete it.
		unknown := accepted.filter(func(r *Resource) bool { return !r.known() })
		return m.replace(accepted, unknown, suspects)
	}
	return accepted
}

// withoutNACKed returns what the view has for w, with each suspect replaced by its
// fallback. It also clears suspects, and moves bisection and retries on.
func (m *machine) withoutNACKed(w *watch) *set {
	r, want := w.nack, w.selected.set
	if r == nil {
		return want
	}
	// A suspect is cleared when the view changes it, or the proxy accepts it after all.
	changed := m.without(r.suspects, m.common(r.suspects, want))
	cleared := m.overlay(m.overlay(changed, m.common(r.suspects, w.acked)), m.endAttempt(w))
	switch {
	case w.typ.fullState() && changed != nil && r.retriedFor != want.digest():
		// A cluster or listener may have been NACKed for a conflict with another, so when
		// one suspect changes, all are sent again. That happens once for each state of the
		// view, not counting while an earlier response may still be NACKed.
		if cleared = r.suspects; len(w.flights) == 0 {
			r.retriedFor = want.digest()
		}
	case len(r.halves) > 0 && len(w.flights) == 0:
		m.waitUntil(m.now.Add(time.Millisecond)) // if this step sends nothing, no ACK will prompt the next
		if last := len(r.halves) - 1; cleared == nil {
			cleared, r.halves = m.common(r.suspects, r.halves[last]), r.halves[:last]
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

// dropSettledNACK forgets a NACK once nothing follows from it any more.
func (w *watch) dropSettledNACK() {
	if r := w.nack; r != nil && r.suspects == nil && r.unproven == nil && !r.hasLast {
		w.nack = nil
	}
}

// standing returns what to repeat for resources that must not change yet: the version
// that was sent or, if that was NACKed, the one that was ACKed.
func (m *machine) standing(w *watch) *set {
	return m.replace(w.sent, m.common(w.sentButNACKed, w.sent), w.acked)
}

// forgetNACKedOnceSettled clears w.sentButNACKed once it is certain what the proxy has.
func (w *watch) forgetNACKedOnceSettled() {
	if len(w.flights) == 0 && w.sent.equal(w.acked) {
		w.sentButNACKed = nil
	}
}

// updateReport makes the report name the present suspects, if there are any.
func (m *machine) updateReport(r *nackState) {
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
