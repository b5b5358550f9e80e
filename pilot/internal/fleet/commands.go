package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

var errNotReady = fmt.Errorf("%w: the server has no config yet", ErrNotNow)

// Rollback serves everyone the revision whose name starts with prefix, or the last good
// one. It lasts until ClearRollback, or without hold until an edit makes a new revision.
func (r *Replica) Rollback(ctx context.Context, caller Caller, prefix string, hold bool) error {
	err := r.command(ctx, "rollback", caller, func(d *decision, c *command) error {
		target, err := d.rollbackTarget(prefix)
		if err != nil {
			return err
		}
		if r.library.books[target.Name] == nil {
			return fmt.Errorf("%w: this replica lacks the content of revision %s", ErrNotNow, target.Name)
		}
		c.Revision, c.Entry, c.Hold, c.Over = target.Name, new(*target), hold, []string{d.latest().Name}
		// An edit that was read before the command, and has yet to reach the store, does not end it.
		if r.position.ahead(d) {
			c.Over = append(c.Over, r.position.Read)
		}
		c.orderAfter(d.Repinned)
		return nil
	})
	return r.tellFirstRelease(ctx, err)
}

// RollbackTarget returns the revision that Rollback would serve.
func (r *Replica) RollbackTarget(prefix string) (string, error) {
	d := r.current()
	if d == nil {
		return "", errNotReady
	}
	target, err := d.rollbackTarget(prefix)
	if err != nil {
		return "", err
	}
	return target.Name, nil
}

// ClearRollback returns to what the sources hold, in waves if there are any. If that
// revision is known to be bad, it takes force. So it does if the rollback is waiting for
// a fix, as one with a hold is, and what may be that fix is held.
func (r *Replica) ClearRollback(ctx context.Context, caller Caller, force bool) error {
	return r.tellFirstRelease(ctx, r.command(ctx, "clear", caller, func(d *decision, c *command) error {
		if latest := d.latest(); !force && d.pinned() && d.Pin.Hold && latest.Ended == RolledBack && latest.Name != d.Stable {
			if held := r.approvals.heldSince(d.Pin.At); len(held) > 0 {
				return fmt.Errorf("%w: the sources still give revision %s, which was rolled back, because an edit of %s is held; mend that, or use --force to serve it again",
					ErrNotNow, latest.Name, gate.ListSome(held))
			}
		}
		c.Force = force
		c.orderAfter(d.Repinned)
		return nil
	}))
}

// orderAfter keeps a command later than one that it was given in knowledge of, whatever the clocks say.
func (c *command) orderAfter(earlier time.Time) {
	if !c.At.After(earlier) {
		c.At = earlier.Add(time.Nanosecond)
	}
}

// MarkBad keeps a revision from being served again, or takes that back.
func (r *Replica) MarkBad(ctx context.Context, caller Caller, prefix string, bad bool) error {
	kind := "mark-bad"
	if !bad {
		kind = "unmark"
	}
	return r.command(ctx, kind, caller, func(d *decision, c *command) error {
		known := d.clone() // a mark outlasts its place in history
		for _, name := range slices.Sorted(maps.Keys(d.Marks)) {
			known.History = append(known.History, entry{Name: name})
		}
		e, err := known.find(prefix)
		if err == nil {
			c.Revision = e.Name
		}
		return err
	})
}

// Freeze lets no new revision be served, and no wave begin. Endpoints, secrets and rollbacks still go out.
func (r *Replica) Freeze(ctx context.Context, caller Caller) error {
	return r.command(ctx, "freeze", caller, nil)
}

// Unfreeze ends a freeze.
func (r *Replica) Unfreeze(ctx context.Context, caller Caller) error {
	return r.command(ctx, "unfreeze", caller, nil)
}

// Pause lets no further wave begin. The canaries are still watched.
func (r *Replica) Pause(ctx context.Context, caller Caller) error {
	return r.command(ctx, "pause", caller, nil)
}

// Resume goes on with a paused rollout, and starts a stopped one again from its first wave.
func (r *Replica) Resume(ctx context.Context, caller Caller) error {
	return r.command(ctx, "resume", caller, nil)
}

