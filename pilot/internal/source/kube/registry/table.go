package registry

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

// row is an object of some cluster.
type row[T any] struct {
	key    string // see rowKey
	object *T
}

// rowKey is unambiguous because a cluster's id has no slash.
func rowKey(cluster, key string) string { return cluster + "/" + key }

func (r row[T]) cluster() string {
	cluster, _, _ := strings.Cut(r.key, "/")
	return cluster
}

func (r row[T]) keyInCluster() string {
	_, key, _ := strings.Cut(r.key, "/")
	return key
}

// table is the objects of one kind in all clusters.
type table[T any] struct {
	*krt.Input[row[T]]

	prefix  string         // of its keys in the state directory
	unsaved *map[string]*T // a nil object was deleted; guarded by the registry's lock
}

func newTable[T any](graph *krt.Graph, name string) table[T] {
	t := table[T]{krt.NewInput(graph, name, func(r row[T]) string { return r.key }, deepEqual), name + "/", &map[string]*T{}}
	t.RegisterBatch(func(events []krt.Event[row[T]]) {
		for _, event := range events {
			(*t.unsaved)[event.Key] = event.New.object
		}
	}, false)
	return t
}

func (t table[T]) apply(tx *krt.Tx, cluster string, changes client.Changes[T]) {
	if changes.MayOmit() {
		t.MarkSynced(tx)
		for _, r := range t.List() {
			if r.cluster() == cluster && changes.Omits(r.keyInCluster()) {
				t.Delete(tx, r.key)
			}
		}
	}
	for key, object := range changes.Items {
		if object == nil {
			t.Delete(tx, rowKey(cluster, key))
		} else {
			t.Set(tx, row[T]{rowKey(cluster, key), object})
		}
	}
}

// fetch returns nil if the cluster has no such object.
func (t table[T]) fetch(ctx *krt.Context, cluster, key string) *T {
	r, _ := krt.FetchKey(ctx, t.Input, rowKey(cluster, key))
	return r.object
}

// savedTable is a table of any kind, as the state directory sees it.
type savedTable interface {
	restore(tx *krt.Tx, values map[string][]byte) error
	takeUnsaved(into map[string][]byte)
}

func (t table[T]) restore(tx *krt.Tx, values map[string][]byte) error {
	var rows []row[T]
	for key, value := range values {
		if key, ours := strings.CutPrefix(key, t.prefix); ours {
			object := new(T)
			if err := json.Unmarshal(value, object); err != nil {
				return fmt.Errorf("%s%s: %w", t.prefix, key, err)
			}
			rows = append(rows, row[T]{key, object})
		}
	}
	t.Replace(tx, rows)
	return nil
}

func (t table[T]) takeUnsaved(into map[string][]byte) {
	for key, object := range *t.unsaved {
		var value []byte
		if object != nil {
			value = must(json.Marshal(object))
		}
		into[t.prefix+key] = value
	}
	*t.unsaved = map[string]*T{}
}

func deepEqual[T any](a, b T) bool { return reflect.DeepEqual(a, b) }
