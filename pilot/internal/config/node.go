package config

import (
	"iter"

	"go.yaml.in/yaml/v3"
)

// A node is a mapping, a list or a scalar of a plain tree: one with no aliases, merge keys or
// repeated keys.
type node struct {
	Kind         yaml.Kind
	Style        yaml.Style
	Line, Column int
	Value        string
	// Content has the keys and values of a mapping, in turn. That of a list may have folds, so
	// read it with [items] or [node.item].
	Content []*node
	// fold is set on a child of a list that stands for a run of its items.
	fold *fold
	// byName is set on a large mapping. It gives its entries by [plainName], as small mappings.
	byName func() map[string]*node
	tag    tag
	folded bool // Content has folds
}

// A tag is one of the YAML tags that mean something here.
type tag uint8

const (
	floatTag tag = 1 + iota
	mergeTag
	ignoreTag
)

func tagOf(n *yaml.Node) tag {
	switch n.Tag {
	case "!!float":
		return floatTag
	case "!!merge":
		return mergeTag
	case "!ignore":
		return ignoreTag
	}
	return 0
}

// A nodeID is the same for a node each time that its text is parsed.
type nodeID struct {
	line, column int
	kind         yaml.Kind
}

func (n *node) id() nodeID { return nodeID{n.Line, n.Column, n.Kind} }

// entries yields the keys and values of a mapping, and nothing for other nodes.
func entries(n *node) iter.Seq2[*node, *node] {
	return func(yield func(key, value *node) bool) {
		if n == nil || n.Kind != yaml.MappingNode {
			return
		}
		content := n.Content
		for i := 0; i+1 < len(content) && yield(content[i], content[i+1]); i += 2 {
		}
	}
}

// items yields the items of a list, or a single value that stands for one.
func items(n *node) iter.Seq[*node] {
	return func(yield func(*node) bool) {
		if n.Kind != yaml.SequenceNode {
			yield(n)
			return
		}
		for i := range n.Content {
			for _, item := range n.run(i) {
				if !yield(item) {
					return
				}
			}
		}
	}
}

func hasItem(n *node, fits func(*node) bool) bool {
	for item := range items(n) {
		if fits(item) {
			return true
		}
	}
	return false
}

// run returns the items that a list's child stands for.
func (n *node) run(child int) []*node {
	if f := n.Content[child].fold; f != nil {
		return f.unfold()
	}
	return n.Content[child : child+1]
}

// width counts the items that a list's child stands for, without parsing them.
func (n *node) width() int {
	if n.fold != nil {
		return n.fold.items
	}
	return 1
}

// item returns an item of a list, or nil.
func (n *node) item(index int) *node {
	if n.Kind != yaml.SequenceNode || index < 0 {
		return nil
	}
	run := n.Content
	if n.folded {
		run = nil
		for i, child := range n.Content {
			if index < child.width() {
				run = n.run(i)
				break
			}
			index -= child.width()
		}
	}
	if index >= len(run) {
		return nil
	}
	return run[index]
}

// isPlain reports whether n is a scalar whose text decides its type.
func isPlain(n *node) bool {
	return n.Kind == yaml.ScalarNode && n.Style&^yaml.TaggedStyle == 0
}

func isNull(n *node) bool {
	return isPlain(n) && (n.Value == "" || n.Value == "~" || n.Value == "null" || n.Value == "Null" || n.Value == "NULL")
}
