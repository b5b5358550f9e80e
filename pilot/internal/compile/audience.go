package compile

import (
	"maps"
	"slices"
	"strings"
)

// An audience is a group of proxies that see the same selectors, before a trial and after it.
type audience struct {
	name string
	sees func(*selector) bool
	kind kind
}

// audienceOf returns the proxies that sel selects, and nothing narrower does.
func audienceOf(sel *selector) audience {
	return audience{name: sel.audience(), sees: sel.implies, kind: kind{trusted: true}}
}

// clients groups the connected proxies. It matches each against every selector, so a check calls it
// only after it has found a cause for doubt.
func (t *trial) clients() []audience {
	if t.connected != nil || t.gate.opts.Proxies == nil {
		return t.connected
	}
	current := t.gate.pipeline.config
	added := map[string]*selector{}
	for r := range t.edits() {
		if sel := r.new.selector; current.scope(sel.id) == nil {
			added[sel.id] = sel
		}
	}
	addedIDs := slices.Sorted(maps.Keys(added))

	t.connected = []audience{}
	seen := map[ViewKey]bool{}
	for _, client := range t.gate.opts.Proxies() {
		key := current.Key(client)
		for _, id := range addedIDs {
			if added[id].selects(client) {
				key.selectors += "\n" + id
			}
		}
		if seen[key] {
			continue
		}
		seen[key] = true
		ids := strings.Split(key.selectors, "\n")
		t.connected = append(t.connected, audience{
			name: "the connected proxies of view " + key.String(),
			sees: func(s *selector) bool { return slices.Contains(ids, s.id) },
			kind: key.kind,
		})
	}
	slices.SortFunc(t.connected, func(a, b audience) int { return strings.Compare(a.name, b.name) })
	return t.connected
}

// served returns the view that an audience had before the trial.
func (t *trial) served(a audience) *View {
	current := t.gate.pipeline.config
	key := current.keyOf(a.sees)
	key.kind = a.kind
	return current.View(key)
}
