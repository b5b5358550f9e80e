package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
)

const (
	maxOperations = 200
	// maxCopied bounds the bytes that a patch's copy operations add, as each can double the resource.
	maxCopied = 1 << 20
)

// A Patch changes a resource that something else defines. It has either Merge, a JSON Merge Patch
// (RFC 7386), or Operations, a JSON Patch (RFC 6902).
type Patch struct {
	Target            discovery.Key
	Merge, Operations json.RawMessage
	Origin            *Origin
}

// patchableTypes returns the types that a patch may name, by their short names and by those of their
// messages. Secrets are left out, so that no patch can read one.
func patchableTypes() map[string]discovery.Type {
	byName := map[string]discovery.Type{}
	for _, t := range discovery.Types() {
		if t != discovery.Secret && t != discovery.LocalityEndpoint {
			byName[t.String()], byName[t.URL()[strings.LastIndexByte(t.URL(), '.')+1:]], byName[t.URL()] = t, t, t
		}
	}
	return byName
}

func patchableTypeNames() (names []string) {
	for _, t := range discovery.Types() {
		if _, ok := patchableTypes()[t.String()]; ok {
			names = append(names, t.String())
		}
	}
	return names
}

func (b *fileBuilder) patches() {
	b.eachResource(func() {
		n, p := b.trail.node(), Patch{Origin: b.origin()}
		b.fields(map[string]func(){
			"type":       func() { p.Target.Type = b.patchType() },
			"name":       func() { p.Target.Name = b.word() },
			"merge":      func() { p.Merge = b.merge() },
			"operations": func() { p.Operations = b.operations() },
		})
		switch {
		case b.counts[Error] > b.errorsBefore:
		case lookup(n, "type") == nil || p.Target.Name == "":
			b.errorf("", "a patch needs the type and the name of the resource that it changes")
		case (p.Merge == nil) == (p.Operations == nil):
			b.flag(Error, "", "a patch needs either merge or operations", "to use both, write two patches")
		default:
			b.file.Groups[b.group].Patches = append(b.file.Groups[b.group].Patches, p)
		}
	})
}

// word reads a single value as text.
func (b *fileBuilder) word() string {
	n := b.trail.node()
	if n.Kind != yaml.ScalarNode {
		b.mismatch("text")
	} else if !isNull(n) {
		b.warnIfKubectlChanges(n)
		return n.Value
	}
	return ""
}

func (b *fileBuilder) patchType() discovery.Type {
	name := b.word()
	t, ok := patchableTypes()[name]
	if !ok {
		b.fail(fmt.Sprintf("%q is not a type that can be patched", name), oneOf(name, patchableTypeNames()))
	}
	return t
}

// free reads a value whose type is not known until the patch is applied, so it may be a secret.
func (b *fileBuilder) free() any {
	b.src.hide(b.trail.node())
	b.warnIfKubectlChangesAny()
	return freeValue(b.trail.node()).AsInterface()
}

func (b *fileBuilder) merge() json.RawMessage {
	if b.trail.node().Kind != yaml.MappingNode {
		b.mismatch("a mapping with the fields to set")
		return nil
	}
	text, _ := json.Marshal(b.free()) // it holds only what JSON has
	return text
}

// operands gives, for each operation of RFC 6902, what it needs besides a path.
var operands = map[string]string{"add": "value", "remove": "", "replace": "value", "move": "from", "copy": "from", "test": "value"}

func (b *fileBuilder) operations() json.RawMessage {
	var all []object
	b.each(func() {
		op, errorsBefore := object{}, b.counts[Error]
		pointer := func(key string) func() {
			return func() {
				path := b.word()
				if op[key] = path; !strings.HasPrefix(path, "/") {
					b.fail(key+" must be a JSON Pointer", "write the likes of /filter_chains/0/filters")
				}
			}
		}
		b.fields(map[string]func(){
			"op": func() { op["op"] = b.word() }, "path": pointer("path"), "from": pointer("from"),
			"value": func() { op["value"] = b.free() },
		})
		name, _ := op["op"].(string)
		operand, known := operands[name]
		_, hasOperand := op[operand]
		switch {
		case b.counts[Error] > errorsBefore:
		case !known:
			b.flag(Error, "op", fmt.Sprintf("%q is not an operation of JSON Patch", name), oneOf(name, operationNames()))
		case op["path"] == nil:
			b.errorf("", "%s needs a path", name)
		case operand != "" && !hasOperand:
			b.errorf("", "%s needs a %s", name, operand)
		}
		all = append(all, op)
	})
	if len(all) == 0 || len(all) > maxOperations {
		b.errorf("", "a patch takes from 1 to %d operations", maxOperations)
	}
	text, _ := json.Marshal(all) // it holds only what JSON has
	return text
}

