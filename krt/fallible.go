package krt

import "slices"

// A Failure is the error of a transform for one source value.
type Failure struct {
	Key string // of the source value
	Err error
}

// NewFallibleCollection is [NewManyCollection] for a transform that can fail. The
// second collection has each error for as long as the transform returns it. Errors
// are compared by their text.
//
// Values that are returned with an error are used. Earlier ones are not kept, since
// content depends on the inputs alone; so return a stand-in where losing a value
// would do harm.
func NewFallibleCollection[I, O any](source Collection[I], name string, key func(O) string, equal func(a, b O) bool, transform func(*Context, I) ([]O, error)) (Collection[O], Collection[Failure]) {
	type result struct {
		Failure
		values []O
	}
	sameFailure := func(a, b Failure) bool {
		return (a.Err == nil) == (b.Err == nil) && (a.Err == nil || a.Err.Error() == b.Err.Error())
	}
	sameResult := func(a, b result) bool {
		return sameFailure(a.Failure, b.Failure) && slices.EqualFunc(a.values, b.values, equal)
	}
	results := NewCollection(source, name+".results", func(r result) string { return r.Key }, sameResult, func(ctx *Context, in I) (result, bool) {
		values, err := transform(ctx, in)
		return result{Failure{ctx.run.key, err}, values}, true
	})
	values := NewManyCollection(results, name, key, equal, func(_ *Context, r result) []O { return r.values })
	failures := NewCollection(results, name+".failures", func(f Failure) string { return f.Key }, sameFailure, func(_ *Context, r result) (Failure, bool) {
		return r.Failure, r.Err != nil
	})
	return values, failures
}
