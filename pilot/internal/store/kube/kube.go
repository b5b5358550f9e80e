// Package kube keeps a fleet's store in one Kubernetes namespace. Each key is an
// object: a Lease if it expires, and otherwise a Secret, since config may hold
// private keys.
//
// The API server does not expire Leases. A replica that watches them deletes one
// that it has seen unchanged for its whole duration, so clocks need not agree.
package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/xdspilot/xdspilot/pilot/internal/store"
)

// Store implements [store.Store].
type Store struct {
	namespace string
	pool      *http.Client
	objects   dynamic.Interface
	metadata  metadata.Interface
}

// New returns the store in a namespace. It does not connect yet.
func New(config *rest.Config, namespace string) (*Store, error) {
	config = rest.CopyConfig(config)
	// The default of 5 requests a second would hold a lease's renewal up behind a large revision.
	config.UserAgent, config.QPS, config.Burst, config.WarningHandler = "xdspilot", 100, 200, rest.NoWarnings{}
	pool, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	s := &Store{namespace: namespace, pool: pool}
	if s.objects, err = dynamic.NewForConfigAndClient(config, pool); err != nil {
		return nil, err
	}
	if s.metadata, err = metadata.NewForConfigAndClient(config, pool); err != nil {
		return nil, err
	}
	return s, nil
}

// String implements [store.Store].
func (s *Store) String() string { return "kubernetes (namespace " + s.namespace + ")" }

// Close implements [store.Store].
func (s *Store) Close() { utilnet.CloseIdleConnectionsFor(s.pool.Transport) }

func (s *Store) in(dir string) dynamic.ResourceInterface {
	return s.objects.Resource(resourceOf(dir)).Namespace(s.namespace)
}

// quiet keeps client-go from logging, in a format of its own, the errors that it returns.
func quiet(ctx context.Context) context.Context { return klog.NewContext(ctx, klog.Logger{}) }

func selecting(dir string) metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: dirLabel + "=" + dir}
}

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, key string) (store.Entry, error) {
	object, err := s.in(store.Dir(key)).Get(quiet(ctx), objectName(key), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return store.Entry{Key: key}, nil
	case err != nil:
		return store.Entry{Key: key}, s.explain(err, "get", store.Dir(key))
	}
	return store.Entry{Key: key, Value: valueOf(object), Version: versionOf(object)}, nil
}

// List implements [store.Store].
func (s *Store) List(ctx context.Context, dir string) ([]store.Entry, error) {
	d := directory{Store: s, name: dir}
	_, err := d.list(ctx)
	return d.entries, err
}

// Keys implements [store.Store].
func (s *Store) Keys(ctx context.Context, dir string) (entries []store.Entry, err error) {
	list, err := s.metadata.Resource(resourceOf(dir)).Namespace(s.namespace).List(quiet(ctx), selecting(dir))
	if err != nil {
		return nil, s.explain(err, "list", dir)
	}
	for _, object := range list.Items {
		if entry, ok := keyOf(&object); ok {
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, store.ByKey)
	return entries, nil
}

// Put implements [store.Store].
func (s *Store) Put(ctx context.Context, key string, value []byte, prev store.Version) (store.Version, error) {
	return s.Lease(ctx, key, value, prev, 0)
}

// Lease implements [store.Store].
func (s *Store) Lease(ctx context.Context, key string, value []byte, prev store.Version, ttl time.Duration) (store.Version, error) {
	err := store.CheckWrite(key, value, ttl)
	if err != nil {
		return store.Absent, err
	}
	dir, verb, object := store.Dir(key), "update", newObject(key, value, prev, ttl)
	if prev == store.Absent {
		verb = "create"
		object, err = s.in(dir).Create(quiet(ctx), object, metav1.CreateOptions{})
	} else {
		object, err = s.in(dir).Update(quiet(ctx), object, metav1.UpdateOptions{})
	}
	if err != nil {
		return store.Absent, s.explain(err, verb, dir)
	}
	return versionOf(object), nil
}

// Delete implements [store.Store].
func (s *Store) Delete(ctx context.Context, key string, prev store.Version) error {
	if prev == store.Absent {
		return store.ErrConflict
	}
	uid, resourceVersion := splitVersion(prev)
	unchanged := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &uid, ResourceVersion: &resourceVersion}}
	return s.explain(s.in(store.Dir(key)).Delete(quiet(ctx), objectName(key), unchanged), "delete", store.Dir(key))
}

// explain turns the API server's answer to a verb into the contract's errors.
func (s *Store) explain(err error, verb, dir string) error {
	var failure *apierrors.StatusError
	switch {
	case !errors.As(err, &failure):
		return err
	// When a create finds nothing, it is the namespace that is missing.
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err), apierrors.IsNotFound(err) && (verb == "update" || verb == "delete"):
		return store.ErrConflict
	// A quota or an admission policy also answers Forbidden, but with another message.
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot "+verb+" resource "):
		return fmt.Errorf("%w: RBAC lacks the right to %s %s in the namespace %s (the store needs get, list, watch, create, update and delete on secrets and leases; apply this release's rbac.yaml)",
			store.ErrDenied, verb, resourceOf(dir).Resource, s.namespace)
	}
	return err
}
