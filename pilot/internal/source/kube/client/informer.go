package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// The bounds of the pause between retries, which jitter may double. client-go's
// default would leave endpoints stale for up to a minute after an outage.
const firstRetry, slowestRetry = 250 * time.Millisecond, 4 * time.Second

// Informer collects the changes to some objects, each stripped to a T.
type Informer[T any] struct {
	watcher *Watcher
	states  []*watchState // one for each namespace
	pending Changes[T]
	changed func() // if set, is called with the watcher locked whenever pending has something
}

// Watch starts an informer. The objects of the query's kind must be of type O.
// An object that strip turns into nil counts as absent.
func Watch[O metav1.Object, T any](w *Watcher, query Query, strip func(O) *T) *Informer[T] {
	informer := &Informer[T]{watcher: w}
	w.update(func() {
		for _, namespace := range query.namespaces() {
			startFeed(informer, query, &watchState{namespace: namespace}, strip)
		}
		if query.NamespaceLabels == "" {
			return
		}
		w.followSelected(query.NamespaceLabels, func(selected map[string]*struct{}, late bool) {
			scope := map[string]bool{}
			for _, namespace := range slices.AppendSeq(slices.Clone(query.Namespaces), maps.Keys(selected)) {
				scope[namespace] = true
			}
			for namespace := range informer.narrow(scope) {
				startFeed(informer, query, &watchState{namespace: namespace, late: late}, strip)
			}
		})
	})
	return informer
}

// startFeed starts the watch of one namespace. The watcher must be locked.
func startFeed[O metav1.Object, T any](i *Informer[T], query Query, state *watchState, strip func(O) *T) {
	w, f := i.watcher, &feed[O, T]{Informer: i, query: query, strip: strip, state: state}
	f.ctx, state.stop = context.WithCancel(w.ctx)
	w.watches, i.states = append(w.watches, state), append(i.states, state)
	reflector := cache.NewReflectorWithOptions(f, nil, f, cache.ReflectorOptions{
		Name:    query.Kind.resource,
		Logger:  &klog.Logger{},
		Backoff: &wait.Backoff{Duration: firstRetry, Cap: slowestRetry, Factor: 2, Jitter: 1, Steps: math.MaxInt},
	})
	w.done.Go(func() { reflector.RunWithContext(f.ctx) })
}

// narrow ends the watches outside a scope, and returns the namespaces in it that have none yet.
// The watcher must be locked.
func (i *Informer[T]) narrow(scope map[string]bool) (unwatched map[string]bool) {
	unwatched = maps.Clone(scope)
	i.states = slices.DeleteFunc(i.states, func(s *watchState) bool {
		if delete(unwatched, s.namespace); scope[s.namespace] {
			return false
		}
		s.stop()
		i.watcher.watches = slices.DeleteFunc(i.watcher.watches, func(other *watchState) bool { return other == s })
		return true
	})
	i.pending.narrow(scope)
	return unwatched
}

// Take returns the changes since the last call.
func (i *Informer[T]) Take() Changes[T] {
	i.watcher.mu.Lock()
	defer i.watcher.mu.Unlock()
	return i.take()
}

func (i *Informer[T]) take() Changes[T] {
	changes := i.pending
	i.pending = Changes[T]{}
	return changes
}

// Waived returns why the informer does without a listing, or nil. See [Query.Optional].
func (i *Informer[T]) Waived() error {
	if s := i.watcher.find(func(s *watchState) bool { return s.waived && slices.Contains(i.states, s) }); s != nil {
		return s.err
	}
	return nil
}

// Missing reports whether the API server did not know the kind when it was last asked.
func (i *Informer[T]) Missing() bool {
	return i.watcher.find(func(s *watchState) bool { return apierrors.IsNotFound(s.err) && slices.Contains(i.states, s) }) != nil
}

// feed is both ends of one reflector: where it lists and watches, and the
// store that it writes to.
type feed[O metav1.Object, T any] struct {
	*Informer[T]

	ctx   context.Context
	query Query
	strip func(O) *T
	state *watchState
}

// update makes a change with the watcher locked, unless the feed has been stopped.
func (f *feed[O, T]) update(change func()) {
	f.watcher.update(func() {
		if f.ctx.Err() != nil {
			return
		}
		if change(); f.changed != nil && !f.pending.Empty() {
			f.changed()
		}
	})
}

// List gives the objects straight to the informer, and to the reflector only the
// version to watch from. Left to itself, the reflector would keep every object
// unstripped until the last page has come, and could take a listing from a cache
// that is older than what was already served.
func (f *feed[O, T]) List(metav1.ListOptions) (runtime.Object, error) {
	items := map[string]*T{}
	version, err := readPages(f.ctx, f.watcher.client, f.query, f.state.namespace, func(object O) {
		if item := f.strip(object); item != nil {
			items[Key(object)] = item
		}
	})
	deleted := f.watcher.client.isDeleted(f.ctx, f.state.namespace, err)
	f.update(func() {
		s := f.state
		switch {
		case err == nil || deleted:
			if err == nil || !s.deleted {
				f.pending.replace(s.namespace, items)
			}
			s.listed, s.waived = true, false
		case !s.listed && f.query.Optional != nil && f.query.Optional(err):
			s.waived = true
		case s.waived:
			return // an outage does not make the kind any more necessary
		}
		s.err, s.deleted = f.describe("listing", err), deleted
	})
	return &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: version}}, err
}

func (f *feed[O, T]) Watch(options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	stream, err := f.query.request(f.watcher.client, f.state.namespace, options).Watch(f.ctx)
	if _, open := stream.(*watch.StreamWatcher); err == nil && !open {
		// client-go hides a timeout or a broken connection behind an empty watch.
		err = errors.New("the API server does not answer")
	}
	f.update(func() { f.state.err = f.describe("watching", err) })
	return stream, err
}

// IsWatchListSemanticsUnSupported makes the reflector start with List.
func (*feed[O, T]) IsWatchListSemanticsUnSupported() bool { return true }

func (f *feed[O, T]) describe(action string, err error) error {
	if err == nil {
		return nil
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err // its URL is long, and differs with each attempt
	}
	return fmt.Errorf("%s %s: %w", action, f.query.Kind.resource, err)
}

func (f *feed[O, T]) Add(object any) error { return f.Update(object) }

func (f *feed[O, T]) Update(object any) error {
	return visit(object, func(o O) { f.record(o, f.strip(o)) })
}

func (f *feed[O, T]) Delete(object any) error {
	return visit(object, func(o O) { f.record(o, nil) })
}

func (*feed[O, T]) Replace([]any, string) error { return nil } // List has done it
func (*feed[O, T]) Resync() error               { return nil }

func (f *feed[O, T]) record(object O, item *T) {
	f.update(func() { f.pending.set(Key(object), item) })
}

func visit[O any](object any, f func(O)) error {
	typed, ok := object.(O)
	if !ok {
		return fmt.Errorf("the API server sent a %T in place of a %T", object, typed)
	}
	f(typed)
	return nil
}
