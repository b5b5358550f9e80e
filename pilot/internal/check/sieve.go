package check

import (
	"sync"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/xdspilot/xdspilot/discovery"
)

// A sieve tells from the bytes of a resource whether a walk could meet a message of some types. Most
// resources have none of the types that a walk is after, and decoding costs many times more.
type sieve struct {
	// wants is given an empty message of each type.
	wants func(proto.Message) bool

	byURL sync.Map // of *mesh

	mu     sync.Mutex
	meshes map[protoreflect.MessageDescriptor]*mesh
}

// A mesh is a sieve for one type of message.
type mesh struct {
	wanted, isAny bool
	fields        map[protowire.Number]*mesh // those that are messages
}

var wrapperURL = "type.googleapis.com/" + string((*discoveryv3.Resource)(nil).ProtoReflect().Descriptor().FullName())

func (s *sieve) catches(r *discovery.Resource) bool {
	wrapper, _ := r.MarshalBinary() // it never fails
	return s.scan(s.meshFor(wrapperURL), wrapper)
}

func (s *sieve) scan(m *mesh, encoded []byte) bool {
	if m == nil || m.wanted {
		return m != nil
	}
	var url, content []byte
	for len(encoded) > 0 {
		number, typ, size := protowire.ConsumeField(encoded)
		if size < 0 || typ == protowire.StartGroupType {
			return true // the walk knows what to make of it
		}
		if typ == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(encoded)
			switch value, _ := protowire.ConsumeBytes(encoded[tagSize:]); {
			case m.isAny && number == 1:
				url = value
			case m.isAny && number == 2:
				content = value
			case s.scan(m.fields[number], value):
				return true
			}
		}
		encoded = encoded[size:]
	}
	return url != nil && s.scan(s.meshFor(string(url)), content)
}

// meshFor returns nil for an unknown type, which a walk does not enter.
func (s *sieve) meshFor(url string) *mesh {
	if m, ok := s.byURL.Load(url); ok {
		return m.(*mesh)
	}
	mt, err := protoregistry.GlobalTypes.FindMessageByURL(url)
	if err != nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.weave(mt.Descriptor())
	s.byURL.Store(url, m)
	return m
}

func (s *sieve) weave(md protoreflect.MessageDescriptor) *mesh {
	if m, ok := s.meshes[md]; ok || md.ParentFile().Path() == "google/protobuf/struct.proto" {
		return m
	}
	// A TypedStruct may stand for any type.
	m := &mesh{wanted: md.Name() == "TypedStruct", isAny: md.FullName() == "google.protobuf.Any", fields: map[protowire.Number]*mesh{}}
	if mt, err := protoregistry.GlobalTypes.FindMessageByName(md.FullName()); err == nil && s.wants(mt.New().Interface()) {
		m.wanted = true
	}
	if s.meshes == nil {
		s.meshes = map[protoreflect.MessageDescriptor]*mesh{}
	}
	s.meshes[md] = m
	for i := range md.Fields().Len() {
		if fd := md.Fields().Get(i); fd.Message() != nil {
			m.fields[fd.Number()] = s.weave(fd.Message())
		}
	}
	return m
}
