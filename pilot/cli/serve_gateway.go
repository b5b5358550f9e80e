package cli

import (
	"github.com/spf13/pflag"

	"github.com/xdspilot/xdspilot/pilot/internal/config/bootstrap"
	"github.com/xdspilot/xdspilot/pilot/internal/server"
)

func addGatewayFlags(flags *pflag.FlagSet, o *server.GatewayOptions) {
	flags.BoolVar(&o.Enabled, "gateway", false, "serve the Gateway API objects of the cluster, and deploy Envoys for each Gateway; implies --kube")
	flags.StringVar(&o.XDSAddr, "gateway-xds-addr", "", "`ADDRESS` at which the Envoys of Gateways reach this server (default: xdspilot.NAMESPACE.svc:15010)")
	flags.StringVar(&o.CAFile, "gateway-ca", "", "PEM `FILE` with the CAs by which those Envoys check --tls-cert (default: that certificate itself)")
}

// checkGatewayFlags also turns on Kubernetes, from which the endpoints of backends come.
func checkGatewayFlags(flags *pflag.FlagSet, o *server.Options) error {
	for _, name := range []string{"gateway-xds-addr", "gateway-ca"} {
		if flags.Changed(name) && (!o.Gateway.Enabled || o.Security.TokenAudience == "") {
			return usageError("--%s needs --gateway and --token-audience", name)
		}
	}
	if text := o.Gateway.XDSAddr; text != "" {
		if address, err := bootstrap.ParseAddress(text); err != nil || address.Path != "" || !address.Dialable() {
			return usageError("--gateway-xds-addr is %q; it must be a host and port that Pods can connect to", text)
		}
	}
	if o.Gateway.Enabled && o.Security.TokenAudience != "" && o.Security.CertFile == "" {
		return usageError("--gateway with --token-audience needs --tls-cert, since Envoy sends a token only over TLS")
	}
	o.UseKube = o.UseKube || o.Gateway.Enabled
	return nil
}
