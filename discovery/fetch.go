package discovery

import (
	"slices"
	"time"
)

// Envoy shares a subscription to a secret, a filter or a route only among those
// who spell its config source alike. For another spelling it starts a second
// one, which waits for the resource. But since that name is subscribed to
// already, it asks for nothing, and after 15 s goes live without.

// A fetch is a name together with one spelling of its config source.
type fetch struct {
	Key
	spelling digest
}

// allScopes is what a listener with scoped routes fetches. The scopes in turn
// fetch routes, from a source that is also written in the listener.
var allScopes = Key{ScopedRoute, wildcardName}

// fetchRepeat is how often a warming cluster is sent what it may be waiting for.
const fetchRepeat = time.Second

// lateFetches are those of warming clusters. A cluster subscribes only once it
// has its addresses, which may come from DNS, so we cannot know when.
type lateFetches struct {
	names [numTypes]*set
	next  time.Time
}

// answerFetches sends again what parents, just sent on w, fetch in a new way.
func (m *machine) answerFetches(w *watch, parents *set) {
	if !m.aggregated || m.grpc || w.typ.Live() || parents == nil {
		return
	}
	for t, names := range m.newFetches(w.acked, parents) {
		child := m.watches[t]
		if child == nil || names == nil {
			continue // it will ask
		}
		again := m.matching(child.sent, names)
		if child.typ == ScopedRoute {
			again = child.sent
		}
		if !child.typ.Live() {
			// One that is only on its way may be for a name that the proxy has
			// dropped. If it asks anew, it is answered in order.
			again = again.filter(func(r *Resource) bool { return child.has(r.key.Name) })
		}
		m.refetch(child, again)
		if w.typ == Cluster && again != nil {
			if m.late == nil {
				m.late = &lateFetches{next: m.now.Add(fetchRepeat)}
			}
			m.late.names[t] = m.overlay(m.late.names[t], again)
			m.before(m.late.next)
		}
	}
}

// refetch feeds a new subscription, and those that Envoy then starts from it.
func (m *machine) refetch(w *watch, again *set) {
	m.owe(w, again)
	switch routes, hosts := m.watches[Route], m.watches[VirtualHost]; {
	case again == nil:
	case w.typ == ScopedRoute && routes != nil:
		m.refetch(routes, m.namedBy(routes.sent, again))
	case w.typ == Route && hosts != nil:
		m.refetch(hosts, hosts.sent)
	}
}

// repeatFetches goes on answering until the clusters are acknowledged, which
// Envoy does once they are warm.
func (m *machine) repeatFetches() {
	if m.late == nil {
		return
	}
	flights := m.watches[Cluster].flights
	if len(flights) == 0 || m.now.Sub(flights[len(flights)-1].at) > m.ackTimeout {
		m.late = nil
		return
	}
	if !m.now.Before(m.late.next) {
		for t, names := range m.late.names {
			if names != nil {
				m.owe(m.watches[t], m.matching(m.watches[t].sent, names))
			}
		}
		m.late.next = m.now.Add(fetchRepeat)
	}
	m.before(m.late.next)
}

// newFetches returns, by type, the names that parents fetch in a way that nothing in held does.
func (c *cache) newFetches(held, parents *set) [numTypes]*set {
	return cached(c, opNewFetches.on(held.digest(), parents.sum), func() (names [numTypes]*set, size int) {
		fresh := map[fetch]bool{}
		for r := range parents.all() {
			// An edit seldom changes these, and then the others need no visit.
			if old := held.get(r.key.Name); old == nil || !slices.Equal(old.fetches, r.fetches) {
				for _, f := range r.fetches {
					fresh[f] = true
				}
			}
		}
		for r := range held.all() {
			if len(fresh) == 0 {
				break
			}
			for _, f := range r.fetches {
				delete(fresh, f)
			}
		}
		var byType [numTypes][]*Resource
		for f := range fresh {
			byType[f.Type] = append(byType[f.Type], unknownResource(f.Key, ""))
		}
		for t := range names {
			names[t] = newSet(byType[t]...)
		}
		return names, editCost(len(fresh))
	})
}
