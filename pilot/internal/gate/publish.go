package gate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// An Update is a new Config.
type Update struct {
	Config *revision.Config
	// Reason is the kind of change and where it was made, as in "endpoints: a.yaml, b.yaml". The
	// kind is "config", "endpoints" or "secrets", unless a [source.LiveBatch] gave another.
	Reason string
	// Edited says that the resources of a document changed.
	Edited bool
	// Author and Commit say who or what edited them, where the source knows.
	Author, Commit string

	saveFirst bool
}

// An outbox keeps updates in order while they wait for the disk.
type outbox struct {
	latest    *revision.Config // of the last update that was queued
	waiting   []Update
	published int // counts those that have left
}

func (g *Gate) enqueue(edited []*pending, reason string, starting, saveFirst bool) {
	if g.pipeline.config == g.outbox.latest || g.opts.Publish == nil {
		return
	}
	for _, s := range g.opts.Sources {
		if amender, ok := s.(source.Amender); ok {
			if set := amender.Amend(g.outbox.latest, g.pipeline.config); len(set) > 0 {
				g.pipeline.commit(g.pipeline.generated, nil, placeLive(set))
			}
		}
	}
	update := Update{Config: g.pipeline.config, Reason: reason, Edited: len(edited) > 0 && (!starting || g.restored), saveFirst: saveFirst}
	switch {
	case starting:
		update.Reason = "config: server started"
	case len(edited) > 0 || reason == "":
		update.Reason = describeEdit(edited)
	}
	if len(edited) > 0 {
		update.Author, update.Commit = edited[0].author, edited[0].commit
	}
	g.outbox.latest, g.outbox.waiting = update.Config, append(g.outbox.waiting, update)
}

// unlockAndPublish publishes the updates queued so far. If one must be saved first, it waits for
// the disk with the gate unlocked.
func (g *Gate) unlockAndPublish() {
	defer g.mu.Unlock()
	o := &g.outbox
	queued := o.published + len(o.waiting)
	if bucket := g.store.bucket; bucket != nil && slices.ContainsFunc(o.waiting, func(u Update) bool { return u.saveFirst }) {
		g.mu.Unlock()
		_ = bucket.Sync(context.Background()) // serving goes on if the disk fails or stalls, which is reported there
		g.mu.Lock()
	}
	for ; o.published < queued; o.published++ {
		g.opts.Publish(o.waiting[0])
		o.waiting = slices.Delete(o.waiting, 0, 1)
	}
}

func describeEdit(edited []*pending) string {
	if len(edited) == 0 {
		return "config: lines moved"
	}
	only := func(types ...discovery.Type) bool {
		return !slices.ContainsFunc(edited, func(p *pending) bool { return !p.touchesOnly(types...) })
	}
	kind := "config"
	if only(assignments...) {
		kind = "endpoints"
	} else if only(discovery.Secret) {
		kind = "secrets"
	}
	names := make([]string, len(edited))
	for i, p := range edited {
		names[i] = p.doc.name
	}
	return kind + ": " + ListSome(names)
}

// ListSome joins the first few of a list, and counts the rest.
func ListSome(names []string) string {
	const shown = 3
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
