// Package admin serves the HTTP side of a server: probes, metrics, the JSON
// API of package api, the web page and the debug routes.
//
// Every route is declared in one table with the right that it needs, so none
// can be left unguarded. No response contains a sensitive value, and what a proxy
// claims about itself is cut to a length and has no control characters.
package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/pprof"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/admin/metrics"
	"github.com/xdspilot/xdspilot/pilot/internal/admin/relay"
	"github.com/xdspilot/xdspilot/pilot/internal/admin/web"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/auth"
	"github.com/xdspilot/xdspilot/pilot/internal/fleet"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
)

// Options are the parts of a server that the routes report on and act on.
type Options struct {
	Version string
	Gate    *gate.Gate
	Fleet   *fleet.Replica
	Metrics *metrics.Metrics
	Guard   *auth.Guard
	// Reload reads the sources, and returns once what it found is published.
	Reload func(context.Context) error
	// Draining reports whether the server is shutting down.
	Draining func() bool
	// Store is the state directory, and may be nil.
	Store *state.Dir
	// Sources are those of the gate. One of them may list Gateways.
	Sources []source.Source
	// Clusters gives /debug/clusterz.
	Clusters func() any
	// Graphs gives /debug/krtz.
	Graphs   func() any
	LogLevel zap.AtomicLevel
	Log      *zap.Logger
}

// A Server is the handler of all the routes.
type Server struct {
	opts    Options
	started time.Time
	mux     *http.ServeMux
	roster  *roster
	survey  *survey
	relay   *relay.Relay

	certificates certificateIndex
	digests      atomic.Pointer[digests]
	previewing   chan struct{}
}

type route struct {
	pattern string
	guard   func(http.Handler) http.Handler
	handler http.Handler
	help    string // for the index at /debug; empty to leave it out
}

// New returns the handler of all the routes, and makes its Status the source
// of the gauges in opts.Metrics.
func New(opts Options) *Server {
	s := &Server{opts: opts, started: time.Now(), mux: http.NewServeMux(), roster: loadRoster(opts.Store), previewing: make(chan struct{}, 1)}
	s.survey, s.relay = newSurvey(opts.Fleet.Controller), s.newRelay()
	for _, r := range s.routes() {
		s.mux.Handle(r.pattern, r.guard(r.handler))
	}
	opts.Metrics.WatchStatus(s.Status)
	return s
}

// Observe takes an event of the xDS server, after the fleet has.
func (s *Server) Observe(e discovery.Event) {
	s.roster.observe(e)
	s.survey.observe(e)
}

// Run does the server's background work until ctx ends.
func (s *Server) Run(ctx context.Context) {
	var group sync.WaitGroup
	if s.opts.Store != nil {
		group.Go(func() { s.roster.keepSaved(ctx, s.opts.Store) })
	}
	s.relay.Run(ctx)
	group.Wait()
}

