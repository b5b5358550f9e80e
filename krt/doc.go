// Package krt derives collections from other collections with pure functions,
// and keeps them up to date at a cost that follows the change.
//
// The model is that of Istio's krt. You write to an [Input]. [NewCollection],
// [NewManyCollection], [NewFallibleCollection], [NewSingleton], [GroupBy] and
// [Join] derive from it. A transform reads other collections through [Fetch],
// which records what it asked for, so it runs again exactly when the answer may
// differ. Package publish serves a collection to proxies.
//
// # Guarantees
//
//   - [Graph.Update] is a transaction. It applies its writes, then recomputes
//     collections in the order of their creation. A transform runs at most
//     once for each item in a transaction, and sees only finished collections.
//   - Readers and handlers never see a half-applied transaction. Readers do not
//     wait for transforms; they get the state of the last commit.
//   - The content of every collection depends on the inputs alone, never on the
//     order of the changes that led to them.
//   - A result that equals the one before emits no event and wakes nothing.
//   - Lists, fetches and event batches are sorted by key.
//   - A Fetch by key or index is woken by changes to that key or index value
//     only. Any other Fetch tests its filters on each change to the collection.
//   - A collection is synced once all that it reads is. A handler is synced
//     once it has also returned from the events up to that point.
//
// # Rules for callers
//
// A transform reads only its argument and what it fetches. Values are shared:
// never modify one after handing it over or receiving it.
//
// The package starts no goroutine. Transforms and handlers run inside Update,
// on its caller's goroutine, so a slow handler delays the next transaction and
// nothing queues up. They may read any collection, but must not call what waits
// for the transaction to end: Update, [Graph.Dump], a constructor or a
// registration. A handler that wants to write wakes a goroutine of its own.
//
// Mistakes that types cannot rule out, such as fetching from another graph,
// have no effect and are returned by Update as [ErrMisuse]. A transform that
// panics leaves its transaction half done, and the graph unfit for further use.
package krt
