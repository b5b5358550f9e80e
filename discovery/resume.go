package discovery

import (
	"slices"
	"strconv"
)

// A claim is what a reconnecting proxy says that it has of one type.
type claim struct {
	version string           // SotW: the version of the whole set
	initial *initialVersions // Delta: the version of each resource
}

// resume turns a claim into the set of resources that the proxy has, so that an ordered
// change goes on where the proxy's last stream left it.
func (m *machine) resume(w *watch, view Snapshot) {
	c := w.claim
	w.claim = nil
	if m.framing == delta {
		if w.typ == VirtualHost {
			m.watchKnownHosts(w, view, c.initial.list)
		}
		w.acked = m.withRecalled(w.typ, m.restoreResources(w, c.initial))
		w.nextBeat = m.now // what it has may be about to expire
	} else {
		w.acked = m.restoreSet(w, c.version)
	}
	w.acked = w.pick(m.cache, w.acked)
	w.sent = w.acked
	w.ackedVersion = w.acked.digest()

	if m.framing == sotw && !w.typ.fullState() {
		// A SotW version does not say which names it covered, so the resources are sent
		// again. Outdated ones are not: the proxy may have dropped them, and their
		// clusters too.
		w.owed = m.common(w.sent, w.selected.set)
	}
	if !m.aggregated {
		return
	}
	if w.typ == Endpoint || w.typ == LocalityEndpoint {
		m.resumeWarming(w)
	}

	// The proxy asks for its types in any order, so nothing is removed until it has had
	// time to ask for all.
	if m.grpc {
		m.addLingering(lingersOnResume, m.retention)
		return
	}
	m.addLingering(lingersOnResume, m.grace)
	// Any recent listener may still be draining on the proxy, so its clusters stay too.
	id, named := m.archive.namedByListeners()
	m.addLingering(lingering{uses: named, id: id, byListener: true}, m.retention)
	if m.recall != nil {
		m.addLingering(lingering{id: opRecalledListeners.on(), byListener: true}, m.retention)
	}
}

// lingersForRecalledListeners fills in the lingering that resume left without a test.
// That is put off until there is something to remove, since Recall may be costly.
func (m *machine) lingersForRecalledListeners(l *lingering) {
	past := m.past(Listener)
	for _, s := range past {
		l.id = l.id.then(s.sets[Listener].digest())
	}
	l.uses = cached(m.cache, l.id, func() (func(*Resource) bool, int) {
		refs := map[Key]bool{}
		var previous *set
		for _, s := range past {
			for _, r := range previous.changes(s.sets[Listener]) {
				if r != nil && !r.proxyless {
					for _, ref := range r.refs {
						refs[ref] = true
					}
				}
			}
			previous = s.sets[Listener]
		}
		return func(r *Resource) bool { return refs[r.key] }, editCost(len(refs))
	})
}

var lingersOnResume = lingering{uses: anything, id: opLingering.on()}

// stillResuming reports whether an Envoy that has reconnected has yet to ask for some
// type. It may then have resources of that type, which name any others.
func (m *machine) stillResuming(view Snapshot) bool {
	if !m.envoy || m.resumedAt.IsZero() || !m.now.Before(m.resumedAt.Add(m.retention)) {
		return false
	}
	for _, t := range [...]Type{Cluster, Listener, Extension, ScopedRoute, Route} {
		if m.watches[t] == nil && (view.sets[t] != nil || m.archive.hasType(t)) {
			return m.waitUntil(m.resumedAt.Add(m.retention))
		}
	}
	return false
}

// remember archives s, which follows base. Thousands of gRPC clients with a set each would
// only push one another out, and the sets that matter too. So a set that Recall gives
// again is archived only while there is room.
func (m *machine) remember(w *watch, s, base *set) {
	recallable := m.recall != nil && m.grpc && m.aggregated && w.typ.archived() && s.equal(w.selected.set)
	if !recallable || m.archive.hasRoom() || slices.ContainsFunc(s.list(), func(r *Resource) bool { return r.original != nil }) {
		m.archive.remember(w.typ, s, base, m.identity)
	}
}

