package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/xdspilot/xdspilot/pilot/internal/admin"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/routing"
)

// exitUnknown is for a request whose way cannot be told from config.
const exitUnknown = 3

func newRouteCommand() *cobra.Command {
	var (
		request  requestFlags
		files    routeFiles
		expected []string
	)
	cmd := &cobra.Command{
		Use:   "route (PROXY | --config PATH) URL",
		Short: "Show where a request goes, and why",
		Long: `Follow a request through the config of a proxy: to its listener, filter chain, virtual host, route,
cluster and endpoints. Each is shown with its file and line, and with the nearer ones that did not
match. No request is sent. With --config, the config is read from files, and no server is needed.

URL starts with http:// or https://, or with tcp:// or tls:// for a connection that is not HTTP.

Exit codes: 0 if the way is known, and is as --expect says; 1 if it is not as --expect says, or on an
error; 2 for wrong usage; 3 if config alone cannot tell.`,
		Example: `  pilot route edge-7 https://shop.example.com/cart
  pilot route edge-7 -X POST -H 'x-canary: 1' https://shop.example.com/api/orders
  pilot route --config config/ https://shop.example.com/api/orders --expect orders`,
		Args: cobra.RangeArgs(1, 2),
	}
	servers, format := addServerFlags(cmd), addOutputFlag(cmd)
	request.register(cmd.Flags())
	cmd.Flags().StringSliceVar(&expected, "expect", nil, "fail unless the request goes to this `CLUSTER`; for a split, give each one (repeatable)")
	offline := pflag.NewFlagSet("", pflag.ContinueOnError)
	files.register(offline)
	cmd.Flags().AddFlagSet(offline)
	cmd.MarkFlagsMutuallyExclusive("config", "server")
	cmd.ValidArgsFunction = firstArgument(servers.completeProxies)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if (len(args) == 1) != (len(files.paths) > 0) {
			return usageError("give a proxy and a URL, or --config and a URL")
		}
		query := request.query(args[len(args)-1])
		parsed, err := routing.ParseRequest(query)
		offline.VisitAll(func(f *pflag.Flag) {
			if f.Changed && len(files.paths) == 0 {
				err = fmt.Errorf("--%s needs --config", f.Name)
			}
		})
		if err != nil {
			return usageError("%w", err)
		}
		var trace api.Trace
		if len(files.paths) > 0 {
			trace, err = files.trace(cmd, parsed)
		} else {
			query.Set("proxy", args[0])
			trace, err = askForTrace(cmd, servers, query)
		}
		if err != nil {
			return err
		}
		return cmp.Or(report(cmd, *format, trace, func(s screen) { s.trace(trace) }), judgeTrace(trace, expected))
	}
	return cmd
}

// requestFlags describe a request, but for its URL.
type requestFlags struct {
	method, listener, source, destination string
	headers, ignored                      []string
}

func (f *requestFlags) register(flags *pflag.FlagSet) {
	flags.StringVarP(&f.method, "method", "X", "", "the request's `METHOD` (default GET)")
	flags.StringArrayVarP(&f.headers, "header", "H", nil, "a `HEADER` of the request, as 'Name: value' (repeatable)")
	flags.StringVar(&f.listener, "listener", "", "the `NAME` of the listener that gets the connection (default: the one on the URL's port)")
	flags.StringVar(&f.source, "source", "", "the client's `ADDRESS`, as IP or IP:PORT")
	flags.StringVar(&f.destination, "destination", "", "the `ADDRESS` that the client connects to, as IP, IP:PORT or :PORT (default: the URL's)")
	flags.StringArrayVar(&f.ignored, "ignore-filter", nil, "the `NAME` of a filter that is known not to change the route (repeatable)")
}

func (f *requestFlags) query(target string) url.Values {
	query := call{}.with("url", target, "method", f.method, "listener", f.listener, "source", f.source, "destination", f.destination).query
	query["header"], query["ignore"] = f.headers, f.ignored
	return query
}

// askForTrace asks each replica that --server names. Each asks the rest of its fleet.
func askForTrace(cmd *cobra.Command, servers *serverFlags, query url.Values) (api.Trace, error) {
	replicas, err := servers.replicas(cmd.Context())
	if err != nil {
		return api.Trace{}, err
	}
	answers, missed := askAny[api.Trace](cmd.Context(), replicas, call{method: http.MethodGet, route: "/route", query: query})
	if len(answers) == 0 {
		return api.Trace{}, missed
	}
	return answers[0].Value, nil
}

