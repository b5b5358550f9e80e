package config

import (
	"fmt"

	"github.com/xdspilot/xdspilot/discovery"
)

// Origin is where a resource comes from: a line of a file, or a field of an
// object. One that no Reader made places every problem at that line or field.
// Its methods accept a nil Origin.
type Origin struct {
	Position
	// Group is the name of the enclosing EnvoyConfig, if there is one.
	Group string
	// Field leads from the top of the document to the resource or, if a source
	// built the resource, to the part of its object that it was built from.
	Field string
	// Namespace is set for a patch that may use only the secrets of one.
	Namespace string

	src      *source
	document int
}

// An Address is an [Origin] without its text. It is comparable.
type Address struct {
	Position
	Group, Field, Namespace string
}

// Address returns the zero value for a nil Origin.
func (o *Origin) Address() Address {
	if o == nil {
		return Address{}
	}
	return Address{o.Position, o.Group, o.Field, o.Namespace}
}

// OriginOf returns where r was written, or nil if no document has it. For a patched resource, that
// is its last patch.
func OriginOf(r *discovery.Resource) *Origin {
	if derived, ok := r.Origin().(interface{ Written() *Origin }); ok {
		return derived.Written()
	}
	o, _ := r.Origin().(*Origin)
	return o
}

// String returns "file:line" or, for an object, its name and the field.
func (o *Origin) String() string {
	if o == nil {
		return ""
	}
	if o.Line == 0 && o.Field != "" {
		return o.File + " " + o.Field
	}
	return Position{File: o.File, Line: o.Line}.String()
}

// Errorf returns an error at a field of the resource, given by a path such as
// "filter_chains[0].filters[0].typed_config.cluster". If the field was not
// written, the error is at the nearest one above it. Errorf may parse the file
// again, so it is not for hot paths.
func (o *Origin) Errorf(path, format string, args ...any) Problem {
	return o.Place(Problem{Severity: Error, Path: path, Message: fmt.Sprintf(format, args...)})
}

// Warnf is like [Origin.Errorf], for a warning.
func (o *Origin) Warnf(path, format string, args ...any) Problem {
	return o.Place(Problem{Severity: Warning, Path: path, Message: fmt.Sprintf(format, args...)})
}

// Place gives a position to a problem whose Path starts at the resource.
func (o *Origin) Place(p Problem) Problem {
	if o == nil {
		return p
	}
	p.Position = o.Position
	if o.src == nil {
		if o.Line == 0 && o.Field != "" {
			if p.Path != "" {
				p.Message += " (at " + p.Path + " of the resource)"
			}
			p.Path = o.Field
		}
		return p
	}
	top := trail{{value: o.src.document(o.document)}}
	found, rest := top.follow(JoinPath(o.Field, p.Path))
	at := found.position()
	p.Line, p.Column = at.Line, at.Column
	p.Path = JoinPath(found.String(), rest)
	return o.src.quoted(p)
}
