// Package extensions links in every message type of Envoy's v3 API and of its
// contrib extensions, so that any "@type" in a config can be resolved.
//
// Run go generate after changing the version of go-control-plane.
package extensions

//go:generate sh -c "./generate.sh > imports.go"
