// Package envoyconfig turns EnvoyConfig objects into documents for the gate, and
// writes what became of them into their status.
//
// The status keeps the last spec that was accepted. So every replica serves
// the same while an object is invalid, also one that starts meanwhile.
package envoyconfig

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pushqueue"
)

// Object is a stripped EnvoyConfig.
type Object struct {
	UID        types.UID
	Generation int64
	Spec       string
	Status     Status
	Problems   config.Problems // those that the spec alone does not show
}

func (o *Object) sameContent(other *Object) bool {
	return o.Spec == other.Spec && slices.Equal(o.Problems, other.Problems)
}

// Watch starts watching EnvoyConfigs. It fills in the kind of the query.
func Watch(w *client.Watcher, query client.Query) *client.Informer[Object] {
	query.Kind = kind()
	return client.Watch(w, query, strip)
}

// Defined reports whether the CRD exists and is not terminating, and the informer has found it too.
func Defined(ctx context.Context, c *client.Client, informer *client.Informer[Object]) (bool, error) {
	if informer.Missing() {
		return false, nil
	}
	defined, err := c.Defines(ctx, kind())
	if apierrors.IsForbidden(err) {
		return true, nil // this cluster hides API discovery, and deletions must not wait for ever
	}
	return defined, err
}

func strip(e *EnvoyConfig) *Object {
	o := &Object{UID: e.UID, Generation: e.Generation, Spec: cmp.Or(string(e.Spec), "{}"), Status: e.Status}
	if o.Status.LastAccepted.generation() > o.Generation {
		o.Status.LastAccepted = nil // it belongs to an earlier object of this name
	}
	o.Problems = matchProblems(client.Key(e), o, e.Annotations[corev1.LastAppliedConfigAnnotation])
	return o
}

// Objects is the EnvoyConfigs that have been given to the gate. It is safe for concurrent use.
type Objects struct {
	inlet      source.Inlet
	wake       chan struct{} // tells Run of a deletion
	crdMissing atomic.Bool

	// All three collections are keyed by "namespace/name", and no name is in two of them.
	mu      sync.Mutex
	entries map[string]*entry // nil before the first Submit
	deleted deletions
	// unseen are the documents that the gate has restored, and whose namespace has not been listed yet.
	unseen map[string]source.Verdict
}

type entry struct {
	*Object

	// served is the newest spec known to have been accepted, or nil.
	served *Accepted
}

// NewObjects returns a set that submits to inlet, which must have had no batch yet.
func NewObjects(inlet source.Inlet) *Objects {
	return &Objects{inlet: inlet, wake: make(chan struct{}, 1), unseen: inlet.Verdicts()}
}

// Submit gives the gate the specs that have changed. It leaves deletions to [Objects.Run].
func (o *Objects) Submit(changes client.Changes[Object]) {
	o.mu.Lock()
	defer o.mu.Unlock()
	first := o.entries == nil
	if first {
		o.entries = map[string]*entry{}
	}
	o.noteDeletions(changes)
	var missed, batch source.Batch
	for _, name := range slices.Sorted(maps.Keys(changes.Items)) {
		object := changes.Items[name]
		if object == nil {
			continue
		}
		e, old := &entry{Object: object}, cmp.Or(o.entries[name], o.deleted.entries[name])
		if old != nil {
			o.judge(name, old)
			if e.served = old.served; e.served != nil && old.UID != object.UID {
				e.served = &Accepted{Spec: e.served.Spec} // generations start over
			}
		}
		// Another replica may have accepted a spec that was replaced before this one saw it.
		last := object.Status.LastAccepted
		behind := last.generation() > e.served.generation()
		if behind {
			e.served = last
			if old != nil {
				missed.Changed = append(missed.Changed, document(name, last.Spec))
			}
		}
		if behind || old == nil || !old.sameContent(object) {
			batch.Changed = append(batch.Changed, e.document(name))
		}
		o.entries[name] = e
		delete(o.deleted.entries, name)
		delete(o.unseen, name)
	}
	if len(missed.Changed) > 0 {
		o.inlet.Submit(missed)
	}
	if batch.Complete = o.settled(); first || len(batch.Changed) > 0 {
		o.inlet.Submit(batch)
	}
}

