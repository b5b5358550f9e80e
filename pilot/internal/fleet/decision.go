package fleet

import (
	"maps"
	"slices"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// The bounds of a decision's lists, which keep it within one value of any store.
const (
	maxLog     = 200
	maxTrail   = 64
	maxApplied = 32
	maxMarks   = 100
	maxText    = 500
)

// A decision is all that the replicas agree on. It is a stored format. Its methods
// do no I/O, and one that is in use is never modified: a change is made to a clone.
type decision struct {
	Fleet string `json:"fleet,omitempty"` // empty for a fleet of one
	// Writes counts the writes to the shared store, so that a store that has gone back shows.
	// Rewrites has what that count was each time a replica wrote a lost decision again.
	Writes   uint64   `json:"writes,omitempty"`
	Rewrites []uint64 `json:"rewrites,omitempty"`

	// Serial counts the revisions that were proposed. Trail names the last few, oldest
	// first, and Proposer the replica that proposed the newest.
	Serial   uint64    `json:"serial"`
	Trail    []string  `json:"trail,omitempty"`
	Proposer string    `json:"proposer,omitempty"`
	Proposed time.Time `json:"proposed,omitzero"`
	// Guarded says that replicas with the latest revision hold a removal, which an empty
	// replica would not know to hold.
	Guarded bool `json:"guarded,omitempty"`

	History  []entry     `json:"history,omitempty"` // newest first
	Stable   string      `json:"stable,omitempty"`
	Rollout  *wave.State `json:"rollout,omitempty"` // running, or stopped until the next edit
	Rollouts uint64      `json:"rollouts,omitempty"`

	Pin *pin `json:"rollback,omitempty"`
	// Repinned is when the last rollback was made or cleared. An older command is too late.
	Repinned  time.Time      `json:"repinned,omitzero"`
	Freeze    *Act           `json:"freeze,omitempty"`
	Marks     map[string]Act `json:"marks,omitempty"` // by the revision that is bad
	Approvals []approval     `json:"approvals,omitempty"`
	Drains    []drain        `json:"drains,omitempty"` // oldest first; replaced, never modified

	Log []Entry `json:"log,omitempty"` // oldest first
	// Applied has the ids of the last commands, for a replica whose write went unanswered.
	Applied []string `json:"applied,omitempty"`

	Contents map[string]content `json:"contents,omitempty"` // by revision
	Secrets  sharedSecrets      `json:"secrets,omitzero"`
	Epoch    uint64             `json:"epoch,omitempty"` // see shelf.go
}

// A pin is a rollback. It serves Revision for as long as the latest one is among
// Over, or with Hold until it is cleared.
type pin struct {
	Act
	Revision string   `json:"revision"`
	Over     []string `json:"over"`
	Hold     bool     `json:"hold,omitempty"`
}

// policy is the settings that a decision is made by.
type policy struct {
	waves   wave.Plan
	settle  time.Duration
	history int
}

func (d *decision) clone() *decision {
	next := *d
	next.Trail, next.History, next.Approvals = slices.Clone(d.Trail), slices.Clone(d.History), slices.Clone(d.Approvals)
	next.Log, next.Applied = slices.Clone(d.Log), slices.Clone(d.Applied)
	next.Marks, next.Contents = maps.Clone(d.Marks), maps.Clone(d.Contents)
	return &next
}

func (d *decision) empty() bool { return len(d.History) == 0 }

// latest returns the newest revision that was proposed. The decision must not be empty.
func (d *decision) latest() *entry { return &d.History[0] }

func (d *decision) pinned() bool {
	return d.Pin != nil && !d.empty() && (d.Pin.Hold || slices.Contains(d.Pin.Over, d.latest().Name))
}

func (d *decision) marked(name string) bool {
	_, marked := d.Marks[name]
	return marked
}

// inService names the revisions that a replica cannot do without.
func (d *decision) inService() []string {
	names := []string{d.Stable, d.latest().Name}
	if d.Rollout != nil {
		names = append(names, d.Rollout.Revision)
	}
	if d.Pin != nil {
		names = append(names, d.Pin.Revision)
	}
	return names
}

// propose makes e the latest revision.
func (d *decision) propose(p policy, e entry, proposer string) {
	wasPinned := d.pinned()
	d.Serial++
	d.Trail, d.Proposer, d.Proposed, d.Guarded = appendBounded(d.Trail, e.Name, maxTrail), proposer, e.At, false
	e.Serial = d.Serial
	if d.History = slices.Insert(d.History, 0, e); len(d.History) == 1 {
		d.settle(0) // there is nothing earlier to return to
	}
	if wasPinned && !d.pinned() {
		d.log(Entry{At: e.At, Kind: "clear", Revision: e.Name, Who: e.Author, Message: "an edit ended the rollback"})
		d.Pin = nil
	}
	d.reconcile(p, e.At)
}

// reconcile works out what to serve, after the latest revision or a restraint on it has changed.
func (d *decision) reconcile(p policy, now time.Time) {
	switch latest := d.latest(); {
	case d.pinned():
		d.Stable, d.Rollout = d.Pin.Revision, nil
	case latest.Name == d.Stable:
		d.complete()
	case d.Freeze != nil && d.Stable != "":
	case d.marked(latest.Name) && d.Stable != "":
		if d.Rollout != nil && d.Rollout.Revision != latest.Name {
			d.Rollout = nil
		}
	case len(p.waves) == 0 || d.Stable == "":
		d.complete()
	case d.Rollout == nil || d.Rollout.Revision != latest.Name:
		phase := wave.Progressing
		if d.Rollout != nil && d.Rollout.Phase == wave.Paused {
			phase = wave.Paused // an edit does not overrule the operator
		}
		d.begin(p.waves, phase, now)
	}
	d.trim(p.history)
}

// begin starts the latest revision's rollout from its first wave.
func (d *decision) begin(plan wave.Plan, phase wave.Phase, now time.Time) {
	d.Rollouts++
	d.Rollout = &wave.State{ID: d.Rollouts, Revision: d.latest().Name, Plan: plan, Phase: phase, Since: now}
	d.latest().end("", "")
}

// complete serves the latest revision to everyone.
func (d *decision) complete() {
	latest := d.latest()
	d.Stable, d.Rollout, latest.Served = latest.Name, nil, true
	latest.end("", "")
}

// stop keeps a stopped rollout, for the record and so that its revision is not tried again unasked.
func (d *decision) stop(stopped wave.State, act Act) {
	kind, outcome := "abort", Aborted
	if stopped.Phase == wave.Halted {
		kind, outcome = "halt", Halted
	}
	d.Rollout = &stopped
	d.named(stopped.Revision).end(outcome, stopped.Stop.Why)
	// However short its life, it is the revision that somebody will want to look at.
	d.settle(slices.IndexFunc(d.History, func(e entry) bool { return e.Name == stopped.Revision }))
	d.record(kind, stopped.Revision, act, stopped.Stop.Why)
}

func (d *decision) record(kind, revision string, act Act, message string) {
	d.log(Entry{At: act.At, Kind: kind, Revision: revision, Who: act.By, Reason: act.Reason, Message: message})
}

func (d *decision) log(e Entry) {
	e.Message = shorten(e.Message)
	d.Log = appendBounded(d.Log, e, maxLog)
}

func appendBounded[T any](list []T, item T, limit int) []T {
	return append(list[max(len(list)+1-limit, 0):], item)
}

// stamp returns the time in the form that JSON gives back, so that decisions can be compared.
func stamp() time.Time { return time.Now().UTC().Round(0) }
