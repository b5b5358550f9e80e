package kube

import (
	"cmp"
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/envoyconfig"
)

// ReadOnce submits what the clusters hold now, with each EnvoyConfig as a server has it. Secrets
// and EnvoyConfigs that the user may not list count as absent.
func (s *Source) ReadOnce(ctx context.Context, inlet source.Inlet) error {
	w := s.watch(apierrors.IsForbidden)
	defer w.close()
	if err := s.readOnce(ctx, w); err != nil {
		return fmt.Errorf("reading Kubernetes at %s: %w", s.client.Server(), err)
	}
	inlet.SubmitLive(s.takeGenerated)
	s.synced.Open()
	inlet.Submit(source.Batch{Changed: envoyconfig.InService(w.configs.Take()), Complete: true})
	return nil
}

// DocumentName returns the name that an EnvoyConfig has as a document, once it is applied.
func (s *Source) DocumentName(namespace, name string) string {
	return cmp.Or(namespace, s.options.Namespace) + "/" + name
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
