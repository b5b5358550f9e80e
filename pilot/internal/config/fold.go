package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"weak"

	"go.yaml.in/yaml/v3"
)

// A fold is a run of a list's items that is parsed only while it is needed, so that the tree of a
// large document is never in memory at once.
//
// The same parser reads the text with a placeholder for each [span], and each span by itself. The
// result is that of parsing the whole if every placeholder comes out as an item of a list, and every
// span as the expected number of items: the parser is then between two items at both ends of each.
// [pass.confirm] makes sure of that, and what was read counts only if it does.
type fold struct {
	span
	pass  *pass
	index int // in the pass
	depth int // of the items

	// Set by the first parse.
	confirmed  bool
	remarkable bool // it had a problem, or a line to hide
	size       extent
	aliasBytes int

	parsed weak.Pointer[[]*node]
}

const placeholder = "0"

// skeleton returns the text with a placeholder for each span. All else keeps its line and column.
func (s *source) skeleton() []byte {
	if len(s.spans) == 0 {
		return s.text
	}
	var out []byte
	offset := 0
	for _, sp := range s.spans {
		out = append(out, s.text[offset:sp.start]...)
		short := placeholder
		if !sp.flow {
			short = strings.Repeat(" ", sp.indent) + "- " + placeholder
		}
		end := after(sp.at, s.text[sp.start:sp.end])
		spaces := end.Column - 1
		if end.Line == sp.at.Line {
			spaces = max(0, end.Column-sp.at.Column-len(short))
		}
		out = append(out, short+strings.Repeat("\n", end.Line-sp.at.Line)+strings.Repeat(" ", spaces)...)
		offset = sp.end
	}
	return append(out, s.text[offset:]...)
}

// nextSpan returns the span that the parser has yet to reach, or nil.
func (e *expander) nextSpan() *span {
	if spans := e.report.src.spans; e.inside == nil && len(e.pass.folds) < len(spans) {
		return &spans[len(e.pass.folds)]
	}
	return nil
}

func (e *expander) isPlaceholder(child, parent *yaml.Node) bool {
	if parent.Kind != yaml.SequenceNode || child.Kind != yaml.ScalarNode || child.Value != placeholder || e.failed {
		return false
	}
	next := e.nextSpan()
	if next == nil || next.flow != (parent.Style&yaml.FlowStyle != 0) {
		return false
	}
	at := next.at
	if !next.flow {
		at.Column += next.indent + len("- ")
	}
	return e.position(child) == at
}

// place makes the fold of the next span.
func (p *pass) place(depth int) *fold {
	f := &fold{span: p.report.src.spans[len(p.folds)], pass: p, index: len(p.folds), depth: depth}
	p.folds = append(p.folds, f)
	return f
}

// confirm returns how many spans, from the first on, are what they seemed.
func (p *pass) confirm() int {
	for i, f := range p.folds {
		if !f.confirmed && f.unfold() == nil {
			return i
		}
	}
	return len(p.folds)
}

func (f *fold) text() []byte { return f.pass.report.src.text[f.start:f.end] }

// unfold returns the items, or nil if the pass is void from here on.
func (f *fold) unfold() []*node {
	p := f.pass
	p.mu.Lock()
	defer p.mu.Unlock()
	if f.index >= p.firstWrong {
		return nil
	}
	if items := f.parsed.Value(); items != nil {
		p.latest = items
		return *items
	}
	e := &expander{pass: p, report: p.report, aliasBudget: &p.aliasBudget, inside: f}
	if f.confirmed {
		e.report, e.aliasBudget = p.report.src.scratch(), new(f.aliasBytes)
	}
	remarks, budget := e.report.src.remarks, *e.aliasBudget
	items := f.parse(e)
	if e.failed || len(items) != f.items {
		p.firstWrong = f.index
		return nil
	}
	if !f.confirmed {
		f.confirmed, f.remarkable, f.aliasBytes = true, e.report.src.remarks > remarks, budget-*e.aliasBudget
	}
	f.parsed, p.latest = weak.Make(&items), &items
	return items
}

func (f *fold) parse(e *expander) (items []*node) {
	if src := e.report.src; src.json {
		for c := (cursor{text: src.text[:f.end+1], offset: f.start, at: f.at}); !e.failed && c.more(); {
			items = append(items, c.value(e, f.depth))
		}
		return items
	}
	// The parser keeps anchors from one document to the next, so a first one declares their names.
	input := []byte("[")
	for name := range f.aliases {
		input = fmt.Appendf(input, "&%s 0,", name)
	}
	input = append(input, "]\n---\n"...)
	if e.from = (Position{Line: 3, Column: 1}); f.flow {
		input, e.from.Column = slices.Concat(input, []byte("["), f.text(), []byte("]")), 2
	} else {
		input = append(input, f.text()...)
	}
	var names, document, rest yaml.Node
	parser := yaml.NewDecoder(bytes.NewReader(input))
	if parser.Decode(&names) != nil || parser.Decode(&document) != nil || !errors.Is(parser.Decode(&rest), io.EOF) || document.Content[0].Kind != yaml.SequenceNode {
		return nil
	}
	f.size = extent{}
	for _, parsed := range document.Content[0].Content {
		item, size := e.visit(parsed, f.depth)
		items, f.size = append(items, item), extent{f.size.bytes + size.bytes, max(f.size.depth, size.depth)}
	}
	return items
}

// aliases yields the anchors that the text seems to name, each once.
func (f *fold) aliases(yield func(string, *anchor) bool) {
	if len(f.pass.anchors) == 0 {
		return
	}
	seen := map[*anchor]bool{nil: true}
	for _, rest, found := bytes.Cut(f.text(), []byte("*")); found; _, rest, found = bytes.Cut(rest, []byte("*")) {
		end := 0
		for end < len(rest) && isAnchorByte(rest[end]) {
			end++
		}
		name := string(rest[:end])
		if a := f.pass.anchorAbove(name, f.at); !seen[a] {
			if seen[a] = true; !yield(name, a) {
				return
			}
		}
	}
}

// mayHold reports whether a scalar of the items could be one of some words.
func (f *fold) mayHold(words ...string) bool {
	for _, a := range f.aliases {
		if a.node.holds(words) {
			return true
		}
	}
	has := func(word string) bool { return bytes.Contains(f.text(), []byte(word)) }
	return has(`\`) || slices.ContainsFunc(words, has)
}

// holds reports whether a tree without folds has one of some words as a scalar.
func (n *node) holds(words []string) bool {
	return slices.Contains(words, n.Value) || slices.ContainsFunc(n.Content, func(child *node) bool { return child.holds(words) })
}
