package config

import (
	"math"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/structpb"
)

var deterministic = proto.MarshalOptions{Deterministic: true}

// value fills m, which is a value of the field fd.
func (d *decoder) value(m protoreflect.Message, fd protoreflect.FieldDescriptor) {
	// No rule looks into the lists of these two.
	unjudged := fd.FullName() == "envoy.service.runtime.v3.Runtime.layer" || fd.FullName() == "envoy.config.core.v3.Metadata.filter_metadata"
	if n := d.trail.node(); unjudged && n.Kind == yaml.MappingNode && d.onlyEncoded && d.untyped == nil && !d.sensitive {
		d.warnIfKubectlChangesAny()
		fillStruct(m.Interface(), freeReader{encodeLists: true}.value(n).GetStructValue())
	} else {
		d.message(m)
	}
}

// fillStruct spares the copy that a merge makes, where it can.
func fillStruct(m proto.Message, from *structpb.Struct) {
	if s, ok := m.(*structpb.Struct); ok && s.GetFields() == nil {
		s.Fields = from.GetFields()
	} else {
		proto.Merge(m, from)
	}
}

// freeValue reads a node for which there is no schema, typing it as Envoy does:
// integers beyond 32 bits and YAML's fractions stay text, so that a version
// 1.10 is not 1.1. The tag !!float, and JSON, give true numbers.
func freeValue(n *node) *structpb.Value { return freeReader{}.value(n) }

type freeReader struct {
	// encodeLists has a long list encoded item by item, and kept as unknown fields. It then encodes
	// to the same bytes and takes a tenth of the memory, but seems empty until it is decoded.
	encodeLists bool
}

func (r freeReader) value(n *node) *structpb.Value {
	switch {
	case n.Kind == yaml.MappingNode:
		fields := make(map[string]*structpb.Value, len(n.Content)/2)
		for key, value := range entries(n) {
			fields[key.Value] = r.value(value)
		}
		return structpb.NewStructValue(&structpb.Struct{Fields: fields})
	case n.folded && r.encodeLists:
		return structpb.NewListValue(r.encodedList(n))
	case n.Kind == yaml.SequenceNode:
		values := make([]*structpb.Value, 0, len(n.Content))
		for item := range items(n) {
			values = append(values, r.value(item))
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
	if n.Style == yaml.TaggedStyle && n.tag == floatTag {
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

func (r freeReader) encodedList(n *node) *structpb.ListValue {
	list, parts := new(structpb.ListValue), make([][]byte, len(n.Content))
	for i := range parts {
		list.Values = list.Values[:0]
		for _, item := range n.run(i) {
			list.Values = append(list.Values, r.value(item))
		}
		parts[i], _ = deterministic.Marshal(list) // its text is valid UTF-8
	}
	list.Values = nil
	list.ProtoReflect().SetUnknown(slices.Concat(parts...))
	return list
}
