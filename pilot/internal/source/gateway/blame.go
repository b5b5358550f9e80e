package gateway

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
)

// lastGoodPrefix begins the keys, in the state directory, of the versions that edits replaced.
const lastGoodPrefix = "last good "

// blame keeps one team's bad edit from halting every later rollout.
//
// A revision has the edits of all teams, so each revision after a bad edit would halt too. After a
// halt, the leader therefore sets the edit aside. Of several, that is the one whose cluster the halt
// names. Failing that, it sets half of them aside until the rest have rolled out, and so on until one
// is left.
type blame struct {
	saved *state.Bucket
	// edits are those that have not rolled out. Every replica keeps them, as any may come to lead.
	edits map[translate.ID]*edit

	handled string    // the last halt
	blamed  *fallback // for that halt, until a rollout completes
}

// An edit is all that has happened to an object since its last good version.
type edit struct {
	lastGood version
	since    time.Time
	saved    bool
	// retried is the fallback that an operator deleted. That edit is not set aside again.
	retried *fallback
}

func newBlame(saved *state.Bucket) *blame {
	b := &blame{saved: saved, edits: map[translate.ID]*edit{}}
	for key, value := range saved.All() {
		e := &edit{saved: true}
		if name, ok := strings.CutPrefix(key, lastGoodPrefix); ok && json.Unmarshal(value, &e.lastGood) == nil {
			b.edits[translate.ParseID(name)] = e
		}
	}
	return b
}

// noteEdit is told what was served of an object before it changed, which is nil for a new one.
func (b *blame) noteEdit(id translate.ID, before *translate.Object) *edit {
	if b.edits[id] == nil {
		b.edits[id] = &edit{lastGood: versionOf(before), since: time.Now()}
	}
	return b.edits[id]
}

// settle forgets the edits that have rolled out, and saves those that take long. Only for a route
// can that be told before everything has.
func (b *blame) settle(rollout *Rollout, unrolled map[translate.ID]time.Time) {
	allDone := rollout.Serving.Revision() == rollout.Newest.Revision()
	for id, e := range b.edits {
		switch _, differs := unrolled[id]; {
		case allDone || id.IsRoute() && !differs:
			if delete(b.edits, id); e.saved {
				b.saved.Put(lastGoodPrefix+id.String(), nil)
			}
		case !e.saved && time.Since(e.since) >= brief:
			text, _ := json.Marshal(e.lastGood) // it was decoded from JSON
			b.saved.Put(lastGoodPrefix+id.String(), text)
			e.saved = true
		}
	}
}

// A scene is what is known of the objects when a rollout halts.
type scene struct {
	// standing returns an object as the cluster has it, and its fallback. Either may be nil.
	standing func(translate.ID) (*translate.Object, *fallback)
	// named reports whether the reason for the halt names a cluster of an object.
	named     func(translate.ID) bool
	fallbacks int
}

// judge returns the fallbacks to write, once for each halt.
func (b *blame) judge(rollout *Rollout, s scene) []*fallback {
	if rollout.Phase == api.Complete {
		b.handled, b.blamed = "", nil
	}
	// An edit may have changed nothing that is served. Setting it aside then starts no new rollout.
	halt := fmt.Sprintln(rollout.Newest.Revision(), rollout.Since.UnixNano(), s.fallbacks)
	if rollout.Phase != api.Halted || halt == b.handled {
		return nil
	}
	var waiting []*fallback
	if b.blamed != nil { // it halts without that edit too, so the blame may have been wrong
		if o, _ := s.standing(b.blamed.Object); b.blamed.fits(o) {
			waiting = []*fallback{new(*b.blamed)}
		}
	}
	b.handled, b.blamed = halt, nil
	suspects, retried := b.suspects(s)
	named := slices.DeleteFunc(slices.Clone(suspects), func(f *fallback) bool { return !s.named(f.Object) })
	switch {
	case retried:
		waiting = append(waiting, suspects...)
	case len(suspects) == 1:
		b.blamed = suspects[0]
	case len(named) == 1:
		b.blamed = named[0]
	default:
		waiting = append(waiting, suspects[len(suspects)/2:]...)
	}
	for _, f := range waiting {
		f.Reason, f.Message = reasonWaiting, "its edit was one of several in a rollout that halted, and will be tried once the others are done"
	}
	if b.blamed == nil {
		return waiting
	}
	what := "edit"
	if b.blamed.UID == "" {
		what = "deletion"
	}
	b.blamed.Reason, b.blamed.Message = reasonHalted, fmt.Sprintf("its %s halted at the canaries: %s", what, rollout.Why)
	return append(waiting, b.blamed)
}

// undecided reports whether an edit is in a halted rollout only until it has been judged.
func (b *blame) undecided(o *translate.Object) bool {
	e := b.edits[o.ID]
	return e != nil && !e.retried.fits(o)
}

// suspects returns the edits that can be set aside, oldest first, and whether an operator has retried another.
func (b *blame) suspects(s scene) (suspects []*fallback, retried bool) {
	for id, e := range b.edits {
		switch o, aside := s.standing(id); {
		case aside.fits(o):
		case e.retried.fits(o):
			retried = true
		default:
			now := versionOf(o)
			suspects = append(suspects, &fallback{Object: id, UID: now.UID, Generation: now.Generation, LastGood: e.lastGood})
		}
	}
	slices.SortFunc(suspects, func(x, y *fallback) int {
		return cmp.Or(b.edits[x.Object].since.Compare(b.edits[y.Object].since), byName(x.Object, y.Object))
	})
	return suspects, retried
}
