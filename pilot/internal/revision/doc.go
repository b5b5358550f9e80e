// Package revision holds the immutable values that proxies are served from.
//
// A [Config] is everything that is served at one moment. It has a revision, which is the versioned
// part of what documents say, and a live layer of endpoints and secrets, which make no revision.
// Each resource in it is placed under a [Selector], and a [View] is what the proxies that match the
// same selectors get. A view makes each resource from the definition that wins: it applies patches,
// drains endpoints, and joins virtual hosts to their route configurations.
//
// # Guarantees
//
//   - Equal content has the same revision name on every replica, however it is split into documents.
//   - Only a verified identity unlocks a sensitive resource; see [SecretPolicy].
//   - An edit costs its own size, not that of the config. Configs share what did not change, and
//     views share whatever their selectors do not override. Joining a virtual host copies the bytes
//     of the others, and decodes none.
package revision
