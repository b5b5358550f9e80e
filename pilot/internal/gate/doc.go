// Package gate decides which documents are served.
//
// A [Gate] owns the last good content of every document. It tries each change against an index of
// what is defined and what is referred to, and commits only what it accepts. Every commit gives an
// immutable [revision.Config].
//
// # Guarantees
//
//   - A document is accepted or held whole. A held document keeps its last good content in service,
//     and is tried again when something that it may need changes.
//   - Documents that only make sense together are accepted together. A held document blocks no
//     other, except for removals made in the same change.
//   - A patch is checked by its result. It can hold an edit of what somebody wrote, but never one of
//     what a source builds or discovers: it is then reported as lacking.
//   - Nothing is published until every source is synced, or saved content stands in for it.
//   - Content is saved before it is published. Assignments alone are saved up to a second later.
//   - A change costs the size of the documents that it touches, not of the config.
package gate
