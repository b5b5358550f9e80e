package gate

import (
	"maps"
	"slices"
	"strings"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// Dump shows the krt collections of the sources and of the gate as one graph. The sources lead to
// the gate's inputs, and its outputs lead to the given views.
func (g *Gate) Dump(limit int, views []*revision.View) []krt.CollectionDump {
	var dumps []krt.CollectionDump
	var sources []string
	for _, s := range g.opts.Sources {
		node := krt.CollectionDump{Name: "source " + s.Describe().Kind, Synced: s.Synced().HasSynced()}
		if dumper, ok := s.(source.Dumper); ok {
			for _, collection := range dumper.Dump(limit) {
				dumps, node.Reads = append(dumps, collection), append(node.Reads, collection.Name)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(g.Inlet(s.Describe().Kind).Verdicts())) {
			if node.Size++; node.Size <= limit {
				node.Items = append(node.Items, krt.ItemDump{Key: name})
			}
		}
		dumps, sources = append(dumps, node), append(sources, node.Name)
	}
	for _, collection := range g.pipeline.graph.Dump(krt.DumpOptions{Limit: limit, Value: describePlacement}) {
		if collection.Reads == nil {
			collection.Reads = sources
		}
		dumps = append(dumps, collection)
	}
	node := krt.CollectionDump{Name: "views", Synced: g.Status().Ready, Reads: []string{"accepted", "generated", "stand-ins"}, Size: len(views)}
	for _, view := range views[:min(len(views), limit)] {
		node.Items = append(node.Items, krt.ItemDump{Key: view.Key().String(), Value: view.Snapshot().Revision()})
	}
	return append(dumps, node)
}

func describePlacement(value any) any {
	if p, ok := value.(revision.Placement); ok {
		return strings.TrimSpace(p.Version() + " " + config.OriginOf(p.Resource).String())
	}
	return nil
}
