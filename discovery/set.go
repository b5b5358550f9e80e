package discovery

import (
	"cmp"
	"iter"
	"slices"
	"sort"
	"strings"
	"sync/atomic"
	"time"
)

// leafSize is the most resources in a leaf. An edit copies one leaf, and responses share
// their bytes leaf by leaf.
const leafSize = 64

// A set is an immutable collection of resources of one type; nil is empty.
//
// It is a binary trie on the hash of the name, whose shape depends only on its
// members. Edits share the branches they leave alone, and a comparison skips
// branches with equal digests, so both cost the size of the change.
type set struct {
	branches [2]*set
	leaf     []*Resource // in comparePlaces order; nil in an inner node

	sum       digest
	count     int
	sensitive int
	proxyless int
	unknown   int
	lifetime  time.Duration // the shortest

	// domains is set on the root of a set of virtual hosts, once a proxy asks for one by host name.
	domains atomic.Pointer[domainIndex]
}

func comparePlaces(a, b *Resource) int {
	if a.place != b.place {
		return cmp.Compare(a.place, b.place)
	}
	return strings.Compare(a.key.Name, b.key.Name)
}

func (s *set) len() int {
	if s == nil {
		return 0
	}
	return s.count
}

func (s *set) digest() digest {
	if s == nil {
		return digest{}
	}
	return s.sum
}

func (s *set) equal(other *set) bool { return s == other || s.digest() == other.digest() }

func (s *set) get(name string) *Resource {
	if s == nil {
		return nil
	}
	place := hashName(name)
	for depth := 0; s.leaf == nil; depth++ {
		if s = s.branches[side(place, depth)]; s == nil {
			return nil
		}
	}
	i := sort.Search(len(s.leaf), func(i int) bool { return s.leaf[i].place >= place })
	for ; i < len(s.leaf) && s.leaf[i].place == place; i++ {
		if s.leaf[i].key.Name == name {
			return s.leaf[i]
		}
	}
	return nil
}

func side(place uint64, depth int) uint64 { return place >> (63 - depth) & 1 }

// leaves yields the leaves of s. It skips each branch for which enter, if not nil,
// returns false.
func (s *set) leaves(enter func(*set) bool, yield func(*set) bool) bool {
	switch {
	case s == nil || enter != nil && !enter(s):
		return true
	case s.leaf != nil:
		return yield(s)
	}
	return s.branches[0].leaves(enter, yield) && s.branches[1].leaves(enter, yield)
}

// within yields the members of s, skipping each branch for which enter returns false.
func (s *set) within(enter func(*set) bool) iter.Seq[*Resource] {
	return func(yield func(*Resource) bool) {
		s.leaves(enter, func(l *set) bool {
			for _, r := range l.leaf {
				if !yield(r) {
					return false
				}
			}
			return true
		})
	}
}

func (s *set) all() iter.Seq[*Resource] { return s.within(nil) }

func (s *set) sensitiveMembers() iter.Seq[*Resource] {
	return func(yield func(*Resource) bool) {
		for r := range s.within(func(branch *set) bool { return branch.sensitive > 0 }) {
			if r.sensitive && !yield(r) {
				return
			}
		}
	}
}

// typ returns the type of a set that is not empty.
func (s *set) typ() Type {
	for s.leaf == nil {
		s = cmp.Or(s.branches[0], s.branches[1])
	}
	return s.leaf[0].key.Type
}

func (s *set) list() []*Resource {
	if s != nil && s.leaf != nil {
		return s.leaf
	}
	return slices.AppendSeq(make([]*Resource, 0, s.len()), s.all())
}

// An edit puts a resource in a set, or drops whichever has its name.
type edit struct {
	*Resource
	drop bool
}

func newSet(resources ...*Resource) *set { return (*set)(nil).with(resources...) }

func (s *set) with(resources ...*Resource) *set {
	edits := make([]edit, len(resources))
	for i, r := range resources {
		edits[i] = edit{Resource: r}
	}
	return s.edited(edits)
}

