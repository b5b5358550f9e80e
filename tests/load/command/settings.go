package command

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xdspilot/xdspilot/tests/load"
)

type settings struct {
	fleet     load.Options
	listeners []string

	nodePrefix, nodeCluster string
	nodeMetadata            map[string]string

	useTLS                               bool
	ca, cert, key, serverName, tokenFile string

	slow, refusing, stalled int
	slowDelay               time.Duration

	meshDir       string
	mesh          load.MeshOptions
	changeCommand string
	churn         float64
	storms        int
	duration      time.Duration

	timeout time.Duration
	output  string
	quiet   bool
}

func (s *settings) addFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&s.fleet.Server, "server", "127.0.0.1:15010", "`address` of the xDS server: host:port or unix:PATH")
	f.IntVarP(&s.fleet.Proxies, "proxies", "n", 100, "number of well-behaved proxies")
	f.BoolVar(&s.fleet.Delta, "delta", false, "use Delta instead of state of the world")
	f.StringSliceVar(&s.listeners, "listener", nil, "behave as a gRPC client that dials this `name`, not as Envoy (repeatable)")
	f.Float64Var(&s.fleet.ConnectRate, "connect-rate", 0, "proxies to start each second (default all at once)")
	f.DurationVar(&s.fleet.FetchTimeout, "fetch-timeout", 15*time.Second, "how long a proxy waits for a resource before it goes on without")
	f.BoolVar(&s.fleet.NoRewarming, "no-rewarming", false, "acknowledge a changed cluster without waiting for its endpoints again")

	f.StringVar(&s.nodePrefix, "node-prefix", "load", "node ids are this `prefix`, a dash and a number")
	f.StringVar(&s.nodeCluster, "node-cluster", "load", "the nodes' `cluster`")
	f.StringToStringVar(&s.nodeMetadata, "node-metadata", nil, "the nodes' metadata, as `key=value` (repeatable)")

	f.BoolVar(&s.useTLS, "tls", false, "use TLS; the next four flags imply it")
	f.StringVar(&s.ca, "tls-ca", "", "`file` of CAs that verify the server (default the system's)")
	f.StringVar(&s.cert, "tls-cert", "", "`file` with the client certificate")
	f.StringVar(&s.key, "tls-key", "", "`file` with its private key")
	f.StringVar(&s.serverName, "tls-server-name", "", "`name` that the server's certificate must bear (default the host of --server)")
	f.StringVar(&s.tokenFile, "token-file", "", "`file` with a bearer token")

	f.IntVar(&s.slow, "slow", 0, "further proxies that take --slow-delay over each response")
	f.DurationVar(&s.slowDelay, "slow-delay", time.Second, "see --slow")
	f.IntVar(&s.refusing, "refusing", 0, "further proxies that refuse every update")
	f.IntVar(&s.stalled, "stalled", 0, "further proxies that stop reading once synced")

	f.DurationVar(&s.duration, "duration", 0, "how long to stay connected after the sync")
	f.Float64Var(&s.churn, "churn", 0, "changes to make each second, through --mesh or --change-command")
	f.IntVar(&s.storms, "storms", 0, "times that all proxies reconnect at once, spread over --duration")
	f.StringVar(&s.changeCommand, "change-command", "", "shell `command` that makes one change; $CHANGE counts from 0")
	f.StringVar(&s.meshDir, "mesh", "", "`directory` that the server watches: write a synthetic config there, edit it and check against it")
	addMeshFlags(cmd, &s.mesh)

	f.DurationVar(&s.timeout, "timeout", 2*time.Minute, "longest wait for the sync, for the last change, and for the final check")
	f.StringVarP(&s.output, "output", "o", "text", "`format` of the report: text or json")
	f.BoolVarP(&s.quiet, "quiet", "q", false, "show no progress")
}

func addMeshFlags(cmd *cobra.Command, opts *load.MeshOptions) {
	f := cmd.Flags()
	f.IntVar(&opts.Services, "services", 1000, "services in the synthetic config")
	f.IntVar(&opts.Endpoints, "endpoints", 10, "endpoints of each service")
	f.IntVar(&opts.Dialled, "dial", 0, "make the synthetic config one for gRPC clients, which dial this many services each")
}

func (s *settings) check() error {
	switch {
	case s.fleet.Proxies < 1:
		return errors.New("--proxies must be at least 1")
	case min(s.slow, s.refusing, s.stalled, s.storms) < 0:
		return errors.New("--slow, --refusing, --stalled and --storms cannot be negative")
	case !(s.churn >= 0 && s.fleet.ConnectRate >= 0): // NaN fails too
		return errors.New("--churn and --connect-rate must be 0 or more")
	case min(s.duration, s.slowDelay) < 0:
		return errors.New("--duration and --slow-delay cannot be negative")
	case min(s.timeout, s.fleet.FetchTimeout) <= 0:
		return errors.New("--timeout and --fetch-timeout must be positive")
	case s.output != "text" && s.output != "json":
		return fmt.Errorf("--output is text or json, not %q", s.output)
	case (s.cert == "") != (s.key == ""):
		return errors.New("--tls-cert and --tls-key go together")
	case (s.churn > 0 || s.storms > 0) && s.duration == 0:
		return errors.New("--churn and --storms need a --duration")
	case s.churn > 0 && s.meshDir == "" && s.changeCommand == "":
		return errors.New("--churn needs a way to make changes: --mesh or --change-command")
	case s.changeCommand != "" && s.churn == 0:
		return errors.New("--change-command needs --churn, which says how often to run it")
	case s.meshDir != "" && (s.changeCommand != "" || s.listeners != nil):
		return errors.New("--mesh cannot be used with --change-command or --listener; for gRPC clients, use --dial")
	case s.meshDir == "" && s.mesh.Dialled > 0:
		return errors.New("--dial needs --mesh; for a config of your own, use --listener")
	}
	return s.mesh.Validate()
}

func (s *settings) node(proxy int) *corev3.Node {
	node := &corev3.Node{Id: fmt.Sprintf("%s-%d", s.nodePrefix, proxy), Cluster: s.nodeCluster}
	if len(s.nodeMetadata) > 0 {
		node.Metadata = &structpb.Struct{Fields: map[string]*structpb.Value{}}
		for key, value := range s.nodeMetadata {
			node.Metadata.Fields[key] = structpb.NewStringValue(value)
		}
	}
	return node
}

func (s *settings) tlsConfig() (*tls.Config, error) {
	if !s.useTLS && s.ca == "" && s.cert == "" && s.serverName == "" {
		return nil, nil
	}
	config := &tls.Config{ServerName: s.serverName}
	if s.ca != "" {
		data, err := os.ReadFile(s.ca)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(data) {
			return nil, fmt.Errorf("--tls-ca: %s holds no PEM certificate", s.ca)
		}
	}
	if s.cert != "" {
		pair, err := tls.LoadX509KeyPair(s.cert, s.key)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (s *settings) token() (string, error) {
	if s.tokenFile == "" {
		return "", nil
	}
	data, err := os.ReadFile(s.tokenFile)
	if err != nil {
		return "", fmt.Errorf("--token-file: %w", err)
	}
	token := strings.TrimSpace(string(data))
	if token == "" {
		return "", fmt.Errorf("--token-file: %s is empty", s.tokenFile)
	}
	return token, nil
}
