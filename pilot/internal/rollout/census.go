package rollout

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// Taking a census visits every proxy. One is good for censusAge, and for quietCensusAge if no stream
// has had an event. It must end even then, since a proxy can drop a subscription without one.
const censusAge, quietCensusAge = time.Second, 30 * time.Second

// A census counts the proxies that a rollout concerns.
type census struct {
	at                 time.Time
	wave               int // with short, it decides which wave comes next
	short              bool
	concerned, reached int
	groups             map[string]wave.Group
}

// stir notes an event. It writes only once for each census, so that streams do not contend.
func (c *Controller) stir() {
	if !c.stirred.Load() {
		c.stirred.Store(true)
	}
}

// holds reports whether c, which may be nil, is still good.
func (c *census) holds(state wave.State, stirred bool, now time.Time) bool {
	if c == nil {
		return false
	}
	age := now.Sub(c.at)
	return age < censusAge || age < quietCensusAge && !stirred && c.wave == state.Wave && c.short == state.Short
}

// Report returns what this replica's proxies have made of the rollout, or nil if none is running.
// It must not be called from several goroutines at once.
func (c *Controller) Report() *wave.Report {
	c.mu.Lock()
	r, now := c.rollout, time.Now()
	if r == nil {
		c.unlock()
		return nil
	}
	c.collectAnswers(now)
	report := &wave.Report{Replica: c.opts.Replica, Rollout: r.ID, Round: r.Round, NACK: r.nack}
	for _, seats := range r.seats {
		for _, s := range seats {
			if s.member != nil {
				report.Present = append(report.Present, s.Seat)
			} else if s.left {
				report.Left = append(report.Left, s.Seat)
			}
		}
	}
	slices.Sort(report.Present)
	slices.Sort(report.Left)

	waiting, counted := len(r.waiting), r.census
	if counted.holds(r.State, c.stirred.Load(), now) {
		c.unlock()
	} else {
		counted = &census{at: now, wave: r.Wave, short: r.Short}
		c.stirred.Store(false)
		r.census = counted
		upcoming, impact := r.Upcoming(), NewImpact(r.impact.from, r.impact.to, false)
		canaries := make(map[*member]bool, len(c.members))
		for _, m := range c.members {
			canaries[m] = r.carries(m)
		}
		c.unlock() // since streams must not wait for the count
		counted.take(canaries, upcoming, impact)
	}
	reached := max(counted.reached, waiting)
	report.Tally = wave.Tally{Concerned: max(counted.concerned, reached), Reached: reached, Acknowledged: reached - waiting}
	report.Groups = counted.groups
	return report
}

// take counts those of members, each with whether it is a canary, that would notice the change.
func (c *census) take(members map[*member]bool, upcoming wave.Wave, impact *Impact) {
	selected := map[string][]*member{}
	for m, canary := range members {
		transition, concerned := impact.On(m.proxy)
		if !concerned || !m.proxy.Aggregated() {
			continue
		}
		if c.concerned++; canary {
			c.reached++
		}
		if upcoming.Match.Matches(m.proxy.Node(), m.proxy.Identity()) {
			group := impact.group(transition)
			selected[group] = append(selected[group], m)
		}
	}
	if len(selected) > wave.MaxGroups {
		var all []*member
		for _, group := range selected {
			all = append(all, group...)
		}
		selected = map[string][]*member{wave.Everyone: all}
	}

	c.groups = map[string]wave.Group{}
	named := wave.Named(len(selected))
	for name, group := range selected {
		g := wave.Group{Size: len(group)}
		for _, m := range group {
			if members[m] {
				g.Canaries++
				continue
			}
			applicant := wave.Applicant{ID: m.id, Troubled: m.hasRefused.Load() && m.proxy.Status().Refusing()}
			if i, _ := slices.BinarySearchFunc(g.Next, applicant, wave.Applicant.Compare); i < named {
				g.Next = slices.Insert(g.Next, i, applicant)[:min(len(g.Next)+1, named)]
			}
		}
		c.groups[name] = g
	}
}

// collectAnswers stops waiting for the canaries that have acknowledged. It also
// finds one that refuses without having said so anew, which happens when a
// rollout is tried again and the stream knows better than to resend.
func (c *Controller) collectAnswers(now time.Time) {
	r := c.rollout
	for m, arrived := range r.waiting {
		if m.proxy.View() != m.view.out {
			continue
		}
		if arrived.IsZero() {
			arrived, r.waiting[m] = now, now
		}
		status := m.proxy.Status()
		answered := len(status.Types) > 0 && m.caughtUp(status.PendingSince, arrived)
		if status.Refusing() {
			// What it refuses may keep it from ever catching up, and be no fault of the candidate.
			answered = c.hasCandidate(m)
			for _, t := range status.Types {
				if known := m.refusals[t.Type]; t.Refusal != nil && known != nil && !answered && c.faultsCandidate(m, t.Refusal.Resources) {
					c.noteNACK(m, known.about(t.Refusal, m.view.content))
				}
			}
		}
		if answered {
			delete(r.waiting, m)
		}
	}
}

// stableSnapshot returns what a canary would be served if it were none.
func (c *Controller) stableSnapshot(m *member) discovery.Snapshot {
	return c.stable.config.View(c.stable.config.Key(m.client())).Snapshot()
}

// hasCandidate reports whether a canary has accepted all that the candidate adds or changes for it.
func (c *Controller) hasCandidate(m *member) bool {
	has := m.proxy.Held()
	for _, r := range c.stableSnapshot(m).Changes(m.view.content.Snapshot()) {
		if r != nil && !r.Equal(has.Get(r.Key())) && Covers(m.proxy.Subscription(r.Key().Type), r) {
			return false
		}
	}
	return true
}

// faultsCandidate reports whether any of the suspects is what the candidate brings to a canary.
func (c *Controller) faultsCandidate(m *member, suspects []*discovery.Resource) bool {
	stable, candidate := c.stableSnapshot(m), m.view.content.Snapshot()
	return slices.ContainsFunc(suspects, func(r *discovery.Resource) bool {
		return r.Equal(candidate.Get(r.Key())) && !r.Equal(stable.Get(r.Key()))
	})
}

func (c *Controller) noteNACK(m *member, refusal *Refusal) {
	if c.rollout.nack == nil {
		data, _ := json.Marshal(ProxyRefusal{m.id, refusal}) // it holds only strings and a time
		c.rollout.nack = &wave.NACK{Proxy: m.id, Refusal: data}
		c.opts.Changed()
	}
}
