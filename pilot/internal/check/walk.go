package check

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A node is a message met on a walk, and the way to it.
type node struct {
	message proto.Message
	root    bool // it is the start of the walk, or the content of an Any

	parent *node
	field  protoreflect.FieldDescriptor // of the parent
	index  any                          // into that field: an int, a map key, or nil
}

func (n *node) path() string {
	if n == nil || n.parent == nil {
		return ""
	}
	path := config.JoinPath(n.parent.path(), string(n.field.Name()))
	if n.index != nil {
		path += fmt.Sprintf("[%#v]", n.index)
	}
	return path
}

// walk visits the messages inside m, in a fixed order, and then m. In place of
// an Any or a TypedStruct of a known type, it visits the content.
func walk(m proto.Message, visit func(*node)) {
	if m != nil {
		(&node{message: m, root: true}).walk(visit)
	}
}

func (n *node) walk(visit func(*node)) {
	if packed, ok := n.message.(*anypb.Any); ok {
		if content := unpack(packed); content != nil {
			n.message, n.root = content, true
		}
	}
	m := n.message.ProtoReflect()
	var fields []protoreflect.FieldDescriptor
	m.Range(func(fd protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
		if fd.Message() != nil && (!fd.IsMap() || fd.MapValue().Message() != nil) {
			fields = append(fields, fd)
		}
		return true
	})
	slices.SortFunc(fields, func(a, b protoreflect.FieldDescriptor) int { return a.Index() - b.Index() })
	for _, fd := range fields {
		descend := func(index any, v protoreflect.Value) {
			(&node{message: v.Message().Interface(), parent: n, field: fd, index: index}).walk(visit)
		}
		switch value := m.Get(fd); {
		case fd.IsList():
			for i := range value.List().Len() {
				descend(i, value.List().Get(i))
			}
		case fd.IsMap():
			for _, key := range sortedKeys(value.Map()) {
				descend(key.Interface(), value.Map().Get(key))
			}
		default:
			descend(nil, value)
		}
	}
	visit(n)
}

func sortedKeys(m protoreflect.Map) []protoreflect.MapKey {
	var keys []protoreflect.MapKey
	for key := range m.Range {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return cmp.Compare(a.String(), b.String()) })
	return keys
}

var unpack, typeName, nameInURL = config.Unpack, config.TypeName, config.NameInURL

// decode returns the message of r, or nil if r is nil or has no content.
func decode(r *discovery.Resource) proto.Message {
	if r == nil {
		return nil
	}
	m, _ := r.Message()
	return m
}
