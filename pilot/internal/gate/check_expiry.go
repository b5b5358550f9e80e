package gate

import (
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// checkExpiry holds a certificate or CA that is out of date where it would replace a valid one. With
// nothing to lose it is only a warning, so that one old certificate does not keep a server from
// starting.
func (t *trial) checkExpiry() {
	now := time.Now()
	for r := range t.firstEdits() {
		e := r.new
		if e.validities == nil {
			continue
		}
		// A listener may have several certificates, and one that had expired already is no news.
		problems, old := check.Expired(e.Resource, now), t.served(e.Selector.Group()).Get(e.key)
		if old != nil && len(problems) > len(check.Expired(old, now)) {
			for _, problem := range problems {
				t.blame(e.doc, problem, "")
			}
		}
	}
}

// An alarm has documents judged again when a certificate in one becomes valid, or expires.
type alarm struct {
	at    time.Time
	timer *time.Timer // nil unless it is set
}

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
	}
	*a = alarm{}
}

// watchValidity brings the alarm forward to the next time that matters to c.
func (g *Gate) watchValidity(c *content) {
	for _, e := range c.all() {
		for _, v := range e.validities {
			for _, at := range []time.Time{v.NotBefore, v.NotAfter.Add(time.Second)} {
				if a := &g.alarm; g.opts.Publish != nil && at.After(time.Now()) && (a.timer == nil || at.Before(a.at)) {
					a.stop()
					*a = alarm{at, time.AfterFunc(time.Until(at), g.reviewAll)}
				}
			}
		}
	}
}

func (g *Gate) reviewAll() {
	g.mu.Lock()
	defer g.unlockAndPublish()
	if g.alarm.timer == nil {
		return // the gate has been closed
	}
	g.alarm.stop()
	for _, doc := range g.docs {
		g.outcome.touched[doc] = true
	}
	g.outcome.retry = true
	g.settle("")
}

func expiryWarnings(c *content) (warnings config.Problems) {
	for _, e := range c.all() {
		if e.validities != nil {
			warnings = append(warnings, check.Expired(e.Resource, time.Now())...)
		}
	}
	return asWarnings(warnings...)
}
