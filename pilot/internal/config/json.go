package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"path"
	"strings"

	"go.yaml.in/yaml/v3"
)

func looksLikeJSON(text []byte) bool {
	text = bytes.TrimLeft(text, " \t\n")
	return len(text) > 0 && (text[0] == '{' || text[0] == '[')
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

// parseJSON builds the tree of a text that is known to be valid JSON. The YAML
// parser refuses some JSON (surrogate pairs, long keys), and encoding/json
// keeps no positions.
func parseJSON(text []byte) *yaml.Node {
	c := cursor{text: string(text), line: 1, column: 1}
	return c.value()
}

// cursor is the unread part of a text, and its position.
type cursor struct {
	text         string
	line, column int
}

func (c *cursor) advance(n int) string {
	passed := c.text[:n]
	for _, r := range passed {
		if c.column++; isLineBreak(r) {
			c.line, c.column = c.line+1, 1
		}
	}
	c.text = c.text[n:]
	return passed
}

// value returns the next value, or nil at the end of an object or array.
func (c *cursor) value() *yaml.Node {
	c.advance(len(c.text) - len(strings.TrimLeft(c.text, " \t\n,:")))
	if c.text[0] == '}' || c.text[0] == ']' {
		c.advance(1)
		return nil
	}
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: c.line, Column: c.column}
	switch c.text[0] {
	case '{', '[':
		if n.Kind = yaml.SequenceNode; c.advance(1) == "{" {
			n.Kind = yaml.MappingNode
		}
		for child := c.value(); child != nil; child = c.value() {
			n.Content = append(n.Content, child)
		}
	case '"':
		n.Style, n.Value = yaml.DoubleQuotedStyle, c.quoted()
	default:
		n.Value = strings.Clone(c.advance(strings.IndexAny(c.text, " \t\n,]}")))
		if first := n.Value[0]; first != 't' && first != 'f' && first != 'n' {
			n.Style, n.Tag = yaml.TaggedStyle, floatTag
		}
	}
	return n
}

func (c *cursor) quoted() string {
	end, escaped := 1, false
	for ; c.text[end] != '"'; end++ {
		if c.text[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	literal := c.advance(end + 1)
	if !escaped {
		// A substring would keep the whole file in memory for as long as a name lives.
		return strings.Clone(literal[1:end])
	}
	var s string
	_ = json.Unmarshal([]byte(literal), &s) // the text is valid
	return s
}
