package cli

import (
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/server"
	"github.com/xdspilot/xdspilot/pilot/internal/source/files"
)

// serveFlags holds what the flags of serve set.
type serveFlags struct {
	opts   server.Options
	reader readerFlags
	log    logFlags
}

func newServeCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve (--config PATH | --kube | --consul URL) [flags]",
		Short: "Serve config to proxies, and follow its edits",
		Long: `Serve reads config, sends it to the proxies that connect, and pushes each edit to them.

An edit with a mistake is held, and logged with its file and line, while the last good content
stays in service. That content is kept in the state directory, so it outlasts a restart.

Each flag can also be set by a variable: PILOT_XDS_ADDR for --xds-addr, and so on. Separate the
values of a repeatable flag with commas. A flag on the command line wins.

On SIGTERM or SIGINT the server turns unready, ends its streams over --drain-time and exits with 0.
A second signal ends it at once.`,
		Example: `  pilot serve --config envoy.yaml
  pilot serve --config /etc/envoy/conf.d --state-dir /var/lib/xdspilot
  pilot serve --config /etc/envoy/conf.d --consul 127.0.0.1:8500 --secret-dir /etc/letsencrypt/live
  pilot serve --kube --namespace xdspilot`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usageError("serve takes no arguments; did you mean --config %s?", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts, err := f.options(cmd)
			if err != nil {
				return err
			}
			return server.Serve(cmd.Context(), opts)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	f.registerSources(flags)
	addKubeFlags(flags, &f.opts.UseKube, &f.opts.Kube, "serve the Services, EnvoyConfigs and TLS Secrets of a Kubernetes cluster")
	flags.BoolVar(&f.opts.Kube.PreferLocal, "prefer-local", false, "send each proxy to endpoints in its own zone and cluster first, and fail over to the rest")
	flags.BoolVar(&f.opts.Webhook, "webhook", false, "answer the API server's admission reviews on --http-addr, so that kubectl apply of an invalid EnvoyConfig fails")
	addGatewayFlags(flags, &f.opts.Gateway)
	addRegistryFlags(flags, &f.opts)
	f.registerServer(flags)
	addSecurityFlags(flags, &f.opts.Security)
	addStoreFlags(flags, &f.opts.Store)
	addRolloutFlags(flags, &f.opts.Rollout)
	addTrafficFlags(flags, &f.opts.Traffic)
	addDiscoveryFlags(flags, &f.opts.Discovery)
	f.reader.register(flags)
	f.log.register(flags)
	groupFlags(cmd, serveGroups)
	return cmd
}

func (f *serveFlags) registerSources(flags *pflag.FlagSet) {
	o, limit := &f.opts, gate.DefaultRemovalLimit()
	flags.StringArrayVarP(&o.Paths, "config", "c", nil, "file, or directory of .yaml, .yml and .json files, at `PATH` (repeatable)")
	flags.BoolVar(&o.Files.AllowEmpty, "allow-empty", false, "serve a directory that holds no config, instead of waiting for some")
	flags.StringSliceVar(&o.Gate.ExternalClusters, "external-cluster", nil, "`NAME` of a cluster that proxies have in their bootstrap; * is a glob (repeatable)")
	flags.IntVar(&o.Gate.Removals.Percent, "approve-percent", limit.Percent, "hold for approval an edit that removes more than this share of a view's clusters or listeners; 100 never holds")
	positiveVar(flags, &o.Gate.Removals.Count, "approve-count", limit.Count, "fewest removals that can need approval")
	positiveVar(flags, &o.Files.Rescan, "rescan", files.DefaultRescan, "time between looks at every file, for file systems that send no events")
}

func (f *serveFlags) registerServer(flags *pflag.FlagSet) {
	o := &f.opts
	flags.StringVar(&o.XDSAddr, "xds-addr", "127.0.0.1:15010", "`ADDRESS` for proxies: host:port or unix:PATH")
	flags.StringVar(&o.HTTPAddr, "http-addr", "127.0.0.1:15014", "`ADDRESS` for probes, metrics, commands, the web page and xDS over REST")
	flags.StringVar(&o.StateDir, "state-dir", "", "`DIR` for the last good config and history (default: one for these sources under $XDG_STATE_HOME/xdspilot)")
	flags.DurationVar(&o.DrainTime, "drain-time", 5*time.Second, "time over which streams are ended at shutdown")
	flags.StringSliceVar(&o.Gate.Secrets.To, "secrets-to", nil, "verified `IDENTITY` that gets every secret in its view; * is a glob (repeatable)")
}

// options checks the flags together, and makes what they describe.
func (f *serveFlags) options(cmd *cobra.Command) (server.Options, error) {
	if err := setFromEnvironment(cmd.Flags()); err != nil {
		return server.Options{}, err
	}
	o := f.opts
	if err := checkGatewayFlags(cmd.Flags(), &o); err != nil {
		return o, err
	}
	switch percent := o.Gate.Removals.Percent; {
	case len(o.Paths) == 0 && !o.UseKube && o.Consul.Address == "":
		return o, usageError("there is nothing to serve: give --config PATH, --kube or --consul URL")
	case percent < 0 || percent > 100:
		return o, usageError("--approve-percent is %d; it must be from 0 to 100", percent)
	case min(o.DrainTime, o.Discovery.MaxConnectionAge, o.Rollout.Pause) < 0:
		return o, usageError("--drain-time, --max-connection-age and --rollout-pause must not be negative")
	case len(o.Rollout.Waves) == 0 && (len(o.Traffic.Checks) > 0 || o.Traffic.WaitOnLowTraffic):
		return o, usageError("--rollout-check and --rollout-low-traffic need --rollout: without waves, each revision goes to everyone at once")
	}
	if err := checkKubeFlags(cmd.Flags(), o.UseKube, o.Kube); err != nil {
		return o, err
	}
	if o.Webhook && o.Security.CertFile == "" {
		return o, usageError("--webhook needs --tls-cert, since the API server calls a webhook only over TLS")
	}
	reader, err := f.reader.reader()
	if err != nil {
		return o, err
	}
	o.Gate.Reader, o.Files.MaxFileSize = &reader, int64(reader.Limits.FileBytes)
	o.Version = readBuildInfo().Version
	o.Log, o.LogLevel, err = f.log.logger(cmd.ErrOrStderr())
	return o, err
}
