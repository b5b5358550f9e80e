// Package kube makes Kubernetes a source of config: Services and certificates
// become live resources, and EnvoyConfigs become documents for the gate.
//
//	API servers ─ client ─┬─ multicluster ─ registry (krt) ─┬─ Sink.SubmitLive
//	                      ├─ certificates ──────────────────┘
//	                      └─ envoyconfig ─ Sink.Submit, and status back
//
// # Guarantees
//
//   - The gate hears nothing until the local cluster has been listed in full,
//     and each remote one has been listed or has timed out.
//   - An outage removes nothing. If one is under way at start, the saved state
//     is served after [Options.SyncTimeout]; without any, nothing is.
//   - Deletions of EnvoyConfigs that follow each other closely are one change,
//     and the loss of their CRD removes nothing.
//   - A namespace that loses its label counts as if its EnvoyConfigs were deleted.
//     Its certificates stay for as long as config in service refers to them.
//   - Events that arrive while the gate is busy are merged into one change.
package kube

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/envoyconfig"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/multicluster"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/registry"
)

// SourceName is the name of this source in the gate and in status.
const SourceName = "kubernetes"

// Source reads a cluster, and the remote ones that it names.
type Source struct {
	// FollowRollback, if set before Run, is given the content of the rollback Secret as it changes.
	FollowRollback func(data []byte)

	options      Options
	client       *client.Client
	registry     *registry.Registry
	subsets      *subsets
	certificates *certificates
	uses         uses

	synced  *source.Latch
	objects atomic.Pointer[envoyconfig.Objects] // set once they are served
	status  atomic.Pointer[Status]
}

// New finds the cluster. It does not connect yet.
func New(options Options) (*Source, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	config, namespace, err := client.Load(options.Kubeconfig, options.Context)
	if err != nil {
		return nil, err
	}
	s := &Source{options: options.resolved(namespace), certificates: newCertificates(), synced: source.NewLatch()}
	if s.client, err = client.New(config); err != nil {
		return nil, err
	}
	s.registry = registry.New(registry.Options{
		Local: s.options.ClusterID, Domain: s.options.ClusterDomain, PreferLocal: s.options.PreferLocal, NoExternalNames: s.options.NoExternalNames,
	})
	s.subsets = newSubsets(s.registry)
	s.status.Store(&Status{Error: errNotListed.Error(), Clusters: []multicluster.Status{{ID: s.options.ClusterID, SyncStatus: multicluster.Syncing}}})
	return s, nil
}

// Describe implements [source.Source].
func (s *Source) Describe() source.Description {
	return source.Description{
		Kind: SourceName, IDs: []string{SourceName + " " + s.client.Server() + " " + s.options.Namespace},
		Independent: true, Discovers: s.discovers,
	}
}

// Cluster returns the client of the local cluster, and the options with their defaults filled in.
func (s *Source) Cluster() (*client.Client, Options) { return s.client, s.options }

// Synced implements [source.Source].
func (s *Source) Synced() krt.Syncer { return s.synced }

// Health lists each remote cluster as a part, so that one out of reach raises the same alert.
func (s *Source) Health() source.Health {
	status := s.Status()
	health := source.Health{Warnings: status.Warnings, Parts: []source.PartHealth{{Name: SourceName, Synced: status.Serving, Error: status.Error}}}
	for _, c := range status.Remotes() {
		if left := c.SyncStatus == multicluster.Closed && c.Error == ""; !left {
			health.Parts = append(health.Parts, source.PartHealth{
				Name: SourceName + "/" + c.ID, Synced: c.SyncStatus != multicluster.Syncing, Error: c.Error,
				Unused: slices.Contains(status.unused, c.ID),
			})
		}
	}
	return health
}

// CatchUp returns once the gate has the EnvoyConfigs that the cluster has now,
// or at once while nothing is served.
func (s *Source) CatchUp(ctx context.Context) error {
	if objects := s.objects.Load(); objects != nil {
		return objects.CatchUp(ctx, s.client, s.options.inConfigNamespaces(client.Query{}))
	}
	return nil
}

// Dump returns the collections behind the generated resources.
func (s *Source) Dump(limit int) []krt.CollectionDump {
	return s.registry.Dump(krt.DumpOptions{Limit: limit})
}
