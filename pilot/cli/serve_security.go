package cli

import (
	"github.com/spf13/pflag"

	"github.com/xdspilot/xdspilot/pilot/internal/server"
)

// addSecurityFlags gives serve the flags that say who may connect.
func addSecurityFlags(flags *pflag.FlagSet, o *server.SecurityOptions) {
	flags.StringVar(&o.CertFile, "tls-cert", "", "serve TLS with the certificate chain in this PEM `FILE`, which may change while running")
	flags.StringVar(&o.KeyFile, "tls-key", "", "the `FILE` with the private key of --tls-cert")
	flags.StringVar(&o.ClientCAFile, "tls-client-ca", "", "identify clients by certificates from the CAs in this PEM `FILE`")
	flags.StringVar(&o.TokenAudience, "token-audience", "", "identify clients by Kubernetes service account tokens for this `AUDIENCE`")
	flags.StringSliceVar(&o.AllowProxy, "allow-proxy", nil, "`IDENTITIES` that are served config; * is a glob (default: every verified identity)")
	flags.StringSliceVar(&o.AllowRead, "allow-read", nil, "`IDENTITIES` that may read status, dumps and CSDS; * is a glob")
	flags.StringSliceVar(&o.AllowChange, "allow-change", nil, "`IDENTITIES` that may also approve, roll back and steer rollouts; * is a glob")
	flags.StringVar(&o.ReadTokenFile, "read-token-file", "", "a `FILE` of bearer tokens, one on each line, that may read")
	flags.StringVar(&o.ChangeTokenFile, "change-token-file", "", "a `FILE` of bearer tokens, one on each line, that may read and change")
	flags.BoolVar(&o.Insecure, "insecure", false, "allow an address that is not loopback without TLS or without client authentication")
	flags.BoolVar(&o.InsecureSecrets, "insecure-secrets", false, "with --insecure, send secrets to proxies that are not authenticated")
}
