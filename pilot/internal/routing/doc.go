// Package routing works out where Envoy sends a request, from config alone.
//
// [Trace] follows a [Request] through a snapshot as Envoy does: to a listener
// (listener.go), a filter chain (chain.go), its filters (filters.go), a connection
// manager (manager.go), a virtual host (host.go), a route (route.go, action.go) and
// a cluster (cluster.go). It does no I/O.
//
// # Guarantees
//
//   - Nothing is guessed in silence. A way that rests on something outside the config
//     lists that condition, a filter that can pick another route is marked as a
//     doubt, and a way that cannot be followed ends as unknown.
//   - The size of a trace is bounded, whatever the size of the config.
//   - A trace holds names, addresses and the text of matchers, and no value that
//     Envoy's API marks as sensitive.
package routing
