package client

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Changes is what happened to the objects of one kind over some time.
type Changes[T any] struct {
	// Items is keyed by "namespace/name", or by the name alone for a kind that
	// has no namespaces. A nil item was deleted.
	Items map[string]*T
	// Listed names the namespaces of which Items is the whole content.
	Listed []string
}

// Everything returns changes that make items the whole content of a kind.
func Everything[T any](items map[string]*T) Changes[T] {
	return Changes[T]{Items: items, Listed: []string{metav1.NamespaceAll}}
}

// Empty reports whether nothing happened.
func (c Changes[T]) Empty() bool { return len(c.Items) == 0 && len(c.Listed) == 0 }

// Omits reports whether a listing shows that an object no longer exists.
func (c Changes[T]) Omits(key string) bool {
	_, present := c.Items[key]
	return !present && slices.ContainsFunc(c.Listed, func(namespace string) bool { return within(key, namespace) })
}

// Against returns the changed items, with a deletion for each key of known
// that a listing omits.
func Against[T, V any](c Changes[T], known map[string]V) map[string]*T {
	if len(c.Listed) == 0 {
		return c.Items
	}
	items := make(map[string]*T, len(c.Items))
	maps.Copy(items, c.Items)
	for key := range known {
		if c.Omits(key) {
			items[key] = nil
		}
	}
	return items
}

// ApplyTo brings a copy of the objects up to date.
func (c Changes[T]) ApplyTo(objects map[string]*T) {
	for key, item := range Against(c, objects) {
		if item == nil {
			delete(objects, key)
		} else {
			objects[key] = item
		}
	}
}

func (c *Changes[T]) set(key string, item *T) {
	if c.Items == nil {
		c.Items = map[string]*T{}
	}
	c.Items[key] = item
}

func (c *Changes[T]) replace(namespace string, items map[string]*T) {
	maps.DeleteFunc(c.Items, func(key string, _ *T) bool { return within(key, namespace) })
	for key, item := range items {
		c.set(key, item)
	}
	if !slices.Contains(c.Listed, namespace) {
		c.Listed = append(c.Listed, namespace)
	}
}

func within(key, namespace string) bool {
	return namespace == metav1.NamespaceAll || strings.HasPrefix(key, namespace+"/")
}

// Key returns an object's key in [Changes].
func Key(object metav1.Object) string {
	if object.GetNamespace() == "" {
		return object.GetName()
	}
	return object.GetNamespace() + "/" + object.GetName()
}
