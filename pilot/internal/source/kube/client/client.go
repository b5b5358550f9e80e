// Package client talks to one Kubernetes API server.
//
// It builds on client-go's REST client and reflector, and leaves out the
// generated clientset, which would link every API group into the binary.
//
// An [Informer] keeps no copy of what it watches. It strips each object as it
// arrives and merges the changes until they are taken, so a slow reader costs
// at most one entry for each object. A failed watch loses nothing: it is
// retried with backoff, and reported until it works again.
package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Manager names this program to the API server, as user agent and field manager.
const Manager = "xdspilot"

// RequestTimeout bounds a request for one object.
const RequestTimeout = 10 * time.Second

// Kind is one type of object, and how to decode it.
type Kind struct {
	resource, path string
	content        rest.ClientContentConfig
}

// NewKind describes a resource by empty values of its Go types.
func NewKind(version schema.GroupVersion, resource string, object, list runtime.Object) *Kind {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(version, object, list)
	metav1.AddToGroupVersion(scheme, version)
	root := "/apis"
	if version.Group == "" {
		root = "/api"
	}
	return &Kind{
		resource: resource,
		path:     rest.DefaultVersionedAPIPath(root, version),
		content: rest.ClientContentConfig{
			GroupVersion:       version,
			ContentType:        runtime.ContentTypeJSON,
			AcceptContentTypes: runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON,
			Negotiator:         runtime.NewClientNegotiator(serializer.NewCodecFactory(scheme).WithoutConversion(), version),
		},
	}
}

// Secrets returns the kind of Secrets.
func Secrets() *Kind {
	return NewKind(corev1.SchemeGroupVersion, "secrets", &corev1.Secret{}, &corev1.SecretList{})
}

// Client is a pool of connections to one API server.
type Client struct {
	http   *http.Client
	server *url.URL
}

// Load finds the API server as kubectl does: in the given kubeconfig, else in
// $KUBECONFIG or ~/.kube/config, else from inside a Pod. It also returns the
// namespace that the context or the Pod names.
func Load(kubeconfig, contextName string) (config *rest.Config, namespace string, err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	rules.MigrationRules = nil // they would move the user's files
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: contextName})
	if config, err = loader.ClientConfig(); err == nil {
		namespace, _, err = loader.Namespace()
	}
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, "", errors.New("found no Kubernetes cluster: run in a Pod with a service account token, or give --kubeconfig")
	case err != nil:
		return nil, "", fmt.Errorf("loading the kubeconfig: %w", err)
	}
	return config, namespace, nil
}

// New returns a client. It does not connect yet.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = Manager
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	pool, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	return &Client{http: pool, server: server}, nil
}

// Server returns the API server's URL.
func (c *Client) Server() string { return c.server.Redacted() }

// Request starts a request for objects of one kind, in a namespace or, if that
// is empty, in all of them. It is not retried.
func (c *Client) Request(verb string, kind *Kind, namespace string) *rest.Request {
	return rest.NewRequestWithClient(c.server, kind.path, kind.content, c.http).
		Verb(verb).NamespaceIfScoped(namespace, namespace != "").Resource(kind.resource).
		WarningHandler(rest.NoWarnings{}).MaxRetries(0)
}

// Patch changes an object, or a subresource of it, by the JSON form of patch.
func (c *Client) Patch(ctx context.Context, kind *Kind, how types.PatchType, name types.NamespacedName, patch any, subresource ...string) error {
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	request := c.Request(http.MethodPatch, kind, name.Namespace).Name(name.Name).SubResource(subresource...).
		SetHeader("Content-Type", string(how)).Param("fieldManager", Manager).Timeout(RequestTimeout).Body(body)
	if how == types.ApplyPatchType {
		request.Param("force", "true")
	}
	return request.Do(ctx).Error()
}

// Delete removes an object, if it is there. With a UID, it leaves alone a later one of the same name.
func (c *Client) Delete(ctx context.Context, kind *Kind, name types.NamespacedName, uid types.UID) error {
	options := &metav1.DeleteOptions{}
	if uid != "" {
		options.Preconditions = &metav1.Preconditions{UID: &uid}
	}
	err := c.Request(http.MethodDelete, kind, name.Namespace).Name(name.Name).Timeout(RequestTimeout).Body(options).Do(ctx).Error()
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// isDeleted reports whether a request failed because its namespace is gone or terminating. The
// RoleBindings of a namespace go with it, so the API server only says that the request is forbidden.
func (c *Client) isDeleted(ctx context.Context, name string, failure error) bool {
	if name == metav1.NamespaceAll || !apierrors.IsForbidden(failure) {
		return false
	}
	var namespace corev1.Namespace
	err := c.Request(http.MethodGet, namespaceKind(), "").Name(name).Timeout(RequestTimeout).Do(ctx).Into(&namespace)
	return apierrors.IsNotFound(err) || namespace.DeletionTimestamp != nil
}

// Defines reports whether the API server takes new objects of a kind. It does not while their CRD
// is missing or terminating. The answer comes from API discovery, which every account may read.
func (c *Client) Defines(ctx context.Context, kind *Kind) (bool, error) {
	data, err := rest.NewRequestWithClient(c.server, kind.path, kind.content, c.http).Verb(http.MethodGet).
		SetHeader("Accept", runtime.ContentTypeJSON).Timeout(RequestTimeout).DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	var list metav1.APIResourceList
	if err == nil {
		err = json.Unmarshal(data, &list)
	}
	return slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool {
		return r.Name == kind.resource && slices.Contains(r.Verbs, "create")
	}), err
}

// Close drops the connections that are not in use.
func (c *Client) Close() { utilnet.CloseIdleConnectionsFor(c.http.Transport) }
