package config

import (
	"fmt"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
)

// A Checker judges the messages that a [Reader] decodes. It is called during
// decoding, while the content of an Any is still at hand as a message and the
// parsed text can still give the line of a problem.
type Checker interface {
	// Message is called for every message, after the messages inside it.
	Message(m proto.Message, at Place)
	// Root is called next for a message that is not a plain field of another:
	// a resource, a bootstrap, or the content of an Any or a TypedStruct.
	Root(m proto.Message, at Place)
	// Resource is called last, once m has been encoded as r.
	Resource(m proto.Message, r *discovery.Resource, at Place)
	// Outline returns all that Message needs of a host to judge the route configuration around it.
	// One with very many hosts is not decoded at once: each host is a root, and Message gets outlines.
	Outline(host *routev3.VirtualHost) *routev3.VirtualHost
}

// A Place is where a message stands. Paths start at that message.
type Place interface {
	// Report records a problem at a field.
	Report(severity Severity, path, message, hint string)
	// Misread reports whether a field could not be read in full, so that the
	// message may lack something that its author wrote.
	Misread(path string) bool
	// InField reports whether the message is the value of a field of this name.
	InField(name string) bool
	// InGRPCListener reports whether the message is, or is inside, a listener
	// that only gRPC reads.
	InGRPCListener() bool
}

// noChecks is the Checker of a Reader that was given none.
type noChecks struct{}

func (noChecks) Message(proto.Message, Place)                       {}
func (noChecks) Root(proto.Message, Place)                          {}
func (noChecks) Resource(proto.Message, *discovery.Resource, Place) {}
func (noChecks) Outline(*routev3.VirtualHost) *routev3.VirtualHost  { return new(routev3.VirtualHost) }

// Report leaves out a problem at a misread field, which has one already.
func (d *decoder) Report(severity Severity, path, message, hint string) {
	if found, rest := d.trail.follow(path); !d.isBroken(found.node()) {
		d.record(Problem{Severity: severity, Position: found.position(), Path: JoinPath(found.String(), rest), Message: message, Suggestion: hint})
	}
}

func (d *decoder) Misread(path string) bool {
	if len(d.broken) == 0 {
		return false
	}
	found, _ := d.trail.follow(path)
	return d.isBroken(found.node())
}

// isBroken counts a rule that is skipped as a remark. The node may have been misread through an
// alias in another part of the file, so the result for this part must not be remembered.
func (d *decoder) isBroken(n *node) bool {
	broken := d.broken[n.id()]
	if broken {
		d.src.remarks++
	}
	return broken
}

func (d *decoder) InField(name string) bool {
	key := d.trail[len(d.trail)-1].key
	return key != nil && sameName(key.Value, name)
}

func (d *decoder) InGRPCListener() bool {
	return slices.ContainsFunc(d.trail, func(s step) bool {
		name := text(s.value, "name")
		return lookup(s.value, "api_listener") != nil || strings.Contains(name, "grpc/server") || strings.Contains(name, "listening_address=")
	})
}

// flag is Report for the reader's own problems, where an error leaves the file incomplete.
func (d *decoder) flag(severity Severity, path, message, hint string) {
	d.incomplete = d.incomplete || severity == Error
	d.Report(severity, path, message, hint)
}

func (d *decoder) errorf(path, format string, args ...any) {
	d.flag(Error, path, fmt.Sprintf(format, args...), "")
}
