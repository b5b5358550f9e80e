package cli

import (
	"github.com/spf13/pflag"

	"github.com/xdspilot/xdspilot/pilot/internal/server"
	"github.com/xdspilot/xdspilot/pilot/internal/source/consul"
)

// addRegistryFlags gives serve the flags that say where endpoints and certificates are found
// outside Kubernetes.
func addRegistryFlags(flags *pflag.FlagSet, o *server.Options) {
	flags.StringVar(&o.Consul.Address, "consul", "", "serve names such as web.service.consul from the Consul agent at this `URL`, with the usual CONSUL_ variables")
	positiveVar(flags, &o.Consul.Connections, "consul-connections", consul.DefaultConnections, "most connections to open to that agent; in plain HTTP, services past this number share their queries")
	flags.StringSliceVar(&o.DNS.Servers, "dns-server", nil, "`IP[:PORT]` to ask for the SRV records of EDS service names such as srv:///_http._tcp.example.com (repeatable; default: those of /etc/resolv.conf)")
	flags.StringArrayVar(&o.SecretDirs, "secret-dir", nil, "serve the PEM certificates, keys and CAs in this `DIR` by SDS (repeatable)")
	flags.StringSliceVar(&o.Gate.ExternalSecrets, "external-secret", nil, "`NAME` of a secret that proxies have in their bootstrap; * is a glob (repeatable)")
}
