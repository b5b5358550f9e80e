package discovery

import (
	"iter"
	"slices"
	"strings"
)

// A Snapshot is an immutable collection of resources, with at most one for a
// Key. The zero value is empty.
//
// An edit returns a new snapshot that shares what did not change. Editing,
// versioning and comparing cost the size of the change, not of the snapshot.
//
// Endpoints and secrets form the live layer. The rest is the revision.
type Snapshot struct {
	sets [numTypes]*set
}

// NewSnapshot returns a snapshot of resources. Of two with one key, the later
// is kept.
func NewSnapshot(resources ...*Resource) Snapshot { return Snapshot{}.With(resources...) }

// With returns s with resources added, each replacing any that has its key.
func (s Snapshot) With(resources ...*Resource) Snapshot {
	var edits [numTypes][]edit
	for _, r := range resources {
		edits[r.key.Type] = append(edits[r.key.Type], edit{Resource: r})
	}
	return s.edited(edits)
}

// Without returns s without the resources that have the given keys.
func (s Snapshot) Without(keys ...Key) Snapshot {
	var edits [numTypes][]edit
	for _, k := range keys {
		if r := s.Get(k); r != nil {
			edits[k.Type] = append(edits[k.Type], edit{r, true})
		}
	}
	return s.edited(edits)
}

func (s Snapshot) edited(edits [numTypes][]edit) Snapshot {
	for t := range numTypes {
		s.sets[t] = s.sets[t].edited(edits[t])
	}
	return s
}

// WithType returns s with all its resources of type t replaced by from's.
func (s Snapshot) WithType(t Type, from Snapshot) Snapshot {
	s.sets[t] = from.sets[t]
	return s
}

// WithLive returns the revision of s with the live layer of from.
func (s Snapshot) WithLive(from Snapshot) Snapshot {
	for t := range numTypes {
		if t.Live() {
			s.sets[t] = from.sets[t]
		}
	}
	return s
}

// Get returns the resource with key k, or nil.
func (s Snapshot) Get(k Key) *Resource { return s.sets[k.Type].get(canonicalName(k.Name)) }

// Len returns the number of resources of type t.
func (s Snapshot) Len(t Type) int { return s.sets[t].len() }

// All yields the resources of type t, sorted by name.
func (s Snapshot) All(t Type) iter.Seq[*Resource] { return slices.Values(byName(s.sets[t])) }

func byName(s *set) []*Resource {
	return slices.SortedFunc(s.all(), func(a, b *Resource) int { return strings.Compare(a.key.Name, b.key.Name) })
}

// Sensitive yields the sensitive resources, without visiting all the others.
func (s Snapshot) Sensitive() iter.Seq[*Resource] {
	return func(yield func(*Resource) bool) {
		for _, resources := range s.sets {
			for r := range resources.sensitiveMembers() {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// Changes yields each resource that differs between s and to, as it is in s and
// as it is in to. The first is nil for an addition, the second for a removal.
// The order is by type, and otherwise arbitrary but repeatable.
func (s Snapshot) Changes(to Snapshot) iter.Seq2[*Resource, *Resource] {
	return func(yield func(before, after *Resource) bool) {
		for t := range numTypes {
			if !compareSets(s.sets[t], to.sets[t], yield) {
				return
			}
		}
	}
}

// Version returns a hash of the resources of type t.
func (s Snapshot) Version(t Type) string { return s.sets[t].digest().String() }

// Revision returns a hash of everything outside the live layer.
func (s Snapshot) Revision() string {
	var sum digest
	for t := range numTypes {
		if !t.Live() {
			sum = sum.plus(s.sets[t].digest())
		}
	}
	return sum.String()
}

// Equal reports whether two snapshots have the same content.
func (s Snapshot) Equal(other Snapshot) bool {
	return slices.EqualFunc(s.sets[:], other.sets[:], (*set).equal)
}
