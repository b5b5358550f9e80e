package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/importer"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

type importFlags struct {
	reading   readerFlags
	node      nodeFlags
	from, to  string
	resources []string
	timeout   time.Duration

	caFile, certFile, keyFile, serverName, tokenFile string
}

func newImportCommand() *cobra.Command {
	var f importFlags
	cmd := &cobra.Command{
		Use:   "import [BOOTSTRAP] --from ADDRESS --to DIR",
		Short: "Write what another xDS server gives a node as config files",
		Long: `Connect to a running xDS server by ADS as one node, fetch its clusters and listeners and all that
they name, and write a file for each type. The files are then checked as by "pilot validate".

A proxy's BOOTSTRAP gives the node, its runtime layers, and the clusters that it has already.

Exit codes: 0 all was written and is valid; 1 something is missing or invalid; 2 wrong usage.`,
		Example: `  pilot import envoy.yaml --from 127.0.0.1:18000 --to config/
  pilot import --from xds.internal:443 --tls-ca ca.pem --node-id edge-1 --to config/
  pilot import --from 127.0.0.1:18000 --resource listener/greeter --to grpc/`,
		Args: cobra.MaximumNArgs(1),
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&f.from, "from", "", "`ADDRESS` of the server: host:port or unix:PATH")
	flags.StringVar(&f.to, "to", "", "`DIR` to write to, which must be new or empty")
	flags.StringArrayVar(&f.resources, "resource", nil, "also fetch `TYPE/NAME`; naming a listener fetches only what is named, as gRPC does (repeatable)")
	positiveVar(flags, &f.timeout, "timeout", 15*time.Second, "time that the server may be silent before what is missing is given up")
	flags.StringVar(&f.caFile, "tls-ca", "", "connect by TLS, and trust the certificates in this `FILE`")
	flags.StringVar(&f.serverName, "tls-server-name", "", "name to expect in the server's certificate (default: its host)")
	flags.StringVar(&f.certFile, "tls-cert", "", "`FILE` with the client's certificate, for mutual TLS")
	flags.StringVar(&f.keyFile, "tls-key", "", "`FILE` with the client's private key")
	flags.StringVar(&f.tokenFile, "token-file", "", "`FILE` with a bearer token")
	f.node.register(flags)
	f.reading.register(flags)
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return cmd
}

func (f *importFlags) run(cmd *cobra.Command, args []string) error {
	names, err := f.check()
	if err != nil {
		return err
	}
	reader, err := f.reading.reader()
	if err != nil {
		return err
	}
	base := new(bootstrapv3.Bootstrap)
	if len(args) == 1 {
		if base, err = f.reading.unserved(args[0], io.Discard); err != nil {
			return err
		}
	}
	for _, layer := range base.GetLayeredRuntime().GetLayers() {
		if rtds := layer.GetRtdsLayer(); rtds != nil {
			names = append(names, discovery.Key{Type: discovery.Runtime, Name: rtds.GetName()})
		}
	}

	result, err := f.fetch(cmd.Context(), importer.Request{Node: f.node.node(base.GetNode()), Names: names, Patience: f.timeout})
	if err != nil {
		return err
	}
	if err := f.write(result.Snapshot); err != nil {
		return err
	}

	opts := gate.Options{Reader: &reader, Secrets: revision.SecretPolicy{Open: true}}
	for _, cluster := range base.GetStaticResources().GetClusters() {
		opts.ExternalClusters = append(opts.ExternalClusters, cluster.GetName())
	}
	docs, unread := scanDocuments([]string{f.to}, reader)
	v := newValidation(len(docs), unread, gate.Check(opts, docs))
	if err := errors.Join(v.print(cmd.OutOrStdout()), result.Err()); err != nil || v.Valid {
		return err
	}
	return &exitError{code: exitFailure}
}

// check refuses what can be refused before connecting, and parses --resource.
func (f *importFlags) check() (names []discovery.Key, err error) {
	switch {
	case f.from == "" || f.to == "":
		return nil, usageError("--from and --to are both needed")
	case f.caFile == "" && cmp.Or(f.certFile, f.tokenFile, f.serverName) != "":
		return nil, usageError("--tls-cert, --tls-server-name and --token-file need TLS: add --tls-ca")
	}
	for _, text := range f.resources {
		key, err := importer.ParseKey(text)
		if err != nil {
			return nil, usageError("--resource: %w", err)
		}
		names = append(names, key)
	}
	entries, err := os.ReadDir(f.to)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if len(entries) > 0 {
		return nil, fmt.Errorf("%s is not empty: name a new directory, so that nothing is overwritten or mixed in", f.to)
	}
	return names, nil
}

func (f *importFlags) fetch(ctx context.Context, request importer.Request) (importer.Result, error) {
	transport := insecure.NewCredentials()
	if f.caFile != "" {
		config, err := clientTLS(f.caFile, f.certFile, f.keyFile)
		if err != nil {
			return importer.Result{}, err
		}
		config.ServerName = f.serverName
		transport = credentials.NewTLS(config)
	}
	if f.tokenFile != "" {
		token, err := readToken(f.tokenFile)
		if err != nil {
			return importer.Result{}, err
		}
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	conn, err := grpc.NewClient(f.from, grpc.WithTransportCredentials(transport),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32))) // as Envoy has it
	if err != nil {
		return importer.Result{}, usageError("--from: %w", err)
	}
	defer conn.Close()
	result, err := importer.Fetch(ctx, conn, request)
	if err != nil {
		return result, fmt.Errorf("%s: %w", f.from, err)
	}
	return result, nil
}

func (f *importFlags) write(snapshot discovery.Snapshot) error {
	files, err := importer.Files(snapshot)
	if err != nil {
		return fmt.Errorf("%w; for a private extension, give its types with --descriptors", err)
	}
	if len(files) == 0 {
		return fmt.Errorf("%s has no resources for this node", f.from)
	}
	if err := os.MkdirAll(f.to, 0o755); err != nil {
		return err
	}
	for _, file := range files {
		if err := os.WriteFile(filepath.Join(f.to, file.Name), file.Content, file.Mode); err != nil {
			return err
		}
	}
	return nil
}
