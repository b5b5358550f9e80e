package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

const (
	reportPrefix = store.Leases + "/replica-"

	leaseTTL  = 10 * time.Second
	heartbeat = 3 * time.Second
	// A report is also written for news, but no sooner than newsGap after the last. While a
	// rollout runs, it is written every rolloutBeat, for the gates' totals.
	newsGap     = 100 * time.Millisecond
	rolloutBeat = time.Second

	goneFor = 5 * time.Minute
	// outvoteAfter is how long most replicas must agree on a revision before it is proposed out of turn.
	// New replicas wait only for it to settle, if no other has the latest: their sources are fresh.
	outvoteAfter = time.Minute
)

// A report is what one replica tells the others. It is a stored format.
type report struct {
	Name    string    `json:"name"`
	Started time.Time `json:"started"`
	// Joined is when its present lease began. The replica that joined first leads.
	Joined   time.Time `json:"joined"`
	Seen     time.Time `json:"seen"`
	Ready    bool      `json:"ready,omitempty"`
	Draining bool      `json:"draining,omitempty"`
	Deaf     bool      `json:"deaf,omitempty"` // it cannot watch the others, and so cannot lead

	Read    string `json:"read,omitempty"`
	Serving string `json:"serving,omitempty"`
	Waves   string `json:"waves,omitempty"` // its --rollout
	Proxies int    `json:"proxies"`
	Live    live   `json:"live,omitzero"`

	Standings map[string]rollout.Standing `json:"standings,omitempty"`
	Holds     []hold                      `json:"holds,omitempty"`
	Guards    bool                        `json:"guards,omitempty"` // it holds a removal
	Rollout   *wave.Report                `json:"rollout,omitempty"`
	Verdicts  []wave.Verdict              `json:"verdicts,omitempty"` // the leader's

	version store.Version // of the entry that it was read from
	peers   []string      // a newcomer is news, so that Seen tells who was there before one went
}

// news returns the part of a report that others should hear of at once. It leaves out all
// that changes with each proxy or endpoint.
func (r report) news() any {
	var waves, gates []any
	if w := r.Rollout; w != nil {
		waves = []any{w.Rollout, w.Round, w.Starting, w.Acknowledged == w.Reached, w.Present, w.Left, w.NACK}
	}
	for _, v := range r.Verdicts {
		gates = append(gates, v.Gate, v.Answer)
	}
	return []any{r.Ready, r.Draining, r.Serving, r.Standings, r.Holds, r.Guards, r.peers, waves, gates}
}

// members is what a replica knows of the fleet's replicas.
type members struct {
	own         report // as the judge last made it
	draining    bool
	version     store.Version // of our report in the store
	formerEnded bool          // the report of our last run has been deleted

	all   map[string]report // in the store, our own included
	gone  []report
	drift drift

	leaseErr, watchErr error
	// doubtUntil is when replicas that lost the store together with this one will have come back.
	doubtUntil time.Time
	// agreed is the revision that this and most other replicas have read in place of the latest.
	agreed      string
	agreedSince time.Time
	agreedWait  time.Duration // zero if an operator must approve it
}

func newMembers() members { return members{all: map[string]report{}, drift: drift{}} }

func (m *members) doubt() { m.doubtUntil = time.Now().Add(leaseTTL) }

