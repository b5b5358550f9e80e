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
//   - A refusal loses nothing. The proxy goes back to what it last accepted of
//     the refused resources, which are not sent again until one of them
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
package discovery
