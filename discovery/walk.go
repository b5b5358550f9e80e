package discovery

import (
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/cncf/xds/go/udpa/annotations"
	udpav1 "github.com/cncf/xds/go/udpa/type/v1"
	xdsv3 "github.com/cncf/xds/go/xds/type/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"
)

// A field is one populated field met on a walk.
type field struct {
	owner protoreflect.Message
	desc  protoreflect.FieldDescriptor
	trail []step // the way to owner

	secret   bool // the field's value is sensitive
	inSource bool // it is part of a ConfigSource, whose clusters are static
	// unvalidated is set within routes that say validate_clusters: false.
	unvalidated bool
}

type step struct {
	name  protoreflect.Name
	index any // an int, a map key, or nil
}

// path names a field of f's owner, as in "routes[2].route.cluster".
func (f field) path(last step) string {
	var b strings.Builder
	for _, s := range append(f.trail[:len(f.trail):len(f.trail)], last) {
		b.WriteString("." + string(s.name))
		if s.index != nil {
			fmt.Fprintf(&b, "[%v]", s.index)
		}
	}
	return b.String()[1:]
}

// walk visits every populated field of m, also inside an Any or a TypedStruct.
// What visit changes is kept, and each Any is encoded again deterministically.
func walk(m proto.Message, visit func(field)) {
	walker(visit).message(m.ProtoReflect(), field{trail: make([]step, 0, 16)})
}

type walker func(field)

// message walks m. Its fields inherit the flags and the trail of at.
func (visit walker) message(m protoreflect.Message, at field) {
	switch typed := m.Interface().(type) {
	case *anypb.Any:
		if inner, err := typed.UnmarshalNew(); err == nil {
			// Each level of nesting would otherwise hold a copy of all that is inside it.
			typed.Value = nil
			visit.message(inner.ProtoReflect(), at)
			typed.Value, _ = deterministic.Marshal(inner) // what was decoded can be encoded
			return
		}
	case *xdsv3.TypedStruct:
		visit.typedStruct(typed, at)
		return
	case *udpav1.TypedStruct:
		visit.typedStruct(typed, at)
		return
	case *corev3.ConfigSource:
		at.inSource = true
	case *routev3.RouteConfiguration:
		at.unvalidated = typed.GetValidateClusters() != nil && !typed.GetValidateClusters().GetValue()
	case *tlsv3.SdsSecretConfig:
		at.secret = false
	case *corev3.DataSource:
		at.secret = at.secret && (typed.GetInlineString() != "" || len(typed.GetInlineBytes()) > 0)
	}

	at.owner = m
	m.Range(func(desc protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		f := at
		f.desc = desc
		f.secret = at.secret || markedSensitive(desc)
		visit.field(f, value)
		return true
	})
}

func (visit walker) field(f field, value protoreflect.Value) {
	element := f.desc
	if f.desc.IsMap() {
		element = f.desc.MapValue()
	}
	inside := f
	f.secret = f.secret && isText(element)
	visit(f)
	if element.Message() == nil {
		return
	}

	descend := func(index any, v protoreflect.Value) {
		inside.trail = append(f.trail, step{f.desc.Name(), index}) // the trail is a stack
		visit.message(v.Message(), inside)
	}
	switch {
	case f.desc.IsList():
		for i := range value.List().Len() {
			descend(i, value.List().Get(i))
		}
	case f.desc.IsMap():
		value.Map().Range(func(key protoreflect.MapKey, v protoreflect.Value) bool {
			descend(key.Interface(), v)
			return true
		})
	default:
		descend(nil, value)
	}
}

func isText(desc protoreflect.FieldDescriptor) bool {
	if desc.FullName() == "google.protobuf.Any.type_url" {
		return false
	}
	return desc.Kind() == protoreflect.StringKind || desc.Kind() == protoreflect.BytesKind
}

type typedStruct interface {
	proto.Message
	GetTypeUrl() string
	GetValue() *structpb.Struct
}

var secretJSONKey = regexp.MustCompile(`(?i)"(private_?key|password|secret)"\s*:\s*(\{\s*"inline|")`)

// typedStruct walks the message that ts spells out as JSON.
func (visit walker) typedStruct(ts typedStruct, at field) {
	text, err := protojson.Marshal(ts.GetValue())
	if err != nil || ts.GetValue() == nil {
		return
	}
	at.trail = append(at.trail, step{name: "value"})
	inner, ok := decodeJSON(ts.GetTypeUrl(), text)
	if !ok {
		// Without a schema, go by the names of the keys.
		at.secret = at.secret || secretJSONKey.Match(text)
		visit.message(ts.GetValue().ProtoReflect(), at)
		return
	}
	before := proto.Clone(inner)
	visit.message(inner.ProtoReflect(), at)
	if proto.Equal(before, inner) {
		return
	}
	ts.GetValue().Reset()
	if text, err = (protojson.MarshalOptions{UseProtoNames: true}).Marshal(inner); err == nil {
		_ = protojson.Unmarshal(text, ts.GetValue()) // any JSON object is a Struct
	}
}

func decodeJSON(url string, text []byte) (proto.Message, bool) {
	messageType, err := protoregistry.GlobalTypes.FindMessageByURL(url)
	if err != nil {
		return nil, false
	}
	m := messageType.New().Interface()
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(text, m); err != nil {
		return nil, false
	}
	return m, true
}

// sensitiveFields saves decoding a field's options on every visit.
var sensitiveFields sync.Map // protoreflect.FieldDescriptor → bool

func markedSensitive(desc protoreflect.FieldDescriptor) bool {
	marked, ok := sensitiveFields.Load(desc)
	if !ok {
		marked = proto.GetExtension(desc.Options(), annotations.E_Sensitive)
		sensitiveFields.Store(desc, marked)
	}
	return marked == true
}