// reports returns those of all replicas, by name, with our own as it is now.
func (r *Replica) reports() []report {
	all := append(make([]report, 0, len(r.members.all)+1), r.members.own)
	for name, m := range r.members.all {
		if name != r.opts.Name && !r.alone {
			all = append(all, m)
		}
	}
	slices.SortFunc(all, func(a, b report) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// serving returns the reports of the replicas that have a say.
func (r *Replica) serving() []report {
	return slices.DeleteFunc(r.reports(), func(m report) bool { return !m.Ready || m.Draining })
}

// leader names the replica that takes the waves on, if there is one.
func (r *Replica) leader() string {
	if r.alone {
		return r.opts.Name
	}
	var first *report
	for _, m := range r.members.all {
		if m.Ready && !m.Draining && !m.Deaf && (first == nil || cmp.Or(m.Joined.Compare(first.Joined), strings.Compare(m.Name, first.Name)) < 0) {
			first = &m
		}
	}
	if first == nil {
		return ""
	}
	return first.Name
}

// connected reports whether what we know of the others is fresh. That is so if the watch has
// brought back a report that we wrote less than a lease ago.
func (r *Replica) connected() bool {
	return r.alone || r.storeErr == nil && time.Since(r.members.all[r.opts.Name].Seen) < leaseTTL
}

func (r *Replica) leads() bool {
	return r.decision != nil && !r.members.draining && r.connected() && r.leader() == r.opts.Name
}

// seeReports takes what the watch of the leases has.
func (r *Replica) seeReports(entries []store.Entry) {
	r.mu.Lock()
	known := r.members.all // it is replaced, never modified
	r.mu.Unlock()
	all := map[string]report{}
	for _, e := range entries {
		name, isReport := strings.CutPrefix(e.Key, reportPrefix)
		if known[name].version == e.Version {
			all[name] = known[name]
		} else if m := (report{version: e.Version}); isReport && json.Unmarshal(e.Value, &m) == nil {
			all[name] = m
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	m := &r.members
	for name, last := range m.all {
		// A watch that was broken may have missed a goodbye.
		if _, there := all[name]; !there && m.watchErr == nil && !last.Draining && name != r.opts.Name {
			m.gone = append(m.gone, last)
		}
	}
	m.gone = slices.DeleteFunc(m.gone, func(g report) bool { return all[g.Name].Name != "" || time.Since(g.Seen) > goneFor })
	m.all, m.watchErr = all, nil
	r.wakeJudge.Notify()
}

// keepAnnouncing writes this replica's report, which also renews its lease.
func (r *Replica) keepAnnouncing(ctx context.Context) {
	var (
		last    report
		digests digester
	)
	for pause := heartbeat; r.wakeAnnounce.Await(ctx, pause); {
		r.mu.Lock()
		own, today, alone := r.ownReport(), r.library.today, r.alone || r.confirmed.Fleet == "" && r.opts.MayGoAlone
		r.mu.Unlock()
		period := heartbeat
		if own.Rollout != nil {
			period = rolloutBeat
		}
		due := time.Since(last.Seen) >= period
		if pause = period - time.Since(last.Seen); alone || !due && reflect.DeepEqual(own.news(), last.news()) {
			pause = max(pause, newsGap)
			if alone {
				pause = heartbeat
			}
			continue
		}

		own.Seen, own.Joined, own.Live = stamp(), last.Joined, digests.of(today)
		err := r.announce(ctx, &own)
		r.mu.Lock()
		r.members.leaseErr, r.members.own.Live, r.members.own.Joined = err, own.Live, own.Joined
		r.mu.Unlock()
		if last, pause = own, period-newsGap; err != nil {
			last.Seen, pause = time.Time{}, retryPause
		}
		wake.Sleep(ctx, newsGap)
	}
}

func (r *Replica) announce(ctx context.Context, own *report) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	shared, key, m := r.link.store, reportPrefix+r.opts.Name, &r.members
	if r.formerName != "" && !m.formerEnded { // no need to wait for the lease of our last run
		old, err := shared.Get(ctx, reportPrefix+r.formerName)
		m.formerEnded = err == nil && deleteAll(ctx, shared, []store.Entry{old}) == nil
	}
	for {
		if m.version == store.Absent {
			if !own.Joined.IsZero() { // the lease ran out, and perhaps those of others too
				r.mu.Lock()
				m.doubt()
				r.mu.Unlock()
			}
			own.Joined = own.Seen
		}
		data, err := json.Marshal(own)
		if err != nil {
			return err
		}
		version, err := shared.Lease(ctx, key, data, m.version, leaseTTL)
		if errors.Is(err, store.ErrConflict) {
			var found store.Entry
			if found, err = shared.Get(ctx, key); err == nil {
				m.version = found.Version
				continue
			}
		}
		if err == nil {
			m.version = version
		}
		return err
	}
}

// sayGoodbye ends the lease. The report says first that this is meant, so that nobody misses the replica.
func (r *Replica) sayGoodbye(ctx context.Context) {
	if r.members.version == store.Absent {
		return
	}
	r.mu.Lock()
	own := r.ownReport()
	r.mu.Unlock()
	if own.Seen = stamp(); r.announce(ctx, &own) == nil {
		wake.Sleep(ctx, newsGap)                                                  // a watch may skip a state that does not last
		_ = r.link.store.Delete(ctx, reportPrefix+r.opts.Name, r.members.version) // or else it expires
	}
}

// ownReport brings up to date what does not need the controller.
func (r *Replica) ownReport() report {
	own := &r.members.own
	own.Name, own.Started, own.Waves = r.opts.Name, r.started, r.opts.Waves.String()
	own.Read, own.Draining, own.Ready = r.edit.Name, r.members.draining, r.decision != nil
	if own.Ready {
		own.Serving = r.decision.Stable
	}
	own.Deaf = r.members.watchErr != nil && !r.connected()
	own.peers = slices.Sorted(maps.Keys(r.members.all))
	own.Holds, own.Guards = r.approvals.summary()
	return *own
}

// countVotes notes whether most replicas, this one among them, have read one revision that is not
// the latest. That happens when those that could have proposed it are gone or stuck.
func (r *Replica) countVotes(d *decision, now time.Time) {
	m, votes, latest := &r.members, 0, 0
	voters := r.serving()
	for _, voter := range voters {
		switch voter.Read {
		case d.latest().Name:
			latest++
		case r.edit.Name:
			votes++
		}
	}
	if 2*votes <= len(voters) || !r.connected() || now.Before(m.doubtUntil) {
		m.agreed = ""
		return
	}
	wait := max(r.opts.Settle, heartbeat)
	switch {
	case d.Guarded || latest > 0 && slices.Contains(d.Trail, r.edit.Name):
		wait = 0
	case latest > 0 || r.position.Base > 0: // one that has been in step may merely lag
		wait = outvoteAfter
	}
	if m.agreed != r.edit.Name || m.agreedWait != wait {
		m.agreed, m.agreedSince, m.agreedWait = r.edit.Name, now, wait
	}
}

// outvoted reports whether the revision that most replicas have read is to be proposed.
func (m *members) outvoted(d *decision, now time.Time) bool {
	return m.agreed == m.own.Read && m.agreedWait > 0 && !d.Guarded && now.Sub(m.agreedSince) >= m.agreedWait && now.Sub(d.Proposed) >= m.agreedWait
}
