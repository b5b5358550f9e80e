package discovery

// maxGRPCResponse stays clear of the 4 MiB at which a gRPC client ends the stream.
const maxGRPCResponse = 3 << 20

// A draft is the content of the next response, as the framing requires it.
type draft struct {
	difference              // what the ACK or NACK will cover
	resources, removed *set // what the response lists
	result             *set // what the proxy has if it ACKs
	postponed          *set // what has to wait for the next response
}

// draft works out the response that applies change, and so takes the proxy to want.
func (m *machine) draft(w *watch, want *set, change difference) draft {
	change.put = m.overlay(change.put, m.matching(want, w.owed))
	if change.put != nil && change.put.unknown > 0 {
		change.put = change.put.filter((*Resource).known)
	}
	switch {
	case m.sendsWhole(w):
		return m.draftWhole(w, want, change)
	case m.framing == delta:
		return draft{difference: change, resources: change.put, removed: m.overlay(change.gone, m.missing(w, want)), result: want}
	}
	return m.draftPart(w, want, change)
}

// draftWhole is for the SotW types whose responses list everything. Such a response
// repeats earlier changes that are not ACKed yet, so its ACK or NACK covers those too.
func (m *machine) draftWhole(w *watch, want *set, change difference) draft {
	if !w.sent.equal(want) || change.put != nil || w.mustReply {
		unconfirmed := m.diff(w.acked, want)
		change = difference{m.overlay(change.put, unconfirmed.put), m.overlay(change.gone, unconfirmed.gone)}
	}
	return draft{difference: change, resources: want, result: want}
}

// draftPart is for the other SotW types, whose responses list only what changed and
// cannot delete. The proxy discards such a resource when nothing names it, so a removal
// is only forgotten here.
func (m *machine) draftPart(w *watch, want *set, change difference) draft {
	m.forget(w, func(s *set) *set { return m.without(s, change.gone) })
	postponed := m.overflow(change.put)
	put := m.without(change.put, postponed)
	return draft{difference: difference{put: put}, resources: put, result: m.replace(want, postponed, w.sent), postponed: postponed}
}

// missing returns what a Delta proxy has asked for and should be told does not exist. It
// leaves out what one of its resources names: that may only be late, and Envoy would go
// live without it.
func (m *machine) missing(w *watch, want *set) *set {
	if w.asked == nil || w.typ == VirtualHost || w.literal() && w.asked == w.names && w.selected.len() == w.names.len() {
		return nil
	}
	collections := map[string]bool{}
	if w.typ == LocalityEndpoint {
		for r := range want.all() {
			collections[collectionOf(r.key.Name)] = true
		}
	}
	var absent []*Resource
	for _, name := range w.asked.list() {
		if want.get(name) == nil && w.selected.get(name) == nil && !collections[name] {
			absent = append(absent, unknownResource(Key{w.typ, name}, ""))
		}
	}
	all := newSet(absent...)
	return m.without(all, m.named(all))
}

// overflow returns the part of put that would take a response past a gRPC client's size
// limit.
func (m *machine) overflow(put *set) *set {
	if !m.grpc {
		return nil
	}
	size := 0
	return put.filter(func(r *Resource) bool {
		first := size == 0
		size += r.wire.size() - int(r.wire.sotwAt)
		return !first && size > maxGRPCResponse
	})
}
