package cli

import (
	"github.com/spf13/pflag"

	"github.com/xdspilot/xdspilot/pilot/internal/server"
)

// addStoreFlags gives serve the flags that say where its replicas meet.
func addStoreFlags(flags *pflag.FlagSet, o *server.StoreOptions) {
	flags.StringVar(&o.URL, "store", "", "act as one fleet with the replicas that share this `STORE`: kubernetes, etcd://HOST:PORT[,HOST:PORT]/PREFIX, consul://[HOST:PORT]/PREFIX (etcds:// or consuls:// for TLS), or none (default: kubernetes with --kube, else none)")
	flags.StringVar(&o.CAFile, "store-ca", "", "reach etcd or Consul by TLS, and verify it with the CAs in this PEM `FILE` (default: the system's)")
	flags.StringVar(&o.CertFile, "store-cert", "", "show etcd or Consul the certificate in this PEM `FILE`, which may change while running")
	flags.StringVar(&o.KeyFile, "store-key", "", "the `FILE` with the private key of --store-cert")
	flags.StringVar(&o.User, "store-user", "", "log in to etcd as this `USER`")
	flags.StringVar(&o.PasswordFile, "store-password-file", "", "the `FILE` with the password of --store-user")
}
