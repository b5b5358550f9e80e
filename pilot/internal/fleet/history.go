package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

// An entry is one time that a revision became the latest.
type entry struct {
	Serial  uint64    `json:"serial"`
	Name    string    `json:"name"`
	At      time.Time `json:"at"`
	Cause   string    `json:"cause,omitempty"`
	Author  string    `json:"author,omitempty"`
	Commit  string    `json:"commit,omitempty"`
	Changes string    `json:"changes,omitempty"`

	// Settled says that it lasted, or that an operator took it for a whole deploy. An entry
	// that is superseded before that stays only for as long as it is in service.
	Settled bool `json:"settled,omitempty"`
	Served  bool `json:"served,omitempty"` // it has been the stable revision
	rollout.Standing
	Ended Outcome `json:"ended,omitempty"` // Halted, Aborted or RolledBack
	Why   string  `json:"why,omitempty"`
}

func (e *entry) end(outcome Outcome, why string) { e.Ended, e.Why = outcome, shorten(why) }

// named returns the newest entry of a revision, or nil.
func (d *decision) named(name string) *entry {
	if i := slices.IndexFunc(d.History, func(e entry) bool { return e.Name == name }); i >= 0 {
		return &d.History[i]
	}
	return nil
}

// find returns the newest entry of the one revision whose name starts with prefix.
func (d *decision) find(prefix string) (found *entry, err error) {
	for i, e := range d.History {
		switch {
		case !strings.HasPrefix(e.Name, prefix):
		case found == nil:
			found = &d.History[i]
		case found.Name != e.Name:
			return nil, fmt.Errorf("%w: %q starts both %s and %s", ErrUnknownRevision, prefix, found.Name, e.Name)
		}
	}
	if found == nil {
		return nil, fmt.Errorf("%w %q: see pilot history", ErrUnknownRevision, prefix)
	}
	return found, nil
}

// settle gives the entry at index i its place in history.
func (d *decision) settle(i int) {
	e := &d.History[i]
	if !e.Settled {
		e.Settled = true
		message := strings.Join(slices.DeleteFunc([]string{e.Cause, e.Changes, e.Commit}, func(s string) bool { return s == "" }), "; ")
		d.log(Entry{At: e.At, Kind: "revision", Revision: e.Name, Who: e.Author, Message: message})
	}
}

// settleIfDue settles the latest revision if it has lasted.
func (d *decision) settleIfDue(p policy, now time.Time) {
	if !d.empty() && now.Sub(d.latest().At) >= p.settle {
		d.settle(0)
	}
}

// lastSettled names the newest settled revision, or is empty.
func (d *decision) lastSettled() string {
	if i := slices.IndexFunc(d.History, func(e entry) bool { return e.Settled }); i >= 0 {
		return d.History[i].Name
	}
	return ""
}

// good reports whether a rollback can go to e unasked: it served the whole fleet, and
// nothing spoke against it, then or the last time that it was tried.
func (d *decision) good(e *entry) bool {
	newest := d.named(e.Name)
	return e.Settled && e.Served && !d.marked(e.Name) && e.Ended == "" && newest.Ended == "" && !e.Rejected && !newest.Rejected
}

// fitForFallback reports whether a new proxy that refuses the stable revision may be given this one.
// That canaries accepted it is not enough: it may have broken their traffic.
func (d *decision) fitForFallback(name string) bool {
	served := slices.ContainsFunc(d.History, func(e entry) bool { return e.Name == name && e.Served })
	return served && d.named(name).Ended == "" && !d.marked(name)
}

// serving returns the entry by which the stable revision is served.
func (d *decision) serving() *entry {
	if i := slices.IndexFunc(d.History, func(e entry) bool { return e.Name == d.Stable && e.Served }); i >= 0 {
		return &d.History[i]
	}
	return d.named(d.Stable)
}

