package rollout

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
)

// A pin serves revision for as long as the sources hold the revision named
// over. One that came from another replica may be dormant: our sources can
// lag behind that replica's.
type pin struct {
	revision *entry
	over     string
	since    time.Time
	// ended says that another replica has seen the edit that ends it. It holds
	// until that edit gets here, or we would serve what was rolled back from.
	ended bool
}

func (c *Controller) rolledBack() bool {
	return c.pin != nil && c.latest != nil && c.pin.over == c.latest.name
}

// Rollback serves everyone the revision whose name starts with prefix, or the
// previous one, until ClearRollback or an edit that makes a new revision.
func (c *Controller) Rollback(ctx context.Context, prefix string) error {
	var shared *sharedPin
	err := c.command(func() error {
		rev, err := c.rollbackTarget(prefix)
		if err != nil {
			return err
		}
		c.setPin(&pin{revision: rev, over: c.latest.name, since: time.Now()})
		shared = &sharedPin{
			Format: format, Revision: rev.name, Cause: rev.cause, At: rev.at,
			Over: c.pin.over, Since: c.pin.since, config: rev.config,
		}
		return nil
	})
	if shared == nil {
		return err
	}
	return errors.Join(err, c.shared.write(ctx, shared))
}

func (c *Controller) rollbackTarget(prefix string) (*entry, error) {
	if prefix == "" {
		if rev := c.previous(); rev != nil {
			return rev, nil
		}
		return nil, fmt.Errorf("%w: history has no earlier revision", ErrNotNow)
	}
	rev, err := c.history.find(prefix)
	if rev == c.latest {
		return nil, fmt.Errorf("%w: %s is what the sources hold; use --clear to end a rollback", ErrNotNow, rev.name)
	}
	return rev, err
}

// previous returns where a rollback goes by default: to the last revision that
// everyone was served, passing over any that proxies would only refuse.
// During a rollback it stays put, so that the command can safely be repeated.
func (c *Controller) previous() *entry {
	if c.rollout != nil || c.rolledBack() {
		return c.stable.revision
	}
	var refused *entry
	for _, rev := range c.history.before(c.stable.revision) {
		if _, _, bad := rev.record(); rev.served && !bad {
			return rev
		} else if rev.served && refused == nil {
			refused = rev
		}
	}
	return refused
}

// ClearRollback returns to what the sources hold, in waves if there are any.
func (c *Controller) ClearRollback(ctx context.Context) error {
	err := c.command(func() error {
		c.setPin(nil)
		return nil
	})
	if errors.Is(err, errNotReady) {
		return err
	}
	return errors.Join(err, c.shared.write(ctx, nil))
}

func (c *Controller) setPin(p *pin) {
	was := c.rolledBack()
	c.pin = p
	switch {
	case c.rolledBack():
		if !was || c.stable.revision != p.revision {
			c.log.Warn("rolled back", zap.String("revision", p.revision.name), zap.String("latest", p.over))
		}
		c.reconcile("rollback: to revision "+p.revision.name, false)
		p.revision.unsaved = true
	case was:
		c.log.Info("rollback cleared", zap.String("revision", c.latest.name))
		c.reconcile("rollback: cleared", false)
	}
}

// endRollbackOnEdit is called when the sources have left the revision previous,
// which is nil at the start.
func (c *Controller) endRollbackOnEdit(previous *entry) {
	if c.pin == nil || c.rolledBack() {
		return
	}
	if wasActive := previous != nil && previous.name == c.pin.over; wasActive || c.pin.ended || !c.shared.enabled() {
		c.log.Info("an edit ended the rollback", zap.String("revision", c.latest.name))
		c.shared.endSoon(c.pin.over)
		c.pin = nil
	}
}
