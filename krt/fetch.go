package krt

import "slices"

// Context records what a transform fetches. It is valid until the transform
// returns, on the transform's goroutine.
type Context struct {
	owner *header
	run   *run // nil once the transform has returned
}

// Fetch returns the values of c that pass every filter, sorted by key. The
// calling transform runs again when that result changes. It can fetch only from
// collections that were created before its own.
func Fetch[T any](ctx *Context, c Collection[T], filters ...Filter[T]) []T {
	s := c.base()
	if !ctx.mayRead(&s.header) {
		return nil
	}
	q, ok := compile(s, filters)
	if !ok {
		ctx.owner.graph.misused("%q fetched from %q with an index of another collection", ctx.owner.name, s.name)
		return nil
	}
	var keys []string
	switch {
	case q.byKey:
		ctx.track(s.byKey.add(q.at, s.name, ctx.run, q.test))
		keys = []string{q.at}
	case q.index != nil:
		ctx.track(q.index.watches.add(q.at, q.index.name, ctx.run, q.test))
		keys = q.index.members[q.at].sorted()
	default:
		ctx.track(s.byScan.add("", s.name, ctx.run, q.test))
		for key, value := range s.items {
			if q.test.passes(key, value) {
				keys = append(keys, key)
			}
		}
		slices.Sort(keys)
		q.test = nil
	}
	values := make([]T, 0, len(keys))
	for _, key := range keys {
		if value, ok := s.items[key]; ok && q.test.passes(key, value) {
			values = append(values, value)
		}
	}
	return values
}

// FetchOne is like [Fetch], and returns the result with the least key.
func FetchOne[T any](ctx *Context, c Collection[T], filters ...Filter[T]) (value T, ok bool) {
	if values := Fetch(ctx, c, filters...); len(values) > 0 {
		return values[0], true
	}
	return value, false
}

// FetchKey is [FetchOne] with [FilterKey], for the commonest case.
func FetchKey[T any](ctx *Context, c Collection[T], key string) (value T, ok bool) {
	if s := c.base(); ctx.mayRead(&s.header) {
		ctx.track(s.byKey.add(key, s.name, ctx.run, nil))
		value, ok = s.items[key]
	}
	return value, ok
}

func (ctx *Context) track(d dependency) { ctx.run.fetches = append(ctx.run.fetches, d) }

func (ctx *Context) mayRead(from *header) bool {
	owner := ctx.owner
	switch {
	case ctx.run == nil:
		owner.graph.misused("%q fetched from %q after its transform had returned", owner.name, from.name)
	case from.graph != owner.graph:
		owner.graph.misused("%q fetched from %q, which is in another graph", owner.name, from.name)
	case from.position >= owner.position:
		owner.graph.misused("%q fetched from %q, which was not created before it", owner.name, from.name)
	default:
		if !slices.Contains(owner.reads, from) {
			owner.reads = append(owner.reads, from)
		}
		return true
	}
	return false
}
