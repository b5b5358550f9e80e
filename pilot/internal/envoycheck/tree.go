package envoycheck

import (
	"bytes"
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// An object is a message as JSON. In this form a field looks the same inside an Any and inside a
// TypedStruct, even one of a type that is newer than this build.
type object = map[string]any

func toObject(m proto.Message) (object, error) {
	text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(m)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var o object
	return o, decoder.Decode(&o)
}

// child returns the object at the end of some fields, or nil.
func child(o object, fields ...string) object {
	for _, field := range fields {
		o, _ = o[field].(object)
	}
	return o
}

func text(o object, field string) string {
	s, _ := o[field].(string)
	return s
}

func list(o object, field string) []any {
	items, _ := o[field].([]any)
	return items
}

func clone[T any](value T) T {
	switch v := any(value).(type) {
	case object:
		copied := make(object, len(v))
		for key, item := range v {
			copied[key] = clone(item)
		}
		return any(copied).(T)
	case []any:
		copied := make([]any, len(v))
		for i, item := range v {
			copied[i] = clone(item)
		}
		return any(copied).(T)
	}
	return value
}

// objects yields o and every object below it, parents first, each with its path from o. What the
// caller adds to an object is visited too.
func objects(o object) iter.Seq2[string, object] {
	return func(yield func(string, object) bool) { descend("", o, yield) }
}

func descend(path string, value any, yield func(string, object) bool) bool {
	switch v := value.(type) {
	case object:
		if !yield(path, v) {
			return false
		}
		for _, key := range slices.Sorted(maps.Keys(v)) {
			if !descend(fieldPath(path, key), v[key], yield) {
				return false
			}
		}
	case []any:
		for i, item := range v {
			if !descend(itemPath(path, i), item, yield) {
				return false
			}
		}
	}
	return true
}

func fieldPath(path, key string) string {
	if strings.ContainsAny(key, `.[]" `) {
		return path + "[" + strconv.Quote(key) + "]"
	}
	return strings.TrimPrefix(path+"."+key, ".")
}

func itemPath(path string, i int) string { return path + "[" + strconv.Itoa(i) + "]" }

// texts yields every string below o, with the path of its field.
func texts(o object) iter.Seq2[string, string] {
	return func(yield func(path, text string) bool) {
		for path, o := range objects(o) {
			for _, key := range slices.Sorted(maps.Keys(o)) {
				if s, ok := o[key].(string); ok && !yield(fieldPath(path, key), s) {
					return
				}
				for i, item := range list(o, key) {
					if s, ok := item.(string); ok && !yield(itemPath(fieldPath(path, key), i), s) {
						return
					}
				}
			}
		}
	}
}
