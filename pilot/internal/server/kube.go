package server

import "github.com/xdspilot/xdspilot/pilot/internal/admin"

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
