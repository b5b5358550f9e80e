package config

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/xdspilot/xdspilot/discovery"
)

// Schema returns a JSON Schema (draft 7) of config documents, for editors. It
// knows field names and types, and takes every spelling that a [Reader] does.
func Schema() ([]byte, error) { return schemaWith(extensionTypes()) }

func schemaWith(extensions []protoreflect.MessageDescriptor) ([]byte, error) {
	s := schemaBuilder{}
	s["extension"] = s.typed(extensions)
	resourceTypes := []protoreflect.MessageDescriptor{wrapperType}
	for _, t := range discovery.Types() {
		mt, err := protoregistry.GlobalTypes.FindMessageByURL(t.URL())
		if err != nil {
			return nil, err
		}
		resourceTypes = append(resourceTypes, mt.Descriptor())
	}
	s["resource"] = s.typed(resourceTypes)
	s["EnvoyConfig"] = s.envoyConfig()

	has := func(key string) object { return object{"type": "object", "required": []string{key}} }
	return json.Marshal(object{
		"$schema":     "http://json-schema.org/draft-07/schema#",
		"title":       "xdspilot config",
		"definitions": s,
		"if":          has("kind"),
		"then":        ref("EnvoyConfig"),
		"else": object{
			"if":   has("resources"),
			"then": object{"properties": object{"resources": oneOrMany(ref("resource"))}},
			"else": object{
				"if":   object{"anyOf": []object{has(typeKey), {"type": "array"}}},
				"then": oneOrMany(ref("resource")),
				"else": s.message(bootstrapType),
			},
		},
	})
}

type object = map[string]any

// schemaBuilder holds definitions by name.
type schemaBuilder map[string]object

func ref(name string) object { return object{"$ref": "#/definitions/" + name} }

func types(names ...string) object { return object{"type": append(names, "null")} }

func oneOrMany(item object) object {
	return object{"if": object{"type": "array"}, "then": object{"items": item}, "else": item}
}

func closed(properties object) object {
	properties["<<"] = object{"doNotSuggest": true} // for editors that do not merge
	return object{"type": []string{"object", "null"}, "properties": properties, "additionalProperties": false}
}

// notConfig matches the packages of requests, statistics and this program's
// other libraries.
var notConfig = regexp.MustCompile(`^(envoy\.(admin|annotations|data|service)|google|grpc|io|opentelemetry|opencensus|validate|cel|(udpa|xds)\.(annotations|data|service))\.`)

// extensionTypes lists what an editor offers for a "@type".
func extensionTypes() []protoreflect.MessageDescriptor {
	var found []protoreflect.MessageDescriptor
	protoregistry.GlobalTypes.RangeMessages(func(mt protoreflect.MessageType) bool {
		md := mt.Descriptor()
		if name := string(md.FullName()); md.Parent() == md.ParentFile() && !notConfig.MatchString(name) && !retiredAPI.MatchString(name) {
			found = append(found, md)
		}
		return true
	})
	return found
}

// typed describes a mapping whose "@type" says what its fields are.
func (s schemaBuilder) typed(mds []protoreflect.MessageDescriptor) object {
	byURL := map[string]protoreflect.MessageDescriptor{}
	for _, md := range mds {
		byURL[typePrefix+string(md.FullName())] = md
	}
	urls := slices.Sorted(maps.Keys(byURL))
	var cases []object
	for _, url := range urls {
		cases = append(cases, object{
			"if":   object{"required": []string{typeKey}, "properties": object{typeKey: object{"const": url}}},
			"then": s.message(byURL[url]),
		})
	}
	// The list is for completion: a type may also be nested, or protobuf's own.
	url := object{"anyOf": []object{{"enum": urls}, {"type": "string", "pattern": "^" + regexp.QuoteMeta(typePrefix)}}}
	return object{"type": []string{"object", "null"}, "properties": object{typeKey: url}, "allOf": cases}
}

