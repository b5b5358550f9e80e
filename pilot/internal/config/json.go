package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"path"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// isJSON reports whether a text is a valid JSON object or array.
func isJSON(text []byte) bool {
	text = bytes.TrimLeft(text, " \t\n")
	return len(text) > 0 && (text[0] == '{' || text[0] == '[') && json.Valid(text)
}

// jsonProblem says what is wrong with a .json file in JSON's own terms.
func (s *source) jsonProblem() (Problem, bool) {
	if !strings.EqualFold(path.Ext(s.name), ".json") {
		return Problem{}, false
	}
	syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(s.text, new(json.RawMessage)))
	if !ok {
		return Problem{}, false
	}
	p := Problem{Severity: Error, Position: s.positionAt(int(syntax.Offset) - 1), Message: "invalid JSON: " + syntax.Error()}
	if strings.Contains(p.Message, "max depth") {
		p = tooDeep(p.Position, s.limits.Depth)
	}
	return p, true
}

// A cursor builds the tree of a text that is known to be valid JSON. The YAML
// parser refuses some JSON (surrogate pairs, long keys), and encoding/json
// keeps no positions.
type cursor struct {
	text   []byte
	offset int
	at     Position
}

func (c *cursor) advance(n int) []byte {
	passed := c.text[c.offset : c.offset+n]
	for i := 0; i < n; {
		r, size := utf8.DecodeRune(passed[i:])
		if i, c.at.Column = i+size, c.at.Column+1; isLineBreak(r) {
			c.at.Line, c.at.Column = c.at.Line+1, 1
		}
	}
	c.offset += n
	return passed
}

// more moves to the next value, and reports whether there is one before the end of the object or array.
func (c *cursor) more() bool {
	for ; c.offset < len(c.text); c.offset++ {
		switch c.text[c.offset] {
		case '\n':
			c.at.Line, c.at.Column = c.at.Line+1, 1
		case ' ', '\t', ',', ':':
			c.at.Column++
		case '}', ']':
			c.advance(1)
			return false
		default:
			return true
		}
	}
	return false
}

func (c *cursor) value(e *expander, depth int) *node {
	c.more()
	n := &node{Kind: yaml.ScalarNode, Line: c.at.Line, Column: c.at.Column}
	switch first := c.text[c.offset]; first {
	case '{', '[':
		if n.Kind = yaml.SequenceNode; c.advance(1)[0] == '{' {
			n.Kind = yaml.MappingNode
		}
	case '"':
		n.Style, n.Value = yaml.DoubleQuotedStyle, unquote(c.advance(closingQuote(c.text, c.offset)+1-c.offset))
	default:
		n.Value = string(c.advance(bytes.IndexAny(c.text[c.offset:], " \t\n,]}")))
		if first != 't' && first != 'f' && first != 'n' {
			n.Style, n.tag = yaml.TaggedStyle, floatTag
		}
	}
	if !e.admits(n, depth) || n.Kind == yaml.ScalarNode {
		return n
	}
	for !e.failed && c.more() {
		if next := e.nextSpan(); next != nil && next.start == c.offset {
			n.Content, n.folded = append(n.Content, &node{fold: e.pass.place(depth + 1)}), true
			c.offset, c.at = next.end, after(c.at, c.text[next.start:next.end])
		} else {
			n.Content = append(n.Content, c.value(e, depth+1))
		}
	}
	if n.Kind == yaml.MappingNode && !e.failed {
		e.settleKeys(n)
	}
	return n
}

func unquote(literal []byte) string {
	if bytes.IndexByte(literal, '\\') < 0 {
		return string(literal[1 : len(literal)-1])
	}
	var s string
	_ = json.Unmarshal(literal, &s) // the text is valid
	return s
}

// skimJSON looks only at the keys that decide what a document is. If they rule out Envoy config, it
// returns a tree to report in the text's place, which has the first few and no values.
func skimJSON(text []byte) (stray *node) {
	const listed = 100
	c := cursor{text: text, at: Position{Line: 1, Column: 1}}
	c.more()
	root := &node{Kind: yaml.MappingNode, Line: c.at.Line, Column: c.at.Column}
	isList := text[c.offset] == '['
	for i, depth, lastString := c.offset, 0, text[:0]; i < len(text); i++ {
		switch text[i] {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		case '"':
			end := closingQuote(text, i)
			lastString, i = text[i:end+1], end
		case ':':
			if isList && depth == 2 && sameName(unquote(lastString), typeKey) || depth == 1 && decidesShape(unquote(lastString)) {
				return nil
			}
			if depth == 1 && len(root.Content) < 2*listed {
				root.Content = append(root.Content, &node{Kind: yaml.ScalarNode, Value: unquote(lastString)}, &node{Kind: yaml.ScalarNode})
			}
		}
	}
	return root
}
