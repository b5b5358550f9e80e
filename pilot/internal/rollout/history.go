package rollout

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// ErrUnknownRevision is returned for a name that picks no one revision.
var ErrUnknownRevision = errors.New("unknown revision")

// An entry is one revision in the history.
type entry struct {
	name  string
	at    time.Time
	cause string

	config  *revision.Config // with the last endpoints and secrets that it had
	today   *revision.Config // where config last took those from
	unsaved bool             // config is worth saving again

	served   bool                // it has been the stable revision
	verdicts map[string]*verdict // by Config.Peers
}

// A verdict is what proxies made of one view's content. Revisions that leave
// a view as it was share its verdict.
type verdict struct {
	accepted int
	refused  bool
}

func newRevision(name, cause string, at time.Time) *entry {
	return &entry{name: name, at: at, cause: cause, verdicts: map[string]*verdict{}}
}

func (r *entry) verdictOn(key revision.ViewKey) *verdict {
	name := r.config.Peers(key)
	if r.verdicts[name] == nil {
		r.verdicts[name] = &verdict{}
	}
	return r.verdicts[name]
}

// record sums up the verdicts. A revision is bad if some view of it was
// refused, and accepted by no one.
func (r *entry) record() (accepted, refused, bad bool) {
	for _, v := range r.verdicts {
		accepted = accepted || v.accepted > 0
		refused = refused || v.refused
		bad = bad || v.refused && v.accepted == 0
	}
	return accepted, refused, bad
}

// A history is a list of distinct revisions, newest first.
type history []*entry

// promote makes the named revision the newest. One that was the newest before
// a restart keeps its time and cause.
func (h *history) promote(name, cause string, starting bool) *entry {
	rev := h.named(name)
	switch {
	case rev == nil:
		rev = newRevision(name, cause, time.Now())
	case starting && rev == (*h)[0]:
		return rev
	default:
		*h = slices.DeleteFunc(*h, func(r *entry) bool { return r == rev })
		rev.at, rev.cause, rev.today = time.Now(), cause, nil
	}
	*h = slices.Insert(*h, 0, rev)
	return rev
}

// trim forgets the oldest revisions beyond limit. It spares those in service,
// and the last good one, which a run of bad edits must not push out.
func (h *history) trim(limit int, inService func(*entry) bool) {
	if len(*h) <= limit {
		return
	}
	var lastGood *entry
	for _, rev := range *h {
		if accepted, _, bad := rev.record(); accepted && !bad {
			lastGood = rev
			break
		}
	}
	for i := len(*h) - 1; i >= 0 && len(*h) > limit; i-- {
		if rev := (*h)[i]; rev != lastGood && !inService(rev) {
			*h = slices.Delete(*h, i, i+1)
		}
	}
}

func (h history) named(name string) *entry {
	if i := slices.IndexFunc(h, func(r *entry) bool { return r.name == name }); i >= 0 {
		return h[i]
	}
	return nil
}

// find returns the one revision whose name starts with prefix.
func (h history) find(prefix string) (*entry, error) {
	var found *entry
	for _, rev := range h {
		if !strings.HasPrefix(rev.name, prefix) {
			continue
		}
		if found != nil {
			return nil, fmt.Errorf("%w: %q starts both %s and %s", ErrUnknownRevision, prefix, found.name, rev.name)
		}
		found = rev
	}
	if found == nil {
		return nil, fmt.Errorf("%w %q: see pilot history", ErrUnknownRevision, prefix)
	}
	return found, nil
}

// before returns the revisions older than rev.
func (h history) before(rev *entry) history {
	return h[slices.Index(h, rev)+1:]
}
