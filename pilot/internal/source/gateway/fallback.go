package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pushqueue"
)

const (
	fallbackLabel, fallbackKey = "xdspilot.dev/fallback", "fallback.json"

	reasonHalted  = "Halted"  // the edit halted a rollout by itself
	reasonWaiting = "Waiting" // it was part of a halted rollout, and will be tried apart from the rest
)

// ofTeam reports whether an object is of a kind that teams own, and so can fall back.
func ofTeam(id translate.ID) bool {
	return id.IsRoute() || id.Kind == translate.KindListenerSet || id.Kind == translate.KindBackendTLSPolicy
}

// A version is one generation of an object, or its absence. It is stored as JSON, so never rename a field.
type version struct {
	UID         types.UID
	Generation  int64
	Created     int64
	Route       *translate.RouteSpec            `json:",omitempty"`
	ListenerSet *gatewayv1.ListenerSetSpec      `json:",omitempty"`
	Policy      *gatewayv1.BackendTLSPolicySpec `json:",omitempty"`
}

// versionOf returns what is served of an object, which may be nil.
func versionOf(o *translate.Object) (v version) {
	if o != nil {
		v = version{UID: o.UID, Generation: o.Generation, Created: o.Created}
		route, _ := o.Spec.(*translate.RouteSpec)
		v.Route = cmp.Or(o.Fallback, route)
		v.ListenerSet, _ = o.Spec.(*gatewayv1.ListenerSetSpec)
		v.Policy, _ = o.Spec.(*gatewayv1.BackendTLSPolicySpec)
	}
	return v
}

func (v version) object(id translate.ID) *translate.Object {
	o := &translate.Object{ID: id, UID: v.UID, Generation: v.Generation, Created: v.Created}
	switch {
	case id.IsRoute() && v.Route != nil:
		o.Spec = v.Route
	case id.Kind == translate.KindListenerSet && v.ListenerSet != nil:
		o.Spec = v.ListenerSet
	case id.Kind == translate.KindBackendTLSPolicy && v.Policy != nil:
		o.Spec = v.Policy
	default:
		return nil
	}
	return o
}

// A fallback sets one edit of an object aside. It is stored as JSON, so never rename a field.
type fallback struct {
	Object translate.ID
	// UID and Generation name the edit. They are empty for a deletion.
	UID             types.UID
	Generation      int64
	Reason, Message string
	// LastGood is served meanwhile.
	LastGood version
}

// fits reports whether an object, which is nil if deleted, is still as the edit left it.
func (f *fallback) fits(o *translate.Object) bool {
	v := versionOf(o)
	return f != nil && f.UID == v.UID && f.Generation == v.Generation
}

// apply returns what to translate of an object, or nil for nothing.
func (f *fallback) apply(o *translate.Object) *translate.Object {
	if !f.fits(o) {
		return o
	}
	if o == nil || !o.IsRoute() {
		return f.LastGood.object(f.Object)
	}
	o = new(*o)
	o.Fallback = cmp.Or(f.LastGood.Route, &translate.RouteSpec{})
	return o
}

// fallbacks are those that all replicas serve. A new replica must too, so each is a ConfigMap.
type fallbacks struct {
	client    *client.Client
	kind      *client.Kind
	namespace string
	informer  *client.Informer[fallback]
	queue     *pushqueue.Queue[translate.ID, *fallback] // nil deletes
	failure   atomic.Pointer[string]                    // of the last write

	byKey map[string]*fallback
}

func newFallbacks(c *client.Client, watcher *client.Watcher, namespace string) *fallbacks {
	f := &fallbacks{
		client: c, namespace: namespace, byKey: map[string]*fallback{},
		kind: client.NewKind(corev1.SchemeGroupVersion, "configmaps", &corev1.ConfigMap{}, &corev1.ConfigMapList{}),
	}
	f.informer = client.Watch(watcher, client.Query{Kind: f.kind, Namespaces: []string{namespace}, Labels: fallbackLabel}, func(m *corev1.ConfigMap) *fallback {
		var read fallback
		if json.Unmarshal([]byte(m.Data[fallbackKey]), &read) != nil || f.configMap(read.Object).Name != m.Name ||
			!ofTeam(read.Object) || !slices.ContainsFunc(kinds, func(k kind) bool { return k.name == read.Object.Kind }) {
			return nil
		}
		return &read
	})
	f.queue = pushqueue.NewQueue(pushqueue.QueueConfig{}, func(_, newer *fallback) *fallback { return newer }, f.write)
	return f
}

func (f *fallbacks) close(ctx context.Context) { _ = f.queue.Shutdown(ctx) }

func (f *fallbacks) configMap(id translate.ID) types.NamespacedName {
	return types.NamespacedName{Namespace: f.namespace, Name: "xdspilot-fallback-" + source.Digest([]byte(id.String()))[:20]}
}

// of returns the fallback of an object, or nil. It may be for an earlier edit.
func (f *fallbacks) of(id translate.ID) *fallback {
	if len(f.byKey) == 0 {
		return nil
	}
	return f.byKey[f.configMap(id).String()]
}

// take follows the ConfigMaps. It calls changing before each change; one of old and now may be nil.
func (f *fallbacks) take(changing func(old, now *fallback)) {
	for key, now := range client.Against(f.informer.Take(), f.byKey) {
		if old := f.byKey[key]; old != nil || now != nil {
			changing(old, now)
		}
		if f.byKey[key] = now; now == nil {
			delete(f.byKey, key)
		}
	}
}

// put has the fallback of an object written or, if it is nil, deleted.
func (f *fallbacks) put(id translate.ID, fallback *fallback) {
	f.queue.Add(id, fallback, pushqueue.Normal)
}

func (f *fallbacks) write(ctx context.Context, id translate.ID, fallback *fallback) (err error) {
	at := f.configMap(id)
	if fallback == nil {
		err = f.client.Delete(ctx, f.kind, at, "")
	} else {
		text, _ := json.Marshal(fallback) // it was decoded from JSON
		err = f.client.Patch(ctx, f.kind, types.ApplyPatchType, at, &corev1.ConfigMap{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
			ObjectMeta: metav1.ObjectMeta{Name: at.Name, Labels: map[string]string{fallbackLabel: "true"}},
			Data:       map[string]string{fallbackKey: string(text)},
		})
	}
	if f.failure.Store(nil); err != nil {
		f.failure.Store(new(fmt.Sprintf("writing ConfigMap %s, the fallback of %s: %v", at, id, err)))
	}
	return err
}

func (f *fallbacks) explain(fallback *fallback) string {
	if fallback.Reason == reasonWaiting {
		return fallback.Message
	}
	return fmt.Sprintf("%s. What was served before stays in service. Edit the object, or to try this again, delete ConfigMap %s",
		fallback.Message, f.configMap(fallback.Object))
}

// fault says why an object is not served as it is written, or is nil.
func (f *fallbacks) fault(o *translate.Object) *translate.Fault {
	if fallback := f.of(o.ID); fallback.fits(o) {
		return translate.Faultf(fallback.Reason, "%s", f.explain(fallback))
	}
	return nil
}

func (f *fallbacks) warnings() (warnings []string) {
	for _, fallback := range f.byKey {
		warnings = append(warnings, fmt.Sprintf("%s: %s", fallback.Object, f.explain(fallback)))
	}
	slices.Sort(warnings)
	if failure := f.failure.Load(); failure != nil {
		warnings = append(warnings, *failure)
	}
	return warnings
}
