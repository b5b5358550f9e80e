package rollout

import (
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// ErrNotNow is returned for a command that makes no sense in the present phase.
var ErrNotNow = errors.New("not possible now")

// checkInterval is how often a rollout looks at the canaries it waits for.
// A refusal does not wait for it.
const checkInterval = 50 * time.Millisecond

// A rollout takes the latest revision to the proxies in waves.
type rollout struct {
	wave.State
	target    *entry
	refusal   *ProxyRefusal
	stoppedAt wave.Tally

	// These are unset once it is stopped.
	canaries
	track     *track
	notBefore time.Time // proxies are still reconnecting after a restart
	timer     *time.Timer
}

func (r *rollout) running() bool { return r != nil && r.track != nil }

// carries reports whether m is a canary.
func (r *rollout) carries(m *member) bool { return r.running() && m.view.track == r.track }

// seat reports whether m is a canary, or has just returned to be one again.
func (r *rollout) seat(m *member) bool {
	return r.running() && (m.view != nil && r.carries(m) || r.reclaim(m))
}

func (r *rollout) stopTimer() {
	if r.timer != nil {
		r.timer.Stop()
	}
}

// rollOut starts a rollout of the latest revision, or carries on with it.
func (c *Controller) rollOut(reason string, starting bool) {
	r := c.rollout
	if r == nil || r.target != c.latest {
		phase := wave.Progressing
		if r != nil && r.Phase == wave.Paused {
			phase = wave.Paused // an edit does not overrule the operator
		}
		r = c.begin(phase, reason)
	} else if r.running() {
		c.show(r.track, c.latest, reason)
	}
	if r.running() && r.timer == nil {
		if starting {
			r.notBefore = time.Now().Add(c.opts.Grace)
		}
		c.advance(r)
	}
}

func (c *Controller) begin(phase wave.Phase, reason string) *rollout {
	c.endRollout(reason)
	c.rollout = &rollout{
		State:  wave.State{Revision: c.latest.name, Phase: phase, Since: time.Now()},
		target: c.latest, canaries: newCanaries(), track: newTrack(c.latest),
	}
	c.log.Info("rollout begun", zap.String("revision", c.latest.name), zap.Stringer("waves", c.opts.Waves))
	return c.rollout
}

// advance takes r as far as it can go now, and sees that it is tried again.
func (c *Controller) advance(r *rollout) {
	for c.rollout == r && r.running() && c.step(r, time.Now()) {
	}
	if c.rollout != r || !r.running() {
		return
	}
	r.stopTimer()
	r.timer = time.AfterFunc(checkInterval, func() {
		c.mu.Lock()
		defer c.unlock()
		if !c.closed {
			c.advance(r)
		}
	})
}

// step carries out what package wave decides, and reports whether that added canaries.
func (c *Controller) step(r *rollout, now time.Time) bool {
	seen, refusal := r.observe(now)
	var effect wave.Effect
	switch r.State, effect = wave.Step(c.opts.Policy, r.State, seen, now); effect {
	case wave.Recall:
		r.refusal = refusal
		c.stop(r.Phase, r.Why)
	case wave.Finish:
		c.complete(r)
	case wave.Grow:
		clear(r.watched)
		fallthrough
	case wave.Refill:
		c.fillWave(r)
		c.archive.saveSoon()
		return true
	}
	return false
}

// complete makes the canaries' track the stable one.
func (c *Controller) complete(r *rollout) {
	r.stopTimer()
	c.rollout, c.stable = nil, r.track
	r.target.served = true
	for _, m := range c.members {
		m.fallback = nil
		if m.view.track != r.track {
			c.place(m, "rollout: complete, for "+r.target.cause)
		}
	}
	c.log.Info("rollout complete", zap.String("revision", r.target.name))
	c.archive.saveSoon()
}

// stop returns the canaries to the stable revision, and keeps the rollout for
// the record, and so that its revision is not tried again unasked.
func (c *Controller) stop(phase wave.Phase, why string) {
	r := c.rollout
	r.Phase, r.Why, r.stoppedAt = phase, why, r.tally()
	c.recall(r, fmt.Sprintf("rollout: revision %s %s", r.target.name, phase))
	c.log.Warn("rollout "+string(phase), zap.String("revision", r.target.name), zap.String("reason", why),
		zap.String("serving", c.stable.revision.name))
	c.archive.saveSoon()
}

func (c *Controller) endRollout(reason string) {
	if r := c.rollout; r != nil {
		c.recall(r, reason)
		c.rollout = nil
	}
}

func (c *Controller) recall(r *rollout, reason string) {
	r.stopTimer()
	if t := r.track; t != nil {
		r.track, r.canaries, r.NextWave = nil, canaries{}, time.Time{}
		c.evacuate(t, reason)
	}
}

// Pause lets no further wave begin. The canaries are still watched.
func (c *Controller) Pause() error {
	return c.command(func() error {
		if !c.rollout.running() {
			return c.nothingTo("pause")
		}
		c.rollout.Phase = wave.Paused
		return nil
	})
}

// Resume goes on with a paused rollout, and starts a halted or aborted one
// again from its first wave.
func (c *Controller) Resume() error {
	return c.command(func() error {
		switch {
		case c.rollout == nil:
			return c.nothingTo("resume")
		case c.rollout.running():
			c.rollout.Phase = wave.Progressing
		default:
			c.begin(wave.Progressing, "rollout: resumed")
		}
		c.advance(c.rollout)
		return nil
	})
}

// Abort returns the canaries to the stable revision until the next edit.
func (c *Controller) Abort() error {
	return c.command(func() error {
		if c.rollout == nil {
			return c.nothingTo("abort")
		}
		c.stop(wave.Aborted, "an operator aborted it")
		return nil
	})
}

func (c *Controller) nothingTo(verb string) error {
	why := "everyone has revision " + c.stable.revision.name
	switch {
	case c.rolledBack():
		why = "a rollback is active"
	case c.rollout != nil:
		why = "it is " + string(c.rollout.Phase)
	case len(c.opts.Waves) == 0:
		why = "the server runs without --rollout"
	}
	return fmt.Errorf("%w: no rollout to %s: %s", ErrNotNow, verb, why)
}

// command makes a change that an operator asked for, and saves it before it
// returns.
func (c *Controller) command(change func() error) error {
	c.mu.Lock()
	err := errNotReady
	if c.latest != nil {
		err = change()
	}
	c.unlock()
	if err != nil {
		return err
	}
	if err := c.archive.save(); err != nil {
		return fmt.Errorf("done, but a restart would undo it: %w", err)
	}
	return nil
}

var errNotReady = fmt.Errorf("%w: the server has no config yet", ErrNotNow)
