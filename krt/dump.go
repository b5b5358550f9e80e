package krt

// DumpOptions says how much of each collection a dump shows.
type DumpOptions struct {
	// Limit bounds the items of each collection. Zero shows them all.
	Limit int
	// Value turns a value into what the dump shows of it. Values may be secret,
	// so with a nil function the dump has keys alone.
	Value func(any) any
}

// CollectionDump is the state of one collection, ready for encoding as JSON.
type CollectionDump struct {
	Name   string `json:"name"`
	Synced bool   `json:"synced"`
	// Reads names the collections that this one derives from or has fetched.
	Reads []string `json:"reads,omitempty"`
	// Size counts all items, those beyond the limit too.
	Size  int        `json:"size"`
	Items []ItemDump `json:"items,omitempty"`
}

// ItemDump is one value of a collection and, if derived, where it came from.
type ItemDump struct {
	Key   string `json:"key"`
	Value any    `json:"value,omitempty"`
	// Source is the key of the source value that yielded it.
	Source string `json:"source,omitempty"`
	// Fetches describes what the transform fetched for that source value.
	Fetches []string `json:"fetches,omitempty"`
	// Shadows lists the other source keys that yield this key, and lose.
	Shadows []string `json:"shadows,omitempty"`
}

// Dump returns one consistent state of all collections, in creation order.
func (g *Graph) Dump(opts DumpOptions) []CollectionDump {
	g.writer.Lock()
	defer g.writer.Unlock()
	dumps := make([]CollectionDump, len(g.nodes))
	for i, n := range g.nodes {
		dumps[i] = n.dump(opts)
	}
	return dumps
}

func (s *store[T]) dump(opts DumpOptions) CollectionDump {
	out := CollectionDump{Name: s.name, Synced: s.complete, Size: len(s.items)}
	for _, from := range s.reads {
		if from.name != "" {
			out.Reads = append(out.Reads, from.name)
		}
	}
	keys := sortedKeys(s.items)
	if opts.Limit > 0 {
		keys = keys[:min(len(keys), opts.Limit)]
	}
	for _, key := range keys {
		item := ItemDump{Key: key}
		if opts.Value != nil {
			item.Value = opts.Value(s.items[key])
		}
		out.Items = append(out.Items, item)
	}
	return out
}

func (d *derived[I, O]) dump(opts DumpOptions) CollectionDump {
	out := d.store.dump(opts)
	for i := range out.Items {
		item := &out.Items[i]
		owner := d.owners[item.Key]
		item.Source = owner.key
		for _, fetch := range owner.fetches {
			item.Fetches = append(item.Fetches, fetch.describe())
		}
		if losers := d.shadowed[item.Key]; len(losers) > 0 {
			item.Shadows = sortedKeys(losers)
		}
	}
	return out
}
