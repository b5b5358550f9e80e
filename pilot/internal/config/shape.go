package config

import (
	"iter"
	"slices"
	"sync"

	udpa "github.com/cncf/xds/go/udpa/annotations"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// shape caches what the decoder needs to know of a message type.
type shape struct {
	// fields is keyed by both the snake_case and the camelCase name.
	fields map[string]fieldShape
	// wrapped is the only field of a type such as UInt32Value.
	wrapped protoreflect.FieldDescriptor
}

type fieldShape struct {
	protoreflect.FieldDescriptor
	sensitive bool
}

// shapes caches a *shape for each protoreflect.MessageDescriptor.
var shapes sync.Map

func shapeOf(md protoreflect.MessageDescriptor) *shape {
	if s, ok := shapes.Load(md); ok {
		return s.(*shape)
	}
	s := &shape{fields: map[string]fieldShape{}}
	for fd := range all(md.Fields()) {
		sensitive, _ := proto.GetExtension(fd.Options(), udpa.E_Sensitive).(bool)
		s.fields[string(fd.Name())] = fieldShape{fd, sensitive}
		s.fields[fd.JSONName()] = fieldShape{fd, sensitive}
	}
	if md.ParentFile().Path() == "google/protobuf/wrappers.proto" {
		s.wrapped = md.Fields().Get(0)
	}
	shapes.Store(md, s)
	return s
}

// descriptors is any of protoreflect's lists of fields, values and the like.
type descriptors[D any] interface {
	Len() int
	Get(int) D
}

func all[D any](list descriptors[D]) iter.Seq[D] {
	return func(yield func(D) bool) {
		for i := 0; i < list.Len() && yield(list.Get(i)); i++ {
		}
	}
}

func names[D protoreflect.Descriptor](list descriptors[D]) []string {
	var found []string
	for d := range all(list) {
		found = append(found, string(d.Name()))
	}
	return found
}

// FieldList names fields for a message to the author, cutting a long list short.
func FieldList(fields protoreflect.FieldDescriptors) string { return ListOf(names(fields)) }

func closestField(name string, md protoreflect.MessageDescriptor) string {
	return closest(name, slices.Values(names(md.Fields())))
}
