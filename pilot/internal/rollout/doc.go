// Package rollout gives each proxy of one replica the revision that is meant for it.
//
// A [Controller] is told the fleet's decision as an [Order]. It owns the views that
// proxies are served from, watches how they answer, and sums that up in a report
// for package wave. It decides nothing about revisions, and does no I/O.
//
// # Guarantees
//
//   - One proxy's NACK never moves another here. A proxy that refuses its first
//     config gets the newest revision that its peers accepted, so that it can start.
//   - A named canary is one stream, even if several share a node id.
//   - A canary is judged only by what the candidate changes for it.
//   - An event costs the same in any fleet, and an order costs the number of
//     views. Only a change of selectors, a wave or a report visits every proxy.
package rollout
