package krt

import (
	"errors"
	"fmt"
	"sync"
)

// ErrMisuse is wrapped by every error of [Graph.Update].
var ErrMisuse = errors.New("krt: misuse")

// Graph is a set of collections that change together.
type Graph struct {
	// writer is held for a whole transaction, handlers included. Its holder is
	// the only one to change anything, so it reads without taking mu.
	writer   sync.Mutex
	nodes    []node // in creation order, which is a topological order
	onCommit handlers[struct{}]

	// mu guards what readers see, and is only ever held briefly.
	mu     sync.RWMutex
	misuse error
}

// node is a collection as its graph sees it. A transaction takes every node
// through each of the first three steps before it starts on the next step.
type node interface {
	recompute()              // catch up with the nodes before it
	publish() (changed bool) // show the result to readers; g.mu is held
	notify()                 // run handlers
	dump(DumpOptions) CollectionDump
}

// NewGraph returns an empty graph. Collections may be added at any time.
func NewGraph() *Graph { return &Graph{} }

// Tx is the permission to write to inputs, valid during one [Graph.Update].
type Tx struct {
	graph *Graph // nil once Update has returned
}

// Update runs write as one transaction, and returns when every collection is up
// to date and every handler has returned. Concurrent calls take turns.
//
// The transaction always commits. An error reports the first programming
// mistake seen since the last Update.
func (g *Graph) Update(write func(*Tx)) error {
	g.writer.Lock()
	defer g.writer.Unlock()
	tx := &Tx{graph: g}
	write(tx)
	tx.graph = nil
	g.commit()

	g.mu.Lock()
	defer g.mu.Unlock()
	err := g.misuse
	g.misuse = nil
	return err
}

// OnCommit calls f at the end of each transaction that changed or synced any
// collection, after that transaction's other handlers. Use it to turn the
// events of several collections into one result. It is synced from the start.
func (g *Graph) OnCommit(f func()) *Registration {
	g.writer.Lock()
	defer g.writer.Unlock()
	r := newRegistration()
	g.onCommit.add(r, func(struct{}) { f() })
	r.synced.open()
	return r
}

func (g *Graph) commit() {
	for _, n := range g.nodes {
		n.recompute()
	}
	changed := false
	g.mu.Lock()
	for _, n := range g.nodes {
		changed = n.publish() || changed
	}
	g.mu.Unlock()
	for _, n := range g.nodes {
		n.notify()
	}
	if changed {
		g.onCommit.call(struct{}{})
	}
}

// add appends a node, and gives it its first content.
func (g *Graph) add(n node, h *header) {
	g.writer.Lock()
	defer g.writer.Unlock()
	h.position = len(g.nodes)
	g.nodes = append(g.nodes, n)
	n.recompute()
	g.mu.Lock()
	n.publish()
	g.mu.Unlock()
	n.notify()
}

func (g *Graph) misused(format string, args ...any) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.misuse == nil {
		g.misuse = fmt.Errorf("%w: %s", ErrMisuse, fmt.Sprintf(format, args...))
	}
}
