package gate

import (
	"slices"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// recentFor is how long removals go on counting towards the [RemovalLimit].
const recentFor = time.Minute

// recentChanges lists the removals that were accepted lately without approval, and the additions
// since, oldest first.
type recentChanges []recentChange

type recentChange struct {
	at       time.Time
	typ      discovery.Type
	selector *revision.Selector
	removed  bool
}

// record takes the documents of one change, which the index already has.
func (r *recentChanges) record(accepted []*pending, x *index) {
	now := time.Now()
	for len(*r) > 0 && (now.Sub((*r)[0].at) > recentFor || !(*r)[0].removed) {
		*r = (*r)[1:]
	}
	note := func(e *entry, removed bool) {
		if slices.Contains(guardedTypes, e.key.Type) && (removed || len(*r) > 0) {
			*r = append(*r, recentChange{now, e.key.Type, e.Selector, removed})
		}
	}
	for _, p := range accepted {
		for _, e := range p.gone {
			if !x.defines(e.key, e.Selector) {
				note(e, true)
			}
		}
	}
	for _, p := range accepted {
		for _, edit := range p.edits {
			if edit.old == nil {
				note(edit.new, false)
			}
		}
	}
	// Whoever approved a removal has seen what is left.
	if slices.ContainsFunc(accepted, func(p *pending) bool { return p.approved && len(p.gone) > 0 }) {
		*r = nil
	}
}

// netLoss counts the recent removals under some selectors that no later addition has made up for.
// So renames, one after another, do not add up.
func (r recentChanges) netLoss(typ discovery.Type, sees func(*revision.Selector) bool) (n int) {
	for _, change := range r {
		switch {
		case change.typ != typ || time.Since(change.at) > recentFor || !sees(change.selector):
		case change.removed:
			n++
		case n > 0:
			n--
		}
	}
	return n
}
