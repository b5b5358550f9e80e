package client

import (
	"context"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
)

const (
	pageSize    = 500
	pageTimeout = time.Minute
	// pageRetries lets a listing wait as long as a busy API server asks it to.
	// Starting over would only add to that server's load.
	pageRetries = 5
)

// Query says what to read.
type Query struct {
	Kind *Kind
	// Namespaces is empty for all of them, unless NamespaceLabels is set.
	Namespaces []string
	// NamespaceLabels is a label selector. It adds the namespaces that it picks, for as long as it does.
	NamespaceLabels string
	Labels, Fields  string // selectors
	// Optional, if set, tells the errors for which the watcher does not wait
	// for a first listing. The informer then reports no changes, and keeps trying.
	Optional func(error) bool
}

func (q Query) namespaces() []string {
	if len(q.Namespaces) == 0 && q.NamespaceLabels == "" {
		return []string{metav1.NamespaceAll}
	}
	return q.Namespaces
}

func (q Query) request(c *Client, namespace string, options metav1.ListOptions) *rest.Request {
	options.LabelSelector, options.FieldSelector = q.Labels, q.Fields
	return c.Request(http.MethodGet, q.Kind, namespace).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// List calls each with the objects as they are now, which must be of type O.
func List[O any](ctx context.Context, c *Client, query Query, each func(O)) error {
	namespaces, err := query.namespacesNow(ctx, c)
	if err != nil {
		return err
	}
	for _, namespace := range namespaces {
		if _, err := readPages(ctx, c, query, namespace, each); err != nil && !c.isDeleted(ctx, namespace, err) {
			return err
		}
	}
	return nil
}

// readPages returns the resource version of the listing.
func readPages[O any](ctx context.Context, c *Client, query Query, namespace string, each func(O)) (string, error) {
	options := metav1.ListOptions{Limit: pageSize}
	for {
		request := query.request(c, namespace, options).Timeout(pageTimeout)
		if options.Continue != "" {
			request.MaxRetries(pageRetries)
		}
		page, err := request.Do(ctx).Get()
		if err != nil {
			return "", err
		}
		list, err := meta.ListAccessor(page)
		if err != nil {
			return "", err
		}
		if err := meta.EachListItem(page, func(object runtime.Object) error { return visit(object, each) }); err != nil {
			return "", err
		}
		if options.Continue = list.GetContinue(); options.Continue == "" {
			return list.GetResourceVersion(), nil
		}
	}
}
