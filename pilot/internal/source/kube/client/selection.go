package client

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

func namespaceKind() *Kind {
	return NewKind(corev1.SchemeGroupVersion, "namespaces", &corev1.Namespace{}, &corev1.NamespaceList{})
}

// A selection follows the namespaces that have some labels. The informers of a watcher share one,
// so that a namespace comes and goes for all of them at once. The watcher's mutex guards it.
type selection struct {
	names     map[string]*struct{} // nil before the first listing
	followers []func(names map[string]*struct{}, late bool)
}

// followSelected has follow called, with the watcher locked, whenever the namespaces that a label
// selector picks may have changed. The calls after the first are late.
func (w *Watcher) followSelected(labels string, follow func(names map[string]*struct{}, late bool)) {
	s := w.selections[labels]
	if s == nil {
		s = &selection{}
		w.selections[labels] = s
		informer := &Informer[struct{}]{watcher: w}
		informer.changed = func() { s.apply(informer.take()) }
		startFeed(informer, Query{Kind: namespaceKind(), Labels: labels}, &watchState{}, func(*corev1.Namespace) *struct{} { return &struct{}{} })
	}
	if s.followers = append(s.followers, follow); s.names != nil {
		follow(s.names, false)
	}
}

func (s *selection) apply(changes Changes[struct{}]) {
	before, late := maps.Clone(s.names), s.names != nil
	if !late {
		s.names = map[string]*struct{}{}
	}
	changes.ApplyTo(s.names)
	if late && maps.EqualFunc(before, s.names, func(_, _ *struct{}) bool { return true }) {
		return
	}
	for _, follow := range s.followers {
		follow(s.names, late)
	}
}

// namespacesNow returns the namespaces that a query is for at this moment.
func (q Query) namespacesNow(ctx context.Context, c *Client) ([]string, error) {
	if q.NamespaceLabels == "" {
		return q.namespaces(), nil
	}
	names := slices.Clone(q.Namespaces)
	err := List(ctx, c, Query{Kind: namespaceKind(), Labels: q.NamespaceLabels}, func(n *corev1.Namespace) { names = append(names, n.Name) })
	return slices.Compact(slices.Sorted(slices.Values(names))), err
}