func operationNames() (names []string) {
	for name := range operands {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

// Words returns every string in the patch. Whatever it makes a resource refer to is among them.
func (p Patch) Words() (words []string) {
	tokens := json.NewDecoder(bytes.NewReader(slices.Concat(p.Merge, p.Operations)))
	for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
		if word, ok := token.(string); ok {
			words = append(words, word)
		}
	}
	return words
}

// ResultOrigin returns the origin of the patched resource. A merge has the shape of the resource, so
// a problem with one of its fields is placed at that line.
func (p Patch) ResultOrigin() *Origin {
	if p.Origin == nil {
		return nil
	}
	o := *p.Origin
	if p.Merge != nil {
		o.Field = JoinPath(o.Field, "merge")
	} else {
		o.src = nil
	}
	return &o
}

// Patch applies p to target, and reads the result as if it had been written. The message is nil if
// there are errors. A problem that target has by itself is left out.
func (r Reader) Patch(target proto.Message, p Patch) (proto.Message, Problems) {
	what := fmt.Sprintf("%s %q", p.Target.Type, p.Target.Name)
	packed, err := pack(target)
	var before []byte
	if err == nil {
		before, err = protojson.MarshalOptions{UseProtoNames: true}.Marshal(packed)
	}
	if err != nil {
		return nil, Problems{p.Origin.Errorf("", "%s cannot be patched: %v", what, err)}
	}
	after, path, err := p.apply(before)
	if err != nil {
		return nil, Problems{p.Origin.Place(Problem{
			Severity: Error, Path: path, Message: fmt.Sprintf("the patch does not apply to %s: %v", what, err),
			Suggestion: "pilot get shows the resource; a field that is not set there needs add, not replace",
		})}
	}

	result, problems := r.readResource(after)
	if len(problems) > 0 {
		_, own := r.readResource(before)
		problems = slices.DeleteFunc(problems, func(found Problem) bool {
			return slices.ContainsFunc(own, func(o Problem) bool { return o.Path == found.Path && o.Message == found.Message })
		})
	}
	for i, found := range problems {
		if key, _, isRepeated := strings.Cut(found.Message, ": the value on line"); isRepeated { // under both of its spellings
			found = Problem{Severity: Error, Message: key, Suggestion: "write the names of fields in snake_case, as pilot get does"}
		}
		found.Path = strings.TrimPrefix(strings.TrimPrefix(found.Path, "resources[0]"), ".")
		found.Message = fmt.Sprintf("in %s as patched: %s", what, found.Message)
		problems[i] = p.ResultOrigin().Place(found)
	}
	switch {
	case problems.HasErrors():
		return nil, problems
	case result == nil || result.Key() != p.Target:
		return nil, Problems{p.Origin.Errorf("", "a patch cannot change the type or the name of %s", what)}
	}
	m, _ := result.Message() // it was encoded a moment ago
	return m, problems
}

// readResource reads the JSON of one resource. The result is nil if that cannot be made out.
func (r Reader) readResource(text []byte) (*discovery.Resource, Problems) {
	file, problems := r.ReadObject("", fmt.Appendf(nil, `{"resources": [%s]}`, text))
	if len(file.Groups) == 0 || len(file.Groups[0].Resources) == 0 {
		return nil, problems
	}
	return file.Groups[0].Resources[0], problems
}

// apply returns the patched JSON, or an error and the path to the part of p that failed.
func (p Patch) apply(text []byte) (patched []byte, path string, err error) {
	if p.Merge != nil {
		patched, err = jsonpatch.MergePatch(text, p.Merge)
		return patched, "merge", err
	}
	operations, err := jsonpatch.DecodePatch(p.Operations)
	if err != nil {
		return nil, "operations", err
	}
	options := &jsonpatch.ApplyOptions{AccumulatedCopySizeLimit: maxCopied}
	if patched, err = operations.ApplyWithOptions(text, options); err == nil {
		return patched, "", nil
	}
	if _, tooLarge := errors.AsType[*jsonpatch.AccumulatedCopySizeError](err); tooLarge {
		return nil, "operations", fmt.Errorf("it copies more than %d bytes", maxCopied)
	}
	// The library does not say which operation failed.
	for i := range operations {
		if text, _ = operations[i:i+1].ApplyWithOptions(text, options); text == nil {
			return nil, fmt.Sprintf("operations[%d]", i), err
		}
	}
	return nil, "operations", err
}
