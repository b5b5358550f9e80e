package load

import (
	"iter"
	"math/rand/v2"
)

type interest uint8

const (
	unwanted interest = iota
	awaited           // named, and not yet answered
	wanted
)

// A watch is what one proxy wants and holds of one kind of resource.
type watch struct {
	wildcard bool
	names    []*name // in an order of the proxy's own
	encoded  []byte  // names as a state-of-the-world request repeats them; nil until needed
	outdated bool    // names may differ from what the parents refer to

	// places numbers the few names of a gRPC client. For Envoy, which has nearly all, it is
	// nil, and a name's place is its id: a large map for each of thousands costs too much.
	places map[*name]int
	// Both are indexed by place.
	held     []*version
	interest []interest
	count    int // of held resources
	awaited  int // of names with that interest

	requested      bool // on this stream
	answered       bool // on any stream
	version, nonce string
}

// place returns the index of n, which is past the end if the watch has never had it.
func (w *watch) place(n *name) int {
	if w.places == nil {
		return n.id
	}
	if i, known := w.places[n]; known {
		return i
	}
	return len(w.held)
}

// reach makes room for n, and returns its place.
func (w *watch) reach(n *name) int {
	i := w.place(n)
	if missing := i + 1 - len(w.held); missing > 0 {
		w.held = append(w.held, make([]*version, missing)...)
		w.interest = append(w.interest, make([]interest, missing)...)
		if w.places != nil {
			w.places[n] = i
		}
	}
	return i
}

func (w *watch) interestIn(n *name) interest {
	if i := w.place(n); i < len(w.interest) {
		return w.interest[i]
	}
	return unwanted
}

func (w *watch) wants(n *name) bool { return w.wildcard || w.interestIn(n) != unwanted }

// await starts another wait for a name that had been answered, and reports whether it did.
func (w *watch) await(n *name) bool {
	if w.interestIn(n) != wanted {
		return false
	}
	w.interest[w.place(n)] = awaited
	w.awaited++
	return true
}

// settle ends the wait for n, if there is one.
func (w *watch) settle(n *name) {
	if w.interestIn(n) == awaited {
		w.interest[w.place(n)] = wanted
		w.awaited--
	}
}

func (w *watch) get(n *name) *version {
	if i := w.place(n); i < len(w.held) {
		return w.held[i]
	}
	return nil
}

func (w *watch) swap(n *name, v *version) *version {
	i := w.reach(n)
	old := w.held[i]
	w.held[i] = v
	if old != nil {
		w.count--
	}
	if v != nil {
		w.count++
	}
	return old
}

func (w *watch) all() iter.Seq[*version] {
	return func(yield func(*version) bool) {
		for _, v := range w.held {
			if v != nil && !yield(v) {
				return
			}
		}
	}
}

// setNames takes over names, which may have repeats. Envoy lists names in the
// order of a hash table, which differs between processes, so seed shuffles them.
func (w *watch) setNames(names []*name, seed uint64) (added, dropped []*name) {
	for _, n := range names {
		w.reach(n)
	}
	rand.New(rand.NewPCG(seed, 0)).Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })

	listed := make([]bool, len(w.held))
	unique := names[:0]
	for _, n := range names {
		if listed[w.place(n)] {
			continue
		}
		listed[w.place(n)] = true
		unique = append(unique, n)
		if w.interest[w.place(n)] == unwanted {
			w.interest[w.place(n)] = awaited
			w.awaited++
			added = append(added, n)
		}
	}
	for _, n := range w.names {
		if !listed[w.place(n)] {
			w.settle(n)
			w.interest[w.place(n)] = unwanted
			dropped = append(dropped, n)
		}
	}
	w.names, w.encoded = unique, nil
	return added, dropped
}
