package server

import (
	"context"

	"github.com/xdspilot/xdspilot/pilot/internal/admin"
	"github.com/xdspilot/xdspilot/pilot/internal/admin/api"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/multicluster"
)

// kubeSource follows Kubernetes.
type kubeSource struct{ *kube.Source }

func (k kubeSource) ids() []string { return []string{k.Identity()} }

func (k kubeSource) configure(opts *gate.Options) { k.Configure(opts) }

func (k kubeSource) describe(opts *admin.Options) {
	gate := opts.Gate
	opts.Graphs = func() any { return append(k.Dump(dumpLimit), gate.Dump(dumpLimit)...) }
	opts.Clusters = func() any { return k.Status().Clusters }
	opts.Metrics.WatchClusters(func() (states []string) {
		for _, cluster := range k.Status().Clusters {
			if cluster.SecretName != "" {
				states = append(states, string(cluster.SyncStatus))
			}
		}
		return states
	})
	opts.Kubernetes = k.status
}

// status lists each remote cluster as a source, so that one out of reach raises the same alert.
func (k kubeSource) status() admin.KubernetesStatus {
	status := k.Status()
	shown := admin.KubernetesStatus{Error: status.Error, Warnings: status.Warnings}
	for _, c := range status.Remotes() {
		if c.SyncStatus == multicluster.Closed && c.Error == "" {
			continue // it has left
		}
		synced := c.SyncStatus != multicluster.Syncing
		shown.Remotes = append(shown.Remotes, api.Source{
			Name: kube.SourceName + "/" + c.ID, Kind: kube.SourceName,
			Synced: synced, Stale: synced && c.SyncStatus != multicluster.Synced, Message: c.Error,
		})
	}
	return shown
}

func (k kubeSource) run(ctx context.Context, s *server) error {
	s.rollout.ShareRollback(k.SaveRollback)
	k.Run(ctx, kube.Outlets{Gate: s.gate, Rollout: s.rollout, State: s.state, Log: s.log.Named("kube")})
	return nil
}

func (k kubeSource) reload(ctx context.Context) error { return k.CatchUp(ctx) }
