package config

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// The code that protoc-gen-validate generates has a type of each for every
// message.
type (
	validated  interface{ ValidateAll() error }
	violations interface{ AllErrors() []error }
	violation  interface {
		Field() string
		Reason() string
		Cause() error
	}
)

// validate checks the rules that Envoy's API declares for m. They stop at an
// Any, whose content was checked as it was read.
func (d *decoder) validate(m proto.Message) {
	if v, ok := m.(validated); ok {
		if err := v.ValidateAll(); err != nil {
			d.violated(err, m.ProtoReflect().Descriptor(), "")
		}
	}
}

// violated reports the violations in the message of type md at path.
func (d *decoder) violated(err error, md protoreflect.MessageDescriptor, path string) {
	switch v := err.(type) { //nolint:errorlint // The generated errors nest by Cause, not Unwrap.
	case violations:
		for _, err := range v.AllErrors() {
			d.violated(err, md, path)
		}
	case violation:
		d.violatedField(v, md, path)
	default:
		d.errorf(path, "%v", err)
	}
}

func (d *decoder) violatedField(v violation, md protoreflect.MessageDescriptor, path string) {
	goName, index, indexed := strings.Cut(v.Field(), "[")
	for oneof := range all(md.Oneofs()) {
		if sameName(string(oneof.Name()), goName) && !oneof.IsSynthetic() {
			d.errorf(path, "%s needs one of %s", md.Name(), listOf(names(oneof.Fields())))
			return
		}
	}
	for fd := range all(md.Fields()) {
		if !sameName(string(fd.Name()), goName) {
			continue
		}
		path, inner := joinPath(path, string(fd.Name())), fd.Message()
		if fd.IsMap() && indexed {
			path, inner = fmt.Sprintf("%s[%q]", path, strings.TrimSuffix(index, "]")), fd.MapValue().Message()
		} else if indexed {
			path += "[" + index
		}
		switch {
		case v.Cause() != nil && inner != nil:
			d.violated(v.Cause(), inner, path)
		case fd.Name() == "stat_prefix" && d.inGRPCListener():
			// Envoy requires it, but never sees this listener.
		default:
			d.errorf(path, "%s %s", fd.Name(), plainReason(v.Reason()))
		}
		return
	}
	d.errorf(path, "%s: %s", v.Field(), v.Reason())
}

func plainReason(reason string) string {
	switch reason = strings.TrimPrefix(reason, "value "); reason {
	case "length must be at least 1 runes", "length must be at least 1 bytes", "must contain at least 1 item(s)":
		return "is required and must not be empty"
	case `does not match regex pattern "^[^\x00\n\r]*$"`:
		return "must not contain a line break"
	}
	return strings.Replace(reason, " runes", " characters", 1)
}

// errorf reports a fault at a path below the current node, unless it only
// follows from one that has been reported.
func (d *decoder) errorf(path, format string, args ...any) {
	d.flag(Error, path, fmt.Sprintf(format, args...), "")
}

// warnf is like errorf, for what a proxy accepts or may accept.
func (d *decoder) warnf(path, format string, args ...any) {
	d.flag(Warning, path, fmt.Sprintf(format, args...), "")
}

func (d *decoder) flag(severity Severity, path, message, hint string) {
	if found, rest := d.trail.follow(path); !d.broken[found.node()] {
		d.add(Problem{Severity: severity, Position: found.position(), Path: joinPath(found.String(), rest), Message: message, Suggestion: hint})
	}
}
