package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
	"github.com/xdspilot/xdspilot/pushqueue"
)

const (
	fallbackLabel, fallbackKey = "xdspilot.dev/fallback", "fallback.json"
	// lastGoodPrefix begins the keys, in the state directory, of the last good specs of routes.
	lastGoodPrefix = "last good "

	reasonHalted  = "Halted"  // the edit halted a rollout by itself
	reasonWaiting = "Waiting" // it was part of a halted rollout, and will be tried apart from the rest
)

// A fallback sets one generation of a route aside. It is stored as JSON in a ConfigMap.
type fallback struct {
	Route           translate.ID
	UID             types.UID
	Generation      int64
	Reason, Message string
	// Spec is served meanwhile. It is empty for a route that is new.
	Spec translate.RouteSpec
}

func (f *fallback) name() string { return "xdspilot-fallback-" + string(f.UID) }

func (f *fallback) fits(route *translate.Object) bool {
	return f != nil && route != nil && f.UID == route.UID && f.Generation == route.Generation
}

// fallbacks keeps one team's bad edit from halting every later rollout.
//
// A revision has the edits of all routes, so each revision after a bad edit would halt too. After a
// halt, the leader therefore sets the edit aside. If several routes were edited, it sets half of them
// aside until the rest have rolled out, and so on until one is left.
//
// All replicas must serve the same, a new one too, so each fallback is a ConfigMap that they all watch.
type fallbacks struct {
	client    *client.Client
	kind      *client.Kind
	namespace string
	saved     *state.Bucket
	log       *zap.Logger
	informer  *client.Informer[fallback]
	queue     *pushqueue.Queue[string, *fallback] // by the ConfigMap's name; nil deletes
	failure   atomic.Pointer[string]              // of the last write

	byKey   map[string]*fallback
	byRoute map[translate.ID]*fallback
	// lastGood has what the fleet serves of each route that has been edited since.
	lastGood map[translate.ID]*lastGood
	// retried has the generations whose fallback an operator deleted. They are not set aside again.
	retried map[translate.ID]*fallback

	handled string    // the last halt
	blamed  *fallback // for that halt, until a rollout completes
}

type lastGood struct {
	spec  translate.RouteSpec
	saved bool
}

func newFallbacks(c *client.Client, watcher *client.Watcher, namespace string, saved *state.Bucket, log *zap.Logger) *fallbacks {
	f := &fallbacks{
		client: c, namespace: namespace, saved: saved, log: log,
		kind:  client.NewKind(corev1.SchemeGroupVersion, "configmaps", &corev1.ConfigMap{}, &corev1.ConfigMapList{}),
		byKey: map[string]*fallback{}, byRoute: map[translate.ID]*fallback{}, lastGood: map[translate.ID]*lastGood{}, retried: map[translate.ID]*fallback{},
	}
	f.informer = client.Watch(watcher, client.Query{Kind: f.kind, Namespaces: []string{namespace}, Labels: fallbackLabel}, func(m *corev1.ConfigMap) *fallback {
		var read fallback
		if json.Unmarshal([]byte(m.Data[fallbackKey]), &read) != nil || !read.Route.IsRoute() || read.name() != m.Name {
			return nil
		}
		return &read
	})
	f.queue = pushqueue.NewQueue(pushqueue.QueueConfig{}, func(_, newer *fallback) *fallback { return newer }, f.write)
	for key, value := range saved.All() {
		good := &lastGood{saved: true}
		if route, ok := strings.CutPrefix(key, lastGoodPrefix); ok && json.Unmarshal(value, &good.spec) == nil {
			f.lastGood[translate.ParseID(route)] = good
		}
	}
	return f
}

func (f *fallbacks) close(ctx context.Context) { _ = f.queue.Shutdown(ctx) }

// take follows the ConfigMaps. It calls touch with each route before its fallback changes.
func (f *fallbacks) take(touch func(translate.ID)) {
	for key, now := range client.Against(f.informer.Take(), f.byKey) {
		if old := f.byKey[key]; old != nil {
			touch(old.Route)
			if delete(f.byKey, key); f.byRoute[old.Route] == old {
				delete(f.byRoute, old.Route)
			}
			if now == nil && old.Reason == reasonHalted {
				f.retried[old.Route] = old
			}
		}
		if now != nil {
			touch(now.Route)
			f.byKey[key], f.byRoute[now.Route] = now, now
		}
	}
}

// apply returns an object with its fallback, if it has one.
func (f *fallbacks) apply(o *translate.Object) *translate.Object {
	if fallback := f.byRoute[o.ID]; fallback.fits(o) {
		o = new(*o)
		o.Fallback = &fallback.Spec
	}
	return o
}

// noteEdit is told what was served of a route before it changed, which is nil for a new one.
func (f *fallbacks) noteEdit(id translate.ID, before *translate.Object) {
	if f.lastGood[id] == nil {
		if f.lastGood[id] = (&lastGood{}); before != nil {
			f.lastGood[id].spec = *cmp.Or(before.Fallback, before.Spec.(*translate.RouteSpec))
		}
	}
}

