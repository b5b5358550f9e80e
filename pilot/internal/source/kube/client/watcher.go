package client

import (
	"context"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"
)

// Watcher runs informers that sync, fail and end as a group.
type Watcher struct {
	client *Client
	notify func()
	ctx    context.Context
	cancel context.CancelFunc
	done   sync.WaitGroup

	mu         sync.Mutex // also guards the informers' pending changes
	watches    []*watchState
	selections map[string]*selection // by label selector
}

// watchState is the health of the watch of one kind in one namespace.
type watchState struct {
	namespace string
	listed    bool  // it has had a full listing
	err       error // of the last request
	// waived means that the kind has never been listed, for a reason that the query can do without.
	waived bool
	// deleted means that the namespace no longer exists, so its objects count as deleted.
	deleted bool
	// late means that the namespace was selected after the start. The others do not wait for it.
	late bool
	stop context.CancelFunc
}

func (s *watchState) awaited() bool { return !s.listed && !s.waived && !s.late }

// NewWatcher returns a group without informers. It calls notify, which must
// not block, when an informer has changes or the group's health may differ.
func (c *Client) NewWatcher(notify func()) *Watcher {
	// Failures are reported by Err, so client-go need not log each attempt.
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), klog.Logger{}))
	return &Watcher{client: c, notify: notify, ctx: ctx, cancel: cancel, selections: map[string]*selection{}}
}

// Synced reports whether every informer has had its first full listing, or can do without.
func (w *Watcher) Synced() bool {
	return w.find((*watchState).awaited) == nil
}

// Answered is like Synced, but does not wait for what the API server has forbidden.
func (w *Watcher) Answered() bool {
	return w.find(func(s *watchState) bool { return s.awaited() && !apierrors.IsForbidden(s.err) }) == nil
}

// Err returns why some informer is not up to date, or nil.
func (w *Watcher) Err() error {
	if s := w.find(func(s *watchState) bool { return s.err != nil && !s.waived && !s.deleted }); s != nil {
		return s.err
	}
	return nil
}

// DeletedNamespaces lists the watched namespaces that no longer exist.
func (w *Watcher) DeletedNamespaces() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	var namespaces []string
	for _, s := range w.watches {
		if s.deleted && !slices.Contains(namespaces, s.namespace) {
			namespaces = append(namespaces, s.namespace)
		}
	}
	return namespaces
}

// find returns a copy of the first state that fits, or nil.
func (w *Watcher) find(fits func(*watchState) bool) *watchState {
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := slices.IndexFunc(w.watches, fits); i >= 0 {
		return new(*w.watches[i])
	}
	return nil
}

// Close ends the informers and waits for them.
func (w *Watcher) Close() {
	w.cancel()
	w.done.Wait()
}

func (w *Watcher) update(change func()) {
	w.mu.Lock()
	change()
	w.mu.Unlock()
	w.notify()
}
