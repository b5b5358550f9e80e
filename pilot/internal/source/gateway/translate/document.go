package translate

import (
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// encoded is a message in the form in which collections keep it. That takes a fifth of the memory,
// and can be compared with ==.
type encoded struct {
	typ  protoreflect.MessageType
	data string
}

func encode(m proto.Message) encoded {
	return encoded{m.ProtoReflect().Type(), string(must(proto.MarshalOptions{Deterministic: true}.Marshal(m)))}
}

func (e encoded) decode() proto.Message {
	m := e.typ.New().Interface()
	return must(m, proto.Unmarshal([]byte(e.data), m))
}

// A document is a [source.Document] whose resources are encoded.
type document struct {
	name      string
	match     *source.Match
	resources []encoded
}

func newDocument(name string, match *source.Match, resources ...proto.Message) *document {
	d := &document{name, match, make([]encoded, len(resources))}
	for i, r := range resources {
		d.resources[i] = encode(r)
	}
	return d
}

func (d *document) key() string { return d.name }

func (d *document) equal(other *document) bool {
	return deepEqual(d.match, other.match) && slices.Equal(d.resources, other.resources)
}

func (d *document) decode() source.Document {
	decoded := source.Document{Name: d.name, Match: *d.match}
	for _, r := range d.resources {
		decoded.Messages = append(decoded.Messages, source.Message{Resource: r.decode()})
	}
	return decoded
}