func (s *Server) routes() []route {
	open := func(h http.Handler) http.Handler { return h }
	page, read, change := s.opts.Guard.Page, s.opts.Guard.Read, s.opts.Guard.Change
	return []route{
		{"GET /ready", open, http.HandlerFunc(s.ready), "200 while proxies are served; else 503"},
		{"GET /healthz", open, http.HandlerFunc(alive), "200 while the process lives"},
		{"GET /metrics", open, s.opts.Metrics.Handler(), "Prometheus metrics"},
		{"GET /{$}", page, web.Handler(), "the status page"},
		{"GET /assets/", page, web.Handler(), ""},

		{"GET /api/v1/status", read, show(s.Status), "the fleet, sources and rollout at a glance"},
		{"GET /api/v1/proxies", read, serve(s.proxies), ""},
		{"GET /api/v1/proxy", read, serve(s.proxy), ""},
		{"GET /api/v1/roster", read, serve(s.listRoster), ""},
		{"GET /api/v1/graph", read, serve(s.graph), ""},
		{"GET /api/v1/convergence", read, show(s.opts.Metrics.Convergence), ""},
		{"GET /api/v1/resources", read, serve(s.resources), ""},
		{"GET /api/v1/route", read, serve(s.traceAnywhere), ""},
		{"GET /api/v1/history", read, show(s.opts.Fleet.History), ""},
		{"GET /api/v1/diff", read, serve(s.diff), ""},
		{"GET /api/v1/rollout", read, show(s.opts.Fleet.State), ""},
		{"GET /api/v1/progress", read, serve(s.progress), ""},
		{"GET /api/v1/rollback", read, serve(s.rollbackPreview), ""},
		{"GET /api/v1/fleet", read, show(s.fleet), "the replicas that share a store, and its health"},
		{"GET /api/v1/log", read, show(s.log), "what happened to revisions, and who did what"},
		{"GET /api/v1/certificates", read, serve(s.listCertificates), "the certificates in service, by expiry"},
		{"GET /api/v1/gateways", read, serve(s.gateways), ""},
		{"GET /api/v1/approve", read, serve(s.approvalPreview), ""},
		{"GET /api/v1/caller", read, serve(describeCaller), ""},
		{"GET /api/v1/replicas/{name}/{route}", read, serve(s.forward), ""},
		// These need only the right to read: they at most hasten what would happen anyway.
		{"POST /api/v1/replicas/{name}/{route}", read, serve(s.forward), ""},
		{"POST /api/v1/settle", read, serve(s.settle), ""},
		{"POST /api/v1/reload", read, serve(s.reload), ""},
		{"POST /api/v1/preview", read, serve(s.preview), ""},

		{"POST /api/v1/approve", change, serve(s.approve), ""},
		{"POST /api/v1/rollback", change, serve(s.rollback), ""},
		{"DELETE /api/v1/rollback", change, serve(s.clearRollback), ""},
		{"POST /api/v1/rollout/pause", change, serve(s.command(s.opts.Fleet.Pause)), ""},
		{"POST /api/v1/rollout/resume", change, serve(s.command(s.opts.Fleet.Resume)), ""},
		{"POST /api/v1/rollout/abort", change, serve(s.command(s.opts.Fleet.Abort)), ""},
		{"POST /api/v1/rollout/promote", change, serve(s.command(s.opts.Fleet.Promote)), ""},
		{"POST /api/v1/freeze", change, serve(s.command(s.opts.Fleet.Freeze)), ""},
		{"DELETE /api/v1/freeze", change, serve(s.command(s.opts.Fleet.Unfreeze)), ""},
		{"POST /api/v1/drains", change, serve(s.drain), ""},
		{"DELETE /api/v1/drains", change, serve(s.restore), ""},
		{"POST /api/v1/marks", change, serve(s.mark), ""},
		{"DELETE /api/v1/marks", change, serve(s.mark), ""},

		{"GET /debug", read, http.HandlerFunc(s.index), ""},
		{"GET /debug/{$}", read, http.HandlerFunc(s.index), ""},
		{"GET /debug/syncz", read, serve(s.syncz), "per proxy and type, the versions sent and acknowledged"},
		{"GET /debug/adsz", read, serve(s.adsz), "the connected streams; with ?proxyID=, the names subscribed"},
		{"GET /debug/configz", read, serve(s.configz), "all that is served, except endpoints"},
		{"GET /debug/endpointz", read, serve(s.endpointz), "all endpoints"},
		{"GET /debug/config_dump", read, serve(s.configDump), "with ?proxyID=, what is meant for one proxy, in Envoy's format"},
		{"GET /debug/push_status", read, serve(s.progress), "who is behind, and what is held or refused"},
		{"GET /debug/clusterz", read, show(s.opts.Clusters), "the remote Kubernetes clusters"},
		{"GET /debug/krtz", read, show(s.opts.Graphs), "the derived collections and their dependencies"},
		{"GET /debug/loglevel", read, s.opts.LogLevel, "the log level; PUT level=debug to change it"},
		{"PUT /debug/loglevel", change, http.HandlerFunc(s.setLogLevel), ""},
		{"GET /debug/pprof/", read, http.HandlerFunc(pprof.Index), "Go profiles"},
		{"GET /debug/pprof/profile", read, http.HandlerFunc(pprof.Profile), ""},
		{"GET /debug/pprof/trace", read, http.HandlerFunc(pprof.Trace), ""},
	}
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	s.mux.ServeHTTP(w, r)
}

func alive(w http.ResponseWriter, _ *http.Request) { w.Write([]byte("ok\n")) }

func (s *Server) ready(w http.ResponseWriter, r *http.Request) {
	if why := s.notReady(); why != "" {
		http.Error(w, "not ready: "+why, http.StatusServiceUnavailable)
		return
	}
	alive(w, r)
}

// A requestError is an error with the HTTP status to answer with.
type requestError struct {
	code int
	error
}

func (e requestError) Unwrap() error { return e.error }

func badRequest(format string, args ...any) error {
	return requestError{http.StatusBadRequest, fmt.Errorf(format, args...)}
}

func notFound(format string, args ...any) error {
	return requestError{http.StatusNotFound, fmt.Errorf(format, args...)}
}

func codeOf(err error) int {
	if err, ok := errors.AsType[requestError](err); ok {
		return err.code
	}
	switch {
	case errors.Is(err, fleet.ErrUnknownRevision):
		return http.StatusNotFound
	case errors.Is(err, fleet.ErrNotNow):
		return http.StatusConflict
	case errors.Is(err, fleet.ErrStoreAway):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// serve makes a handler that writes the result of answer, or its error, as JSON.
func serve[T any](answer func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body any
		body, err := answer(r)
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		if err != nil {
			body = api.Error{Error: err.Error()}
			w.WriteHeader(codeOf(err))
		}
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(body) // fails only if the caller has gone
	})
}

// show is serve for an answer that needs nothing of the request, and cannot fail.
func show[T any](answer func() T) http.Handler {
	return serve(func(*http.Request) (T, error) { return answer(), nil })
}

func decode(r *http.Request, limit int64, into any) error {
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, limit))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return requestError{http.StatusRequestEntityTooLarge, fmt.Errorf("the request is over %d bytes", limit)}
	}
	if err != nil {
		return badRequest("the request body: %w", err)
	}
	return nil
}
