package fleet

import (
	"slices"
	"sync/atomic"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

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
		if !first { // with the last endpoints that it had
			l.remember(before, func() *revision.Config { return from })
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
