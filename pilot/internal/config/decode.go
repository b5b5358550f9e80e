package config

import (
	"fmt"
	"maps"
	"slices"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const typeKey = "@type"

// decoder fills protobuf messages from the nodes of a document. Its methods
// work on the node at the end of the trail, and carry on after a fault.
type decoder struct {
	report
	checker Checker
	memory  *Memory
	trail   trail
	// broken holds the nodes that could not be read in full. Rules are not reported
	// there: a misspelt field would otherwise be reported again as a missing one.
	broken map[nodeID]bool
	// meantTypes holds a guess for each unknown type.
	meantTypes map[string]string
	// sensitive is set while inside a field whose value must not be shown.
	sensitive bool
	// untyped is set while inside a TypedStruct.
	untyped *untypedState
	// secretsByADS is set while inside a static resource that is to be served.
	secretsByADS bool
	// byKubectl is set while inside an EnvoyConfig that kubectl is to apply.
	byKubectl bool
	// onlyEncoded is set while inside a resource that is used for nothing but its encoding.
	onlyEncoded bool
	// apart has the virtual hosts that were left out of the resource being read.
	apart hostsApart
}

func (d *decoder) push(s step) { d.trail = append(d.trail, s) }
func (d *decoder) pop()        { d.trail = d.trail[:len(d.trail)-1] }

// at runs f at the end of a path, if the document has it.
func (d *decoder) at(path string, f func()) {
	outer := d.trail
	if found, rest := outer.follow(path); rest == "" {
		d.trail = found
		f()
	}
	d.trail = outer
}

// each runs f at every item of a list. Like Envoy, it takes a single value for
// a list of one, and flattens lists within lists.
func (d *decoder) each(f func()) {
	n := d.trail.node()
	if n.Kind != yaml.SequenceNode {
		f()
		return
	}
	first := 0
	for i, child := range n.Content {
		d.eachOf(n.run(i), first, f)
		first += child.width()
	}
}

// eachOf is like each, for a run of the current list's items that starts at an index.
func (d *decoder) eachOf(run []*node, first int, f func()) {
	for i, item := range run {
		d.push(step{index: first + i, value: item})
		d.each(f)
		d.pop()
	}
}

// decode fills a message that is no plain field of another, and has it checked.
func (d *decoder) decode(m proto.Message, skip ...string) {
	d.message(m.ProtoReflect(), skip...)
	d.checker.Root(m, d)
}

// message fills m, leaving out the keys in skip.
func (d *decoder) message(m protoreflect.Message, skip ...string) {
	n, shape := d.trail.node(), shapeOf(m.Descriptor())
	switch {
	case d.wellKnown(m, shape):
		return
	case n.Kind != yaml.MappingNode && !isNull(n):
		d.mismatch(fmt.Sprintf("a mapping with the fields of %s", m.Descriptor().Name()))
		return
	}
	for key, value := range entries(n) {
		if slices.Contains(skip, key.Value) {
			continue
		}
		d.push(step{key: key, value: value})
		if f, ok := shape.fields[key.Value]; ok {
			d.field(m, f)
		} else {
			d.unknownField(m.Descriptor())
		}
		d.pop()
	}
	switch m := m.Interface().(type) {
	case *routev3.RouteConfiguration:
		if d.apart.hosts[n.id()] != nil {
			defer func() { m.VirtualHosts = nil }() // they are outlines, for the checker alone
		}
	case *tlsv3.SdsSecretConfig:
		if d.secretsByADS && m.GetSdsConfig() == nil {
			m.SdsConfig = ADS()
		}
	case typedStruct:
		d.typedStruct(m)
	}
	d.checker.Message(m.Interface(), d)
}

func (d *decoder) field(m protoreflect.Message, f fieldShape) {
	n, fd := d.trail.node(), f.FieldDescriptor
	if isNull(n) && !takesNull(fd) {
		return
	}
	if f.sensitive && !d.sensitive {
		d.src.hide(n)
		d.sensitive, d.src.sensitive = true, true
		defer func() { d.sensitive = false }()
	}
	d.otherSpelling(m, fd)
	if oneof := fd.ContainingOneof(); oneof != nil {
		if other := m.WhichOneof(oneof); other != nil {
			d.src.hide(n)
			d.fail(fmt.Sprintf("%s and %s cannot both be set", other.Name(), fd.Name()), "keep one of them")
			return
		}
	}
	switch {
	case fd.IsMap():
		d.mapField(m.Mutable(fd).Map(), fd)
	case n.folded && d.setsHostsApart(m, fd):
		d.readHostsApart(m.Interface().(*routev3.RouteConfiguration))
	case fd.IsList():
		d.listField(m.Mutable(fd).List(), fd)
	case fd.Message() != nil:
		d.value(m.Mutable(fd).Message(), fd)
	default:
		if v, ok := d.scalar(fd); ok {
			m.Set(fd, v)
		}
	}
}

// otherSpelling finds a field that is written in both snake_case and camelCase,
// and treats it as a repeated key: the later value wins, with a warning.
func (d *decoder) otherSpelling(m protoreflect.Message, fd protoreflect.FieldDescriptor) {
	key := d.trail[len(d.trail)-1].key
	for earlier := range entries(d.trail[len(d.trail)-2].value) {
		if earlier == key {
			return
		}
		if earlier.Value == string(fd.Name()) || earlier.Value == fd.JSONName() {
			d.repeatedKey(earlier, key)
			m.Clear(fd)
			d.apart.spoilt = true
		}
	}
}

func takesNull(fd protoreflect.FieldDescriptor) bool {
	return !fd.IsList() && (fd.Message() != nil && fd.Message().FullName() == "google.protobuf.Value" ||
		fd.Enum() != nil && fd.Enum().FullName() == "google.protobuf.NullValue")
}

func (d *decoder) listField(list protoreflect.List, fd protoreflect.FieldDescriptor) {
	d.each(func() {
		if fd.Message() != nil {
			d.message(list.AppendMutable().Message())
		} else if v, ok := d.scalar(fd); ok {
			list.Append(v)
		} else {
			list.Append(list.NewElement()) // later items keep their index
		}
	})
}

func (d *decoder) mapField(m protoreflect.Map, fd protoreflect.FieldDescriptor) {
	n := d.trail.node()
	if n.Kind != yaml.MappingNode {
		d.mismatch("a mapping")
	}
	for key, value := range entries(n) {
		d.push(step{key: key, value: value})
		d.warnIfKubectlChanges(key)
		if k, ok := parseScalar(key, fd.MapKey()); !ok {
			d.fail("the key must be "+expectation(fd.MapKey()), "")
		} else if fd.MapValue().Message() != nil {
			d.value(m.Mutable(k.MapKey()).Message(), fd)
		} else if v, ok := d.scalar(fd.MapValue()); ok {
			m.Set(k.MapKey(), v)
		}
		d.pop()
	}
}

func (d *decoder) unknownField(md protoreflect.MessageDescriptor) {
	last := d.trail[len(d.trail)-1]
	meant := closestField(last.key.Value, md)
	if f, ok := shapeOf(md).fields[meant]; !ok || f.sensitive || last.value.Kind != yaml.ScalarNode {
		d.src.hide(last.value)
	}
	hint := didYouMean(meant)
	if meant == "" && !d.sensitive {
		hint = misplacedHint(last.key.Value, md)
	}
	message := fmt.Sprintf("unknown field %q in %s", last.key.Value, md.Name())
	at := d.trail
	if d.sensitive && meant == "" {
		// In {password: a,b} the unknown key b is half of the password.
		message, at = fmt.Sprintf("unknown field in %s", md.Name()), at[:len(at)-1]
		d.src.hideLine(last.key.Line)
	}
	d.markBroken()
	d.add(Problem{Severity: d.unknownSeverity(), Position: positionOf(last.key), Path: at.String(), Message: message, Suggestion: hint})
}

// misplacedHint recognises a field that is indented one level too little.
func misplacedHint(name string, md protoreflect.MessageDescriptor) string {
	var parents []string
	for fd := range all(md.Fields()) {
		if fd.Message() != nil && !fd.IsMap() && shapeOf(fd.Message()).fields[name].FieldDescriptor != nil {
			parents = append(parents, string(fd.Name()))
		}
	}
	if len(parents) != 1 {
		return ""
	}
	return fmt.Sprintf("%s is a field of %s; check the indentation", name, parents[0])
}

// fields reads a mapping that is no protobuf message, with a function for each
// of its fields.
func (d *decoder) fields(readers map[string]func()) {
	n, known := d.trail.node(), slices.Sorted(maps.Keys(readers))
	if n.Kind != yaml.MappingNode && !isNull(n) {
		d.mismatch("a mapping with " + ListOf(known))
	}
	for key, value := range entries(n) {
		d.push(step{key: key, value: value})
		if i := slices.IndexFunc(known, func(name string) bool { return sameName(name, key.Value) }); i >= 0 {
			readers[known[i]]()
		} else {
			d.unknownKey(known)
		}
		d.pop()
	}
}

// ignore is the reader of a field that means nothing here.
func (d *decoder) ignore() {}

func (d *decoder) unknownKey(known []string) {
	last := d.trail[len(d.trail)-1]
	d.src.hide(last.value)
	d.add(Problem{
		Severity:   Error,
		Position:   positionOf(last.key),
		Path:       d.trail.String(),
		Message:    fmt.Sprintf("unknown field %q", last.key.Value),
		Suggestion: oneOf(last.key.Value, known),
	})
}

// oneOf suggests the choice that name misspells, or else lists them.
func oneOf(name string, choices []string) string {
	if hint := Suggest(name, slices.Values(choices)); hint != "" {
		return hint
	}
	return "use one of " + ListOf(choices)
}

// mismatch reports a node of the wrong kind. It may be a secret in the wrong
// place, so it is described and not quoted.
func (d *decoder) mismatch(want string) {
	n, found, hint := d.trail.node(), "a single value", ""
	switch n.Kind {
	case yaml.MappingNode:
		found = "a mapping"
	case yaml.SequenceNode:
		found, hint = "a list", "remove the dash or the brackets"
	default:
	}
	d.src.hide(n)
	d.fail(fmt.Sprintf("expected %s, found %s", want, found), hint)
}

// fail reports that the current node cannot be read.
func (d *decoder) fail(message, hint string) {
	d.markBroken()
	d.add(Problem{Severity: Error, Position: d.trail.position(), Path: d.trail.String(), Message: message, Suggestion: hint})
}

func (d *decoder) markBroken() {
	if d.broken == nil {
		d.broken = map[nodeID]bool{}
	}
	for _, s := range d.trail[max(0, len(d.trail)-2):] {
		d.broken[s.value.id()] = true
	}
}
