package discovery

import (
	"slices"
	"time"
)

// Within Envoy, listeners and clusters share a subscription to a secret, a filter
// or a route only if they spell its config source in exactly the same way. Another
// spelling starts a second subscription, which waits for the resource. The stream
// has that name already, so Envoy sends no request, and after 15 s goes live
// without the resource. The code here sees such a spelling and sends it again.

// A fetch is a name together with one spelling of its config source.
type fetch struct {
	Key
	spelling digest
}

// allScopes stands for the subscription of a listener with scoped routes. Its spelling
// also covers the source of the routes that the scopes name.
var allScopes = Key{ScopedRoute, wildcardName}

// fetchRepeat is how often a warming cluster is sent what it may be waiting for.
const fetchRepeat = time.Second

// lateFetches are the resources that warming clusters fetch with a new spelling. A
// cluster subscribes only once it has its addresses, which may come from DNS at any
// time, so these are sent repeatedly.
type lateFetches struct {
	names [numTypes]*set
	next  time.Time
}

// answerFetches sends again what parents, which have just been sent on w, fetch with a
// new spelling.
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
			// Repeat only what the proxy has ACKed. It may have dropped the name of
			// anything else, and will then ask again, and be answered in the usual order.
			again = again.filter(func(r *Resource) bool { return child.has(r.key.Name) })
		}
		m.refetch(child, again)
		if w.typ == Cluster && again != nil {
			if m.late == nil {
				m.late = &lateFetches{next: m.now.Add(fetchRepeat)}
			}
			m.late.names[t] = m.overlay(m.late.names[t], again)
			m.waitUntil(m.late.next)
		}
	}
}

// refetch sends resources again for a new subscription, and also the routes and virtual
// hosts that Envoy will subscribe to as a result.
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

// repeatFetches sends the late fetches every second until the clusters are ACKed, which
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
	m.waitUntil(m.late.next)
}

// newFetches returns, by type, the names that parents fetch with a spelling that nothing
// in current uses.
func (c *cache) newFetches(current, parents *set) [numTypes]*set {
	return cached(c, opNewFetches.on(current.digest(), parents.sum), func() (names [numTypes]*set, size int) {
		fresh := map[fetch]bool{}
		for r := range parents.all() {
			// Most edits change no spelling. Then fresh stays empty, and the loop below
			// ends at once.
			if old := current.get(r.key.Name); old == nil || !slices.Equal(old.fetches, r.fetches) {
				for _, f := range r.fetches {
					fresh[f] = true
				}
			}
		}
		for r := range current.all() {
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
