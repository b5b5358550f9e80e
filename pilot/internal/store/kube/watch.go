package kube

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/xdspilot/xdspilot/pilot/internal/store"
)

const (
	// requestTimeout bounds the requests that a watch makes for itself.
	requestTimeout = 10 * time.Second
	// relistPeriod is how often a watch starts afresh, which bounds how long a dead
	// connection or a restored API server can keep it silent.
	relistPeriod = time.Minute
	// expiryPeriod is how often a watch looks for Leases that have run out.
	expiryPeriod = 250 * time.Millisecond
)

// A directory is one reader's copy of the objects with one value of dirLabel.
type directory struct {
	*Store
	name     string
	entries  []store.Entry
	deadline map[store.Version]time.Time // of each Lease, by this replica's clock
}

// Watch implements [store.Store].
func (s *Store) Watch(ctx context.Context, dir string, update func([]store.Entry)) error {
	d := directory{Store: s, name: dir, deadline: map[store.Version]time.Time{}}
	for {
		if err := d.follow(ctx, update); err != nil {
			return err
		}
	}
}

func (d *directory) list(ctx context.Context) (resourceVersion string, err error) {
	list, err := d.in(d.name).List(quiet(ctx), selecting(d.name))
	if err != nil {
		return "", d.explain(err, "list", d.name)
	}
	d.entries = nil
	for _, object := range list.Items {
		d.apply(watch.Added, &object)
	}
	return list.GetResourceVersion(), nil
}

func (d *directory) apply(change watch.EventType, object *unstructured.Unstructured) {
	entry, ok := keyOf(object)
	if !ok {
		return
	}
	if change == watch.Deleted {
		entry.Version = store.Absent
	} else if _, seen := d.deadline[entry.Version]; !seen && d.deadline != nil && d.name == store.Leases {
		d.deadline[entry.Version] = time.Now().Add(ttlOf(object))
	}
	entry.Value = valueOf(object)
	d.entries = store.With(d.entries, entry)
}

// follow lists the directory, and then reports its changes for relistPeriod.
func (d *directory) follow(ctx context.Context, update func([]store.Entry)) (err error) {
	options := selecting(d.name)
	listing, cancel := context.WithTimeout(ctx, requestTimeout)
	options.ResourceVersion, err = d.list(listing)
	cancel()
	if err != nil {
		return err
	}
	update(d.entries)

	watching, cancel := context.WithTimeout(ctx, relistPeriod)
	defer cancel()
	events, err := d.in(d.name).Watch(quiet(watching), options)
	if err != nil {
		return d.explain(err, "watch", d.name)
	}
	defer events.Stop()
	expiry := time.NewTicker(expiryPeriod)
	defer expiry.Stop()
	for {
		select {
		case <-expiry.C:
			if err := d.expire(ctx); err != nil {
				return err
			}
		case event, open := <-events.ResultChan():
			object, isObject := event.Object.(*unstructured.Unstructured)
			switch {
			case watching.Err() != nil:
				return ctx.Err()
			case !open:
				return errors.New("the API server closed the watch")
			case event.Type == watch.Error || !isObject:
				return apierrors.FromObject(event.Object)
			}
			d.apply(event.Type, object)
			update(d.entries)
		}
	}
}

// expire deletes the Leases that have run out, unless they were renewed meanwhile.
func (d *directory) expire(ctx context.Context) error {
	maps.DeleteFunc(d.deadline, func(version store.Version, _ time.Time) bool {
		return !slices.ContainsFunc(d.entries, func(e store.Entry) bool { return e.Version == version })
	})
	for _, entry := range d.entries {
		if deadline, leased := d.deadline[entry.Version]; leased && time.Now().After(deadline) {
			deleting, cancel := context.WithTimeout(ctx, requestTimeout)
			err := d.Delete(deleting, entry.Key, entry.Version)
			cancel()
			if err != nil && !errors.Is(err, store.ErrConflict) {
				return err
			}
			delete(d.deadline, entry.Version)
		}
	}
	return nil
}
