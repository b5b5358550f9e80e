package files

import "time"

const (
	// A change to one file is read after singleQuiet without events. One to
	// several, or one right after another, is a burst: it needs burstQuiet, but
	// is read after burstMax in any case.
	singleQuiet = 4 * time.Millisecond
	burstGap    = 15 * time.Millisecond
	burstQuiet  = 100 * time.Millisecond
	burstMax    = 400 * time.Millisecond

	// A burst that outlasts burstMax is steady churn, whose end is not worth waiting for.
	// Its saves gather for steadyGather, and are read at the next gap of steadyQuiet.
	steadyGather = 8 * time.Millisecond
	steadyQuiet  = 3 * time.Millisecond
)

// A rhythm tells from the times of events when the files that they marked should be read.
type rhythm struct {
	first, last time.Time // of the events since the last reading
	burst       bool

	steadyUntil time.Time
	deployUntil time.Time
}

// note takes an event for an entry, after which so many are marked. With again, it was marked before.
func (r *rhythm) note(now time.Time, marked int, again, mayBeDir bool) {
	soon := now.Sub(r.last) < burstGap
	if outlasted := r.burst && r.last.Sub(r.first) > burstMax-burstGap; soon && (outlasted || now.Before(r.steadyUntil)) {
		r.steadyUntil = now.Add(burstMax)
	}
	if marked == 1 && !again {
		r.first, r.burst = now, soon
	}
	r.last, r.burst = now, r.burst || marked > 1 || mayBeDir
}

// steady reports whether the last event was part of steady churn.
func (r *rhythm) steady() bool { return r.last.Before(r.steadyUntil) }

// deploying notes that more files are likely to follow, even if churn is steady.
func (r *rhythm) deploying(now time.Time) { r.deployUntil = now.Add(burstQuiet) }

// restart begins the wait anew.
func (r *rhythm) restart(now time.Time) {
	r.first, r.last = now, now
	r.deploying(now)
}

// due returns when to read, unless another event comes first.
func (r *rhythm) due() time.Time {
	due := r.last.Add(singleQuiet)
	switch {
	case r.steady():
		due = later(later(r.first.Add(steadyGather), r.last.Add(steadyQuiet)), r.deployUntil)
	case r.burst:
		due = r.last.Add(burstQuiet)
	}
	if limit := r.first.Add(burstMax); limit.Before(due) {
		return limit
	}
	return due
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
