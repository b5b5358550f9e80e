package config

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

const (
	floatTag  = "!!float"
	mergeTag  = "!!merge"
	ignoreTag = "!ignore"
	// nodeBytes is what a node counts for in Limits.AliasBytes, besides its text.
	nodeBytes = 16
)

// expander rewrites a parsed tree so that it has no aliases, merge keys, ignored
// entries or repeated keys. An alias becomes a second pointer to its node, not a
// copy, so a file whose aliases would expand to gigabytes is measured and refused
// without using that memory.
type expander struct {
	report      *report
	aliasBudget int
	anchors     map[*yaml.Node]extent // zero while the node is being visited
	failed      bool
}

// extent is the size of a tree with its aliases written out.
type extent struct{ bytes, depth int }

func (e *expander) expand(root *yaml.Node) (*yaml.Node, bool) {
	root, _ = e.visit(root, 0)
	return root, !e.failed
}

func (e *expander) visit(n *yaml.Node, depth int) (*yaml.Node, extent) {
	if limit := e.report.src.limits.Depth; depth > limit {
		e.fail(tooDeep(positionOf(n), limit))
	}
	if e.failed {
		return n, extent{}
	}
	if n.Kind == yaml.AliasNode {
		return n.Alias, e.alias(n, depth)
	}
	if e.report.src.lossy && strings.ContainsRune(n.Value, utf8.RuneError) {
		e.fail(Problem{Position: positionOf(n), Message: "the text is not valid UTF-8", Suggestion: "save the file as UTF-8"})
	}
	e.remember(n, extent{})
	size := extent{bytes: nodeBytes + len(n.Value)}
	for i, child := range n.Content {
		var inner extent
		n.Content[i], inner = e.visit(child, depth+1)
		size = extent{size.bytes + inner.bytes, max(size.depth, inner.depth+1)}
	}
	if n.Kind == yaml.MappingNode && !e.failed {
		e.settleKeys(n)
	}
	e.remember(n, size)
	return n, size
}

func (e *expander) remember(n *yaml.Node, size extent) {
	if n.Anchor == "" {
		return
	}
	if e.anchors == nil {
		e.anchors = map[*yaml.Node]extent{}
	}
	e.anchors[n] = size
}

func (e *expander) alias(n *yaml.Node, depth int) extent {
	size, limits := e.anchors[n.Alias], e.report.src.limits
	switch e.aliasBudget -= size.bytes; {
	case size.bytes == 0:
		e.fail(Problem{Position: positionOf(n), Message: "an alias stands inside its own anchor"})
	case depth+size.depth > limits.Depth:
		e.fail(tooDeep(positionOf(n), limits.Depth))
	case e.aliasBudget < 0:
		e.fail(Problem{
			Position:   positionOf(n),
			Message:    fmt.Sprintf("aliases expand to more than the limit of %d bytes", limits.AliasBytes),
			Suggestion: "split the file, or raise --max-alias-size",
		})
	}
	return size
}

// settleKeys leaves each key of a mapping once. As in Envoy, the last of a
// repeated key wins; as in YAML, a written key wins over a merged one, and an
// earlier merge over a later.
func (e *expander) settleKeys(n *yaml.Node) {
	var merges []*yaml.Node
	settled := keySet{content: n.Content[:0]}
	for key, value := range entries(n) {
		switch {
		case key.Tag == ignoreTag:
			e.report.src.hide(value)
		case key.Tag == mergeTag:
			merges = slices.AppendSeq(merges, items(value))
		case key.Kind != yaml.ScalarNode:
			e.fail(Problem{Position: positionOf(key), Message: "a key must be plain text", Suggestion: "if this is a {{ template }}, render it first"})
		default:
			if i := settled.add(key, value); i >= 0 {
				e.report.repeatedKey(settled.content[i], key)
				settled.content[i], settled.content[i+1] = key, value
			}
		}
	}
	for _, merge := range merges {
		if merge.Kind != yaml.MappingNode {
			e.fail(Problem{Position: positionOf(n), Message: "<< takes a mapping or a list of mappings"})
		}
		for key, value := range entries(merge) {
			settled.add(key, value)
		}
	}
	n.Content = settled.content
}

func (e *expander) fail(p Problem) {
	if !e.failed {
		e.failed, p.Severity = true, Error
		e.report.src.hideLine(p.Line)
		e.report.add(p)
	}
}

func (r *report) repeatedKey(first, second *yaml.Node) {
	r.src.hideLine(first.Line)
	r.src.hideLine(second.Line)
	r.add(Problem{
		Severity:   Warning,
		Position:   positionOf(second),
		Message:    fmt.Sprintf("duplicate key %q: the value on line %d is ignored", second.Value, first.Line),
		Suggestion: "remove one of them, or join their values",
	})
}

func tooDeep(at Position, limit int) Problem {
	return Problem{
		Severity:   Error,
		Position:   at,
		Message:    fmt.Sprintf("nesting is deeper than the limit of %d levels", limit),
		Suggestion: "raise --max-depth",
	}
}

// keySet is the content of a mapping, with no key twice. The first few keys are
// searched in order, which spares small mappings the cost of an index.
type keySet struct {
	content []*yaml.Node
	index   map[string]int
}

// add appends an entry and returns -1, or returns where its key already is.
func (s *keySet) add(key, value *yaml.Node) int {
	const scanned = 32
	for i := 0; i < min(len(s.content), scanned); i += 2 {
		if s.content[i].Value == key.Value {
			return i
		}
	}
	if len(s.content) >= scanned {
		if i, ok := s.index[key.Value]; ok {
			return i
		}
		if s.index == nil {
			s.index = map[string]int{}
		}
		s.index[key.Value] = len(s.content)
	}
	s.content = append(s.content, key, value)
	return -1
}

// entries yields the keys and values of a mapping, and nothing for other nodes.
func entries(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		if n == nil || n.Kind != yaml.MappingNode {
			return
		}
		content := n.Content
		for i := 0; i+1 < len(content) && yield(content[i], content[i+1]); i += 2 {
		}
	}
}

// items yields the items of a list, or a single value that stands for one.
func items(n *yaml.Node) iter.Seq[*yaml.Node] {
	if n.Kind == yaml.SequenceNode {
		return slices.Values(n.Content)
	}
	return slices.Values([]*yaml.Node{n})
}

// isPlain reports whether n is a scalar whose text decides its type.
func isPlain(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && n.Style&^yaml.TaggedStyle == 0
}

func isNull(n *yaml.Node) bool {
	return isPlain(n) && (n.Value == "" || n.Value == "~" || n.Value == "null" || n.Value == "Null" || n.Value == "NULL")
}
