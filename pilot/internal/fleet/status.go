package fleet

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// NotReady says why the replica does not serve yet, or nothing.
func (r *Replica) NotReady() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.decision != nil:
		return ""
	case r.library.today == nil:
		return "the server has no config yet"
	case r.storeErr != nil:
		return fmt.Sprintf("waiting for the fleet's decision in %s: %v", r.opts.Shared, r.storeErr)
	}
	return fmt.Sprintf("waiting for the fleet's decision in %s", r.opts.Shared)
}

// State says which revision goes to whom. The phase is never complete while this replica's
// sources differ from the fleet's latest revision.
func (r *Replica) State() api.Rollout {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stateOf(r.decision)
}

func (r *Replica) stateOf(d *decision) api.Rollout {
	s := api.Rollout{Phase: api.Complete, Waves: r.opts.Waves.Strings()}
	if r.outage() != nil {
		s.Unshared = len(r.pending)
	}
	if d == nil {
		return s
	}
	latest := d.latest()
	s.Latest, s.Serving, s.Read, s.Since, s.Freeze = latest.Name, d.Stable, r.edit.Name, latest.At, (*api.Act)(d.Freeze)
	switch {
	case d.pinned():
		s.Phase, s.Since, s.Rollback, s.Hold = api.RolledBack, d.Pin.At, (*api.Act)(&d.Pin.Act), d.Pin.Hold
		if s.Message = "until the config is next edited, or pilot rollback --clear"; s.Hold {
			s.Message = "held through edits, until pilot rollback --clear"
		}
	case d.marked(latest.Name) && latest.Name != d.Stable:
		s.Phase, s.Message = api.Halted, "it is marked bad"+d.Marks[latest.Name].describe()
	case d.Rollout != nil && d.Rollout.Revision == latest.Name:
		r.describeRollout(&s, *d.Rollout)
		s.MayResume = !d.Rollout.Running() && d.Freeze == nil
		s.MayOverride = s.MayResume && d.Rollout.Stop.Gate != ""
	case latest.Name != d.Stable:
		s.Phase, s.Message = api.Frozen, "waiting for pilot unfreeze"
	}
	// How the last revision ended says nothing of an edit that is about to follow it.
	if ahead := r.position.ahead(d); s.Read != s.Latest && (s.Phase == api.Complete || ahead && !s.Hold && r.storeErr == nil) {
		s = api.Rollout{Phase: api.Progressing, Latest: s.Latest, Serving: s.Serving, Read: s.Read, Since: s.Since, Waves: s.Waves, Freeze: s.Freeze, Unshared: s.Unshared}
		if s.Message = fmt.Sprintf("this replica's sources hold revision %s, and the fleet has %s", s.Read, s.Latest); ahead {
			s.Message = fmt.Sprintf("waiting for the store to take revision %s", s.Read)
		}
	}
	s.Drains = showDrains(d.drainsAt(stamp()))
	return s
}

// outage returns why the shared store cannot be used, if this replica depends on one.
func (r *Replica) outage() error {
	if r.alone {
		return nil
	}
	return cmp.Or(r.storeErr, r.members.leaseErr)
}

// maxShownCanaries keeps the state small, however large a wave is.
const maxShownCanaries = 100

func (r *Replica) describeRollout(s *api.Rollout, state wave.State) {
	tally, canaries := r.tally(state), state.CanaryIDs()
	s.Phase, s.Since, s.Waves, s.Wave = api.Phase(state.Phase), state.Since, state.Plan.Strings(), state.Wave
	s.Concerned, s.Reached, s.Acknowledged = tally.Concerned, tally.Reached, tally.Acknowledged
	s.Canaries = canaries[:min(len(canaries), maxShownCanaries)]
	if stop := state.Stop; stop != nil {
		s.Message, s.Verdicts = stop.Why, showVerdicts(stop.Verdicts)
		var nack rollout.ProxyRefusal
		if json.Unmarshal(stop.Refusal, &nack) == nil && nack.Refusal != nil {
			s.Refusal = &api.RefusalGroup{Refusal: nack.Shown(), Count: 1, Proxies: []string{nack.Proxy}}
		}
		return
	}
	verdicts := r.verdicts()
	s.Verdicts, s.Message = showVerdicts(verdicts), "waiting for the canaries"
	if i := slices.IndexFunc(verdicts, func(v wave.Verdict) bool { return v.Answer == wave.Wait }); i >= 0 {
		s.Message = verdicts[i].Reason
	}
	if !r.alone && r.storeErr != nil {
		s.Message = "no wave begins while the store is out of reach"
	} else if state.Phase == wave.Progressing {
		s.NextWave = state.NextWave
	}
}

