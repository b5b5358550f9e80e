package gateway

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
)

// The test plays the fleet: a rollout halts if it has a bad edit, and else takes all its edits along.
func TestJustTheBadEditsEndUpSetAside(t *testing.T) {
	random, config := rand.New(rand.NewPCG(1, 1)), revision.Empty(revision.Policy{})
	for range 200 {
		b := &blame{edits: map[translate.ID]*edit{}}
		objects, bad, aside := map[translate.ID]*translate.Object{}, map[translate.ID]bool{}, map[translate.ID]*fallback{}
		for i := range 1 + random.IntN(9) {
			id := translate.ID{Kind: translate.KindHTTPRoute, Namespace: "a", Name: fmt.Sprint(i)}
			if random.IntN(4) > 0 { // else it was deleted
				objects[id] = &translate.Object{ID: id, UID: "uid", Generation: 2}
			}
			bad[id] = random.IntN(3) == 0
			b.noteEdit(id, nil)
		}
		broken := random.IntN(2) == 0 // by something that cannot be set aside, and is mended once the halt stands
		for round := 0; len(b.edits) > 0 || broken; round++ {
			rollout := &Rollout{Newest: config, Phase: api.Complete, Since: time.Unix(int64(round), 0)}
			for id := range b.edits {
				if bad[id] && aside[id] == nil {
					rollout.Phase = api.Halted
				}
			}
			if broken {
				rollout.Phase = api.Halted
			}
			if rollout.Phase == api.Complete {
				clear(b.edits)
				for id, f := range aside {
					if f.Reason == reasonWaiting {
						delete(aside, id)
						b.noteEdit(id, nil)
					}
				}
			}
			standing := func(id translate.ID) (*translate.Object, *fallback) { return objects[id], aside[id] }
			named := fmt.Sprint(random.IntN(9)) // rightly or wrongly
			verdict := b.judge(rollout, scene{standing, func(id translate.ID) bool { return id.Name == named }, len(aside)})
			broken = broken && len(verdict) > 0
			for _, f := range verdict {
				aside[f.Object] = f
			}
			if round > 100 {
				t.Fatalf("there is no end to it: %v", bad)
			}
		}
		for id := range bad {
			if (aside[id] != nil) != bad[id] {
				t.Fatalf("%s is set aside as %+v; the bad edits are %v", id, aside[id], bad)
			}
		}
	}
}
