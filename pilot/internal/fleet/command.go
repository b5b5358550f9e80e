package fleet

import (
	"fmt"
	"maps"
	"slices"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// A command is a change to the decision that an operator or a halt asks for. It is
// data, so that it can wait in the state directory while the store is away.
type command struct {
	ID   string `json:"id"`
	Kind string `json:"kind"`
	Act
	Revision string      `json:"revision,omitempty"`
	Over     []string    `json:"over,omitempty"` // the revisions that a rollback is away from
	Hold     bool        `json:"hold,omitempty"`
	Force    bool        `json:"force,omitempty"`
	Message  string      `json:"message,omitempty"`
	Rollout  *wave.State `json:"rollout,omitempty"` // as a halt or an abort leaves it
	Entry    *entry      `json:"entry,omitempty"`   // of a rollback's revision, in case history lacks it
	Approved []approval  `json:"approved,omitempty"`
	Drain    *drain      `json:"drain,omitempty"` // to begin, or what those to end have in common
}

// worksOffline reports whether a replica can take the command while the store is away.
func (c command) worksOffline() bool {
	return slices.Contains([]string{"halt", "abort", "rollback", "clear", "settle", "command", "drain", "restore"}, c.Kind)
}

// apply carries out a command once. With an error, the decision is as it was.
func (d *decision) apply(p policy, c command) (err error) {
	if slices.Contains(d.Applied, c.ID) {
		return nil
	}
	before := slices.Clone(d.Log[max(len(d.Log)-1, 0):])
	switch c.Kind {
	case "halt", "abort":
		err = d.halt(c)
	case "pause", "resume", "promote":
		err = d.steer(p, c)
	case "rollback", "import":
		err = d.rollBack(p, c)
	case "clear", "unimport":
		err = d.clear(p, c)
	case "freeze", "unfreeze":
		d.freeze(p, c)
	case "mark-bad", "unmark":
		err = d.mark(p, c)
	case "drain":
		err = d.drain(c)
	case "restore":
		d.endDrains(c.Act, "", c.restores)
	case "settle":
		if i := slices.IndexFunc(d.History, func(e entry) bool { return e.Name == c.Revision }); i >= 0 {
			d.settle(i)
		}
	case "approve":
		d.Approvals = append(d.Approvals, c.Approved...)
		fallthrough
	default:
		d.record(c.Kind, c.Revision, c.Act, c.Message)
	}
	// A command that changed anything has said so in the log.
	if !slices.Equal(before, d.Log[max(len(d.Log)-1, 0):]) {
		d.Applied = appendBounded(d.Applied, c.ID, maxApplied)
	}
	return err
}

// merge applies a command that one replica has already acted on. If it no longer fits, the log says so.
func (d *decision) merge(p policy, c command) {
	if err := d.apply(p, c); err != nil && c.worksOffline() {
		d.record("command", c.Revision, c.Act, fmt.Sprintf("one replica's %s came too late for the fleet: %v", c.Kind, err))
		d.Applied = appendBounded(d.Applied, c.ID, maxApplied)
	}
}

func (d *decision) halt(c command) error {
	switch r := d.Rollout; {
	case r == nil || r.ID != c.Rollout.ID || r.Revision != c.Rollout.Revision:
		return fmt.Errorf("%w: the rollout of revision %s is over", ErrNotNow, c.Rollout.Revision)
	case r.Running() || c.Kind == "abort" && r.Phase != wave.Aborted:
		d.stop(*c.Rollout, c.Act)
	}
	return nil
}

// steer takes pause, resume and promote.
func (d *decision) steer(p policy, c command) error {
	if d.Rollout == nil || c.Kind == "pause" && !d.Rollout.Running() {
		return d.nothingTo(p, c.Kind)
	}
	r := *d.Rollout
	var message string
	switch {
	case c.Kind == "pause" && r.Phase == wave.Paused, c.Kind == "resume" && r.Phase == wave.Progressing, c.Kind == "promote" && r.Running() && r.Promoted:
		return nil
	case c.Kind == "pause":
		r.Phase, message = wave.Paused, fmt.Sprintf("paused in wave %d", r.Wave)
	case c.Kind == "resume" && r.Running():
		r.Phase, message = wave.Progressing, fmt.Sprintf("resumed in wave %d", r.Wave)
	case d.Freeze != nil:
		return fmt.Errorf("%w: the fleet is frozen%s; see pilot unfreeze", ErrNotNow, d.Freeze.describe())
	case r.Running():
		r.Promoted, message = true, fmt.Sprintf("promoted past wave %d", r.Wave)
		if c.Message != "" {
			message += ", overriding " + c.Message
		}
	case d.marked(r.Revision):
		return fmt.Errorf("%w: revision %s is marked bad%s", ErrNotNow, r.Revision, d.Marks[r.Revision].describe())
	case c.Kind == "promote" && r.Stop.Gate == "":
		return fmt.Errorf("%w: no gate that can be overridden stopped the rollout (%s); pilot rollout resume tries again", ErrNotNow, r.Stop.Why)
	default:
		stopped := r
		d.begin(r.Plan, wave.Progressing, c.At)
		r, message = *d.Rollout, "begun again from the first wave"
		if r.Overridden = stopped.Overridden; c.Kind == "promote" {
			r.Overridden = append(slices.Clip(r.Overridden), stopped.Stop.Gate)
			message += fmt.Sprintf(", overriding the gate %s: %s", stopped.Stop.Gate, stopped.Stop.Why)
		}
	}
	d.Rollout = &r
	d.record(c.Kind, r.Revision, c.Act, message)
	return nil
}

func (d *decision) nothingTo(p policy, verb string) error {
	why := "everyone has revision " + d.Stable
	switch {
	case d.pinned():
		why = "a rollback is active"
	case d.Rollout != nil:
		why = "it is " + string(d.Rollout.Phase)
	case len(p.waves) == 0:
		why = "the server runs without --rollout"
	}
	return fmt.Errorf("%w: no rollout to %s: %s", ErrNotNow, verb, why)
}

// rollbackTarget returns the revision whose name starts with prefix, or the previous one.
func (d *decision) rollbackTarget(prefix string) (*entry, error) {
	if prefix == "" {
		if e := d.previous(); e != nil {
			return e, nil
		}
		return nil, fmt.Errorf("%w: history has no earlier revision that was good", ErrNotNow)
	}
	e, err := d.find(prefix)
	switch {
	case err != nil:
		return nil, err
	case d.marked(e.Name):
		return nil, fmt.Errorf("%w: revision %s is marked bad%s", ErrNotNow, e.Name, d.Marks[e.Name].describe())
	case e.Name == d.latest().Name && (d.Freeze == nil || e.Name == d.Stable):
		return nil, fmt.Errorf("%w: %s is what the sources hold; use --clear to end a rollback", ErrNotNow, e.Name)
	}
	return e, nil
}

// rollBack also takes a rollback imported from a server of the first release. That may lie
// dormant, since our sources can lag behind that server's.
func (d *decision) rollBack(p policy, c command) error {
	next := &pin{Act: c.Act, Revision: c.Revision, Over: c.Over, Hold: c.Hold}
	if d.pinned() && d.Pin.Revision == c.Revision && (d.Pin.Hold || !c.Hold) {
		if c.Kind == "rollback" && c.Reason != "" && c.Reason != d.Pin.Reason {
			d.record("command", c.Revision, c.Act, "asked for the rollback that is active")
		}
		return nil
	}
	switch {
	case c.At.Before(d.Repinned) || c.Kind == "import" && c.At.Equal(d.Repinned):
		return fmt.Errorf("%w: a rollback has been made or cleared since", ErrNotNow)
	case c.Kind == "rollback" && !c.Hold && !slices.Contains(c.Over, d.latest().Name):
		return fmt.Errorf("%w: the config has been edited since", ErrNotNow)
	case d.marked(c.Revision):
		return fmt.Errorf("%w: revision %s is marked bad", ErrNotNow, c.Revision)
	case d.pinned():
		next.Hold = next.Hold || d.Pin.Hold // only clearing ends a hold
	}
	if d.named(c.Revision) == nil {
		oldest := *c.Entry
		oldest.Serial = d.spareSerial()
		d.History = append(d.History, oldest)
	}

	wasPinned := d.pinned()
	if d.Pin, d.Repinned = next, c.At; d.pinned() && !wasPinned {
		left := []*entry{d.serving()}
		if d.Rollout.Running() {
			left = append(left, d.named(d.Rollout.Revision))
		}
		for _, e := range left {
			if e.Name != c.Revision && e.Ended == "" {
				e.end(RolledBack, "rolled back"+c.describe())
			}
		}
		d.settle(0)
	}
	message := fmt.Sprintf("rolled back from %s", d.latest().Name)
	if next.Hold {
		message += ", and held until it is cleared"
	}
	d.record("rollback", c.Revision, c.Act, message)
	d.reconcile(p, c.At)
	return nil
}

// spareSerial returns a serial that no entry has, as low as there is one.
func (d *decision) spareSerial() (serial uint64) {
	for slices.ContainsFunc(d.History, func(e entry) bool { return e.Serial == serial }) {
		serial++
	}
	return serial
}

// clear also takes the end of an imported rollback, which it knows by when it was made.
func (d *decision) clear(p policy, c command) error {
	switch {
	case d.Pin == nil:
		return nil
	case c.Kind == "unimport" && (!d.Pin.At.Equal(c.Entry.At) || !c.Force && d.pinned()):
		return nil
	case c.At.Before(d.Repinned) && c.Kind == "clear":
		return fmt.Errorf("%w: another rollback has been made since", ErrNotNow)
	}
	latest := d.latest()
	outcome, why := d.outcome(latest)
	if latest.Rejected && outcome == RolledBack {
		outcome, why = Refused, ""
	}
	if !c.Force && d.pinned() && latest.Name != d.Stable && slices.Contains([]Outcome{Halted, Aborted, Refused, MarkedBad}, outcome) {
		if why != "" {
			why = " (" + why + ")"
		}
		return fmt.Errorf("%w: the sources still hold revision %s, which was %s%s; use --force to serve it again", ErrNotNow, latest.Name, outcome, why)
	}
	message := "rollback cleared"
	if c.Kind == "clear" {
		d.Repinned = c.At
		if c.Force && d.marked(latest.Name) {
			delete(d.Marks, latest.Name)
			message += " by force, so the revision is no longer marked bad"
		}
	}
	d.Pin = nil
	d.record("clear", latest.Name, c.Act, message)
	d.reconcile(p, c.At)
	return nil
}

func (d *decision) freeze(p policy, c command) {
	switch {
	case c.Kind == "freeze" && d.Freeze == nil:
		d.Freeze = &c.Act
		d.record(c.Kind, d.Stable, c.Act, "no new revision is served until pilot unfreeze")
	case c.Kind == "unfreeze" && d.Freeze != nil:
		d.Freeze = nil
		d.record(c.Kind, d.latest().Name, c.Act, "new revisions are served again")
		d.reconcile(p, c.At)
	}
}

func (d *decision) mark(p policy, c command) error {
	switch bad := c.Kind == "mark-bad"; {
	case bad == d.marked(c.Revision):
		return nil
	case !bad:
		delete(d.Marks, c.Revision)
		d.record(c.Kind, c.Revision, c.Act, "no longer marked bad")
	case c.Revision == d.Stable:
		return fmt.Errorf("%w: revision %s is being served; roll back first", ErrNotNow, c.Revision)
	default:
		if len(d.Marks) >= maxMarks {
			delete(d.Marks, slices.MinFunc(slices.Collect(maps.Keys(d.Marks)), func(a, b string) int { return d.Marks[a].At.Compare(d.Marks[b].At) }))
		}
		if d.Marks == nil {
			d.Marks = map[string]Act{}
		}
		d.Marks[c.Revision] = c.Act
		if c.Revision == d.latest().Name {
			d.settle(0)
		}
		d.record(c.Kind, c.Revision, c.Act, "marked bad")
		if r := d.Rollout; r.Running() && r.Revision == c.Revision {
			d.stop(r.Stopped(wave.Aborted, wave.Stop{Why: "it was marked bad"}), c.Act)
		}
	}
	d.reconcile(p, c.At)
	return nil
}
