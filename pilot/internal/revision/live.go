package revision

import (
	"cmp"
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
)

// WithLive returns the revision of c with the live layer and the generated resources of today. An
// assignment or secret that the revision names, and today lacks, stays as c has it, and so do
// those of [Config.Keeping].
//
// The cost is that of the difference between the two live layers, so follow a changing Config with
// old = old.WithLive(today).
func (c *Config) WithLive(today *Config) *Config {
	if c == today {
		return c
	}
	var scopes []*scope
	stillTied := c.stillTied(today)
	for old, now := range pairScopes(c.scopes, today.scopes) {
		scopes = append(scopes, c.scopeWithLive(old, now, stillTied))
	}
	return c.successor(today.policy, slices.DeleteFunc(scopes, (*scope).needless))
}

func (c *Config) scopeWithLive(old, now *scope, stillTied map[discovery.Key]bool) *scope {
	if old == now {
		return old
	}
	keep, changed := old.layer(Rank{Tier: kept}), old == nil
	marks := old.layer(Rank{Tier: tied})
	for _, r := range (discovery.Snapshot{}).Changes(marks) {
		if !stillTied[r.Key()] {
			marks = marks.Without(r.Key())
		}
	}
	var layers []layer
	for _, r := range ranksOf(old, now) {
		was := old.layer(r)
		resources := was
		switch r.Tier {
		case Written:
			resources = was.WithLive(now.layer(r))
			for before, after := range was.Changes(resources) {
				switch k := cmp.Or(before, after).Key(); {
				case marks.Get(k) != nil && before == nil:
					resources = resources.Without(k)
				case marks.Get(k) != nil:
					resources = resources.With(before)
				case after == nil && c.names(k):
					keep = keep.With(before)
				}
			}
		case Generated:
			resources = now.layer(r)
		case tied:
			resources = marks
		case kept:
			continue
		}
		changed = changed || !resources.Equal(was)
		layers = append(layers, layer{r, resources})
	}
	if !changed {
		return old
	}
	s := newScope(cmp.Or(old, now).Selector, append(layers, layer{Rank{Tier: kept}, keep}))
	if s.regrouped = cmp.Or(old, now).regrouped; old != nil {
		s.patches = old.patches
	}
	return s
}

func (c *Config) names(k discovery.Key) bool {
	return slices.ContainsFunc(c.scopes, func(s *scope) bool { return s.names(k) })
}

// Keeping returns c with the assignments that changed together with their clusters between prev
// and next, as prev has them. Such an assignment fits only its own version of the cluster, as when a
// move to TLS also changes the port. So [Config.WithLive] leaves it as it is, until today's cluster
// is again the one that c has. If there are none, the result is c.
func (c *Config) Keeping(prev, next *Config) *Config {
	var assignments []Change
	clustersOf := map[discovery.Key][]Edit{}
	mark := func(change Change, r *discovery.Resource) Edit {
		s := cmp.Or(prev.scope(change.Selector), next.scope(change.Selector))
		return Edit{Placement: Placement{r, s.Selector, Rank{Tier: tied}}}
	}
	for change := range prev.writtenChanges(next) {
		for _, r := range []*discovery.Resource{change.Old, change.New} {
			if r != nil && r.Key().Type == discovery.Cluster {
				for _, k := range r.References() {
					clustersOf[k] = append(clustersOf[k], mark(change, r))
				}
			}
		}
		// An assignment that next lacks altogether has nothing to be replaced by, so it stays anyway.
		if k := cmp.Or(change.Old, change.New).Key(); k.Type == discovery.Endpoint && next.defines(k) {
			assignments = append(assignments, change)
		}
	}
	var edits []Edit
	for _, change := range assignments {
		r := cmp.Or(change.Old, change.New)
		if k := r.Key(); clustersOf[k] != nil && c.names(k) && c.scope(change.Selector).layer(Rank{Tier: tied}).Get(k) == nil {
			marker := mark(change, r)
			written := Edit{Placement{r, marker.Selector, Rank{Written, change.Priority}}, change.Old == nil}
			edits = append(append(edits, written, marker), clustersOf[k]...)
		}
	}
	if edits == nil {
		return c
	}
	return c.With(edits)
}

// stillTied returns the marked clusters that today has in another form, and what they refer to.
func (c *Config) stillTied(today *Config) map[discovery.Key]bool {
	var keys map[discovery.Key]bool
	for _, s := range c.scopes {
		marks := s.layer(Rank{Tier: tied})
		if marks.Len(discovery.Cluster) == 0 {
			continue
		}
		for cluster := range marks.All(discovery.Cluster) {
			if k := cluster.Key(); !s.written(k).Equal(today.scope(s.ID).written(k)) {
				if keys == nil {
					keys = map[discovery.Key]bool{}
				}
				keys[k] = true
				for _, named := range cluster.References() {
					keys[named] = true
				}
			}
		}
	}
	return keys
}

// Kept lists the assignments that do not follow the live layer because of [Config.Keeping].
func (c *Config) Kept() (keys []discovery.Key) {
	for _, s := range c.scopes {
		for r := range s.layer(Rank{Tier: tied}).All(discovery.Endpoint) {
			keys = append(keys, r.Key())
		}
	}
	return keys
}
