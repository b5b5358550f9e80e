package config

import (
	"fmt"

	"github.com/xdspilot/xdspilot/discovery"
)

// Origin is where a resource was written. One made from a Position alone places
// every problem there. Its methods accept a nil Origin.
type Origin struct {
	Position
	// Group is the name of the enclosing EnvoyConfig, if there is one.
	Group string

	src      *source
	document int
	path     string // from the top of the document
}

// OriginOf returns where r was written, or nil if it was not read from a file.
func OriginOf(r *discovery.Resource) *Origin {
	o, _ := r.Origin().(*Origin)
	return o
}

// String returns "file:line".
func (o *Origin) String() string {
	if o == nil {
		return ""
	}
	return Position{File: o.File, Line: o.Line}.String()
}

// Errorf returns an error at a field of the resource, given by a path such as
// "filter_chains[0].filters[0].typed_config.cluster". If the field was not
// written, the error is at the nearest one above it. Errorf may parse the file
// again, so it is not for hot paths.
func (o *Origin) Errorf(path, format string, args ...any) Problem {
	return o.place(path, Problem{Severity: Error, Message: fmt.Sprintf(format, args...)})
}

// Warnf is like [Origin.Errorf], for a warning.
func (o *Origin) Warnf(path, format string, args ...any) Problem {
	return o.place(path, Problem{Severity: Warning, Message: fmt.Sprintf(format, args...)})
}

func (o *Origin) place(path string, p Problem) Problem {
	p.Path = path
	if o == nil {
		return p
	}
	p.Position = o.Position
	if o.src == nil {
		return p
	}
	top := trail{{value: o.src.document(o.document)}}
	found, rest := top.follow(joinPath(o.path, path))
	at := found.position()
	p.Line, p.Column = at.Line, at.Column
	p.Path = joinPath(found.String(), rest)
	p.Source = o.src.excerpt(p.Line)
	return p
}
