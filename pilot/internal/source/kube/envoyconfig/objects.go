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
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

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
}

// Watch starts watching EnvoyConfigs. For optional, see [client.Query].
func Watch(w *client.Watcher, namespaces []string, optional func(error) bool) *client.Informer[Object] {
	return client.Watch(w, client.Query{Kind: kind(), Namespaces: namespaces, Optional: optional}, strip)
}

func strip(e *EnvoyConfig) *Object {
	o := &Object{UID: e.UID, Generation: e.Generation, Spec: cmp.Or(string(e.Spec), "{}"), Status: e.Status}
	if o.Status.LastAccepted.generation() > o.Generation {
		o.Status.LastAccepted = nil // it belongs to an earlier object of this name
	}
	return o
}

// Objects is the EnvoyConfigs that have been given to a gate.
type Objects struct {
	inlet source.Inlet

	mu      sync.Mutex
	entries map[string]*entry // by "namespace/name"; nil before the first Submit
}

type entry struct {
	*Object

	// served is the newest spec known to have been accepted, or nil.
	served *Accepted
}

// NewObjects returns an empty set that submits to inlet.
func NewObjects(inlet source.Inlet) *Objects {
	return &Objects{inlet: inlet}
}

// Submit gives the gate the specs that have changed. The first call must have
// every object.
func (o *Objects) Submit(changes client.Changes[Object]) {
	o.mu.Lock()
	defer o.mu.Unlock()
	batch := source.Batch{Complete: o.entries == nil}
	missed := source.Batch{}
	if batch.Complete {
		o.entries = map[string]*entry{}
	}
	items := client.Against(changes, o.entries)
	for _, name := range slices.Sorted(maps.Keys(items)) {
		old, object := o.entries[name], items[name]
		if object == nil {
			if old != nil {
				delete(o.entries, name)
				batch.Removed = append(batch.Removed, name)
			}
			continue
		}
		e := &entry{Object: object}
		if old != nil {
			o.judge(name, old)
			if e.served = old.served; e.served != nil && old.UID != object.UID {
				e.served = &Accepted{Spec: e.served.Spec} // generations start over
			}
		}
		// Another replica may have accepted a spec that was replaced before
		// this one saw it.
		last := object.Status.LastAccepted
		behind := last.generation() > e.served.generation()
		if behind {
			e.served = last
			if old != nil {
				missed.Changed = append(missed.Changed, document(name, last.Spec))
			}
		}
		if behind || old == nil || old.Spec != object.Spec {
			batch.Changed = append(batch.Changed, e.document(name))
		}
		o.entries[name] = e
	}
	for _, b := range []source.Batch{missed, batch} {
		if b.Complete || len(b.Changed)+len(b.Removed) > 0 {
			o.inlet.Submit(b)
		}
	}
}

// CatchUp returns once the gate has been given the specs that the cluster has now.
func (o *Objects) CatchUp(ctx context.Context, c *client.Client, namespaces []string) error {
	for attempt := 0; ; attempt++ {
		listed := map[string]*Object{}
		err := client.List(ctx, c, client.Query{Kind: kind(), Namespaces: namespaces}, func(e *EnvoyConfig) { listed[client.Key(e)] = strip(e) })
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("listing EnvoyConfigs: %w", err)
		}
		o.mu.Lock()
		same := maps.EqualFunc(listed, o.entries, func(a *Object, b *entry) bool { return a.Spec == b.Spec })
		o.mu.Unlock()
		if same {
			return nil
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

// judge asks the gate about an object's spec, which it may have accepted at any
// time since it was submitted.
func (o *Objects) judge(name string, e *entry) (source.Verdict, bool) {
	verdict, ok := o.inlet.Verdict(name)
	// Until every source is synced, the gate has neither accepted nor held it.
	accepted := ok && !verdict.Held && verdict.AcceptedDigest == verdict.Digest
	if accepted {
		e.served = &Accepted{Generation: e.Generation, Spec: e.Spec}
	}
	return verdict, accepted || verdict.Held
}

// document returns an object as the gate reads it, with what the replicas made
// of it before.
func (e *entry) document(name string) source.Document {
	d := document(name, e.Spec)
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
	// With a field on each line, a problem's source line is that field alone.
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
