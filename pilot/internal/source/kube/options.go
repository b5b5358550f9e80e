package kube

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

// AllNamespaces in a list of namespaces stands for every one.
const AllNamespaces = "*"

// Options says which cluster to read, and what of it.
type Options struct {
	// Kubeconfig and Context are found as kubectl finds them if empty.
	Kubeconfig, Context string
	// Namespace is the server's own: that of its Leases, cluster Secrets and
	// rollback. It defaults to that of the Pod or the context.
	Namespace string
	// ServiceNamespaces defaults to all.
	ServiceNamespaces []string
	// ConfigNamespaces are those, besides Namespace, whose EnvoyConfigs and
	// certificates count.
	ConfigNamespaces []string
	// ConfigSelector is a label selector. The namespaces that it picks count as ConfigNamespaces.
	ConfigSelector string
	// ClusterID names the local cluster among the remote ones.
	ClusterID string
	// ClusterDomain ends the long names of Services.
	ClusterDomain string
	// PreferLocal sends each proxy to its own zone and cluster first.
	PreferLocal bool
	// NoExternalNames leaves out the Services of type ExternalName.
	NoExternalNames bool
	// SyncTimeout bounds the wait at start for a remote cluster, and for the
	// local one if there is saved state.
	SyncTimeout time.Duration
	Log         *zap.Logger
}

// DefaultOptions returns the values that empty fields take.
func DefaultOptions() Options {
	return Options{ClusterID: "local", ClusterDomain: "cluster.local", SyncTimeout: 30 * time.Second}
}

// Validate reports a name that Kubernetes would not accept. The watch of a
// misspelt namespace would otherwise succeed, and find nothing.
func (o Options) Validate() error {
	check := func(what, name string, rule func(string) []string) error {
		if problems := rule(name); name != "" && len(problems) > 0 {
			return fmt.Errorf("%q is not a %s: %s", name, what, problems[0])
		}
		return nil
	}
	err := cmp.Or(
		check("namespace", o.Namespace, validation.IsDNS1123Label),
		check("cluster id", o.ClusterID, validation.IsConfigMapKey),
		check("cluster domain", o.ClusterDomain, validation.IsDNS1123Subdomain))
	for _, namespace := range slices.Concat(o.ServiceNamespaces, o.ConfigNamespaces) {
		if namespace == "" {
			return fmt.Errorf("a namespace is empty: write %s for all of them", AllNamespaces)
		}
		if namespace != AllNamespaces {
			err = cmp.Or(err, check("namespace", namespace, validation.IsDNS1123Label))
		}
	}
	return cmp.Or(err, o.validateSelector())
}

func (o Options) validateSelector() error {
	switch selector, err := labels.Parse(o.ConfigSelector); {
	case o.ConfigSelector == "":
	case err != nil:
		return fmt.Errorf("%q is not a label selector, such as team=shop: %w", o.ConfigSelector, err)
	case selector.Empty():
		return fmt.Errorf("the label selector %q would pick every namespace", o.ConfigSelector)
	case slices.Contains(o.ConfigNamespaces, AllNamespaces):
		return fmt.Errorf("the label selector %q can add no namespace to %s, which is all of them", o.ConfigSelector, AllNamespaces)
	}
	return nil
}

// inConfigNamespaces returns a query for the namespaces whose EnvoyConfigs and certificates count.
func (o Options) inConfigNamespaces(query client.Query) client.Query {
	query.Namespaces, query.NamespaceLabels = o.ConfigNamespaces, o.ConfigSelector
	return query
}

// resolved fills in the defaults, and turns a list of all namespaces into an empty one.
func (o Options) resolved(namespace string) Options {
	defaults := DefaultOptions()
	o.Namespace = cmp.Or(o.Namespace, namespace)
	o.ClusterID = cmp.Or(o.ClusterID, defaults.ClusterID)
	o.ClusterDomain = cmp.Or(o.ClusterDomain, defaults.ClusterDomain)
	o.SyncTimeout = cmp.Or(o.SyncTimeout, defaults.SyncTimeout)
	o.Log = cmp.Or(o.Log, zap.NewNop())
	o.ServiceNamespaces = distinct(o.ServiceNamespaces)
	o.ConfigNamespaces = distinct(append([]string{o.Namespace}, o.ConfigNamespaces...))
	return o
}

func distinct(namespaces []string) []string {
	if slices.Contains(namespaces, AllNamespaces) {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(namespaces)))
}
