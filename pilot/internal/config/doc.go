// Package config reads Envoy configuration from YAML and JSON, and writes it.
//
// A [Reader] turns one file into encoded resources. It guarantees that:
//
//   - what Envoy accepts in a file is accepted, with the same meaning;
//   - every fault is reported, with its place, not only the first;
//   - no [Problem] shows a sensitive value, in its message or its source line;
//   - time and memory grow with the size of the file, within its [Limits].
//
// Long lists are parsed a part at a time. With a [Memory], an edit reads only the
// parts that it has changed.
//
// The Reader itself checks only the notation. Rules for messages come from its
// [Checker]. Checks across resources, such as references and duplicate names, are
// the caller's; an [Origin] lets it report them in the same form.
package config
