package diff

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// A value is one node of a resource's JSON, in two forms: the actual one, which
// is compared, and the redacted one, which is shown. The zero value is absent.
type value struct{ actual, shown any }

func valueOf(r *discovery.Resource) (v value, err error) {
	if v.shown, err = tree(r, discovery.Redact); err != nil || !r.Sensitive() {
		return value{v.shown, v.shown}, err
	}
	v.actual, err = tree(r, func(m proto.Message) proto.Message { return m })
	return v, err
}

func tree(r *discovery.Resource, filter func(proto.Message) proto.Message) (tree any, err error) {
	data, err := body(r, filter)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return tree, decoder.Decode(&tree)
}

func (v value) field(name string) value {
	actual, _ := v.actual.(map[string]any)
	shown, _ := v.shown.(map[string]any)
	return value{actual[name], shown[name]}
}

func (v value) items() []value {
	actual, _ := v.actual.([]any)
	shown, _ := v.shown.([]any)
	items := make([]value, len(actual))
	for i := range items {
		items[i].actual = actual[i]
		if i < len(shown) {
			items[i].shown = shown[i]
		}
	}
	return items
}

func (v value) print() json.RawMessage {
	if v.actual == nil {
		return nil
	}
	if v.shown == nil {
		v.shown = "[redacted]"
	}
	data, _ := json.Marshal(v.shown) // it was decoded from JSON
	return data
}

// fieldChanges compares two resources, one of which may be nil.
func fieldChanges(before, after *discovery.Resource) ([]api.FieldChange, error) {
	if before == nil || after == nil {
		whole, err := Body(cmp.Or(before, after))
		if before == nil {
			return []api.FieldChange{{New: whole}}, err
		}
		return []api.FieldChange{{Old: whole}}, err
	}
	a, err := valueOf(before)
	if err != nil {
		return nil, err
	}
	b, err := valueOf(after)
	if err != nil {
		return nil, err
	}
	var changes comparison
	changes.compare("", a, b)
	return changes, nil
}

type comparison []api.FieldChange

func (c *comparison) compare(path string, a, b value) {
	fieldsA, objectA := a.actual.(map[string]any)
	fieldsB, objectB := b.actual.(map[string]any)
	_, listA := a.actual.([]any)
	_, listB := b.actual.([]any)
	switch {
	case objectA && objectB && reflect.DeepEqual(fieldsA["@type"], fieldsB["@type"]):
		names := slices.AppendSeq(slices.Collect(maps.Keys(fieldsA)), maps.Keys(fieldsB))
		slices.Sort(names)
		if path != "" {
			path += "."
		}
		for _, name := range slices.Compact(names) {
			c.compare(path+name, a.field(name), b.field(name))
		}
	case listA && listB:
		c.compareLists(path, a.items(), b.items())
	case !reflect.DeepEqual(a.actual, b.actual):
		*c = append(*c, api.FieldChange{Path: path, Old: a.print(), New: b.print()})
	}
}
