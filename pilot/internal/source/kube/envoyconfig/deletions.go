package envoyconfig

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

const (
	// quietPeriod is how long a deletion waits for another. The API server reports a mass deletion
	// one object at a time, and the gate must see all of it to tell that it needs approval.
	quietPeriod = 3 * time.Second
	// longestWait keeps a steady trickle of deletions from holding back its first for ever.
	longestWait = time.Minute
	// probePeriod is how often the CRD is looked at while something may have to be removed.
	probePeriod = 500 * time.Millisecond
)

const (
	doubtCRD     = "the object went when the EnvoyConfig CRD was deleted"
	doubtRestart = "every EnvoyConfig has gone since this replica last ran"
)

var errNoCRD = errors.New("the EnvoyConfig CRD is missing or being deleted, so its objects stay in service")

// deletions are the objects that the cluster no longer has, and that the gate still serves.
type deletions struct {
	entries     map[string]*entry // nil for one that this run has never seen
	first, last time.Time
	doubt       string // see [source.Batch]
}

func (d *deletions) add(name string, e *entry) {
	if d.last = time.Now(); len(d.entries) == 0 {
		d.entries, d.first = map[string]*entry{}, d.last
	}
	d.entries[name] = e
}

func (d *deletions) due() bool {
	return len(d.entries) > 0 && (time.Since(d.last) >= quietPeriod || time.Since(d.first) >= longestWait)
}

// Run passes deletions on to the gate until ctx ends. The function defined reports whether the CRD
// exists and is not terminating. Deleting the CRD deletes every object first, which looks the same
// to a watch as any other deletion.
func (o *Objects) Run(ctx context.Context, defined func(context.Context) (bool, error)) {
	ticker := time.NewTicker(probePeriod)
	defer ticker.Stop()
	for {
		if o.mayRemove() {
			// During an outage nothing is known of the CRD, so the deletions go on waiting.
			if exists, err := defined(ctx); err == nil {
				o.removeIfDue(exists)
			}
		}
		select {
		case <-o.wake: // at once, since the CRD may be back by the next tick
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (o *Objects) mayRemove() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.settled() {
		o.deleted.doubt = ""
		o.crdMissing.Store(false)
	}
	return !o.settled()
}

// settled reports whether the gate has no object beside those that the cluster has.
func (o *Objects) settled() bool { return len(o.deleted.entries)+len(o.unseen) == 0 }

func (o *Objects) removeIfDue(crdExists bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.crdMissing.Store(!crdExists)
	switch d := &o.deleted; {
	case !crdExists:
		d.first, d.last, d.doubt = time.Now(), time.Now(), doubtCRD
	case d.due():
		removed := slices.Sorted(maps.Keys(d.entries))
		d.entries = nil
		o.inlet.Submit(source.Batch{Removed: removed, Doubt: d.doubt, Complete: o.settled()})
		d.doubt = ""
	}
}

// Err says why objects that the cluster no longer has are still served, or is nil.
func (o *Objects) Err() error {
	if o.crdMissing.Load() {
		return errNoCRD
	}
	return nil
}
