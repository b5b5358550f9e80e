package config

import (
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
)

// An anchor is a node that aliases may name. Its tree has no folds.
type anchor struct {
	node *node
	size extent // zero while the node is being visited
	sum  []byte // see digest
}

// anchorAbove returns the last anchor of a name before a position, or nil.
func (p *pass) anchorAbove(name string, at Position) *anchor {
	all := p.anchors[name]
	i, _ := slices.BinarySearchFunc(all, at, func(a *anchor, at Position) int { return positionOf(a.node).compare(at) })
	if i == 0 {
		return nil
	}
	return all[i-1]
}

// digest is the same for anchors whose aliases mean the same, and count the same towards the limits.
func (a *anchor) digest() []byte {
	if a.sum == nil {
		h := sha256.New()
		_, _ = fmt.Fprint(h, a.size) // a hash takes any write
		a.node.describe(h)
		a.sum = h.Sum(nil)
	}
	return a.sum
}

func (n *node) describe(to io.Writer) {
	_, _ = fmt.Fprintf(to, "(%d %d %d %d %q)", n.Kind, n.Style, n.tag, len(n.Content), n.Value)
	for _, child := range n.Content {
		child.describe(to)
	}
}
