package cli

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// helpWidth is the column at which the descriptions of grouped flags wrap.
const helpWidth = 110

// A flagGroup is the flags that the help lists under one heading.
type flagGroup struct {
	title string
	names string // separated by spaces
}

// serveGroups orders the flags of serve by job, from what everyone needs to what few do.
var serveGroups = []flagGroup{
	{"Start here", "config kube xds-addr http-addr rollout"},
	{"Who may connect (needed on any address but loopback)", "tls-cert tls-key tls-client-ca token-audience allow-proxy secrets-to " +
		"allow-read allow-change read-token-file change-token-file insecure insecure-secrets"},
	{"Checking config", "external-cluster external-secret descriptors approve-percent approve-count allow-empty"},
	{"Rollouts and history", "rollout-pause rollout-check rollout-low-traffic rollout-grace history"},
	{"Kubernetes", "kubeconfig kube-context namespace config-namespace config-namespace-selector service-namespace webhook " +
		"prefer-local no-external-names cluster-id cluster-domain kube-sync-timeout"},
	{"Gateway API", "gateway gateway-xds-addr gateway-ca"},
	{"Consul, DNS and certificate files", "consul consul-connections dns-server secret-dir"},
	{"State and replicas", "state-dir store store-ca store-cert store-key store-user store-password-file drain-time max-connection-age"},
	{"Logging", "log-level log-format"},
	{"Tuning", "debounce debounce-max ack-timeout removal-grace cluster-retention push-concurrency cache-size rescan"},
	{"Limits", "max-streams max-streams-per-identity max-request-size max-names max-types max-request-rate first-request-timeout " +
		"send-timeout max-file-size max-depth max-alias-size"},
}

func (g flagGroup) of(all *pflag.FlagSet) *pflag.FlagSet {
	flags := pflag.NewFlagSet(g.title, pflag.ContinueOnError)
	flags.SortFlags = false
	for name := range strings.FieldsSeq(g.names) {
		flags.AddFlag(all.Lookup(name))
	}
	return flags
}

// groupFlags makes the help of a command list its flags under headings.
func groupFlags(cmd *cobra.Command, groups []flagGroup) {
	cmd.SetUsageFunc(func(cmd *cobra.Command) error {
		cmd.Printf("Usage:\n  %s\n\nExamples:\n%s\n", cmd.UseLine(), cmd.Example)
		for _, group := range groups {
			cmd.Printf("\n%s:\n%s", group.title, group.of(cmd.Flags()).FlagUsagesWrapped(helpWidth))
		}
		return nil
	})
}
