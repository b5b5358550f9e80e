package krt

import (
	"cmp"
	"maps"
	"slices"
)

// NewCollection derives at most one value from each value of source. The
// transform returns false for none. Conflicts are as for [NewManyCollection].
func NewCollection[I, O any](source Collection[I], name string, key func(O) string, equal func(a, b O) bool, transform func(*Context, I) (O, bool)) Collection[O] {
	var one [1]O // shared to save allocations: transforms never overlap, and each result is used at once
	return NewManyCollection(source, name, key, equal, func(ctx *Context, in I) []O {
		var ok bool
		if one[0], ok = transform(ctx, in); !ok {
			return nil
		}
		return one[:]
	})
}

// NewManyCollection derives any number of values from each value of source.
//
// If several source values yield one key, the one with the least source key
// wins, and the next takes over when it lets go. If one source value yields a
// key twice, the later value wins.
func NewManyCollection[I, O any](source Collection[I], name string, key func(O) string, equal func(a, b O) bool, transform func(*Context, I) []O) Collection[O] {
	from := source.base()
	d := &derived[I, O]{
		store:     newStore(from.graph, name, equal),
		source:    from,
		key:       key,
		transform: transform,
		owners:    map[string]*run{},
		shadowed:  map[string]map[string]O{},
	}
	d.reads = []*header{&from.header}
	from.graph.add(d, &d.header)
	return d
}

// Singleton is a collection of at most one value, whose key is empty.
type Singleton[T any] struct {
	Collection[T]
}

// NewSingleton derives at most one value from whatever compute fetches.
func NewSingleton[T any](g *Graph, name string, equal func(a, b T) bool, compute func(*Context) (T, bool)) Singleton[T] {
	// The source is one constant value that the graph does not list.
	unit := newStore[struct{}](g, "", nil)
	unit.items[""], unit.complete = struct{}{}, true
	c := NewCollection(Collection[struct{}](unit), name, func(T) string { return "" }, equal,
		func(ctx *Context, _ struct{}) (T, bool) { return compute(ctx) })
	c.base().singleton = cmp.Or(name, "singleton")
	return Singleton[T]{c}
}

// Value returns the singleton's value, if it has one.
func (s Singleton[T]) Value() (T, bool) { return s.Get("") }

// derived is a collection that a transform fills.
type derived[I, O any] struct {
	*store[O]
	source    *store[I]
	key       func(O) string
	transform func(*Context, I) []O

	runs     map[string]*run         // by source key, if it has outputs or fetches; nil before the first recompute
	stale    []*run                  // to be run in this transaction
	owners   map[string]*run         // by output key
	shadowed map[string]map[string]O // values that lost a conflict, by output key and source key
}

// run records what the transform last read and yielded for one source value.
type run struct {
	key     string
	outputs []string
	fetches []dependency
	queue   *[]*run // its collection's stale list
	queued  bool
}

func (r *run) invalidate() {
	if !r.queued {
		r.queued = true
		*r.queue = append(*r.queue, r)
	}
}

func (d *derived[I, O]) recompute() {
	if d.runs == nil {
		d.runs = map[string]*run{}
		for key := range d.source.items {
			d.invalidate(key)
		}
	} else {
		for _, event := range d.source.events {
			d.invalidate(event.Key)
		}
	}
	for _, r := range d.stale {
		d.rerun(r)
	}
	d.stale = nil
	d.inheritSync()
	d.seal()
}

func (d *derived[I, O]) invalidate(key string) {
	r := d.runs[key]
	if r == nil {
		r = &run{key: key, queue: &d.stale}
	}
	r.invalidate()
}

// rerun drops the fetches and outputs of r, and calls the transform again. An output
// that comes back unchanged causes no event, since seal compares it with the old one.
func (d *derived[I, O]) rerun(r *run) {
	for _, fetch := range r.fetches {
		fetch.cancel()
	}
	for _, key := range r.outputs {
		d.release(r, key)
	}
	clear(r.fetches)
	r.fetches, r.outputs, r.queued = r.fetches[:0], r.outputs[:0], false

	var outputs []O
	if input, ok := d.source.items[r.key]; ok {
		ctx := &Context{owner: &d.header, run: r}
		outputs = d.transform(ctx, input)
		ctx.run = nil
	}
	if len(outputs)+len(r.fetches) == 0 {
		delete(d.runs, r.key)
		return
	}
	d.runs[r.key] = r
	for _, output := range outputs {
		key := d.key(output)
		r.outputs = append(r.outputs, key)
		d.claim(r, key, output)
	}
}

// claim offers a value for a key. Of several, that of the least source key is used.
func (d *derived[I, O]) claim(r *run, key string, value O) {
	if owner := d.owners[key]; owner != nil && owner != r {
		if d.shadowed[key] == nil {
			d.shadowed[key] = map[string]O{}
		}
		if owner.key < r.key {
			d.shadowed[key][r.key] = value
			return
		}
		d.shadowed[key][owner.key] = d.items[key]
	}
	d.owners[key] = r
	d.set(key, value)
}

// release withdraws the claim of r on a key, which then goes to the next in line.
func (d *derived[I, O]) release(r *run, key string) {
	losers := d.shadowed[key]
	switch {
	case d.owners[key] != r:
		delete(losers, r.key)
	case len(losers) == 0:
		delete(d.owners, key)
		d.remove(key)
	default:
		next := slices.Min(slices.Collect(maps.Keys(losers)))
		d.owners[key] = d.runs[next]
		d.set(key, losers[next])
		delete(losers, next)
	}
	if len(losers) == 0 {
		delete(d.shadowed, key)
	}
}
