package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
)

// wellKnown fills m and returns true if it is one of protobuf's own types with
// a notation of its own. Like Envoy, it lets a duration or a wrapper be written
// as a mapping of its fields too.
func (d *decoder) wellKnown(m protoreflect.Message, shape *shape) bool {
	n, name := d.trail.node(), m.Descriptor().FullName()
	switch {
	case !hasNotation(name):
		return false
	case name == "google.protobuf.Any":
		d.any(m)
	case name == "google.protobuf.Value":
		d.warnIfKubectlChangesAny()
		proto.Merge(m.Interface(), freeValue(n))
	case isNull(n):
	case name == "google.protobuf.Struct":
		if n.Kind != yaml.MappingNode {
			d.mismatch("a mapping")
			break
		}
		d.warnIfKubectlChangesAny()
		fillStruct(m.Interface(), freeValue(n).GetStructValue())
	case name == "google.protobuf.ListValue":
		if n.Kind != yaml.SequenceNode {
			d.mismatch("a list")
			break
		}
		d.warnIfKubectlChangesAny()
		proto.Merge(m.Interface(), freeValue(n).GetListValue())
	case n.Kind == yaml.MappingNode:
		return false
	case shape.wrapped != nil:
		if v, ok := d.scalar(shape.wrapped); ok {
			m.Set(shape.wrapped, v)
		}
	case n.Kind != yaml.ScalarNode:
		d.mismatch("a " + string(name.Name()))
	case name == "google.protobuf.Duration":
		d.duration(m.Interface())
	case fromJSONString(n.Value, m.Interface()) != nil:
		d.fail(fmt.Sprintf("%s is not a %s", d.quote(n), name.Name()), "")
	}
	return true
}

// hasNotation reports whether a type is not simply written as its fields.
func hasNotation(name protoreflect.FullName) bool {
	short, ok := strings.CutPrefix(string(name), "google.protobuf.")
	if !ok {
		return false
	}
	switch short {
	case "Any", "Struct", "Duration", "Timestamp", "FieldMask":
		return true
	}
	return strings.HasSuffix(short, "Value")
}

func fromJSONString(s string, m proto.Message) error {
	return protojson.Unmarshal([]byte(strconv.Quote(s)), m)
}

var inSeconds = regexp.MustCompile(`^-?\d+(\.\d{1,9})?s$`)

// duration takes Go's units too, where Envoy knows only seconds.
func (d *decoder) duration(m proto.Message) {
	n := d.trail.node()
	parsed, err := time.ParseDuration(n.Value)
	switch {
	case err == nil:
		proto.Merge(m, durationpb.New(parsed))
		if d.untyped != nil && !inSeconds.MatchString(n.Value) {
			d.untyped.converted = n
		}
	case fromJSONString(n.Value, m) == nil: // beyond Go's 292 years
	default:
		d.fail(d.quote(n)+" is not a duration", "write a number and a unit, as in 5s, 0.25s, 500ms or 2m")
		return
	}
	d.checker.Message(m, d)
}
