package server

import (
	"net/http"

	"github.com/xdspilot/xdspilot/pilot/internal/admin"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/webhook"
)

func (s *server) newWebhook() http.Handler {
	return webhook.New(func(d source.Document) config.Problems { return s.gate.CheckAlone(kube.SourceName, d) })
}

// showClusters adds the Kubernetes clusters to the debug routes and the metrics.
func (s *server) showClusters(opts *admin.Options) {
	opts.Clusters = func() any { return s.kube.Status().Clusters }
	opts.Metrics.WatchClusters(func() (states []string) {
		for _, cluster := range s.kube.Status().Remotes() {
			states = append(states, string(cluster.SyncStatus))
		}
		return states
	})
}