// past returns the proxy's recent snapshots, oldest first, if the order of a change
// depends on which resources of type t it has.
func (m *machine) past(t Type) []Snapshot {
	if m.recall == nil || !m.aggregated || !t.archived() {
		return nil
	}
	return m.recall()
}

func parseVersion(text string) (uint64, bool) {
	v, err := strconv.ParseUint(text, 16, 64)
	return v, err == nil
}

// restoreSet returns the set that a SotW version stands for. If the version is
// unknown, it returns placeholders.
func (m *machine) restoreSet(w *watch, version string) *set {
	v, ok := parseVersion(version)
	if ok {
		if v == w.selected.digest().hi {
			return w.selected.set
		}
		if has, ok := m.archive.set(w.typ, v, m.identity); ok {
			return has
		}
		for _, past := range m.past(w.typ) {
			if has := w.pick(m.cache, past.sets[w.typ]); has.digest().hi == v {
				return has
			}
		}
	}
	if w.typ.Live() {
		return nil // nothing depends on which version of these it has
	}
	// A version that does not parse is from another kind of server, so there is nothing to look for.
	if ok && w.typ == Cluster && m.envoy && m.aggregated {
		m.failover = &failover{version: v, seen: m.past(Cluster)}
	}
	return m.placeholders(w)
}

// placeholders returns a resource of unknown content for each that the proxy may have.
func (m *machine) placeholders(w *watch) *set {
	return cached(m.cache, opRestoreSet.on(digestOfNumber(w.typ), w.selected.digest(), w.names.digest()), func() (*set, int) {
		var unknown []*Resource
		for r := range w.selected.all() {
			unknown = append(unknown, unknownResource(r.key, ""))
		}
		if !w.typ.fullState() {
			for _, name := range w.names.list() {
				unknown = append(unknown, unknownResource(Key{w.typ, name}, ""))
			}
		}
		return newSet(unknown...), editCost(len(unknown))
	})
}

// withRecalled replaces the placeholders in what a Delta proxy has by the resources
// of recent snapshots that have their versions.
func (m *machine) withRecalled(t Type, has *set) *set {
	if has == nil || has.unknown == 0 {
		return has
	}
	for _, past := range m.past(t) {
		has = cached(m.cache, opRecalled.on(has.sum, past.sets[t].digest()), func() (*set, int) {
			var found []*Resource
			for unknown := range has.within(func(branch *set) bool { return branch.unknown > 0 }) {
				if r := past.Get(unknown.key); r != nil && unknown.Equal(unknownResource(r.key, r.Version())) {
					found = append(found, r)
				}
			}
			return has.with(found...), editCost(len(found))
		})
	}
	return has
}

// restoreResources returns the resources that a Delta proxy lists, with a placeholder
// for each unknown version.
func (m *machine) restoreResources(w *watch, has *initialVersions) *set {
	return cached(m.cache, opRestoreResources.on(digestOfNumber(w.typ), w.selected.digest(), has.id.digest()), func() (*set, int) {
		resources := make([]*Resource, len(has.list))
		for i, h := range has.list {
			r := w.selected.get(h.name)
			if v, _ := parseVersion(h.version); r == nil || r.digest.hi != v {
				r = m.archive.resource(Key{w.typ, h.name}, v)
			}
			if r == nil {
				r = unknownResource(Key{w.typ, h.name}, h.version)
			}
			resources[i] = r
		}
		return w.selected.subset(resources), editCost(len(resources))
	})
}

// watchKnownHosts subscribes a reconnecting proxy to the virtual hosts that it has. It
// asked for them by an alias, and does not repeat that request.
func (m *machine) watchKnownHosts(w *watch, view Snapshot, has []initialVersion) {
	var list []string
	for _, h := range has {
		if view.sets[VirtualHost].get(h.name) != nil && w.selected.get(h.name) == nil {
			list = append(list, h.name)
		}
	}
	w.names = w.names.plus(newNames(list...))
	w.selected = w.selected.update(m.cache, w.Subscription, view.sets[VirtualHost])
}
