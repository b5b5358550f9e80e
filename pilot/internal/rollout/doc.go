// Package rollout decides which revision of the config each proxy gets.
//
// A [Controller] takes each accepted config, owns the views that proxies are
// served from, and watches how the proxies answer.
//
// # Guarantees
//
//   - By default a revision goes to everyone, and one proxy's refusal never
//     moves another. A proxy that refuses its first config gets the newest
//     revision that its peers accepted, so that it can start.
//   - With waves, a revision reaches a stable choice of the proxies that it
//     concerns in each view. A refusal, or a canary that leaves and stays
//     away, halts it and returns those proxies to the previous revision.
//   - Endpoints and secrets bypass waves, history and rollbacks: every
//     revision in service gets today's, and keeps those that today lacks.
//   - History, a rollback and the state of a rollout survive a restart.
//   - An event costs the same in any fleet, and publishing costs the number of
//     views. Only a change of selectors, a wave or a report visits every proxy.
package rollout
