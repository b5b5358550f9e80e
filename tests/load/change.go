package load

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
)

// A Change follows one edit of one resource to the proxies that hold the resource.
type Change struct {
	// Audience is the number of those proxies.
	Audience int

	fleet    *Fleet
	name     *name
	content  fingerprint
	made     time.Time
	previous *Change // of the same resource
	number   int     // among those
	latency  *Histogram

	waiting atomic.Int32
	done    chan struct{}
}

// Expect announces that the server is about to be given m, which is content that
// the resource has not had before. Call it just before the edit. The time until
// each proxy has m, or the content of a later call, is recorded in latency.
func (f *Fleet) Expect(m proto.Message, latency *Histogram) *Change {
	n := f.catalog.nameOf(m)
	c := &Change{
		Audience: int(n.holders.Load()),
		fleet:    f,
		name:     n,
		content:  fingerprintOf(m),
		previous: n.change.Load(),
		latency:  latency,
		done:     make(chan struct{}),
	}
	if c.previous != nil {
		c.number = c.previous.number + 1
	}
	c.waiting.Store(int32(c.Audience))
	if c.Audience == 0 {
		close(c.done)
	}
	c.made = time.Now()
	n.change.Store(c)
	return c
}

// Wait waits until the whole audience has the change.
func (c *Change) Wait(ctx context.Context) error {
	select {
	case <-c.done:
		return nil
	case <-ctx.Done():
		return c.fleet.explain(fmt.Errorf("%d of %d proxies lack the change to %s: %w",
			c.waiting.Load(), c.Audience, c.name, context.Cause(ctx)))
	}
}

// find returns the change, c or an earlier one, whose content v has.
func (c *Change) find(v *version) *Change {
	for c != nil && c.content != v.fingerprint() {
		c = c.previous
	}
	return c
}

// account notes that a proxy went from one version of n to another. Either may be nil.
func (f *Fleet) account(n *name, old, v *version, now time.Time) {
	if old != nil {
		old.holders.Add(-1)
	}
	if v != nil && v.holders.Load() == 0 {
		v.arrived.Store(now.UnixNano())
	}
	if v != nil {
		v.holders.Add(1)
	}
	switch {
	case old == nil:
		n.holders.Add(1)
	case v == nil:
		n.holders.Add(-1)
	default:
		f.Spread.Record(now.Sub(time.Unix(0, v.arrived.Load())))
		// A server may merge changes, so this one also ends the wait for those that it skipped.
		for c := v.change; c != nil && (old.change == nil || c.number > old.change.number); c = c.previous {
			c.latency.Record(now.Sub(c.made))
			if c.waiting.Add(-1) == 0 {
				close(c.done)
			}
		}
	}
}
