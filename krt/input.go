package krt

// Input is a collection that is written to. Its reads show the last commit,
// also inside the transaction that writes.
type Input[T any] struct {
	*store[T]
	key func(T) string
}

// NewInput adds an empty input to g. It is not synced until [Input.MarkSynced].
// The name is for errors and dumps.
func NewInput[T any](g *Graph, name string, key func(T) string, equal func(a, b T) bool) *Input[T] {
	in := &Input[T]{store: newStore(g, name, equal), key: key}
	g.add(in, &in.header)
	return in
}

// Set adds values, replacing any with the same keys.
func (in *Input[T]) Set(tx *Tx, values ...T) {
	if in.writable(tx) {
		for _, value := range values {
			in.set(in.key(value), value)
		}
	}
}

// Delete removes the values with these keys, where there are any.
func (in *Input[T]) Delete(tx *Tx, keys ...string) {
	if in.writable(tx) {
		for _, key := range keys {
			in.remove(key)
		}
	}
}

// Replace makes values the whole content. Only the differences have effects.
func (in *Input[T]) Replace(tx *Tx, values []T) {
	if in.writable(tx) {
		for key := range in.items {
			in.remove(key)
		}
		in.Set(tx, values...)
	}
}

// MarkSynced declares that, with this transaction, the input holds a complete
// state of its source. It cannot be undone.
func (in *Input[T]) MarkSynced(tx *Tx) {
	if in.writable(tx) {
		in.complete = true
	}
}

func (in *Input[T]) writable(tx *Tx) bool {
	if tx == nil || tx.graph != in.graph {
		in.graph.misused("%q was written to outside an Update of its graph", in.name)
		return false
	}
	return true
}

func (in *Input[T]) recompute() { in.seal() }
