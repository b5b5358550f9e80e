package compile

import (
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
)

// An index finds the entries that define a key, that refer to it, or that listen on an address. It
// has the accepted entries, and during a trial the candidates in place of theirs.
type index struct {
	providers multimap[discovery.Key]
	referrers multimap[discovery.Key]
	listeners multimap[string]
	dialled   int // listeners for gRPC clients
}

type multimap[K comparable] map[K][]*entry

func (m multimap[K]) add(k K, e *entry) { m[k] = append(m[k], e) }

func (m multimap[K]) remove(k K, e *entry) {
	entries := m[k]
	if i := slices.Index(entries, e); len(entries) > 1 {
		m[k] = slices.Delete(entries, i, i+1)
	} else {
		delete(m, k)
	}
}

func newIndex() *index {
	return &index{providers: multimap[discovery.Key]{}, referrers: multimap[discovery.Key]{}, listeners: multimap[string]{}}
}

func (x *index) swap(out, in []*entry) {
	for _, e := range out {
		x.providers.remove(e.key, e)
		for _, k := range e.references() {
			x.referrers.remove(k, e)
		}
		for _, address := range e.addresses {
			x.listeners.remove(address, e)
		}
		if e.dialled {
			x.dialled--
		}
	}
	for _, e := range in {
		x.providers.add(e.key, e)
		for _, k := range e.references() {
			x.referrers.add(k, e)
		}
		for _, address := range e.addresses {
			x.listeners.add(address, e)
		}
		if e.dialled {
			x.dialled++
		}
	}
}

// defines reports whether k is written for all the proxies that sel selects.
func (x *index) defines(k discovery.Key, sel *selector) bool {
	return slices.ContainsFunc(x.providers[k], func(e *entry) bool { return sel.implies(e.selector) })
}

// winner returns the entry served under k to proxies with the selectors that sees lets through.
func (x *index) winner(k discovery.Key, sees func(*selector) bool) *entry {
	var best *entry
	for _, e := range x.providers[k] {
		if e.Resource != nil && sees(e.selector) && (best == nil || e.compare(best.placement) < 0) {
			best = e
		}
	}
	return best
}
