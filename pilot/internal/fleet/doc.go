// Package fleet makes the replicas that share a store act as one server.
//
// All that they must agree on is one record, the decision, which changes only by
// compare-and-swap. A [Replica] proposes what its sources hold, serves what the
// decision says through its rollout controller, and reports under a lease what its
// proxies make of it. The longest-serving replica leads: it adds up the reports and
// takes the waves on. Without a shared store the same code decides in memory, and
// the state directory keeps the decision of a fleet of one.
//
// # Guarantees
//
//   - Every replica serves the same stable revision and the same canaries. Two
//     replicas that both believe they lead cannot make two decisions.
//   - Serving never waits for the store or the disk, and endpoints pass through neither.
//   - While the store is away, a replica serves its last decision and begins no wave.
//     A halt or a rollback takes effect there, and is merged when the store returns.
//   - An empty replica is not ready until it has the decision and its content.
//   - A replica whose sources lag proposes nothing; see position.go.
//   - Writes to the store follow revisions, replicas and time, never proxies or pushes.
//
// # Locks
//
// The config gate's lock comes before Replica.mu, and that before the controller's.
// Nothing is read or written under Replica.mu.
package fleet
