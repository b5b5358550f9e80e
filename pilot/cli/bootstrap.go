package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/config/bootstrap"
)

type bootstrapFlags struct {
	reading   readerFlags
	node      nodeFlags
	envoy     bootstrap.Envoy
	grpc      bool
	identity  bootstrap.Identity
	xdsAddrs  addressList
	adminAddr string
}

// An addressList is a flag that may be repeated. The first use replaces its default.
type addressList struct {
	addresses []string
	given     bool
}

func (l *addressList) String() string { return strings.Join(l.addresses, ",") }
func (l *addressList) Type() string   { return "string" }

func (l *addressList) Set(value string) error {
	if !l.given {
		l.addresses, l.given = nil, true
	}
	if strings.HasPrefix(value, "unix:") { // a path may hold a comma
		l.addresses = append(l.addresses, value)
		return nil
	}
	for address := range strings.SplitSeq(value, ",") {
		l.addresses = append(l.addresses, strings.TrimSpace(address))
	}
	return nil
}

func newBootstrapCommand() *cobra.Command {
	f := bootstrapFlags{xdsAddrs: addressList{addresses: []string{"127.0.0.1:15010"}}}
	cmd := &cobra.Command{
		Use:   "bootstrap [FILE]",
		Short: "Print the bootstrap that points Envoy or gRPC at the server",
		Long: `Print an Envoy bootstrap that takes its listeners and clusters from the server.

Given your envoy.yaml, it keeps all that is not served (admin, node, stats, runtime) and the static
clusters which that needs. Certificate and token paths are printed as given, for the client to read.

Start Envoy with --reject-unknown-dynamic-fields. Otherwise it silently drops a field that is newer
than it is, and a route may then match more than was written.`,
		Example: `  pilot bootstrap envoy.yaml > bootstrap.yaml
  pilot bootstrap --xds-addr pilot.internal:15010 --tls-ca ca.pem --tls-cert edge.pem --tls-key edge.key
  pilot bootstrap --xds-addr 10.0.0.1:15010 --xds-addr 10.0.0.2:15010
  pilot bootstrap --grpc --node-cluster checkout > xds.json
  pilot bootstrap --grpc --mtls-ca /certs/ca.crt --mtls-cert /certs/tls.crt --mtls-key /certs/tls.key`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.check(args); err != nil {
				return err
			}
			base := new(bootstrapv3.Bootstrap)
			if len(args) == 1 {
				var err error
				if base, err = f.reading.unserved(args[0], cmd.ErrOrStderr()); err != nil {
					return err
				}
			}
			if base.GetDynamicResources() != nil {
				cmd.PrintErrf("warning: the dynamic_resources of %s are replaced by the server's\n", args[0])
			}
			if f.envoy.ReportTraffic {
				for _, warning := range f.envoy.ReportWarnings(base) {
					cmd.PrintErrln("warning: " + warning)
				}
			}
			if f.grpc {
				for _, note := range bootstrap.GRPCNotes(f.envoy.Client) {
					cmd.PrintErrln("note: " + note)
				}
			}
			text, err := f.render(base)
			if errors.Is(err, bootstrap.ErrOneTarget) {
				return usageError("--xds-addr: %w (--tls-server-name)", err)
			} else if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(text)
			return err
		},
	}
	flags := cmd.Flags()
	flags.Var(&f.xdsAddrs, "xds-addr", "where the client reaches the server: host:port or unix:PATH (repeatable, to fail over among replicas)")
	flags.BoolVar(&f.envoy.Delta, "delta", false, "use Delta xDS, which sends only what changed")
	flags.BoolVar(&f.envoy.ReportTraffic, "report-traffic", false, "let the server ask Envoy for its statistics, so that a rollout halts if it breaks traffic")
	flags.BoolVar(&f.grpc, "grpc", false, "print the JSON bootstrap of a proxyless gRPC client or server")
	flags.StringVar(&f.adminAddr, "admin-addr", "", "address of Envoy's admin interface (default: that of FILE, or none)")
	flags.StringVar(&f.envoy.CAFile, "tls-ca", "", "connect by TLS, and trust the certificates in this `FILE`")
	flags.StringVar(&f.envoy.ServerName, "tls-server-name", "", "name to expect in the server's certificate (default: its host)")
	flags.StringVar(&f.envoy.CertFile, "tls-cert", "", "`FILE` with the client's certificate, for mutual TLS")
	flags.StringVar(&f.envoy.KeyFile, "tls-key", "", "`FILE` with the client's private key")
	flags.StringVar(&f.envoy.SDSFile, "tls-sds-file", "", "write this YAML `FILE` too, through which Envoy follows a rotation of --tls-cert")
	flags.StringVar(&f.envoy.TokenFile, "token-file", "", "`FILE` with a bearer token, read again after each rotation")
	flags.StringVar(&f.identity.CAFile, "mtls-ca", "", "with --grpc, the `FILE` of CAs by which other services are checked (default: --tls-ca, if there is a --tls-cert)")
	flags.StringVar(&f.identity.CertFile, "mtls-cert", "", "with --grpc, the `FILE` with the certificate that is shown to other services")
	flags.StringVar(&f.identity.KeyFile, "mtls-key", "", "with --grpc, the `FILE` with the key of that certificate")
	f.node.register(flags)
	f.reading.register(flags)
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	cmd.MarkFlagsRequiredTogether("mtls-cert", "mtls-key")
	cmd.MarkFlagsMutuallyExclusive("tls-sds-file", "token-file")
	return cmd
}

