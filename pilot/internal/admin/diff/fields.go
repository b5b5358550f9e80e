package diff

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/admin/api"
)

// A value is a place in a resource's JSON. Values are compared as they are and
// printed as they are shown, which is redacted. The zero value is absent.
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

// identity is what an item of a list is recognised by in another.
func (v value) identity() string {
	if name, ok := v.field("name").actual.(string); ok {
		return name
	}
	return string(value{v.actual, v.actual}.print())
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

// compareLists pairs the items that it recognises in both, in order, so that
// one inserted route does not read as a change to all those after it. What lies
// between two such pairs is compared by position.
func (c *comparison) compareLists(path string, a, b []value) {
	places := map[string][]int{}
	for i, item := range a {
		id := item.identity()
		places[id] = append(places[id], i)
	}
	i, j := 0, 0 // the first items that are not compared yet
	compareUpTo := func(endA, endB int) {
		for i < endA || j < endB {
			var before, after value
			index := i
			if i < endA {
				before, i = a[i], i+1
			}
			if j < endB {
				after, index, j = b[j], j, j+1
			}
			c.compare(fmt.Sprintf("%s[%d]", path, index), before, after)
		}
	}
	for inB, item := range b {
		candidates := places[item.identity()]
		if next, _ := slices.BinarySearch(candidates, i); next < len(candidates) {
			compareUpTo(candidates[next], inB)
			compareUpTo(i+1, j+1)
		}
	}
	compareUpTo(len(a), len(b))
}
