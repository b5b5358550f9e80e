package discovery

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func member(name string, version uint64) *Resource {
	r := placeholder(Key{Cluster, name})
	r.digest = digestOf(fmt.Appendf(nil, "%s %d", name, version))
	return r
}

func sameShape(a, b *set) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.sum == b.sum && slices.EqualFunc(a.leaf, b.leaf, (*Resource).Equal) &&
		sameShape(a.branches[0], b.branches[0]) && sameShape(a.branches[1], b.branches[1])
}

func TestSetMatchesAMap(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var s *set
		model := map[string]*Resource{}
		for range 30 {
			before, modelBefore := s, maps.Clone(model)
			dropShare := rng.Float64()
			edits := make([]edit, rng.IntN(1<<rng.IntN(10)))
			for i := range edits {
				e := edit{member(fmt.Sprint("c", rng.IntN(400)), rng.Uint64N(3)), rng.Float64() < dropShare}
				if edits[i], model[e.key.Name] = e, e.Resource; e.drop {
					delete(model, e.key.Name)
				}
			}
			s = s.edited(edits)

			if rebuilt := newSet(slices.Collect(maps.Values(model))...); !sameShape(s, rebuilt) || s.len() != len(model) {
				t.Fatalf("seed %d: the edited set differs from one built at once", seed)
			}
			for i := range 400 {
				name := fmt.Sprint("c", i)
				if !s.get(name).Equal(model[name]) || !before.get(name).Equal(modelBefore[name]) {
					t.Fatalf("seed %d: wrong resource for %s", seed, name)
				}
			}
			for old, now := range before.changes(s) {
				if old.Equal(now) {
					t.Fatalf("seed %d: %s is listed but did not change", seed, old.key)
				}
				if now == nil {
					delete(modelBefore, old.key.Name)
				} else {
					modelBefore[now.key.Name] = now
				}
			}
			if !maps.EqualFunc(modelBefore, model, (*Resource).Equal) {
				t.Fatalf("seed %d: applying the changes does not give the new set", seed)
			}
		}
	}
}

func TestEditSharesUntouchedLeaves(t *testing.T) {
	var members []*Resource
	for i := range 10_000 {
		members = append(members, member(fmt.Sprint("c", i), 1))
	}
	before := newSet(members...)
	old := map[*set]bool{}
	before.leaves(nil, func(l *set) bool { old[l] = true; return true })

	copied := 0
	before.with(member("c7", 2)).leaves(nil, func(l *set) bool {
		if !old[l] {
			copied++
		}
		return true
	})
	if copied != 1 {
		t.Errorf("one edit copied %d of %d leaves", copied, len(old))
	}
}
