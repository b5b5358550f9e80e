package registry

import (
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
}

func newTable[T any](graph *krt.Graph, name string) table[T] {
	return table[T]{krt.NewInput(graph, name, func(r row[T]) string { return r.key }, deepEqual)}
}

func (t table[T]) apply(tx *krt.Tx, cluster string, changes client.Changes[T]) {
	if len(changes.Listed) > 0 {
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

// export puts the objects into the given field of as many updates as it takes.
func (t table[T]) export(field func(*Update) *client.Changes[T]) []Update {
	const perUpdate = 500
	var updates []Update
	var items map[string]*T
	for _, r := range t.List() {
		if items == nil || len(items) == perUpdate || updates[len(updates)-1].Cluster != r.cluster() {
			update := Update{Cluster: r.cluster()}
			items = map[string]*T{}
			field(&update).Items = items
			updates = append(updates, update)
		}
		items[r.keyInCluster()] = r.object
	}
	return updates
}

func deepEqual[T any](a, b T) bool { return reflect.DeepEqual(a, b) }
