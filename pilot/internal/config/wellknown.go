package config

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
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
		proto.Merge(m.Interface(), freeValue(n).GetStructValue())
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

// freeValue reads a node for which there is no schema, typing it as Envoy does:
// integers beyond 32 bits and YAML's fractions stay text, so that a version
// 1.10 is not 1.1. The tag !!float, and JSON, give true numbers.
func freeValue(n *yaml.Node) *structpb.Value {
	switch {
	case n.Kind == yaml.MappingNode:
		fields := make(map[string]*structpb.Value, len(n.Content)/2)
		for key, value := range entries(n) {
			fields[key.Value] = freeValue(value)
		}
		return structpb.NewStructValue(&structpb.Struct{Fields: fields})
	case n.Kind == yaml.SequenceNode:
		values := make([]*structpb.Value, len(n.Content))
		for i, item := range n.Content {
			values[i] = freeValue(item)
		}
		return structpb.NewListValue(&structpb.ListValue{Values: values})
	case isNull(n):
		return structpb.NewNullValue()
	case !isPlain(n):
		return structpb.NewStringValue(n.Value)
	}
	if b, ok := parseBool(n.Value); ok {
		return structpb.NewBoolValue(b)
	}
	if n.Style == yaml.TaggedStyle && n.Tag == floatTag {
		if f, err := strconv.ParseFloat(n.Value, 64); err == nil && !math.IsInf(f, 0) && !math.IsNaN(f) {
			return structpb.NewNumberValue(f)
		}
	}
	if i, ok := plainInt(n); ok {
		if i < math.MinInt32 || i > math.MaxInt32 {
			return structpb.NewStringValue(strconv.FormatInt(i, 10))
		}
		return structpb.NewNumberValue(float64(i))
	}
	return structpb.NewStringValue(n.Value)
}
