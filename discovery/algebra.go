package discovery

// These set operations are cached. The proxies of a fleet move through the same
// states, so each operation runs once and is then a lookup for every other proxy.

// editCost estimates, in bytes, what a set takes beyond another that differs from it by
// n resources. Each of the first few copies a path of the trie; the rest add little but
// pointers.
func editCost(n int) int { return min(n, 16)*1024 + n*16 }

// A difference is what takes one set to another.
type difference struct {
	put  *set // added and changed resources, as they become
	gone *set // removed resources, as they were
}

func (d difference) len() int { return d.put.len() + d.gone.len() }

func (c *cache) diff(from, to *set) difference {
	switch {
	case from.equal(to):
		return difference{}
	case from == nil || to == nil:
		return difference{put: to, gone: from}
	}
	return cached(c, opDiff.on(from.sum, to.sum), func() (difference, int) {
		var put, gone []*Resource
		for before, after := range from.changes(to) {
			if after == nil {
				gone = append(gone, before)
			} else {
				put = append(put, after)
			}
		}
		d := difference{newSet(put...), newSet(gone...)}
		return d, editCost(d.len())
	})
}

// overlay returns base with the resources of top put in.
func (c *cache) overlay(base, top *set) *set {
	switch {
	case top == nil:
		return base
	case base == nil || base.equal(top):
		return top
	}
	return cached(c, opOverlay.on(base.sum, top.sum), func() (*set, int) {
		return base.with(top.list()...), editCost(top.count)
	})
}

// without returns base without the names that are in drop.
func (c *cache) without(base, drop *set) *set {
	switch {
	case drop == nil:
		return base
	case base == nil || base.equal(drop):
		return nil
	}
	return cached(c, opWithout.on(base.sum, drop.sum), func() (*set, int) {
		edits := make([]edit, 0, drop.count)
		for r := range drop.all() {
			edits = append(edits, edit{r, true})
		}
		return base.edited(edits), editCost(drop.count)
	})
}

// matching returns the resources of from whose names are in like.
func (c *cache) matching(from, like *set) *set {
	switch {
	case from == nil || like == nil:
		return nil
	case from.equal(like):
		return from
	}
	return cached(c, opMatching.on(from.sum, like.sum), func() (*set, int) {
		var found []*Resource
		for r := range like.all() {
			if match := from.get(r.key.Name); match != nil {
				found = append(found, match)
			}
		}
		return from.subset(found), editCost(len(found))
	})
}

// common returns the resources of a that b has in the same version.
func (c *cache) common(a, b *set) *set {
	return c.without(a, c.diff(c.matching(b, a), a).put)
}

// replace returns base with the names in drop taken from other instead, or left
// out if other lacks them.
func (c *cache) replace(base, drop, other *set) *set {
	return c.overlay(c.without(base, drop), c.matching(other, drop))
}

// namedBy returns the resources of children that some resource of parents
// names, or may name if its content is not known.
func (c *cache) namedBy(children, parents *set) *set {
	if children == nil || parents == nil {
		return nil
	}
	if parents.unknown > 0 && parents.typ().mayName(children.typ()) {
		return children
	}
	return cached(c, opNamedBy.on(children.sum, parents.sum), func() (*set, int) {
		var found []*Resource
		typ := children.typ()
		for parent := range parents.all() {
			for _, ref := range parent.refs {
				if ref.Type != typ {
					continue
				}
				if child := children.get(ref.Name); child != nil {
					found = append(found, child)
				}
			}
		}
		return children.subset(found), editCost(len(found))
	})
}

// subset makes a set of members, and shares s if they are the same as its own.
func (s *set) subset(members []*Resource) *set {
	if sub := newSet(members...); !sub.equal(s) {
		return sub
	}
	return s
}

func (s *set) filter(keep func(*Resource) bool) *set {
	var dropped []edit
	for r := range s.all() {
		if !keep(r) {
			dropped = append(dropped, edit{r, true})
		}
	}
	return s.edited(dropped)
}