// check parses the addresses, and refuses flags that cannot work together.
func (f *bootstrapFlags) check(args []string) error {
	e := &f.envoy
	for _, text := range f.xdsAddrs.addresses {
		switch server, err := bootstrap.ParseAddress(text); {
		case err != nil:
			return usageError("--xds-addr: %w", err)
		case !server.Dialable():
			return usageError("--xds-addr: %s is an address to listen on; give one at which the client reaches the server", text)
		case len(e.Servers) > 0 && (server.Path == "") != (e.Servers[0].Path == ""):
			return usageError("--xds-addr: give either Unix sockets or hosts, not both")
		case !slices.Contains(e.Servers, server):
			e.Servers = append(e.Servers, server)
		}
	}
	if f.adminAddr != "" {
		admin, err := bootstrap.ParseAddress(f.adminAddr)
		if err != nil || !admin.Bindable() {
			return usageError("--admin-addr must be IP:port or unix:PATH")
		}
		e.Admin = &admin
	}
	switch {
	case e.CAFile == "" && cmp.Or(e.CertFile, e.TokenFile, e.ServerName) != "":
		return usageError("--tls-cert, --tls-server-name and --token-file need TLS: add --tls-ca")
	case e.SDSFile != "" && (e.CertFile == "" || filepath.Ext(e.SDSFile) != ".yaml"):
		return usageError("--tls-sds-file needs --tls-cert, and a name that ends in .yaml")
	case !f.grpc && f.identity != bootstrap.Identity{}:
		return usageError("--mtls-ca, --mtls-cert and --mtls-key are for --grpc; Envoy gets its certificates as secrets")
	case f.identity.CertFile != "" && f.identity.CAFile == "":
		return usageError("--mtls-cert needs --mtls-ca")
	case f.grpc && e.ReportTraffic:
		return usageError("--report-traffic is for Envoy; a gRPC client reports on each cluster that has lrs_server: {self: {}}")
	case f.grpc && (len(args) > 0 || e.Delta || cmp.Or(f.adminAddr, e.SDSFile, e.ServerName) != ""):
		return usageError("FILE, --delta, --admin-addr, --tls-sds-file and --tls-server-name are for Envoy, not for --grpc")
	}
	return nil
}

// unserved reads the part of a bootstrap file that is not served.
func (f *readerFlags) unserved(path string, stderr io.Writer) (*bootstrapv3.Bootstrap, error) {
	reader, err := f.reader()
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, usageError("%s is a directory: name the bootstrap file in it, or no file at all", path)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	base, problems, err := reader.Unserved(path, data)
	return base, errors.Join(err, printProblems(stderr, problems))
}

func (f *bootstrapFlags) render(base *bootstrapv3.Bootstrap) ([]byte, error) {
	f.envoy.Node = f.node.node(base.GetNode())
	if f.grpc {
		return bootstrap.GRPC(f.envoy.Client, f.identity)
	}
	if f.envoy.SDSFile != "" {
		if err := f.writeSDSFile(); err != nil {
			return nil, err
		}
	}
	return f.envoy.Bootstrap(base)
}

func (f *bootstrapFlags) writeSDSFile() error {
	text, err := f.envoy.SDS()
	if err != nil {
		return err
	}
	path := f.envoy.SDSFile
	if err = createFile(path, text); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if old, err := os.ReadFile(path); err != nil || string(old) != string(text) {
		return fmt.Errorf("%s exists with other content, and was left as it is", path)
	}
	return nil
}
