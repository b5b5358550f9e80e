package discovery

import (
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	runtimev3 "github.com/envoyproxy/go-control-plane/envoy/service/runtime/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"
)

// fillIn adds to view a resource for each name that the proxy asks for in vain,
// where absence has a meaning: a runtime layer has no keys, and a filter has its
// default config. Otherwise Envoy would keep the deleted resource in force, and
// wait 15 s for it when it starts.
func (m *machine) fillIn(view Snapshot) Snapshot {
	// Delta says that a layer is gone, and Envoy then clears it.
	if w := m.watches[Runtime]; w != nil && m.framing == sotw {
		view = m.withEmptyLayers(view, w.Subscription)
	}
	if w := m.watches[Extension]; w != nil {
		view = m.withDefaultFilters(view, w.Subscription)
	}
	return m.fillInForGRPC(view)
}

// fillInForGRPC adds to view what the server makes for a gRPC client or server, and takes out
// the originals that it has not asked for.
func (m *machine) fillInForGRPC(view Snapshot) Snapshot {
	return m.withAggregateAliases(m.withServerListeners(view))
}

func (c *cache) withEmptyLayers(view Snapshot, sub Subscription) Snapshot {
	if absent := c.absent(sub, view); absent != nil {
		view.sets[Runtime] = c.overlay(view.sets[Runtime], cached(c, opEmptyLayers.on(absent.sum), func() (*set, int) {
			var layers []*Resource
			for r := range absent.all() {
				if layer, err := NewResource(&runtimev3.Runtime{Name: r.key.Name, Layer: &structpb.Struct{}}, nil); err == nil {
					layers = append(layers, layer)
				}
			}
			return newSet(layers...), editCost(len(layers))
		}))
	}
	return view
}

func (c *cache) withDefaultFilters(view Snapshot, sub Subscription) Snapshot {
	absent := c.absent(sub, view)
	if absent == nil {
		return view
	}
	listeners, clusters, filters := view.sets[Listener], view.sets[Cluster], view.sets[Extension]
	key := opDefaultFilters.on(absent.sum, listeners.digest(), clusters.digest(), filters.digest())
	view.sets[Extension] = cached(c, key, func() (*set, int) {
		users := slices.Concat(listeners.list(), clusters.list(), filters.list())
		var defaults []*Resource
		for r := range absent.all() {
			if config := defaultConfig(r.key, users); config != nil {
				if filter, err := NewResource(&corev3.TypedExtensionConfig{Name: r.key.Name, TypedConfig: config}, nil); err == nil {
					defaults = append(defaults, filter)
				}
			}
		}
		return filters.with(defaults...), editCost(len(defaults))
	})
	return view
}

// defaultConfig returns the default_config of a filter if all that name it give
// the same one, since one resource reaches them all.
func defaultConfig(filter Key, users []*Resource) *anypb.Any {
	var defaults []*anypb.Any
	for _, user := range users {
		if !containsKey(user.refs, filter) {
			continue
		}
		m, err := user.Message()
		if err != nil {
			return nil
		}
		walk(m, func(f field) {
			if n, _, ok := f.naming(); ok && n.target == Extension && canonicalName(f.owner.Get(f.desc).String()) == filter.Name {
				source, _ := f.sibling(n.source).(*corev3.ExtensionConfigSource)
				defaults = append(defaults, source.GetDefaultConfig())
			}
		})
	}
	if defaults = slices.CompactFunc(defaults, func(a, b *anypb.Any) bool { return proto.Equal(a, b) }); len(defaults) != 1 {
		return nil
	}
	return defaults[0]
}
