package client

import (
	"context"
	"slices"
	"sync"

	"k8s.io/klog/v2"
)

// Watcher runs informers that sync, fail and end as a group.
type Watcher struct {
	client *Client
	notify func()
	ctx    context.Context
	cancel context.CancelFunc
	done   sync.WaitGroup

	mu      sync.Mutex // also guards the informers' pending changes
	watches []*watchState
}

// watchState is the health of the watch of one kind in one namespace.
type watchState struct {
	listed bool
	err    error // of the last request
	// waived means that err is one that the query can do without, and that
	// the kind has counted as empty from the start.
	waived bool
}

// NewWatcher returns a group without informers. It calls notify, which must
// not block, when an informer has changes or the group's health may differ.
func (c *Client) NewWatcher(notify func()) *Watcher {
	// Failures are reported by Err, so client-go need not log each attempt.
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), klog.Logger{}))
	return &Watcher{client: c, notify: notify, ctx: ctx, cancel: cancel}
}

// Synced reports whether every informer has had its first full listing.
func (w *Watcher) Synced() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !slices.ContainsFunc(w.watches, func(s *watchState) bool { return !s.listed })
}

// Err returns why some informer is not up to date, or nil.
func (w *Watcher) Err() error { return w.firstError(false) }

// Waived returns why some informer counts as empty, or nil. See [Query.Optional].
func (w *Watcher) Waived() error { return w.firstError(true) }

func (w *Watcher) firstError(waived bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.watches {
		if s.err != nil && s.waived == waived {
			return s.err
		}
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