// keepOnly forgets the last good specs of the routes that have rolled out, and saves those that take long.
func (f *fallbacks) keepOnly(unrolled map[translate.ID]time.Time) {
	for id, good := range f.lastGood {
		switch since, ok := unrolled[id]; {
		case !ok:
			delete(f.lastGood, id)
			delete(f.retried, id)
			if good.saved {
				f.saved.Put(lastGoodPrefix+id.String(), nil)
			}
		case !good.saved && time.Since(since) >= brief:
			text, _ := json.Marshal(good.spec) // it was decoded from JSON
			f.saved.Put(lastGoodPrefix+id.String(), text)
			good.saved = true
		}
	}
}

// steer is the leader's part: it sets edits aside after a halt, and ends fallbacks that are over.
func (f *fallbacks) steer(rollout *Rollout, unrolled map[translate.ID]time.Time, route func(translate.ID) *translate.Object) {
	for _, fallback := range f.byKey {
		if !fallback.fits(route(fallback.Route)) || fallback.Reason == reasonWaiting && rollout.Phase == api.Complete {
			f.queue.Add(fallback.name(), nil, pushqueue.Normal)
		}
	}
	if rollout.Phase == api.Complete {
		f.handled, f.blamed = "", nil
	}
	halt := fmt.Sprint(rollout.Newest.Revision(), rollout.Since.UnixNano())
	if rollout.Phase != api.Halted || halt == f.handled {
		return
	}
	f.handled = halt
	for _, fallback := range f.afterHalt(rollout.Why, unrolled, route) {
		f.log.Warn("an edit of a route is set aside", zap.Stringer("route", fallback.Route), zap.String("reason", fallback.Message))
		f.queue.Add(fallback.name(), fallback, pushqueue.Normal)
	}
}

// afterHalt returns the fallbacks that the next rollout should go with.
func (f *fallbacks) afterHalt(why string, unrolled map[translate.ID]time.Time, route func(translate.ID) *translate.Object) []*fallback {
	var suspects []*fallback
	others := false // something that cannot be set aside may be the cause, such as a deletion
	for id := range unrolled {
		if !id.IsRoute() {
			continue
		}
		if o, good := route(id), f.lastGood[id]; o == nil || good == nil || o.Fallback != nil || f.retried[id].fits(o) {
			others = true
		} else {
			suspects = append(suspects, &fallback{Route: id, UID: o.UID, Generation: o.Generation, Spec: good.spec})
		}
	}
	slices.SortFunc(suspects, func(a, b *fallback) int {
		return cmp.Or(unrolled[a.Route].Compare(unrolled[b.Route]), strings.Compare(a.Route.String(), b.Route.String()))
	})
	switch {
	case len(suspects) == 1 && !others:
		f.blamed = suspects[0]
		f.blamed.Reason, f.blamed.Message = reasonHalted, "this edit halted at its canaries: "+why
		return suspects
	case len(suspects) == 0 && f.blamed != nil: // it halts without that edit too
		suspects, f.blamed = []*fallback{new(*f.blamed)}, nil
	case !others:
		suspects = suspects[len(suspects)/2:]
	}
	for _, s := range suspects {
		s.Reason, s.Message = reasonWaiting, "this edit was one of several in a rollout that halted, and will be tried once the others are done"
	}
	return suspects
}

func (f *fallbacks) write(ctx context.Context, name string, fallback *fallback) (err error) {
	at := types.NamespacedName{Namespace: f.namespace, Name: name}
	if fallback == nil {
		err = f.client.Delete(ctx, f.kind, at, "")
	} else {
		text, _ := json.Marshal(fallback) // it was decoded from JSON
		err = f.client.Patch(ctx, f.kind, types.ApplyPatchType, at, &corev1.ConfigMap{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{fallbackLabel: "true"}},
			Data:       map[string]string{fallbackKey: string(text)},
		})
	}
	if f.failure.Store(nil); err != nil {
		f.failure.Store(new(fmt.Sprintf("writing ConfigMap %s, the fallback of a route: %v", at, err)))
	}
	return err
}

// fault says why a route is not served as it is written, or is nil.
func (f *fallbacks) fault(route *translate.Object) *translate.Fault {
	fallback := f.byRoute[route.ID]
	switch {
	case !fallback.fits(route):
		return nil
	case fallback.Reason == reasonWaiting:
		return translate.Faultf(reasonWaiting, "%s", fallback.Message)
	}
	return translate.Faultf(reasonHalted, "%s. What was served before stays in service. Edit the route, or to try it again as it is, delete ConfigMap %s/%s",
		fallback.Message, f.namespace, fallback.name())
}

func (f *fallbacks) warnings() (warnings []string) {
	for _, fallback := range f.byRoute {
		warnings = append(warnings, fmt.Sprintf("%s is served as it was before its last edit: %s", fallback.Route, fallback.Message))
	}
	slices.Sort(warnings)
	if failure := f.failure.Load(); failure != nil {
		warnings = append(warnings, *failure)
	}
	return warnings
}
