package translate

import (
	"cmp"
	"slices"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// Differing returns the routes that two configs serve differently, and the Gateways whose listeners
// differ. It costs as much as the resources that differ.
func Differing(from, to *source.Config) map[ID]bool {
	differ := map[ID]bool{}
	for change := range from.Changes(to) {
		if r := cmp.Or(change.New, change.Old); r.Key().Type == discovery.Listener && config.OriginOf(r) != nil {
			if id := ParseID(config.OriginOf(r).File); id.Kind == KindGateway {
				differ[id] = true
			}
		}
		before, after := partsByRoute(change.Old), partsByRoute(change.New)
		for _, side := range []map[ID][]proto.Message{before, after} {
			for id := range side {
				if id.IsRoute() && !slices.EqualFunc(before[id], after[id], proto.Equal) {
					differ[id] = true
				}
			}
		}
	}
	return differ
}

// partsByRoute reads from their names which route each part of a resource was made from.
func partsByRoute(r *discovery.Resource) map[ID][]proto.Message {
	if r == nil || !slices.Contains([]discovery.Type{discovery.VirtualHost, discovery.Route, discovery.Listener}, r.Key().Type) {
		return nil
	}
	parts := map[ID][]proto.Message{}
	add := func(name string, part proto.Message) { parts[ParseID(name)] = append(parts[ParseID(name)], part) }
	addRoutes := func(hosts ...*routev3.VirtualHost) {
		for _, host := range hosts {
			for _, route := range host.GetRoutes() {
				add(route.GetName(), route)
			}
		}
	}
	switch m, _ := r.Message(); m := m.(type) { // it was encoded from this very type
	case *routev3.VirtualHost:
		addRoutes(m)
	case *routev3.RouteConfiguration:
		addRoutes(m.GetVirtualHosts()...)
	case *listenerv3.Listener:
		add(m.GetMetadata().GetFilterMetadata()[metadataNamespace].GetFields()[routeField].GetStringValue(), m)
		for _, chain := range m.GetFilterChains() {
			add(chain.GetName(), chain)
		}
	}
	return parts
}
