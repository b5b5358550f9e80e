package discovery

import "slices"

// fewStreams is the most that are searched one by one.
const fewStreams = 64

// A streamSet holds the subscribers of one name. Most names have few, and a map for
// each would take three times the memory. Like a slice, it is used up by an edit.
type streamSet struct {
	few  []*stream
	rest map[*stream]struct{}
}

// with adds a stream that is not in the set.
func (set streamSet) with(s *stream) streamSet {
	if len(set.few) < fewStreams {
		set.few = append(set.few, s)
	} else {
		set.rest = put(set.rest, s, struct{}{})
	}
	return set
}

func (set streamSet) without(s *stream) streamSet {
	if i := slices.Index(set.few, s); i >= 0 {
		set.few = slices.Delete(set.few, i, i+1)
	}
	delete(set.rest, s)
	return set
}

func (set streamSet) empty() bool { return len(set.few)+len(set.rest) == 0 }

func (set streamSet) all(yield func(*stream) bool) {
	for _, s := range set.few {
		if !yield(s) {
			return
		}
	}
	for s := range set.rest {
		if !yield(s) {
			return
		}
	}
}