func showVerdicts(verdicts []wave.Verdict) (shown []api.Verdict) {
	for _, v := range verdicts {
		shown = append(shown, api.Verdict{Gate: v.Gate, Answer: string(v.Answer), Reason: v.Reason, Inconclusive: v.Inconclusive, Details: v.Details})
	}
	return shown
}

// History returns the revisions, newest first.
func (r *Replica) History() api.History {
	history, d := api.History{Revisions: []api.Revision{}}, r.current()
	if d == nil {
		return history
	}
	if previous := d.previous(); previous != nil {
		history.Previous = previous.Name
	}
	serving, standings, proxies := d.serving(), r.Standings(), r.Occupancy()
	for i := range d.History {
		e := &d.History[i]
		outcome, why := d.outcome(e)
		shown := api.Revision{
			Name: e.Name, Cause: e.Cause, At: e.At, Author: rollout.Printable(e.Author), Commit: rollout.Printable(e.Commit), Changes: e.Changes,
			Latest: i == 0, Serving: e == serving, Accepted: e.Accepted, Refused: e.Refused, Outcome: string(outcome), Why: why,
		}
		if e == d.named(e.Name) { // with what the leader has yet to hear of
			shown.Accepted, shown.Refused = e.Accepted || standings[e.Name].Accepted, e.Refused || standings[e.Name].Refused
		}
		if e == serving || e == d.named(e.Name) && e.Name != d.Stable {
			shown.Proxies = proxies[e.Name]
		}
		history.Revisions = append(history.Revisions, shown)
	}
	return history
}

// Config returns the revision whose name starts with prefix, as it would be served
// today. An empty prefix is the one being served.
func (r *Replica) Config(prefix string) (*revision.Config, error) {
	r.mu.Lock()
	d, today := r.decision, r.library.today
	if d == nil {
		r.mu.Unlock()
		return nil, errNotReady
	}
	name := cmp.Or(prefix, d.Stable)
	e, err := d.find(name)
	if err == nil {
		name = e.Name
	} else if strings.HasPrefix(r.edit.Name, name) {
		name, err = r.edit.Name, nil
	}
	var b book
	if found := r.library.books[name]; found != nil {
		b = *found
	} else if err == nil {
		err = fmt.Errorf("%w: this replica lacks the content of %s", ErrUnknownRevision, name)
	}
	r.mu.Unlock()
	if err != nil || b.live == today {
		return b.config, err
	}
	return b.config.WithLive(today), nil
}

// Log returns the fleet's log, oldest first. It must not be modified.
func (r *Replica) Log() []Entry {
	if d := r.current(); d != nil {
		return d.Log
	}
	return nil
}

// logMessages has the messages of the log lines that are worth a warning, or that have always had their words.
var logMessages = map[string]string{
	"halt": "rollout halted", "abort": "rollout aborted", "rollback": "rolled back",
	"complete": "rollout complete", "clear": "rollback cleared", "drain": "endpoints drained", "restore": "endpoints restored",
}

// logNews writes a log line for each entry that d has and the decision before it lacks. A replica
// that has just started does not repeat the past.
func (r *Replica) logNews(before, d *decision) {
	for _, e := range d.Log {
		if before == nil && e.At.Before(r.started) || before != nil && slices.Contains(before.Log, e) {
			continue
		}
		level := zap.InfoLevel
		if slices.Contains([]string{"halt", "abort", "rollback", "drain", "store"}, e.Kind) {
			level = zap.WarnLevel
		}
		r.log.Log(level, cmp.Or(logMessages[e.Kind], "fleet log"), zap.String("kind", e.Kind), zap.String("revision", e.Revision),
			zap.String("who", e.Who), zap.String("reason", e.Reason), zap.String("message", e.Message))
	}
}

