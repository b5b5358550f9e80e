package fleet

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// How often a replica looks at its proxies and the reports. News does not wait for it.
const (
	ackPeriod     = 50 * time.Millisecond // while its canaries have yet to acknowledge
	rolloutPeriod = 250 * time.Millisecond
	idlePeriod    = time.Second
)

// keepJudging makes this replica's report, and acts on those of all.
func (r *Replica) keepJudging(ctx context.Context) {
	for pause := idlePeriod; r.wakeJudge.Await(ctx, pause); {
		own := r.observe()
		r.applyApprovals()
		r.judge(ctx)
		switch {
		case own == nil:
			pause = idlePeriod
		case own.Acknowledged < own.Reached:
			pause = ackPeriod
		default:
			pause = rolloutPeriod
		}
	}
}

// observe puts what the proxies have done in this replica's report.
func (r *Replica) observe() *wave.Report {
	waves, standings, proxies := r.Report(), r.Standings(), r.Connected()
	if waves != nil {
		waves.Gates = map[string]json.RawMessage{}
		for _, gate := range r.opts.Gates {
			if reporter, ok := gate.(wave.Reporter); ok {
				if totals := reporter.Report(); totals != nil {
					waves.Gates[gate.Name()] = totals
				}
			}
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	d, own, now := r.decision, &r.members.own, time.Now()
	if d == nil {
		return nil
	}
	if r.followDrains(d) { // the time of one is up
		r.serve(drainReason)
	}
	if waves != nil && now.Before(r.reconnectBy) {
		waves.Starting = waves.Rollout == r.startedRollout || d.Rollout != nil && d.Rollout.Revision == r.startedWith
	}
	if !reflect.DeepEqual(standings, own.Standings) {
		r.wakeSave.Notify()
	}
	own.Rollout, own.Standings, own.Proxies = waves, standings, proxies
	r.ownReport()
	if !r.alone {
		r.members.drift = r.members.drift.compared(*own, r.serving(), d.latest().Name, now)
		if r.countVotes(d, now); r.position.Moved && r.members.outvoted(d, now) {
			r.wakeShare.Notify()
		}
	}
	return waves
}

// judge takes the rollout on and keeps the record, if this replica leads. Any replica may halt.
func (r *Replica) judge(ctx context.Context) {
	r.mu.Lock()
	d, reports, leads, connected := r.decision, r.serving(), r.leads(), r.connected()
	doubts, unshared := time.Now().Before(r.members.doubtUntil), len(r.pending) > 0
	draining := r.members.draining
	// If all the proxies were on replicas that have dropped out, the revision only seems to concern nobody.
	hasProxies := func(m report) bool { return m.Proxies > 0 }
	doubts = doubts || !slices.ContainsFunc(reports, hasProxies) && slices.ContainsFunc(unreplaced(r.members.gone, reports), hasProxies)
	r.mu.Unlock()
	if d == nil || draining && len(reports) == 0 {
		return
	}
	if !connected { // what we heard of the others is old
		reports = slices.DeleteFunc(reports, func(m report) bool { return m.Name != r.opts.Name })
	}

	var step wave.Result
	if d.Rollout.Running() {
		policy := r.opts.Policy
		if !leads && connected {
			policy.Gates = nil // they are the leader's to ask
		}
		seen := wave.Observation{Stable: d.Stable, Frozen: d.Freeze != nil, Reports: waveReports(reports)}
		if doubts || !connected {
			seen.Reports = append(seen.Reports, wave.Report{}) // for those that we cannot hear
		}
		step = wave.Step(policy, *d.Rollout, seen, stamp())
	}

	r.mu.Lock()
	r.members.own.Verdicts = step.Verdicts
	if step.Effect == wave.Recall && reflect.DeepEqual(r.decision.Rollout, d.Rollout) {
		r.actLocally(command{ID: rand.Text()[:12], Kind: "halt", Act: Act{At: stamp()}, Revision: step.State.Revision, Rollout: &step.State})
	}
	r.mu.Unlock()
	r.wakeAnnounce.Notify()
	if !leads || unshared || step.Effect == wave.Recall {
		return
	}

	lead := func(now *decision) error {
		now.takeReports(reports)
		now.settleIfDue(r.policy, stamp())
		now.expireApprovals(reports, stamp())
		now.expireDrains(stamp())
		// A step is good only for the state that it was worked out from.
		if d.Rollout.Running() && reflect.DeepEqual(now.Rollout, d.Rollout) && (now.Freeze == nil) == (d.Freeze == nil) {
			now.takeStep(r.policy, step, stamp())
		}
		return nil
	}
	next := d.clone()
	if _ = lead(next); !reflect.DeepEqual(next, d) {
		ctx, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		_ = r.update(ctx, lead) // status shows a failure, and the next turn tries again
	}
}

func waveReports(reports []report) []wave.Report {
	all := make([]wave.Report, len(reports))
	for i, m := range reports {
		if m.Rollout != nil {
			all[i] = *m.Rollout
		}
		all[i].Replica = m.Name
	}
	return all
}

func (d *decision) takeStep(p policy, step wave.Result, now time.Time) {
	if s := step.State; step.Effect == wave.Grow && s.Idle && s.Plan[s.Wave-1].Selects() {
		// A slip in a selector would otherwise take the canaries away unnoticed.
		d.record("skip", s.Revision, Act{At: now}, fmt.Sprintf("wave %d (%s) selects no further proxy that the revision concerns", s.Wave, s.Plan[s.Wave-1]))
	}
	if step.Effect != wave.Finish {
		d.Rollout = &step.State
		return
	}
	if step.State.Wave > 0 && !step.State.Began.IsZero() {
		d.record("complete", step.State.Revision, Act{At: now}, "every wave has passed")
	}
	d.complete()
	d.trim(p.history)
}

// takeReports notes in the decision what must outlast the replicas that know it.
func (d *decision) takeReports(reports []report) {
	standings, guards, inStep := map[string]rollout.Standing{}, false, false
	for _, m := range reports {
		for name, s := range m.Standings {
			sum := standings[name]
			standings[name] = rollout.Standing{Accepted: sum.Accepted || s.Accepted, Refused: sum.Refused || s.Refused, Rejected: sum.Rejected || s.Rejected}
		}
		if m.Read == d.latest().Name {
			inStep, guards = true, guards || m.Guards
		}
	}
	for name, s := range standings {
		if e := d.named(name); e != nil {
			e.Standing = rollout.Standing{Accepted: e.Accepted || s.Accepted, Refused: e.Refused || s.Refused, Rejected: s.Rejected}
		}
	}
	if inStep && d.Fleet != "" {
		d.Guarded = guards
	}
}

// verdicts returns what the gates say of the running rollout, as the leader heard it.
func (r *Replica) verdicts() []wave.Verdict {
	own := r.members.own
	leader := r.members.all[r.leader()]
	if leader.Name == "" || leader.Name == own.Name || !r.connected() {
		leader = own
	}
	if d := r.decision; !d.Rollout.Running() || leader.Rollout == nil || leader.Rollout.Rollout != d.Rollout.ID {
		return nil
	}
	return leader.Verdicts
}

// tally counts the whole fleet's proxies in a rollout.
func (r *Replica) tally(s wave.State) wave.Tally {
	if !s.Running() {
		return s.Stop.Tally
	}
	return s.Count(waveReports(r.serving()))
}
