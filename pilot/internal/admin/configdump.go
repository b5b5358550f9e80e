package admin

import (
	"encoding/json"
	"net/http"
	"slices"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/admin/diff"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

// configDump answers as Envoy's own /config_dump does, so that the same tools
// read both.
func (s *Server) configDump(r *http.Request) (json.RawMessage, error) {
	id := r.URL.Query().Get("proxyID")
	if id == "" {
		return nil, badRequest("name a proxy with ?proxyID=; /debug/syncz lists them")
	}
	streams, err := s.find(id)
	if err != nil {
		return nil, err
	}
	var sections dumpSections
	for _, t := range discovery.Types() {
		// Without ADS, a node has a stream for each type.
		i := slices.IndexFunc(streams, func(s stream) bool { return s.Content != nil && s.subscribes(t) })
		if i < 0 {
			continue
		}
		subscription := streams[i].Subscription(t)
		for resource := range streams[i].Content.Snapshot().All(t) {
			if !rollout.Covers(subscription, resource) {
				continue
			}
			if err := sections.add(resource); err != nil {
				return nil, err
			}
		}
	}
	return sections.marshal()
}

func (s stream) subscribes(t discovery.Type) bool {
	return slices.ContainsFunc(s.status.Types, func(status discovery.TypeStatus) bool { return status.Type == t })
}

type dumpSections struct {
	clusters   adminv3.ClustersConfigDump
	endpoints  adminv3.EndpointsConfigDump
	listeners  adminv3.ListenersConfigDump
	scopes     adminv3.ScopedRoutesConfigDump
	routes     adminv3.RoutesConfigDump
	secrets    adminv3.SecretsConfigDump
	extensions adminv3.EcdsConfigDump
}

// add leaves out the types for which Envoy's dump has no section.
func (d *dumpSections) add(r *discovery.Resource) error {
	body, err := diff.Redacted(r)
	name, version := r.Key().Name, r.Version()
	switch r.Key().Type {
	case discovery.Cluster:
		d.clusters.DynamicActiveClusters = append(d.clusters.DynamicActiveClusters,
			&adminv3.ClustersConfigDump_DynamicCluster{VersionInfo: version, Cluster: body})
	case discovery.Endpoint:
		d.endpoints.DynamicEndpointConfigs = append(d.endpoints.DynamicEndpointConfigs,
			&adminv3.EndpointsConfigDump_DynamicEndpointConfig{VersionInfo: version, EndpointConfig: body})
	case discovery.Listener:
		d.listeners.DynamicListeners = append(d.listeners.DynamicListeners, &adminv3.ListenersConfigDump_DynamicListener{
			Name: name, ActiveState: &adminv3.ListenersConfigDump_DynamicListenerState{VersionInfo: version, Listener: body},
		})
	case discovery.ScopedRoute:
		d.scopes.DynamicScopedRouteConfigs = append(d.scopes.DynamicScopedRouteConfigs,
			&adminv3.ScopedRoutesConfigDump_DynamicScopedRouteConfigs{Name: name, VersionInfo: version, ScopedRouteConfigs: []*anypb.Any{body}})
	case discovery.Route:
		d.routes.DynamicRouteConfigs = append(d.routes.DynamicRouteConfigs,
			&adminv3.RoutesConfigDump_DynamicRouteConfig{VersionInfo: version, RouteConfig: body})
	case discovery.Secret:
		d.secrets.DynamicActiveSecrets = append(d.secrets.DynamicActiveSecrets,
			&adminv3.SecretsConfigDump_DynamicSecret{Name: name, VersionInfo: version, Secret: body})
	case discovery.Extension:
		d.extensions.EcdsFilters = append(d.extensions.EcdsFilters,
			&adminv3.EcdsConfigDump_EcdsFilterConfig{VersionInfo: version, EcdsFilter: body})
	}
	return err
}

func (d *dumpSections) marshal() (json.RawMessage, error) {
	var dump adminv3.ConfigDump
	for _, section := range []proto.Message{&d.clusters, &d.endpoints, &d.listeners, &d.scopes, &d.routes, &d.secrets, &d.extensions} {
		packed, err := anypb.New(section)
		if err != nil {
			return nil, err
		}
		dump.Configs = append(dump.Configs, packed)
	}
	return protojson.MarshalOptions{UseProtoNames: true}.Marshal(&dump)
}
