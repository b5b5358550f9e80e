// Package pushqueue paces work that arrives faster than it can be done.
//
// A [Debouncer] turns a burst of changes into one batch. A [Queue] fans a
// batch out to many keys, holding at most one merged entry for each. A
// [Semaphore] bounds the work in flight, and a [Backoff] spaces out retries.
//
// # Guarantees
//
//   - Adding never waits for the work, and never loses a value before shutdown:
//     values that cannot be handled yet are merged, the older one first.
//   - Memory follows the number of keys, not the number of changes. A slow
//     callback only makes the next batch larger.
//   - A debouncer's flushes never overlap, and a key never runs on two workers at once.
//   - A change that arrives during a run causes exactly one more run.
//   - No priority starves another, and keys of one priority go in order.
//   - Closing finishes what was added and waits for every goroutine.
//
// Merge functions run under a lock: they must be quick and must not call back
// into the package. Everything is safe for concurrent use, and runs on the
// fake clock of [testing/synctest].
package pushqueue