// routeFiles are the flags for a trace of config files.
type routeFiles struct {
	paths    []string
	node     nodeFlags
	identity string
	reading  readerFlags
	offline  offlineFlags
}

func (f *routeFiles) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.paths, "config", nil, "follow the config in this file or directory `PATH`, and ask no server (repeatable)")
	f.node.register(flags)
	flags.Lookup("node-id").Usage = `the node's id (default "proxy")`
	flags.Lookup("node-cluster").Usage = `the node's cluster (default: that of the only Gateway in the files, or "default")`
	flags.StringVar(&f.identity, "node-identity", "", "the `IDENTITY` in the node's certificate or token")
	f.reading.register(flags)
	f.offline.register(flags)
}

// trace follows a request through the view that a server would give the node.
func (f *routeFiles) trace(cmd *cobra.Command, request routing.Request) (api.Trace, error) {
	reader, err := f.reading.reader()
	if err != nil {
		return api.Trace{}, err
	}
	docs, problems := scanDocuments(f.paths, reader)
	in, err := f.offline.input(gate.Options{Reader: &reader, Secrets: revision.SecretPolicy{Open: true}}, docs)
	if err != nil {
		return api.Trace{}, err
	}
	switch gateways := in.NodeClusters; {
	case f.node.cluster != "" || len(gateways) == 0:
	case len(gateways) == 1:
		f.node.cluster = gateways[0]
	default:
		return api.Trace{}, usageError("say which Gateway with --node-cluster: %s", strings.Join(gateways, ", "))
	}
	result := gate.Check(in.opts, in.withSecrets)
	if problems = slices.Concat(problems, in.Problems, result.Problems); problems.HasErrors() || result.Config == nil {
		return api.Trace{}, errors.Join(printProblems(cmd.ErrOrStderr(), problems), errors.New("the config is invalid"))
	}

	// The node is an Envoy of the release whose API this binary has. Its id does not depend on the machine.
	var version typev3.SemanticVersion
	_, _ = fmt.Sscanf(admin.EnvoyAPI(), "v%d.%d.%d", &version.MajorNumber, &version.MinorNumber, &version.Patch) // it stays 0 if that is not known
	node := f.node.node(&corev3.Node{Id: "proxy", UserAgentName: "envoy", UserAgentVersionType: &corev3.Node_UserAgentBuildVersion{
		UserAgentBuildVersion: &corev3.BuildVersion{Version: &version},
	}})
	view := result.Config.View(result.Config.Key(revision.Client{Node: node, Identity: f.identity}))
	if problems := view.Problems(); problems.HasErrors() {
		return api.Trace{}, errors.Join(printProblems(cmd.ErrOrStderr(), problems), errors.New("the config of this node is invalid"))
	}
	trace := routing.Trace(view.Snapshot(), request)
	trace.Revision, trace.View = result.Config.Revision(), view.Key().String()
	return trace, nil
}

// judgeTrace returns the error that gives the command its exit code.
func judgeTrace(trace api.Trace, expected []string) error {
	var clusters, others []string
	var unknown, conditional, doubted bool
	for _, way := range trace.Ways {
		unknown, conditional = unknown || way.Outcome == api.Unknown, conditional || len(way.If) > 0
		doubted = doubted || slices.ContainsFunc(way.Steps, func(s api.Step) bool { return s.Doubt })
		if way.Outcome == api.Forwarded {
			clusters = append(clusters, way.Cluster)
		} else {
			others = append(others, way.Reason)
		}
	}
	clusters, expected = slices.Compact(slices.Sorted(slices.Values(clusters))), slices.Compact(slices.Sorted(slices.Values(expected)))
	// A condition does not matter if every way ends at one cluster.
	unknown = unknown || conditional && (len(clusters) > 1 || len(others) > 0)
	switch wanted := strings.Join(expected, " and "); {
	case unknown:
		return &exitError{exitUnknown, errors.New("config alone cannot tell where the request goes")}
	case doubted:
		return &exitError{exitUnknown, errors.New("what is marked with ? may send the request elsewhere; if a filter does not, name it with --ignore-filter")}
	case len(expected) == 0:
		return nil
	case len(others) > 0:
		return fmt.Errorf("expected %s, but %s", wanted, printable(others[0]))
	case !slices.Equal(clusters, expected):
		return fmt.Errorf("expected %s, but the request goes to %s", wanted, printable(strings.Join(clusters, " and ")))
	}
	return nil
}
