// Package discovery serves xDS to Envoy and to proxyless gRPC: immutable
// snapshots go in, and ordered streams come out.
//
// Encode each resource once with [NewResource], collect them in a [Snapshot],
// and give that to a [View]. A [Server] asks its Select function which view each
// [Proxy] follows, and tells its Observe function what happens. It speaks state
// of the world and Delta, on ADS and on the service of each type, and REST.
//
// # Guarantees
//
//   - Make before break. On ADS, a listener or route is sent only once the proxy
//     has acknowledged the clusters that it names, and their endpoints. A
//     resource stays for as long as anything that the proxy may still use names
//     it. Snapshots may follow each other at any pace, and a proxy may skip some.
//   - A NACK loses nothing. The proxy goes back to what it last accepted of
//     the NACKed resources, which are not sent again until one of them
//     changes or, if the cause lies on the proxy, until a retry. Whatever does not depend on them keeps flowing.
//   - Nothing is sent from a view that has not been set.
//   - Versions are hashes of content, so replicas and restarts agree on them,
//     and a snapshot that changes nothing sends nothing.
//   - Work follows the size of a change and the number of proxies that it
//     concerns. Proxies in the same state share one computation and one copy of
//     the bytes, whatever their views.
//   - A slow proxy delays no other. It has one unanswered response for each
//     type, and later changes merge.
//
// The package does not validate resources and does not authenticate: a proxy gets
// what it asks for of the view that Select gives it.
//
// # How it works
//
// Each stream has a machine (machine.go), which is the whole protocol as a state
// machine without I/O or clock. It keeps a watch for each type: what the proxy has
// asked for, has been sent and has ACKed, each as an immutable set. After every
// request, change of view or timeout, plan (plan.go) derives for each type what the
// proxy should have now, and sends the difference:
//
//  1. follow picks from the view what the proxy subscribes to. withCutovers puts in
//     stand-ins where a cluster and its endpoints have to change at one stroke.
//  2. withoutNACKed puts back what it last ACKed of anything that it has NACKed.
//  3. deferUnready puts off what names a cluster that it cannot use yet.
//  4. handOver splits a change of listener addresses into steps.
//  5. retain keeps what the view has dropped but the proxy may still use.
//  6. offer encodes the response, as state of the world (SotW) or as Delta.
//
// Operations on sets are cached by the digests of their inputs (algebra.go), which
// is how proxies in the same state share the work.
//
// Locks are taken in this order: stream.turnMu, a slot of Server.pushes, stream.mu,
// subscribers.mu, View.mu. The others (of the server, the archive, the cache, the
// intern tables and the push queue) come last and are held only briefly. Select and
// Observe run under stream.turnMu alone, and Recall under stream.mu too. No lock is
// held during a write to a proxy or to the journal.
package discovery
