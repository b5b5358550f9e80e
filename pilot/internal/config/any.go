package config

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	_ "github.com/xdspilot/xdspilot/pilot/internal/config/extensions" // the types that "@type" may name
)

const typePrefix = "type.googleapis.com/"

// any fills an Any. If its type is unknown, the Any is left empty.
func (d *decoder) any(m protoreflect.Message) {
	n := d.trail.node()
	if isNull(n) || n.Kind == yaml.MappingNode && len(n.Content) == 0 {
		return
	}
	inner := d.typed()
	if inner == nil {
		return
	}
	packed, err := pack(inner)
	if err != nil {
		d.fail("cannot be encoded: "+err.Error(), "")
		return
	}
	fields := m.Descriptor().Fields()
	m.Set(fields.ByName("type_url"), protoreflect.ValueOfString(packed.GetTypeUrl()))
	m.Set(fields.ByName("value"), protoreflect.ValueOfBytes(packed.GetValue()))
}

func pack(m proto.Message) (*anypb.Any, error) {
	packed := new(anypb.Any)
	return packed, anypb.MarshalFrom(packed, m, deterministic)
}

// typed reads a mapping as the message that its "@type" names, or returns nil.
func (d *decoder) typed() proto.Message {
	n := d.trail.node()
	if n.Kind != yaml.MappingNode {
		d.mismatch(`a mapping with an "@type"`)
		return nil
	}
	url, ok := field(n, typeKey)
	if !ok {
		d.src.hide(n)
		d.fail(`"@type" is missing`, `add a line such as "@type": `+typePrefix+"envoy.…")
		return nil
	}
	d.push(url)
	mt := d.messageType()
	d.pop()
	if mt == nil {
		for key, value := range entries(n) {
			if key != url.key {
				d.src.hide(value)
			}
		}
		return nil
	}
	m := mt.New()
	if !hasNotation(m.Descriptor().FullName()) {
		d.decode(m.Interface(), url.key.Value)
		return m.Interface()
	}
	d.fields(map[string]func(){typeKey: d.ignore, "value": func() { d.message(m) }})
	return m.Interface()
}

var retiredAPI = regexp.MustCompile(`^envoy\.(api|config)\.(.*\.)?v2(alpha\d*)?\.`)

// messageType resolves the type URL at the current node, or returns nil.
func (d *decoder) messageType() protoreflect.MessageType {
	n := d.trail.node()
	name := n.Value[strings.LastIndexByte(n.Value, '/')+1:]
	mt, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName(name))
	hint := "for a private extension, pass its descriptor set with --descriptors, or write its config as an xds.type.v3.TypedStruct"
	switch {
	case retiredAPI.MatchString(name):
		hint = "Envoy no longer accepts the v2 API; use the v3 type"
	case err == nil && n.Value == typePrefix+name:
		return mt
	case err == nil:
		hint = didYouMean(typePrefix + name)
	default:
		if meant := d.meantType(name); meant != "" {
			hint = didYouMean(typePrefix+meant) + " Otherwise, " + hint
		}
	}
	d.markBroken()
	d.add(Problem{Severity: d.unknownSeverity(), Position: d.trail.position(), Path: d.trail.String(), Message: "unknown type " + d.quote(n), Suggestion: hint})
	return nil
}

// meantType guesses the type that an unknown name misspells. Each guess searches
// thousands of names, so only the first few unknown types of a file get one.
func (d *decoder) meantType(name string) string {
	const most = 20
	if _, ok := d.meantTypes[name]; !ok && len(d.meantTypes) < most {
		if d.meantTypes == nil {
			d.meantTypes = map[string]string{}
		}
		d.meantTypes[name] = closestType(name)
	}
	return d.meantTypes[name]
}

// closestType returns the known type that name misspells. Failing that, it takes
// the name to have the wrong package, if only one package has a type of that name.
func closestType(name string) string {
	var namesakes []string
	meant := closest(name, func(yield func(string) bool) {
		protoregistry.GlobalTypes.RangeMessages(func(mt protoreflect.MessageType) bool {
			known := mt.Descriptor().FullName()
			if retiredAPI.MatchString(string(known)) {
				return true
			}
			if known.Name() == protoreflect.FullName(name).Name() && strings.HasPrefix(name, "envoy.") {
				namesakes = append(namesakes, string(known))
			}
			return yield(string(known))
		})
	})
	if len(namesakes) == 1 {
		return cmp.Or(meant, namesakes[0])
	}
	return meant
}

// typedStruct is xds.type.v3.TypedStruct or its older twin in udpa.
type typedStruct interface {
	proto.Message
	GetTypeUrl() string
	GetValue() *structpb.Struct
}

// untypedState notes what was met inside a TypedStruct.
type untypedState struct {
	unknown   bool  // a field or type that this build does not know
	converted *node // a duration in a unit that Envoy does not know
}

// unknownSeverity is the severity of an unknown field or type. TypedStruct is
// the way to write what is newer than this build, so there it only warns.
func (d *decoder) unknownSeverity() Severity {
	if d.untyped == nil {
		return Error
	}
	d.untyped.unknown = true
	return Warning
}

// typedStruct reads the value of a TypedStruct as a message, if its type is known,
// so that it is checked like one. It then writes the message back in standard
// JSON, because Envoy would not understand a duration such as 500ms.
func (d *decoder) typedStruct(ts typedStruct) {
	mt, err := protoregistry.GlobalTypes.FindMessageByURL(ts.GetTypeUrl())
	if err != nil || ts.GetValue() == nil || hasNotation(mt.Descriptor().FullName()) {
		return
	}
	outer, state, inner := d.untyped, new(untypedState), mt.New().Interface()
	d.untyped = state
	d.at("value", func() { d.decode(inner) })
	d.untyped = outer

	if !state.unknown {
		// Either call fails only after a fault that has been reported.
		if text, err := (protojson.MarshalOptions{UseProtoNames: true}).Marshal(inner); err == nil {
			_ = protojson.Unmarshal(text, ts.GetValue())
		}
	} else if n := state.converted; n != nil {
		d.add(Problem{
			Severity:   Error,
			Position:   positionOf(n),
			Path:       d.trail.String(),
			Message:    fmt.Sprintf("%s cannot be converted in a TypedStruct with unknown fields", d.quote(n)),
			Suggestion: "write it in seconds, as in 0.5s",
		})
	}
}
