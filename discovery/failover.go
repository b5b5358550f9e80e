package discovery

import (
	"slices"
	"time"
)

// A SotW response of clusters deletes every cluster that it leaves out, and a
// reconnecting proxy gives only one version for all its clusters. If it comes from
// another replica in the middle of a change, that version is unknown here, and the
// view may lack clusters that its routes still use. The code here works out which
// those are, from recent snapshots and from the proxy's other requests.

const (
	// introductionWait is how long the proxy gets to ask for its other types. It
	// sends those requests together, and does not say when it is done.
	introductionWait = 2 * time.Second
	// failoverWait is how long its clusters are left alone if its routes are unknown
	// too. Meanwhile those are replaced, or this replica's sources catch up.
	failoverWait = 5 * time.Second
)

// A failover is the search for the clusters of a SotW Envoy whose version is unknown.
type failover struct {
	version    uint64
	seen       []Snapshot // recalled ones, then each view since; oldest first
	introduced bool       // the proxy has asked for its other types
	until      time.Time
}

// awaitsIntroduction reports whether nothing may be sent yet, because the proxy has
// more to say about what it has.
func (m *machine) awaitsIntroduction() bool {
	f := m.failover
	if f == nil || f.introduced {
		return false
	}
	if (m.watches[Endpoint] == nil || m.watches[Listener] == nil || m.watches[Route] == nil) && m.waitUntil(m.resumedAt.Add(introductionWait)) {
		return true
	}
	f.introduced = true
	for _, t := range [...]Type{Listener, Extension, ScopedRoute, Route} {
		if w := m.watches[t]; w != nil && w.acked != nil && w.acked.unknown > 0 {
			f.until = m.resumedAt.Add(failoverWait)
		}
	}
	return false
}

// continueFailover records the best knowledge of the proxy's clusters. It ends the
// failover, and so lets clusters be sent, once waiting can add nothing.
func (m *machine) continueFailover(view Snapshot) {
	f, w := m.failover, m.watches[Cluster]
	if f == nil {
		return
	}
	if n := len(f.seen); n == 0 || !f.seen[n-1].sets[Cluster].equal(view.sets[Cluster]) {
		f.seen = append(slices.Clip(f.seen), view)
	}

	// The other replica sent the clusters of some snapshot, plus those of earlier
	// ones that it was retaining. If such a set has the proxy's version, it is certain.
	var clusters, retained *set
	mayHave := m.mayHaveCluster(f.seen)
	for _, s := range f.seen {
		next := w.pick(m.cache, s.sets[Cluster])
		retained = m.overlay(m.without(retained, m.matching(next, retained)), m.diff(clusters, next).gone.filter(mayHave))
		if clusters = next; clusters.digest().hi == f.version {
			retained = nil
		}
		if clusters.digest().plus(retained.digest()).hi == f.version {
			w.acked = m.overlay(clusters, retained)
			w.sent, m.failover = w.acked, nil
			return
		}
	}

	if m.waitUntil(f.until) {
		// Routes may go first to the clusters that the proxy evidently has.
		w.acked = clusters.filter(func(r *Resource) bool { return m.subscription(Endpoint).names.has(r.assignment()) })
	} else {
		w.acked, w.guessed, m.failover = m.overlay(m.placeholders(w), retained), retained, nil
		// A guess in another version than the proxy's warms anew, and blocks CDS until it has endpoints.
		for _, s := range f.seen {
			m.promised[Endpoint] = m.overlay(m.promised[Endpoint], m.namedBy(s.sets[Endpoint], retained))
		}
	}
	w.sent = w.acked
}

// mayHaveCluster returns a test for whether the proxy may have, and need, a cluster
// that a later snapshot dropped.
func (m *machine) mayHaveCluster(seen []Snapshot) func(*Resource) bool {
	return func(r *Resource) bool {
		if name := r.assignment(); name != "" {
			return m.subscription(Endpoint).names.has(name)
		}
		alone := newSet(r)
		return m.named(alone) != nil || slices.ContainsFunc(seen, func(s Snapshot) bool {
			// A listener may be draining, and an aggregate cluster may be retained.
			return m.namedBy(alone, s.sets[Listener]) != nil || m.namedBy(alone, s.sets[Cluster]) != nil
		})
	}
}

// dropWrongGuess reports whether a NACK names a cluster that a failover guessed the
// proxy to have. If so, the response is sent again without it.
func (m *machine) dropWrongGuess(w *watch, message string) bool {
	wrong, named := blame(m.common(w.guessed, w.sent), message)
	if named {
		m.forget(w, func(s *set) *set { return m.without(s, wrong) })
		w.mustReply = true
	}
	return named
}
