package discovery

import "strconv"

// A claim is what a reconnecting proxy says that it holds of one type.
type claim struct {
	version string        // state of the world: of the whole set
	held    *heldVersions // Delta: of each resource
}

// resume works out what a claim stands for, so that an ordered change goes on
// where the last stream left it.
func (m *machine) resume(w *watch, view Snapshot) {
	c := w.claim
	w.claim = nil
	if m.framing == delta {
		if w.typ == VirtualHost {
			m.watchHeldHosts(w, view, c.held.list)
		}
		w.acked = m.restoreResources(w, c.held)
		w.nextBeat = m.now // what it holds may be about to expire
	} else {
		w.acked = m.restoreSet(w, c.version)
	}
	w.acked = w.pick(m.cache, w.acked)
	w.sent = w.acked
	w.ackedVersion = w.acked.digest()

	if m.framing == stateOfTheWorld && !w.typ.fullState() {
		// The version does not say which names it was for. An outdated resource
		// is not repeated, though: the proxy may have dropped it, and its clusters.
		w.owed = m.common(w.sent, w.selected.set)
	}
	if !m.aggregated {
		return
	}
	if w.typ == Endpoint || w.typ == LocalityEndpoint {
		m.resumeWarming(w)
	}

	// Types come back in any order, so nothing is removed until all have had time to.
	if m.grpc {
		m.addLingering(lingersOnResume, m.retention)
		return
	}
	m.addLingering(lingersOnResume, m.grace)
	// Nor can we know which earlier listeners are still draining.
	id, named := m.archive.namedByListeners()
	m.addLingering(lingering{uses: named, id: id, byListener: true}, m.retention)
}

var lingersOnResume = lingering{uses: anything, id: opSpared.on()}

// stillResuming reports whether an Envoy that has reconnected may hold
// something that it has not told us about yet.
func (m *machine) stillResuming(view Snapshot) bool {
	if !m.envoy || m.resumedAt.IsZero() || !m.now.Before(m.resumedAt.Add(m.retention)) {
		return false
	}
	for _, t := range [...]Type{Cluster, Listener, Extension, ScopedRoute, Route} {
		if m.watches[t] == nil && (view.sets[t] != nil || m.archive.hasType(t)) {
			return m.before(m.resumedAt.Add(m.retention))
		}
	}
	return false
}

// past returns the proxy's recent snapshots, oldest first, if the order of a change
// depends on which resources of type t it has.
func (m *machine) past(t Type) []Snapshot {
	if m.recall == nil || !m.aggregated || t.Live() || t == Runtime || t == VirtualHost {
		return nil
	}
	return m.recall()
}

func parseVersion(text string) (uint64, bool) {
	v, err := strconv.ParseUint(text, 16, 64)
	return v, err == nil
}

func (m *machine) restoreSet(w *watch, version string) *set {
	if v, ok := parseVersion(version); ok {
		if v == w.selected.digest().hi {
			return w.selected.set
		}
		if held, ok := m.archive.set(w.typ, v, m.identity); ok {
			return held
		}
		for _, past := range m.past(w.typ) {
			if held := w.pick(m.cache, past.sets[w.typ]); held.digest().hi == v {
				return held
			}
		}
	}
	if w.typ.Live() {
		return nil // nothing depends on which version of these it has
	}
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

func (m *machine) restoreResources(w *watch, held *heldVersions) *set {
	return cached(m.cache, opRestoreResources.on(digestOfNumber(w.typ), w.selected.digest(), held.id.digest()), func() (*set, int) {
		resources := make([]*Resource, len(held.list))
		for i, h := range held.list {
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

// watchHeldHosts keeps up to date the virtual hosts that a proxy holds under
// their own names, having asked for them by an alias.
func (m *machine) watchHeldHosts(w *watch, view Snapshot, held []heldVersion) {
	var list []string
	for _, h := range held {
		if view.sets[VirtualHost].get(h.name) != nil && w.selected.get(h.name) == nil {
			list = append(list, h.name)
		}
	}
	w.names = w.names.plus(newNames(list...))
	w.selected = w.selected.update(m.cache, w.Subscription, view.sets[VirtualHost])
}
