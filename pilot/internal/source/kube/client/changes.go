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
	// Scope, unless nil, has the namespaces that are watched now. Objects elsewhere count as deleted.
	Scope map[string]bool `json:"-"`
}

// Everything returns changes that make items the whole content of a kind.
func Everything[T any](items map[string]*T) Changes[T] {
	return Changes[T]{Items: items, Listed: []string{metav1.NamespaceAll}}
}

// Empty reports whether nothing happened.
func (c Changes[T]) Empty() bool { return len(c.Items) == 0 && !c.MayOmit() }

// MayOmit reports whether objects may be gone that Items does not mention.
func (c Changes[T]) MayOmit() bool { return len(c.Listed) > 0 || c.Scope != nil }

// OutOfScope reports whether an object's namespace is not watched any more.
func (c Changes[T]) OutOfScope(key string) bool {
	namespace, _, _ := strings.Cut(key, "/")
	return c.Scope != nil && !c.Scope[namespace]
}

// Omits reports whether a listing shows that an object no longer exists, or it is out of scope.
func (c Changes[T]) Omits(key string) bool {
	_, present := c.Items[key]
	return c.OutOfScope(key) || !present && slices.ContainsFunc(c.Listed, func(namespace string) bool { return within(key, namespace) })
}

// Against returns the changed items, with a deletion for each key of known
// that a listing omits.
func Against[T, V any](c Changes[T], known map[string]V) map[string]*T {
	if !c.MayOmit() {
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

// narrow sets the scope, and forgets what has happened outside it.
func (c *Changes[T]) narrow(scope map[string]bool) {
	c.Scope = scope
	maps.DeleteFunc(c.Items, func(key string, _ *T) bool { return c.OutOfScope(key) })
	c.Listed = slices.DeleteFunc(c.Listed, func(namespace string) bool { return !scope[namespace] })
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