// previous returns where a rollback goes by default, or nil. During a rollback it
// stays put, so that the command can safely be repeated.
func (d *decision) previous() *entry {
	serving := d.serving()
	if d.pinned() || d.Rollout != nil && d.good(serving) {
		return serving
	}
	var refused *entry // the last resort
	for i := range d.History {
		switch e := &d.History[i]; {
		case e.Serial >= serving.Serial || e.Name == d.Stable:
		case d.good(e):
			return e
		case refused == nil && e.Settled && e.Served && d.named(e.Name).Ended == "" && !d.marked(e.Name):
			refused = e
		}
	}
	if d.Rollout != nil && !d.marked(d.Stable) {
		return serving
	}
	return refused
}

// trim forgets the entries that never settled, and the oldest beyond limit. It spares
// those in service, and the last good one, which a run of bad edits must not push out.
func (d *decision) trim(limit int) {
	spared := map[uint64]bool{d.latest().Serial: true, d.serving().Serial: true}
	for _, name := range d.inService() {
		spared[d.named(name).Serial] = true
	}
	d.History = slices.DeleteFunc(d.History, func(e entry) bool { return !e.Settled && !spared[e.Serial] })
	// An edit that was undone before it settled leaves no trace.
	if h := d.History; len(h) > 1 && !h[0].Settled && h[0].Name == h[1].Name && h[1].Name == d.Stable && d.good(&h[1]) {
		d.History = h[1:]
		spared[d.latest().Serial] = true
	}

	if i := slices.IndexFunc(d.History, func(e entry) bool { return d.good(&e) && e.Accepted }); i >= 0 {
		spared[d.History[i].Serial] = true
	}
	for i := len(d.History) - 1; i >= 0 && len(d.History) > limit; i-- {
		if !spared[d.History[i].Serial] {
			d.History = slices.Delete(d.History, i, i+1)
		}
	}
	maps.DeleteFunc(d.Contents, func(name string, _ content) bool { return d.named(name) == nil && !slices.Contains(d.recent(), name) })
}

// outcome says how e ended, or where it stands.
func (d *decision) outcome(e *entry) (Outcome, string) {
	switch mark, marked := d.Marks[e.Name]; {
	case marked:
		return MarkedBad, "marked bad" + mark.describe()
	case e.Ended != "":
		return e.Ended, e.Why
	case d.Rollout.Running() && e == d.named(d.Rollout.Revision):
		return RollingOut, ""
	case !e.Served && e == d.latest():
		return Waiting, ""
	case !e.Served:
		return Superseded, ""
	case e.Rejected:
		return Refused, ""
	case !e.Settled:
		return Settling, ""
	}
	return Good, ""
}

// describeChanges sums up what the revision in to changes, as in "2 changed, 1 added: cluster/a, ...".
func describeChanges(from, to *revision.Config) string {
	const shown = 3
	var names, counts []string
	count := map[string]int{}
	for change := range from.Changes(to) {
		key := cmp.Or(change.New, change.Old).Key()
		switch {
		case key.Type.Live():
			continue
		case change.Old == nil:
			count["added"]++
		case change.New == nil:
			count["removed"]++
		default:
			count["changed"]++
		}
		names = append(names, key.String())
	}
	if names == nil {
		return ""
	}
	for _, what := range []string{"changed", "added", "removed"} {
		if count[what] > 0 {
			counts = append(counts, fmt.Sprint(count[what], " ", what))
		}
	}
	if slices.Sort(names); len(names) > shown {
		names = append(names[:shown], "...")
	}
	return shorten(strings.Join(counts, ", ") + ": " + strings.Join(names, ", "))
}

// shorten makes text from outside fit for a log, a terminal and a record of bounded size.
func shorten(text string) string { return rollout.PrintableUpTo(text, maxText) }

// describe returns " by WHO: REASON", less what is not known.
func (a Act) describe() (text string) {
	if a.By != "" {
		text = " by " + a.By
	}
	if a.Reason != "" {
		text += ": " + a.Reason
	}
	return text
}
