package krt

// Join merges collections. Where several hold one key, the earliest in the
// argument list wins. Values are compared as the first collection does.
func Join[T any](name string, first Collection[T], rest ...Collection[T]) Collection[T] {
	head := first.base()
	j := &join[T]{store: newStore(head.graph, name, head.equal), fresh: true}
	for _, c := range append([]Collection[T]{first}, rest...) {
		source := c.base()
		if source.graph != j.graph {
			j.graph.misused("%q joins %q, which is in another graph", name, source.name)
			continue
		}
		j.sources = append(j.sources, source)
		j.reads = append(j.reads, &source.header)
	}
	j.graph.add(j, &j.header)
	return j
}

type join[T any] struct {
	*store[T]
	sources []*store[T] // by precedence
	fresh   bool        // not yet filled
}

func (j *join[T]) recompute() {
	for _, source := range j.sources {
		if j.fresh {
			for key := range source.items {
				j.resolve(key)
			}
		}
		for _, event := range source.events {
			j.resolve(event.Key)
		}
	}
	j.fresh = false
	j.inheritSync()
	j.seal()
}

func (j *join[T]) resolve(key string) {
	for _, source := range j.sources {
		if value, ok := source.items[key]; ok {
			j.set(key, value)
			return
		}
	}
	j.remove(key)
}
