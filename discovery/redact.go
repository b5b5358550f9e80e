package discovery

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const redacted = "[redacted]"

// Redact returns a copy of m that is safe to show: each sensitive value, also
// inside an Any or a TypedStruct, reads "[redacted]".
func Redact(m proto.Message) proto.Message {
	m = proto.Clone(m)
	walk(m, func(f field) {
		if !f.secret {
			return
		}
		switch value := f.owner.Get(f.desc); {
		case f.desc.IsList():
			for i := range value.List().Len() {
				value.List().Set(i, redactedValue(f.desc))
			}
		case f.desc.IsMap():
			value.Map().Range(func(key protoreflect.MapKey, _ protoreflect.Value) bool {
				value.Map().Set(key, redactedValue(f.desc.MapValue()))
				return true
			})
		default:
			f.owner.Set(f.desc, redactedValue(f.desc))
		}
	})
	return m
}

func redactedValue(desc protoreflect.FieldDescriptor) protoreflect.Value {
	if desc.Kind() == protoreflect.BytesKind {
		return protoreflect.ValueOfBytes([]byte(redacted))
	}
	return protoreflect.ValueOfString(redacted)
}