// noteDeletions starts the quiet period of the objects that the changes show to be gone.
func (o *Objects) noteDeletions(changes client.Changes[Object]) {
	waiting, restored := len(o.deleted.entries), len(o.unseen)
	for name, object := range client.Against(changes, o.entries) {
		if e := o.entries[name]; object == nil && e != nil {
			o.deleted.add(name, e)
			delete(o.entries, name)
		}
	}
	for name, object := range client.Against(changes, o.unseen) {
		if _, unseen := o.unseen[name]; object == nil && unseen {
			o.deleted.add(name, nil)
			delete(o.unseen, name)
		}
	}
	// The CRD may have been deleted and made again while this replica was down.
	if restored > 0 && len(o.unseen) == 0 && len(o.entries) == 0 {
		o.deleted.doubt = cmp.Or(o.deleted.doubt, doubtRestart)
	}
	if len(o.deleted.entries) > waiting {
		select {
		case o.wake <- struct{}{}:
		default:
		}
	}
}

// CatchUp returns once the gate has been given the specs that the cluster has now, and no others.
func (o *Objects) CatchUp(ctx context.Context, c *client.Client, query client.Query) error {
	query.Kind = kind()
	for attempt := 0; ; attempt++ {
		listed := map[string]*Object{}
		err := client.List(ctx, c, query, func(e *EnvoyConfig) { listed[client.Key(e)] = strip(e) })
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("listing EnvoyConfigs: %w", err)
		}
		o.mu.Lock()
		same := o.settled() && maps.EqualFunc(o.entries, listed, (*entry).sameContent)
		o.mu.Unlock()
		if same {
			return nil
		} else if err := o.Err(); err != nil {
			return err
		}
		select {
		case <-time.After(pushqueue.Backoff{Max: time.Second}.Delay(attempt)):
		case <-ctx.Done():
			return fmt.Errorf("waiting for the watch of EnvoyConfigs: %w", ctx.Err())
		}
	}
}

// judged is an object and the gate's verdict on its spec.
type judged struct {
	entry

	verdict source.Verdict
}

func (o *Objects) judged() map[string]judged {
	o.mu.Lock()
	defer o.mu.Unlock()
	all := map[string]judged{}
	for name, e := range o.entries {
		if verdict, ok := o.judge(name, e); ok {
			all[name] = judged{*e, verdict}
		}
	}
	return all
}

// judge returns the gate's verdict on an object's spec, if it has one yet, and notes
// an accepted spec as served. A held spec can be accepted at any later time.
func (o *Objects) judge(name string, e *entry) (source.Verdict, bool) {
	verdict, ok := o.inlet.Verdict(name)
	accepted := ok && verdict.Accepted()
	if accepted {
		e.served = &Accepted{Generation: e.Generation, Spec: e.Spec}
	}
	return verdict, accepted || verdict.Held
}

// document returns an object as the gate reads it, with what the replicas made
// of it before.
func (e *entry) document(name string) source.Document {
	d := document(name, e.Spec)
	d.Problems = e.Problems
	if e.served != nil {
		d.LastGood = render(name, e.served.Spec)
	} else if len(e.Status.Conditions) > 0 {
		d.LastGood = []byte{} // they accepted nothing
	}
	return d
}

func document(name, spec string) source.Document {
	namespace, _, _ := strings.Cut(name, "/")
	return source.Document{Name: name, Namespace: namespace, Data: render(name, spec), Object: true}
}

func render(name, spec string) []byte {
	namespace, name, _ := strings.Cut(name, "/")
	compact := fmt.Appendf(nil, `{"apiVersion":"xdspilot.dev/v1","kind":"EnvoyConfig","metadata":{"namespace":%q,"name":%q},"spec":%s}`, namespace, name, spec)
	// The state directory has the digests of these bytes, so their form must not change.
	var indented bytes.Buffer
	if err := json.Indent(&indented, compact, "", " "); err != nil {
		return compact // the reader says what is wrong with it
	}
	return indented.Bytes()
}

// InService returns the documents that a server has of the listed objects: the
// last accepted specs, and those that no server has judged yet.
func InService(listing client.Changes[Object]) []source.Document {
	var documents []source.Document
	for _, name := range slices.Sorted(maps.Keys(listing.Items)) {
		switch object := listing.Items[name]; {
		case object == nil:
		case object.Status.LastAccepted != nil:
			documents = append(documents, document(name, object.Status.LastAccepted.Spec))
		case len(object.Status.Conditions) == 0:
			documents = append(documents, document(name, object.Spec))
		}
	}
	return documents
}
