package fleet

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// recalled is how many revisions are remembered for proxies that reconnect, whether or not they are in history.
const recalled = 48

// A library holds the content of the revisions that a replica knows.
type library struct {
	today *revision.Config // what the sources hold; nil until they are read
	books map[string]*book // by revision
	// recent is read without Replica.mu. It is replaced, never modified.
	recent atomic.Pointer[[]memory]
}

// A book is one revision, with the last endpoints and secrets that it had.
type book struct {
	config *revision.Config
	live   *revision.Config // where config last took those from
	// unsaved and unshared say that the copy in the state directory, and in the store, is worth replacing.
	unsaved, unshared bool
}

type memory struct {
	name   string
	config func() *revision.Config
	views  *sync.Map // snapshots by view key, since a whole fleet may reconnect at once
}

// read takes what the sources now hold. Before is the revision that they held, which at
// the start is known from the state directory only.
func (l *library) read(today *revision.Config, before string) {
	name, first := today.Revision(), l.today == nil
	if previous := l.books[before]; previous != nil && before != name {
		from := previous.config
		for _, b := range l.books {
			if kept := b.config.Keeping(from, today); kept != b.config || b == previous {
				*b = book{config: kept, unsaved: true, unshared: true}
			}
		}
	}
	l.today = today
	if b := l.books[name]; b != nil && before == name {
		b.config, b.live = today, today
	} else {
		l.books[name] = &book{config: today, live: today, unsaved: true, unshared: true}
	}
	if first || before != name {
		l.remember(name, func() *revision.Config { return today })
	}
}

// add takes a revision from the store. Latest is the fleet's newest: if our sources are not
// there, assignments that differ together with their clusters must not be taken from them.
func (l *library) add(name string, config, latest *revision.Config) {
	if l.books[name] != nil {
		return
	}
	if latest != nil && latest.Revision() != l.today.Revision() {
		config = config.Keeping(latest, l.today)
	}
	l.books[name] = &book{config: config, unsaved: true}
	l.rememberDecoded(name, config, l.today)
}

// withLive returns a revision with today's endpoints and secrets.
func (l *library) withLive(name string) *revision.Config {
	b := l.books[name]
	if b.live != l.today {
		b.config, b.live = b.config.WithLive(l.today), l.today
	}
	return b.config
}

func (l *library) has(names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return l.books[name] == nil })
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
