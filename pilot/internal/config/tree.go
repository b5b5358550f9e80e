package config

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// nodeBytes is what a node counts for in Limits.AliasBytes, besides its text.
const nodeBytes = 16

// expander makes a plain tree of a parsed one: it has no aliases, merge keys, ignored
// entries or repeated keys. An alias becomes a second pointer to its node, not a
// copy, so a file whose aliases would expand to gigabytes is measured and refused
// without using that memory.
type expander struct {
	pass        *pass
	report      *report
	aliasBudget *int
	// inside is the fold that is being parsed, if one is. Its text starts at from in the parser's input.
	inside   *fold
	from     Position
	anchored int // how many of the nodes being visited have an anchor
	failed   bool
}

// extent is the size of a tree with its aliases written out.
type extent struct{ bytes, depth int }

// position returns where a parsed node is in the file.
func (e *expander) position(parsed *yaml.Node) Position {
	at := Position{Line: parsed.Line, Column: parsed.Column}
	if e.inside == nil {
		return at
	}
	return at.moved(e.from, e.inside.at)
}

func (e *expander) visit(parsed *yaml.Node, depth int) (*node, extent) {
	at := e.position(parsed)
	n := &node{Kind: parsed.Kind, Style: parsed.Style, Line: at.Line, Column: at.Column, Value: parsed.Value, tag: tagOf(parsed)}
	if !e.admits(n, depth) {
		return n, extent{}
	}
	if n.Kind == yaml.AliasNode {
		return e.alias(n, depth)
	}
	size := extent{bytes: nodeBytes + len(n.Value)}
	if parsed.Anchor != "" {
		a := e.anchor(parsed.Anchor, n)
		e.anchored++
		defer func() { a.size, e.anchored = size, e.anchored-1 }()
	}
	if len(parsed.Content) > 0 {
		n.Content = make([]*node, 0, len(parsed.Content))
	}
	for i, child := range parsed.Content {
		parsed.Content[i] = nil // so that the two trees are never whole at once
		var inner extent
		if !e.isPlaceholder(child, parsed) {
			var plain *node
			plain, inner = e.visit(child, depth+1)
			n.Content = append(n.Content, plain)
		} else if f := e.pass.place(depth + 1); e.anchored == 0 {
			n.Content, n.folded = append(n.Content, &node{fold: f}), true
		} else {
			// An alias has to know the size of what it names.
			n.Content = append(n.Content, f.unfold()...)
			inner = f.size
		}
		size = extent{size.bytes + inner.bytes, max(size.depth, inner.depth+1)}
	}
	if n.Kind == yaml.MappingNode && !e.failed {
		e.settleKeys(n)
	}
	return n, size
}

// admits checks a node before its content.
func (e *expander) admits(n *node, depth int) bool {
	if limit := e.report.src.limits.Depth; depth > limit {
		e.fail(tooDeep(positionOf(n), limit))
	}
	if e.report.src.lossy && strings.ContainsRune(n.Value, utf8.RuneError) {
		e.fail(Problem{Position: positionOf(n), Message: "the text is not valid UTF-8", Suggestion: "save the file as UTF-8"})
	}
	return !e.failed
}

func (e *expander) anchor(name string, n *node) *anchor {
	a := &anchor{node: n}
	if e.inside != nil {
		e.failed = true // the text after the fold was parsed without it
	} else {
		e.pass.anchors[name] = append(e.pass.anchors[name], a)
	}
	return a
}

func (e *expander) alias(n *node, depth int) (*node, extent) {
	// The parser has made sure that there is one.
	a, limits := e.pass.anchorAbove(n.Value, positionOf(n)), e.report.src.limits
	*e.aliasBudget -= a.size.bytes
	switch {
	case a.size.bytes == 0:
		e.fail(Problem{Position: positionOf(n), Message: "an alias stands inside its own anchor"})
	case depth+a.size.depth > limits.Depth:
		e.fail(tooDeep(positionOf(n), limits.Depth))
	case *e.aliasBudget < 0:
		e.fail(Problem{
			Position:   positionOf(n),
			Message:    fmt.Sprintf("aliases expand to more than the limit of %d bytes", limits.AliasBytes),
			Suggestion: "split the file, or raise --max-alias-size",
		})
	default:
		return a.node, a.size
	}
	return n, extent{}
}

// settleKeys leaves each key of a mapping once. As in Envoy, the last of a
// repeated key wins; as in YAML, a written key wins over a merged one, and an
// earlier merge over a later.
func (e *expander) settleKeys(n *node) {
	var merges []*node
	settled := keySet{content: n.Content[:0]}
	for key, value := range entries(n) {
		switch {
		case key.tag == ignoreTag:
			e.report.src.hide(value)
		case key.tag == mergeTag:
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
	if n.Content = settled.content; settled.index != nil {
		n.byName = sync.OnceValue(func() map[string]*node { return entriesByName(n) })
	}
}

func (e *expander) fail(p Problem) {
	if !e.failed {
		e.failed, p.Severity = true, Error
		e.report.src.hideLine(p.Line)
		e.report.add(p)
	}
}

func (r *report) repeatedKey(first, second *node) {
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
	content []*node
	index   map[string]int
}

// add appends an entry and returns -1, or returns where its key already is.
func (s *keySet) add(key, value *node) int {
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