func (s schemaBuilder) envoyConfig() object {
	patterns := oneOrMany(object{"type": []string{"string", "number", "boolean"}})
	locality := closed(object{"region": patterns, "zone": patterns, "sub_zone": patterns, "subZone": patterns})
	static := s.message(bootstrapType.Fields().ByName("static_resources").Message())
	operation := closed(object{"op": object{"enum": operationNames()}, "path": types("string"), "from": types("string"), "value": object{}})
	operation["required"] = []string{"op", "path"}
	patch := closed(object{
		"type": object{"enum": slices.Sorted(maps.Keys(patchableTypes()))}, "name": types("string", "number", "boolean"),
		"merge": object{"type": "object"}, "operations": oneOrMany(operation),
	})
	patch["required"] = []string{"type", "name"}
	schema := closed(object{
		"apiVersion": object{"const": apiVersion},
		"kind":       object{"const": envoyConfigKind},
		"metadata":   object{"type": "object", "required": []string{"name"}, "properties": object{"name": object{}}},
		"status":     object{"doNotSuggest": true},
		"spec": closed(object{
			"match": closed(object{
				"id": patterns, "cluster": patterns, "identity": patterns, "version": patterns, "user_agent": patterns, "userAgent": patterns,
				"locality": locality, "metadata": types("object"),
			}),
			"priority":         types("integer", "string"),
			"resources":        oneOrMany(ref("resource")),
			"patches":          oneOrMany(patch),
			"static_resources": static,
			"staticResources":  object{"allOf": []object{static}, "doNotSuggest": true},
		}),
	})
	schema["required"] = []string{"apiVersion", "kind", "metadata", "spec"}
	return schema
}

func (s schemaBuilder) message(md protoreflect.MessageDescriptor) object {
	name := string(md.FullName())
	switch wrapped := shapeOf(md).wrapped; {
	case name == "google.protobuf.Any":
		return ref("extension")
	case name == "google.protobuf.Struct":
		return types("object")
	case name == "google.protobuf.Duration":
		return object{"type": []string{"string", "object", "integer", "null"}, "pattern": `^\+?(0|([0-9.]+(ns|us|µs|ms|s|m|h))+)$`}
	case wrapped != nil:
		return object{"anyOf": []object{s.value(wrapped), {"type": "object"}}}
	case hasNotation(md.FullName()):
		return object{}
	case s[name] != nil:
		return ref(name)
	}
	properties := object{typeKey: object{"doNotSuggest": true}}
	s[name] = closed(properties) // before its fields, which may lead back here
	for fd := range all(md.Fields()) {
		field := s.value(fd)
		if fd.IsMap() {
			field = object{"type": []string{"object", "null"}, "additionalProperties": s.value(fd.MapValue())}
		} else if fd.IsList() {
			field = oneOrMany(field)
		}
		alias := ref(name + "/properties/" + string(fd.Name()))
		alias["doNotSuggest"] = true
		properties[fd.JSONName()] = alias
		properties[string(fd.Name())] = field
	}
	return ref(name)
}

func (s schemaBuilder) value(fd protoreflect.FieldDescriptor) object {
	switch fd.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		if fd.IsMap() {
			return nil
		}
		return s.message(fd.Message())
	case protoreflect.EnumKind:
		name := string(fd.Enum().FullName())
		values := names(fd.Enum().Values())
		s[name] = object{"anyOf": []object{{"enum": values}, {"type": []string{"string", "integer", "boolean", "null"}, "pattern": anyCase(values)}}}
		return ref(name)
	case protoreflect.BoolKind:
		return object{"type": []string{"boolean", "string", "null"}, "pattern": anyCase([]string{"true", "false", "yes", "no", "y", "n", "on", "off"})}
	case protoreflect.StringKind, protoreflect.BytesKind:
		return types("string", "number", "boolean")
	default:
		return object{"type": []string{"number", "string", "null"}, "pattern": `^[-+]?([0-9.]|Infinity$|NaN$)`}
	}
}

// anyCase returns a pattern for the words: JSON Schema has no flag for case.
func anyCase(words []string) string {
	var b strings.Builder
	for _, r := range strings.Join(words, "|") {
		if unicode.IsLetter(r) {
			b.WriteString("[" + string(unicode.ToUpper(r)) + string(unicode.ToLower(r)) + "]")
		} else {
			b.WriteRune(r)
		}
	}
	return "^(" + b.String() + ")$"
}