// edited applies edits, which it reorders. The last edit of a name wins.
func (s *set) edited(edits []edit) *set {
	slices.Reverse(edits)
	slices.SortStableFunc(edits, func(a, b edit) int { return comparePlaces(a.Resource, b.Resource) })
	return s.apply(slices.CompactFunc(edits, func(a, b edit) bool { return a.key.Name == b.key.Name }), 0)
}

func (s *set) apply(edits []edit, depth int) *set {
	if len(edits) == 0 {
		return s
	}
	if s != nil && s.leaf == nil {
		cut := sort.Search(len(edits), func(i int) bool { return side(edits[i].place, depth) == 1 })
		return join(s.branches[0].apply(edits[:cut], depth+1), s.branches[1].apply(edits[cut:], depth+1))
	}
	old := s.list()
	merged := make([]*Resource, 0, len(old)+len(edits))
	for _, e := range edits {
		i, found := slices.BinarySearchFunc(old, e.Resource, comparePlaces)
		merged, old = append(merged, old[:i]...), old[i:]
		if found {
			old = old[1:]
		}
		if !e.drop {
			merged = append(merged, e.Resource)
		}
	}
	return build(append(merged, old...), depth)
}

func build(sorted []*Resource, depth int) *set {
	if len(sorted) <= leafSize || depth == 64 {
		return newLeaf(sorted)
	}
	cut := sort.Search(len(sorted), func(i int) bool { return side(sorted[i].place, depth) == 1 })
	// Each half gets its own array, or it would keep the other's resources alive.
	return join(build(slices.Clone(sorted[:cut]), depth+1), build(slices.Clone(sorted[cut:]), depth+1))
}

func newLeaf(sorted []*Resource) *set {
	if len(sorted) == 0 {
		return nil
	}
	s := &set{leaf: sorted, count: len(sorted)}
	for _, r := range sorted {
		s.sum = s.sum.plus(r.digest)
		s.lifetime = shorter(s.lifetime, r.lifetime())
		if r.sensitive {
			s.sensitive++
		}
		if r.proxyless {
			s.proxyless++
		}
		if !r.known() {
			s.unknown++
		}
	}
	return s
}

func join(left, right *set) *set {
	if left.len()+right.len() <= leafSize {
		return newLeaf(slices.Concat(left.list(), right.list()))
	}
	s := &set{branches: [2]*set{left, right}}
	for _, b := range s.branches {
		if b != nil {
			s.sum = s.sum.plus(b.sum)
			s.count += b.count
			s.sensitive += b.sensitive
			s.proxyless += b.proxyless
			s.unknown += b.unknown
			s.lifetime = shorter(s.lifetime, b.lifetime)
		}
	}
	return s
}

// shorter returns the shorter of two lifetimes, where zero is endless.
func shorter(a, b time.Duration) time.Duration {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// changes yields each name whose resource differs, as its old and new
// resource. One of the two is nil for an addition or a removal.
func (s *set) changes(to *set) iter.Seq2[*Resource, *Resource] {
	return func(yield func(before, after *Resource) bool) { compareSets(s, to, yield) }
}

func compareSets(from, to *set, yield func(before, after *Resource) bool) bool {
	if from.equal(to) {
		return true
	}
	if from != nil && to != nil && from.leaf == nil && to.leaf == nil {
		return compareSets(from.branches[0], to.branches[0], yield) &&
			compareSets(from.branches[1], to.branches[1], yield)
	}
	a, b := from.list(), to.list()
	for len(a) > 0 || len(b) > 0 {
		var before, after *Resource
		switch {
		case len(b) == 0 || len(a) > 0 && comparePlaces(a[0], b[0]) < 0:
			before, a = a[0], a[1:]
		case len(a) == 0 || comparePlaces(a[0], b[0]) > 0:
			after, b = b[0], b[1:]
		default:
			before, after, a, b = a[0], b[0], a[1:], b[1:]
		}
		if !before.Equal(after) && !yield(before, after) {
			return false
		}
	}
	return true
}