// Promote ends the present wave, whatever its gates wait for. A rollout that a gate
// has halted starts again without that gate.
func (r *Replica) Promote(ctx context.Context, caller Caller) error {
	return r.command(ctx, "promote", caller, r.listOverridden)
}

func (r *Replica) listOverridden(_ *decision, c *command) error {
	var waits []string
	for _, v := range r.verdicts() {
		if v.Answer == wave.Wait && v.Gate != "person" && v.Gate != "replicas" {
			waits = append(waits, v.Gate+" ("+v.Reason+")")
		}
	}
	c.Message = strings.Join(waits, ", ")
	return nil
}

// Abort returns the canaries to the stable revision until the next edit.
func (r *Replica) Abort(ctx context.Context, caller Caller) error {
	return r.command(ctx, "abort", caller, func(d *decision, c *command) error {
		if d.Rollout == nil {
			return d.nothingTo(r.policy, "abort")
		}
		stop := wave.Stop{Why: "an operator aborted it", Tally: r.tally(*d.Rollout)}
		c.Revision, c.Rollout = d.Rollout.Revision, new(d.Rollout.Stopped(wave.Aborted, stop))
		return nil
	})
}

// Settle gives a revision its place in history at once, because a deploy has waited for it.
func (r *Replica) Settle(ctx context.Context, revision string) error {
	if d := r.current(); d == nil || d.named(revision) == nil || d.named(revision).Settled {
		return nil
	}
	return unlessUnsaved(r.command(ctx, "settle", Caller{}, func(_ *decision, c *command) error {
		c.Revision = revision
		return nil
	}))
}

// Record puts a command that changes nothing of the decision in the log.
func (r *Replica) Record(ctx context.Context, caller Caller, message string) error {
	return unlessUnsaved(r.command(ctx, "command", caller, func(_ *decision, c *command) error {
		c.Message = shorten(message)
		return nil
	}))
}

func unlessUnsaved(err error) error {
	if errors.Is(err, errUnsaved) {
		return nil
	}
	return err
}

// command has the fleet carry out a command, or this replica alone if the store is away and
// the command allows. Fill, which may be nil, completes it from the decision that it meets.
// It is called under mu.
func (r *Replica) command(ctx context.Context, kind string, caller Caller, fill func(*decision, *command) error) error {
	c := command{ID: rand.Text()[:12], Kind: kind, Act: Act{At: stamp(), By: shorten(caller.Identity), Reason: shorten(caller.Reason)}}
	apply := func(d *decision) error {
		if slices.Contains(d.Applied, c.ID) {
			return nil
		}
		if caller.Check != nil {
			if err := caller.Check(r.stateOf(d)); err != nil {
				return err
			}
		}
		if fill != nil {
			if err := fill(d, &c); err != nil {
				return err
			}
		}
		return d.apply(r.policy, c)
	}
	r.mu.Lock()
	ready, alone, away := r.decision != nil, r.alone, r.storeErr != nil
	r.mu.Unlock()
	if !ready {
		return errNotReady
	}

	// A caller that hangs up must not leave the command half done.
	ctx = context.WithoutCancel(ctx)
	if alone || !away || !c.worksOffline() {
		bounded, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		switch err := r.update(bounded, apply); {
		case err == nil && alone:
			return r.save(ctx)
		case !errors.Is(err, ErrStoreAway) || !c.worksOffline():
			return err
		}
	}

	r.mu.Lock()
	d := r.decision.clone()
	err := apply(d)
	if err == nil && slices.Contains(d.Applied, c.ID) {
		r.actLocally(c)
	}
	r.mu.Unlock()
	if err != nil {
		return err
	}
	return r.save(ctx)
}

// actLocally carries out a command here at once, and has it merged into the store's decision.
func (r *Replica) actLocally(c command) {
	r.pending = append(r.pending, c)
	if r.alone {
		_ = r.decideAlone(nil)
		return
	}
	r.serve("")
	r.wakeShare.Notify()
}
