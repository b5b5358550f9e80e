package admin

import (
	"net/http"
	"slices"
	"strings"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/admin/graph"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

// graph feeds a figure of the status page.
func (s *Server) graph(r *http.Request) (api.Graph, error) {
	streams, err := s.find(r.URL.Query().Get("id"))
	if err != nil {
		return api.Graph{}, err
	}
	return graph.Build(streams[0].forGraph(), strings.TrimSpace(r.URL.Query().Get("q"))), nil
}

func (s stream) forGraph() graph.Proxy {
	if s.Content == nil {
		return graph.Proxy{}
	}
	applied := s.Held()
	subscriptions := make(map[discovery.Type]discovery.Subscription)
	for _, t := range discovery.Types() {
		subscriptions[t] = s.Subscription(t)
	}
	return graph.Proxy{
		Config:     s.Content.Snapshot(),
		Subscribed: func(r *discovery.Resource) bool { return rollout.Covers(subscriptions[r.Key().Type], r) },
		Ref:        s.refTo,
		State: func(r *discovery.Resource) api.State {
			switch {
			case r.Equal(applied.Get(r.Key())):
				return api.Synced
			case s.nacked(r):
				return api.Refusing
			default:
				return api.Pending
			}
		},
	}
}

func (s stream) nacked(r *discovery.Resource) bool {
	return slices.ContainsFunc(s.status.Types, func(t discovery.TypeStatus) bool {
		return t.Refusal != nil && slices.ContainsFunc(t.Refusal.Resources, r.Equal)
	})
}
