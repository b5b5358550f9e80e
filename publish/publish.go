// Package publish serves a krt collection of resources to proxies.
//
// Nothing is sent until the collection has synced. A proxy that reconnects to a
// server that is still loading its data keeps what it has, where a partial
// snapshot would delete the rest from it.
//
// Each resource must be under the key that [Key] gives it.
package publish

import (
	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/krt"
)

// Key is the key function for a collection of resources.
func Key(r *discovery.Resource) string { return r.Key().String() }

// NewServer returns a server that gives every proxy the resources, and whose health service says that it
// is ready once they have synced. If config has a Select, it is called first. An error from it turns the
// proxy away, and a view from it is served in place of the resources.
func NewServer(resources krt.Collection[*discovery.Resource], config discovery.Config) *discovery.Server {
	common, choose := NewView(resources), config.Select
	config.Select = func(p *discovery.Proxy) (*discovery.View, error) {
		if choose != nil {
			if view, err := choose(p); view != nil || err != nil {
				return view, err
			}
		}
		return common, nil
	}
	server := discovery.NewServer(config)
	server.SetReady(false)
	krt.RegisterOnceSynced(resources, func([]krt.Event[*discovery.Resource]) { server.SetReady(true) })
	return server
}

// NewView returns a view that follows the resources once they have synced. Each
// transaction is one push, and costs the size of its change.
func NewView(resources krt.Collection[*discovery.Resource]) *discovery.View {
	view := discovery.NewView()
	krt.RegisterOnceSynced(resources, func(events []krt.Event[*discovery.Resource]) {
		var removed []discovery.Key
		var put []*discovery.Resource
		for _, e := range events {
			if e.Kind == krt.Deleted {
				removed = append(removed, e.Old.Key())
			} else {
				put = append(put, e.New)
			}
		}
		snapshot, _ := view.Snapshot()
		view.Set(snapshot.Without(removed...).With(put...), "collection")
	})
	return view
}
