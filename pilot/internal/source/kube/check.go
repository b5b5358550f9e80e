package kube

import (
	"cmp"
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/envoyconfig"
)

// Check is [gate.Check] for documents that are to join what the clusters
// hold now. An EnvoyConfig among them takes the place of its namesake there.
// Secrets and EnvoyConfigs that the user may not list count as absent.
func Check(ctx context.Context, cluster Options, options gate.Options, documents []gate.Document) (gate.Result, error) {
	s, err := New(cluster)
	if err != nil {
		return gate.Result{}, err
	}
	w := s.watch(apierrors.IsForbidden)
	defer w.close()
	if err := s.readOnce(ctx, w); err != nil {
		return gate.Result{}, fmt.Errorf("reading Kubernetes at %s: %w", s.client.Server(), err)
	}
	s.Configure(&options)
	options.Reader = cmp.Or(options.Reader, &check.Reader{})
	configGate := gate.New(options)
	configGate.Generate(s.takeGenerated)
	configGate.Apply(gate.Batch{Source: SourceName, Changed: envoyconfig.InService(w.configs.Take())})

	replaced := gate.Batch{Source: SourceName}
	for _, d := range documents {
		file, _ := options.Reader.Read(d.Name, d.Data) // the gate reports the problems
		for _, group := range file.Groups {
			if group.Name != "" {
				replaced.Removed = append(replaced.Removed, cmp.Or(group.Namespace, s.options.Namespace)+"/"+group.Name)
			}
		}
	}
	return configGate.Try(replaced, gate.Batch{Source: "files", Changed: documents}), nil
}

// readOnce gives up on the local cluster at its first error.
func (s *Source) readOnce(ctx context.Context, w *watches) error {
	ticker := time.NewTicker(tickPeriod)
	defer ticker.Stop()
	for deadline := time.Now().Add(s.options.SyncTimeout); ; {
		settingsSynced := w.settings.Synced()
		s.read(w, settingsSynced)
		synced := settingsSynced && w.clusters.LocalSynced()
		if synced && !w.awaitsRemote() {
			return nil
		}
		if err := w.err(); !synced && (err != nil || time.Now().After(deadline)) {
			return cmp.Or(err, errNotListed)
		}
		select {
		case <-w.wake:
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
