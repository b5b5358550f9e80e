// Package server wires sources of config to an xDS server. It is the body of "pilot serve".
//
//	sources ─ gate.Gate ─ fleet.Replica ─ discovery.Server ─ proxies
//	               └───────────────┴─ admin.Server ─ operators
package server

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/admin"
	"github.com/xdspilot/xdspilot/pilot/internal/admin/metrics"
	"github.com/xdspilot/xdspilot/pilot/internal/auth"
	"github.com/xdspilot/xdspilot/pilot/internal/fleet"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/traffic"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/consul"
	"github.com/xdspilot/xdspilot/pilot/internal/source/dns"
	"github.com/xdspilot/xdspilot/pilot/internal/source/files"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube"
	"github.com/xdspilot/xdspilot/pilot/internal/source/lookup"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
)

// Options mirrors the flags of "pilot serve". The options of each part hold only its settings;
// [Serve] fills in what connects it to the others.
type Options struct {
	Version           string
	XDSAddr, HTTPAddr string
	// StateDir is empty for a directory that is named after the sources.
	StateDir string
	// DrainTime is the time over which streams are ended at shutdown.
	DrainTime time.Duration

	Paths []string
	Files files.Options
	// UseKube makes Kubernetes a source. Token checks find the cluster by Kube even without it.
	UseKube bool
	Kube    kube.Options
	Gateway GatewayOptions
	// Webhook has the HTTP address answer admission reviews of EnvoyConfigs.
	Webhook bool
	// Consul is a source if it has an Address.
	Consul     consul.Options
	DNS        dns.Options
	SecretDirs []string

	Gate      gate.Options
	Rollout   fleet.Options
	Store     StoreOptions
	Traffic   TrafficOptions
	Discovery discovery.Config
	Security  SecurityOptions

	Log      *zap.Logger
	LogLevel zap.AtomicLevel
}

// A server is the parts of one running pilot, in the order in which they are made.
type server struct {
	opts    Options
	log     *zap.Logger
	metrics *metrics.Metrics
	sources []source.Source
	kube    *kube.Source     // nil without Kubernetes
	lookups []*lookup.Source // those of the sources that follow only the names in use
	state   *state.Dir
	guard   *auth.Guard
	traffic *traffic.Monitor
	gate    *gate.Gate
	rollout *fleet.Replica
	xds     *discovery.Server
	admin   *admin.Server
	// admits, if set, lets in proxies beyond those of --allow-proxy.
	admits func(identity string) bool

	// started says that every source has synced, and published that the gate has let a config through.
	started, published, draining atomic.Bool
}

// Serve runs a server until ctx ends, then drains it. It fails only for what no edit of the config
// could mend, such as an address that is taken.
func Serve(ctx context.Context, opts Options) (err error) {
	s := &server{opts: opts, log: opts.Log, metrics: metrics.New()}
	if err = s.openSources(); err != nil {
		return err
	}
	if s.state, err = s.openState(); err != nil {
		return err
	}
	defer s.state.Close()
	if s.guard, err = s.newGuard(); err != nil {
		return err
	}
	xdsListener, err := auth.Listen(opts.XDSAddr)
	if err != nil {
		return fmt.Errorf("--xds-addr: %w", err)
	}
	defer xdsListener.Close()
	httpListener, err := auth.Listen(opts.HTTPAddr)
	if err != nil {
		return fmt.Errorf("--http-addr: %w", err)
	}
	defer httpListener.Close()

	shared, err := s.openSharedStore(opts.Store)
	if err != nil {
		return err
	}
	if shared != nil {
		defer shared.Close()
	}
	s.gate = s.newGate()
	s.rollout = s.newReplica(shared)
	defer s.rollout.Close()
	s.xds = s.newDiscovery()
	defer s.xds.Close()
	defer s.gate.Close()
	s.admin = s.newAdmin()
	return s.run(ctx, xdsListener, s.guard.HTTPListener(httpListener))
}

func (s *server) openState() (*state.Dir, error) {
	path := s.opts.StateDir
	if path == "" {
		var ids []string
		for _, source := range s.sources {
			ids = append(ids, source.Describe().IDs...)
		}
		var err error
		if path, err = state.DefaultPath(ids...); err != nil {
			return nil, err
		}
	}
	return state.Open(path, state.Options{Log: s.log.Named("state"), OnWrite: s.metrics.StateWritten})
}

func (s *server) newDiscovery() *discovery.Server {
	config := s.opts.Discovery
	config.Select, config.Identify, config.Journal = s.rollout.Select, auth.Identity, s.state.Bucket("sets").Journal()
	config.Recall = s.rollout.Recall
	log := s.log.Named("xds")
	config.Observe = func(e discovery.Event) {
		s.rollout.Observe(e)
		s.traffic.Observe(e)
		s.metrics.Observe(e)
		s.admin.Observe(e)
		logEvent(log, e)
	}
	return discovery.NewServer(config)
}

// savedContent is the bucket, in the state directory, of the accepted config.
const savedContent = "config"

// newGate restores the saved config. The gate calls the replica only once sources run.
func (s *server) newGate() *gate.Gate {
	log := s.log.Named("config")
	opts := s.opts.Gate
	opts.Secrets.Open = s.guard.SecretsOpen()
	opts.Proxies = func() []revision.Client { return s.rollout.Clients() }
	opts.Report = func(verdict source.Verdict) {
		s.rollout.NoteDocument(verdict)
		logVerdict(log, verdict)
	}
	var previous string
	opts.Publish = func(update gate.Update) {
		s.rollout.Publish(update)
		s.published.Store(true)
		logUpdate(log, update, previous)
		previous = update.Config.Revision()
	}
	opts.Sources = s.sources
	configGate := gate.New(opts)
	if err := configGate.Restore(s.state.Bucket(savedContent)); err != nil {
		log.Warn("the saved config cannot be served, so the sources must be valid for the server to start", zap.Error(err))
	}
	return configGate
}

// dumpLimit is enough of each collection to follow a dependency, in a page that a browser can still show.
const dumpLimit = 1000

func (s *server) newAdmin() *admin.Server {
	opts := admin.Options{
		Version:  s.opts.Version,
		Gate:     s.gate,
		Sources:  s.sources,
		Fleet:    s.rollout,
		Metrics:  s.metrics,
		Guard:    s.guard,
		Store:    s.state,
		Reload:   s.catchUp,
		Draining: s.draining.Load,
		Clusters: func() any { return []any{} },
		Graphs:   func() any { return s.gate.Dump(dumpLimit, s.rollout.Views()) },
		LogLevel: s.opts.LogLevel,
		Log:      s.log.Named("admin"),
	}
	if s.kube != nil {
		s.showClusters(&opts)
	}
	return admin.New(opts)
}
