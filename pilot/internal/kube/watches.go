package kube

import (
	"cmp"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/xdspilot/xdspilot/pilot/internal/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/kube/envoyconfig"
	"github.com/xdspilot/xdspilot/pilot/internal/kube/multicluster"
)

var errNotListed = errors.New("the API server has not listed everything yet")

// watches is all that a Source reads. One goroutine owns it.
type watches struct {
	wake signal
	// clusters has the Services of every cluster, and settings the rest of the local one.
	clusters *multicluster.Set
	settings *client.Watcher

	configs        *client.Informer[envoyconfig.Object]
	certificates   *client.Informer[keyPair]
	clusterSecrets *multicluster.Secrets
	rollback       *client.Informer[[]byte]
}

// signal remembers that something happened, however often.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// watch starts the watches. If optional is set, it tells the errors that make
// Secrets and EnvoyConfigs count as absent.
func (s *Source) watch(optional func(error) bool) *watches {
	o := s.options
	w := &watches{wake: make(signal, 1)}
	w.clusters = multicluster.NewSet(s.client, multicluster.Options{
		Local: o.ClusterID, Namespaces: o.ServiceNamespaces, Timeout: o.SyncTimeout, Notify: w.wake.raise,
	})
	w.settings = s.client.NewWatcher(w.wake.raise)
	w.configs = envoyconfig.Watch(w.settings, o.ConfigNamespaces, func(err error) bool {
		return apierrors.IsNotFound(err) || optional != nil && optional(err) // not found: there is no CRD
	})
	w.certificates = client.Watch(w.settings,
		client.Query{Kind: client.Secrets(), Namespaces: o.ConfigNamespaces, Labels: sdsLabel, Optional: optional}, stripKeyPair)
	w.clusterSecrets = multicluster.WatchSecrets(w.settings, o.Namespace, optional)
	w.rollback = watchRollback(w.settings, o.Namespace, optional)
	return w
}

// read takes in what has happened to Services and Secrets, and reports whether
// anything did. It leaves alone what has not been listed in full.
func (s *Source) read(w *watches, settingsSynced bool) (changed bool) {
	s.reading.Lock()
	defer s.reading.Unlock()
	if settingsSynced {
		certificates := w.certificates.Take()
		s.certificates.apply(certificates)
		secrets := w.clusterSecrets.Take()
		if secrets != nil {
			s.setClusterSecrets(w, secrets)
		}
		changed = !certificates.Empty() || secrets != nil
	}
	updates := w.clusters.Take()
	return len(updates) > 0 && s.registry.Apply(updates...) || changed
}

func (s *Source) setClusterSecrets(w *watches, secrets map[string]*multicluster.Secret) {
	s.clusterSecrets = secrets
	w.clusters.Reconcile(secrets)
}

// awaitsRemote reports whether some remote cluster is still worth waiting for.
func (w *watches) awaitsRemote() bool {
	return slices.ContainsFunc(w.clusters.Statuses()[1:], func(c multicluster.Status) bool { return c.SyncStatus == multicluster.Syncing })
}

// err returns why the local cluster is not up to date, if a request has failed.
func (w *watches) err() error {
	var services error
	if message := w.clusters.Statuses()[0].Error; message != "" {
		services = errors.New(message)
	}
	return cmp.Or(services, w.settings.Err())
}

func (w *watches) close() {
	w.settings.Close()
	w.clusters.Close()
}
