package revision

import (
	"cmp"
	"slices"
	"strings"
)

// A Difference says which views and which proxies can tell one Config from another.
type Difference struct {
	everyView  bool
	changed    map[string]bool // the ids of the scopes that differ
	cameOrWent List[*Selector]
	nodeIDs    []string // that the selectors of those scopes ask for; "" for one that takes several
}

// Since compares c with an earlier Config.
func (c *Config) Since(before *Config) Difference {
	d := Difference{changed: map[string]bool{}}
	for from, to := range changedScopes(before.scopes, c.scopes) {
		s := cmp.Or(from, to)
		d.nodeIDs = append(d.nodeIDs, s.pins[0])
		if d.changed[s.ID] = true; from == nil || to == nil {
			d.cameOrWent = d.cameOrWent.With(s.Selector)
		}
	}
	d.everyView = d.changed[""] || c.policy.drains != before.policy.drains || c.policy.Secrets.Open != before.policy.Secrets.Open
	return d
}

// NodeIDs returns the ids of the only proxies that can tell the difference, if it is known that no
// others can.
func (d Difference) NodeIDs() (ids []string, only bool) {
	return d.nodeIDs, !d.everyView && !slices.Contains(d.nodeIDs, "")
}

// Touches reports whether the view with this key may have other content.
func (d Difference) Touches(key ViewKey) bool {
	if d.everyView {
		return true
	}
	for id := range strings.SplitSeq(key.selectors, "\n") {
		if d.changed[id] {
			return true
		}
	}
	return false
}

// SameSelectors reports whether each client keeps its [ViewKey].
func (d Difference) SameSelectors() bool { return len(d.cameOrWent) == 0 }

// Moves reports whether a client gets another [ViewKey].
func (d Difference) Moves(client Client) bool {
	return slices.ContainsFunc(d.cameOrWent.search(client.pins(), false), func(s *Selector) bool { return s.Selects(client) })
}