// Fleet returns the replicas and the health of the store.
func (r *Replica) Fleet() Fleet {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ownReport()
	f, leader := Fleet{Fleet: api.Fleet{Self: r.opts.Name, Formerly: r.formerName}}, r.leader()
	warn := func(format string, args ...any) { f.Warnings = append(f.Warnings, fmt.Sprintf(format, args...)) }
	switch err := r.outage(); {
	case r.opts.Shared == nil:
	case r.alone:
		warn("this replica decides by itself, and shares only rollbacks: %v", r.storeErr)
	case err != nil:
		f.ID, f.Store = r.confirmed.Fleet, &api.Store{Name: r.opts.Shared.String(), Error: err.Error(), Since: r.awaySince}
		warn("%s is out of reach, so no new revision is served and no wave begins: %v", r.opts.Shared, err)
	default:
		if f.ID = r.confirmed.Fleet; f.ID != "" {
			f.Store = &api.Store{Name: r.opts.Shared.String()}
		}
		if r.members.own.Deaf {
			warn("the other replicas cannot be seen, so this one takes no wave on: %v", r.members.watchErr)
		}
	}

	live := r.reports()
	for _, m := range live {
		member := m.member()
		member.Leader, member.Differs = m.Name == leader, r.members.drift.lasting(m.Name, r.opts.Grace)
		if m.Name == f.Self {
			member.Seen = stamp()
		}
		for _, what := range member.Differs {
			if what == "sources" {
				warn("the sources of replica %s hold revision %s, and the fleet has %s", m.Name, m.Read, r.decision.latest().Name)
			} else {
				warn("replicas %s and %s have had different %s for more than %s", f.Self, m.Name, what, r.opts.Grace)
			}
		}
		if m.Waves != r.members.own.Waves {
			warn("replica %s runs with --rollout %q, and %s with %q; each revision goes by that of the first to read it", m.Name, m.Waves, f.Self, r.members.own.Waves)
		}
		f.Replicas = append(f.Replicas, member)
	}
	for _, m := range unreplaced(r.members.gone, live) {
		member := m.member()
		member.Gone, member.Ready = true, false
		f.Replicas = append(f.Replicas, member)
	}
	slices.SortFunc(f.Replicas, func(a, b api.Member) int { return strings.Compare(a.Name, b.Name) })
	if d := r.decision; d != nil {
		f.Warnings = append(f.Warnings, r.contentWarnings(d)...)
	}
	return f
}

func (r *Replica) contentWarnings(d *decision) (warnings []string) {
	if m := &r.members; m.agreed == r.edit.Name && (m.agreedWait == 0 || !r.position.Moved) && slices.Contains(m.drift.lasting(r.opts.Name, r.opts.Grace), "sources") {
		why := "is older than the fleet's"
		if d.Guarded {
			why = "may include a removal that was held"
		}
		warnings = append(warnings, fmt.Sprintf("most replicas have read revision %s, which %s; pilot approve serves it", m.agreed, why))
	}
	if id := r.SharedCanaryID(); id != "" {
		warnings = append(warnings, fmt.Sprintf("the canary %s shares its node id with other proxies, so its traffic cannot be told from theirs; give each an id of its own", id))
	}
	if r.inherited.secrets != nil {
		warnings = append(warnings, "this replica's sources lack a secret that the config names, so it serves the fleet's last good copy")
	}
	if kept := r.library.books[d.Stable].config.Kept(); len(kept) > 0 && !d.Rollout.Running() && r.edit.Name == d.latest().Name {
		warnings = append(warnings, fmt.Sprintf("revision %s keeps %d assignments of its own, such as %s, since the sources have changed them together with their clusters",
			d.Stable, len(kept), kept[0].Name))
	}
	return warnings
}

func (m report) member() api.Member {
	return api.Member{Name: m.Name, Ready: m.Ready, Draining: m.Draining, Seen: m.Seen, Read: m.Read, Serving: m.Serving, Proxies: m.Proxies}
}

// unreplaced returns those that are gone, less one for each replica that has started since it was last seen.
func unreplaced(gone, live []report) (missed []report) {
	live = slices.SortedFunc(slices.Values(live), func(a, b report) int { return a.Started.Compare(b.Started) })
	for _, g := range slices.SortedFunc(slices.Values(gone), func(a, b report) int { return a.Seen.Compare(b.Seen) }) {
		if i := slices.IndexFunc(live, func(m report) bool { return m.Started.After(g.Seen) }); i >= 0 {
			live = slices.Delete(live, i, i+1)
		} else if stamp().Sub(g.Seen) <= goneFor {
			missed = append(missed, g)
		}
	}
	return missed
}
