package kube

import (
	"cmp"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/envoyconfig"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/multicluster"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

var errNotListed = errors.New("the API server has not listed everything yet")

// watches is all that a Source reads. One goroutine owns it.
type watches struct {
	wake wake.Signal // for the goroutine that owns it
	// clusters has the Services of every cluster, and settings the rest of the local one.
	clusters *multicluster.Set
	settings *client.Watcher

	configs        *client.Informer[envoyconfig.Object]
	secrets        *client.Informer[offer]
	configMaps     *client.Informer[offer]
	clusterSecrets *multicluster.Secrets
	rollback       *client.Informer[[]byte]

	secretsChanged bool // a certificate or a kubeconfig has, since the last save
}

// watch starts the watches. If optional is set and returns true for the error of a
// listing, those Secrets or EnvoyConfigs count as absent.
func (s *Source) watch(optional func(error) bool) *watches {
	o := s.options
	w := &watches{wake: wake.NewSignal()}
	w.clusters = multicluster.NewSet(s.client, multicluster.Options{
		Local: o.ClusterID, Namespaces: o.ServiceNamespaces, Timeout: o.SyncTimeout, Notify: w.wake.Notify,
	})
	w.settings = s.client.NewWatcher(w.wake.Notify)
	w.configs = envoyconfig.Watch(w.settings, o.inConfigNamespaces(client.Query{Optional: func(err error) bool {
		return apierrors.IsNotFound(err) || optional != nil && optional(err) // not found: there is no CRD
	}}))
	w.secrets = client.Watch(w.settings,
		o.inConfigNamespaces(client.Query{Kind: client.Secrets(), Labels: sdsLabel, Optional: optional}), stripSecret)
	// An installation that serves no CA from a ConfigMap need not grant the right to list them.
	configMaps := client.NewKind(corev1.SchemeGroupVersion, "configmaps", &corev1.ConfigMap{}, &corev1.ConfigMapList{})
	w.configMaps = client.Watch(w.settings,
		o.inConfigNamespaces(client.Query{Kind: configMaps, Labels: sdsLabel, Optional: apierrors.IsForbidden}), stripConfigMap)
	w.clusterSecrets = multicluster.WatchSecrets(w.settings, o.Namespace, optional)
	w.rollback = watchRollback(w.settings, o.Namespace, optional)
	return w
}

// read takes in what has happened to Services and Secrets, and reports whether
// a resource may differ for it. It leaves alone what has not been listed in full.
func (s *Source) read(w *watches, settingsSynced bool) (changed bool) {
	if settingsSynced {
		s.certificates.apply(w.secrets.Take(), secretKeyPair, secretCA)
		s.certificates.apply(w.configMaps.Take(), configMapCA)
		if s.certificates.promote(time.Now()) {
			w.secretsChanged, changed = true, true
		}
		if secrets := w.clusterSecrets.Take(); secrets != nil {
			w.clusters.Reconcile(secrets)
			w.secretsChanged = true
		}
	}
	updates := w.clusters.Take()
	return len(updates) > 0 && s.registry.Apply(updates...) || changed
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
