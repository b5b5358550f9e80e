package fleet

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// A proxy that comes from another replica names what it has only by version. To go on with a change
// in order, a replica must know the recent revisions, even those that never took a place in history.
const (
	// recalled is how many revisions a replica remembers.
	recalled = 64
	// recalledInStore is how many the store keeps for a replica that was not there to see them.
	recalledInStore = 24
)

type memory struct {
	name   string
	config func() *revision.Config
	views  *sync.Map // snapshots by view key, since a whole fleet may reconnect at once
}

// recent names the last revisions that were proposed, oldest first.
func (d *decision) recent() []string { return d.Trail[max(len(d.Trail)-recalledInStore, 0):] }

// fetchRecent remembers the recent revisions that history no longer has, and this replica never had.
func (r *Replica) fetchRecent(ctx context.Context, d *decision) error {
	for _, name := range d.recent() {
		c, stored := d.Contents[name]
		if !stored || d.named(name) != nil || r.library.recalls(name) {
			continue
		}
		config, err := r.download(ctx, c)
		if errors.Is(err, errMissing) {
			continue
		} else if err != nil {
			return err
		}
		r.mu.Lock()
		r.library.rememberDecoded(name, config, r.library.today)
		r.mu.Unlock()
	}
	return nil
}

func (l *library) recalls(name string) bool {
	recent := l.recent.Load()
	return recent != nil && slices.ContainsFunc(*recent, func(m memory) bool { return m.name == name })
}

// rememberDecoded puts off the work of giving a decoded config the secret policy, which few need.
func (l *library) rememberDecoded(name string, config, today *revision.Config) {
	l.remember(name, sync.OnceValue(func() *revision.Config { return config.WithLive(today) }))
}

func (l *library) remember(name string, config func() *revision.Config) {
	var recent []memory
	if old := l.recent.Load(); old != nil {
		recent = slices.DeleteFunc(slices.Clone(*old), func(m memory) bool { return m.name == name })
	}
	l.recent.Store(new(appendBounded(recent, memory{name, config, &sync.Map{}}, recalled)))
}

// Recall is discovery.Config.Recall: what a proxy would have been served under recent revisions, oldest first.
func (r *Replica) Recall(proxy *discovery.Proxy) (snapshots []discovery.Snapshot) {
	recent := r.library.recent.Load()
	if recent == nil {
		return nil
	}
	client := revision.Client{Node: proxy.Node(), Identity: proxy.Identity()}
	for _, m := range *recent {
		config := m.config()
		key := config.Key(client)
		cached, ok := m.views.Load(key)
		if !ok {
			cached, _ = m.views.LoadOrStore(key, config.View(key).Snapshot())
		}
		snapshot, _ := cached.(discovery.Snapshot)
		snapshots = append(snapshots, snapshot)
	}
	return snapshots
}
