package fleet

import (
	"cmp"

	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

// causeOfPushes names the documents whose edits reach proxies when d follows an earlier decision, which may be nil.
func (l *library) causeOfPushes(before, d *decision) (cause string) {
	switch {
	case before == nil:
	case d.Rollout.Running():
		cause = l.causeBetween(d.Stable, d.Rollout.Revision)
	case before.Stable == d.Stable && before.Rollout.Running():
		cause = l.causeBetween(before.Rollout.Revision, d.Stable)
	default:
		cause = l.causeBetween(before.Stable, d.Stable)
	}
	return cmp.Or(cause, d.latest().Cause)
}

// causeBetween names the documents in which two revisions differ, or returns "" if it cannot tell.
// The last edit alone would name too few after several in quick turn, and the wrong one after an undo.
func (l *library) causeBetween(from, to string) string {
	if from == to || l.books[from] == nil || l.books[to] == nil {
		return ""
	}
	names := rollout.ChangedDocuments(l.books[from].config, l.books[to].config)
	if len(names) == 0 {
		return ""
	}
	return shorten("config: " + gate.ListSome(names))
}
