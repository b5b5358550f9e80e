package fleet

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

const (
	// approvalLife is how long an approval waits for replicas whose sources lag.
	approvalLife = 10 * time.Minute
	// maxHolds bounds the held documents in a report.
	maxHolds = 100
)

// A hold is a document whose edit waits for approval.
type hold struct {
	Name string `json:"name"`
	// Edit stands for the content before and after, so it is the same on replicas that have other paths.
	Edit string `json:"edit"`
}

// An approval lets each replica's config gate through one edit, once.
type approval struct {
	Edits  []string  `json:"edits"`
	At     time.Time `json:"at"`
	Serial uint64    `json:"serial"` // of the latest revision at the time
}

// approvals is what a replica's config gate holds.
type approvals struct {
	waiting  map[string]string // edits, by document
	removals map[string]bool   // documents whose deletion is held, for whatever reason
	used     map[hold]time.Time
	heldAt   map[string]time.Time // when each document that is held, for whatever reason, last got a verdict
}

func newApprovals() approvals {
	return approvals{waiting: map[string]string{}, removals: map[string]bool{}, used: map[hold]time.Time{}, heldAt: map[string]time.Time{}}
}

// NoteDocument takes each change of a document's verdict.
func (r *Replica) NoteDocument(doc source.Verdict) {
	r.mu.Lock()
	defer r.mu.Unlock()
	a := &r.approvals
	delete(a.waiting, doc.Name)
	delete(a.removals, doc.Name)
	if delete(a.heldAt, doc.Name); doc.Held {
		a.heldAt[doc.Name] = time.Now()
	}
	if doc.Held && doc.NeedsApproval {
		a.waiting[doc.Name] = hashOf([]byte(doc.AcceptedDigest + "\n" + doc.Digest))[:12]
	}
	if doc.Held && (doc.NeedsApproval || doc.Deleted) {
		a.removals[doc.Name] = true
		r.wakeJudge.Notify()
	}
}

func (a *approvals) holds() (holds []hold) {
	for _, name := range slices.Sorted(maps.Keys(a.waiting)) {
		holds = append(holds, hold{name, a.waiting[name]})
	}
	return holds
}

// heldSince names the documents that have been held, or held anew, since a time.
func (a *approvals) heldSince(since time.Time) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(a.heldAt)), func(name string) bool { return !a.heldAt[name].After(since) })
}

func (a *approvals) summary() (holds []hold, guards bool) {
	holds = a.holds()
	return holds[:min(len(holds), maxHolds)], len(a.removals) > 0
}

// digest stands for all the edits that wait.
func (a *approvals) digest() string { return hashOf(fmt.Appendf(nil, "%q", a.holds()))[:16] }

// AwaitingApproval returns the documents that do on this replica, and a digest of their edits.
func (r *Replica) AwaitingApproval() (documents []string, edits string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.approvals.waiting)), r.approvals.digest()
}

// Approve lets the held removals of the named documents, or of all, through on every replica. It
// returns the documents that were waiting. If none is, it approves the revision that most replicas
// have read but none may propose, and returns "revision NAME". Unless edits is empty, it must
// be what [Replica.AwaitingApproval] gives.
func (r *Replica) Approve(ctx context.Context, caller Caller, edits string, documents ...string) (approved []string, err error) {
	if r.current() == nil { // a hold may be what keeps the server from starting
		return r.opts.Approve(documents...), nil
	}
	errNothing := fmt.Errorf("%w: nothing to approve", ErrNotNow)
	err = r.command(ctx, "approve", caller, func(d *decision, c *command) error {
		if edits != "" && edits != r.approvals.digest() {
			return fmt.Errorf("%w: the edits that wait for approval have changed, so nothing was done", ErrNotNow)
		}
		holds, given := r.approvals.holds(), approval{At: c.At, Serial: d.Serial}
		for _, m := range r.reports() {
			if !m.Draining { // an approval of what only a leaving replica holds would release nothing
				holds = append(holds, m.Holds...)
			}
		}
		approved = nil
		taken := map[string]bool{}
		for _, h := range holds {
			own := r.approvals.waiting[h.Name] == h.Edit
			if taken[h.Name] || taken[h.Edit] && !own || len(documents) > 0 && !slices.Contains(documents, h.Name) {
				continue
			}
			taken[h.Name], taken[h.Edit] = true, true
			approved, given.Edits = append(approved, h.Name), append(given.Edits, h.Edit)
		}
		switch {
		case len(approved) > 0:
			c.Approved = []approval{given}
		case len(documents) == 0 && r.members.agreed == r.edit.Name && r.edit.Name != d.latest().Name:
			r.propose(d)
			c.Revision, approved = r.edit.Name, []string{"revision " + r.edit.Name}
		default:
			return errNothing
		}
		c.Message = "approved " + strings.Join(approved, ", ")
		return nil
	})
	if err == errNothing { //nolint:errorlint // it is this very value
		return nil, nil
	}
	if err = unlessUnsaved(err); err != nil {
		return nil, err
	}
	r.applyApprovals()
	return approved, nil
}

// applyApprovals passes to the config gate the approvals that fit what it holds.
func (r *Replica) applyApprovals() {
	r.approving.Lock() // so that Approve returns only once the gate has acted
	defer r.approving.Unlock()
	r.mu.Lock()
	var documents []string
	if a := &r.approvals; r.decision != nil {
		maps.DeleteFunc(a.used, func(_ hold, at time.Time) bool { return time.Since(at) > approvalLife })
		for _, given := range r.decision.Approvals {
			edits := map[string]bool{}
			for _, edit := range given.Edits {
				edits[edit] = time.Since(given.At) < approvalLife
			}
			for name, edit := range a.waiting {
				if h := (hold{name, edit}); edits[edit] && given.At.After(a.used[h]) {
					a.used[h], documents = given.At, append(documents, name)
				}
			}
		}
	}
	r.mu.Unlock()
	if len(documents) > 0 {
		r.opts.Approve(documents...)
	}
}

// expireApprovals drops those that are old, and those that no replica can need any more because
// all have read a later revision.
func (d *decision) expireApprovals(reports []report, now time.Time) {
	inStep := !slices.ContainsFunc(reports, func(m report) bool { return m.Read != d.latest().Name || m.Holds != nil })
	d.Approvals = slices.DeleteFunc(d.Approvals, func(a approval) bool {
		return now.Sub(a.At) >= approvalLife || inStep && d.Serial > a.Serial
	})
}
