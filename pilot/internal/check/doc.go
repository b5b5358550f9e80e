// Package check holds the rules that a resource must pass before it is served.
//
// The rules look at proto messages, so the same ones judge a file, through a
// [Reader], and a message that a source has built, through [Built]. A rule gives
// an error only for what a proxy is sure to refuse. What a proxy may refuse, or
// accepts to no purpose, gets a warning.
//
// Each resource is judged on its own. For the checks across resources, which are
// the config gate's, this package supplies the facts about each one.
package check
