package cli

import (
	"github.com/spf13/pflag"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube"
)

// addKubeFlags gives a command the flags that say which cluster to read, and what of it.
func addKubeFlags(flags *pflag.FlagSet, enabled *bool, o *kube.Options, purpose string) {
	defaults := kube.DefaultOptions()
	flags.BoolVar(enabled, "kube", false, purpose)
	flags.StringVar(&o.Kubeconfig, "kubeconfig", "", "`FILE` that leads to the cluster (default: $KUBECONFIG, ~/.kube/config, or the Pod's service account)")
	flags.StringVar(&o.Context, "kube-context", "", "`NAME` of the kubeconfig's context (default: its current one)")
	flags.StringVarP(&o.Namespace, "namespace", "n", "", "the server's own `NAMESPACE` (default: that of the Pod or the context)")
	flags.StringSliceVar(&o.ConfigNamespaces, "config-namespace", nil, "a further `NAMESPACE` whose EnvoyConfigs and TLS Secrets count; * is all (repeatable)")
	flags.StringVar(&o.ConfigSelector, "config-namespace-selector", "", "label `SELECTOR`, such as team=shop, of further namespaces whose EnvoyConfigs and TLS Secrets count")
	flags.StringSliceVar(&o.ServiceNamespaces, "service-namespace", nil, "read Services in this `NAMESPACE` only (repeatable; default: all)")
	flags.StringVar(&o.ClusterID, "cluster-id", defaults.ClusterID, "`ID` of the local cluster among the remote ones")
	flags.StringVar(&o.ClusterDomain, "cluster-domain", defaults.ClusterDomain, "`DOMAIN` that ends the long names of Services")
	flags.BoolVar(&o.NoExternalNames, "no-external-names", false, "serve no ExternalName Service, since DNS can lead its name to any address")
	positiveVar(flags, &o.SyncTimeout, "kube-sync-timeout", defaults.SyncTimeout, "longest wait at start for a remote cluster, or for the local one if its state is saved")
}

// checkKubeFlags refuses flags that would be ignored for want of --kube. The two that find the
// cluster are left out, since token checks use them too.
func checkKubeFlags(flags *pflag.FlagSet, enabled bool, o kube.Options) error {
	for _, name := range []string{
		"namespace", "config-namespace", "config-namespace-selector", "service-namespace", "cluster-id", "cluster-domain",
		"kube-sync-timeout", "prefer-local", "no-external-names", "webhook",
	} {
		if !enabled && flags.Changed(name) {
			return usageError("--%s needs --kube", name)
		}
	}
	if err := o.Validate(); err != nil {
		return usageError("%v", err)
	}
	return nil
}
