package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/webhook"
)

// shutdownGrace is how long calls under way get to finish, once the drain is over.
const shutdownGrace = 2 * time.Second

// run serves until ctx ends or a part fails, and returns when all that it started has stopped.
func (s *server) run(ctx context.Context, xdsListener, httpListener net.Listener) error {
	grpcServer := s.xds.GRPCServer(append(s.guard.ServerOptions(), s.traffic.ServerOption())...)
	s.traffic.Register(grpcServer)
	httpServer := s.newHTTPServer()
	s.log.Info("listening", zap.Stringer("xds", xdsListener.Addr()), zap.Stringer("http", httpListener.Addr()),
		zap.String("state", s.state.Status().Path), zap.String("version", s.opts.Version))

	// Sources outlive ctx, so that proxies follow changes until their turn to leave.
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	parts, running := errgroup.WithContext(running)
	parts.Go(func() error { return servingError("xDS", grpcServer.Serve(xdsListener)) })
	parts.Go(func() error { return servingError("HTTP", httpServer.Serve(httpListener)) })
	for _, source := range s.sources {
		parts.Go(func() error { return source.Run(running, s.sinkFor(source)) })
	}
	for _, run := range []func(context.Context){s.guard.Run, s.admin.Run, s.traffic.Run, s.startGate, s.retainNames} {
		parts.Go(func() error {
			run(running)
			return nil
		})
	}

	select {
	case <-ctx.Done():
	case <-running.Done():
	}
	s.drain(grpcServer)
	stopServing(grpcServer, httpServer)
	stop()
	err := parts.Wait()
	s.log.Info("stopped")
	return err
}

func (s *server) newHTTPServer() *http.Server {
	rest, admission := s.guard.Discovery(s.xds), s.newWebhook()
	errorLog, _ := zap.NewStdLogAt(s.log.Named("http"), zap.DebugLevel) // fails only for an unknown level
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case strings.HasPrefix(r.URL.Path, "/v3/discovery:"):
				rest.ServeHTTP(w, r)
			case s.opts.Webhook && r.URL.Path == webhook.Path:
				admission.ServeHTTP(w, r)
			default:
				s.admin.ServeHTTP(w, r)
			}
		}),
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       time.Minute, // or an upload that stalls would keep other previews waiting
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          errorLog,
	}
}

func servingError(what string, err error) error {
	if err == nil || errors.Is(err, http.ErrServerClosed) || errors.Is(err, grpc.ErrServerStopped) {
		return nil
	}
	return fmt.Errorf("serving %s: %w", what, err)
}

// drain turns unready, then ends the streams a few at a time, so that they do not all land on the
// other replicas at once.
func (s *server) drain(grpcServer *grpc.Server) {
	s.log.Info("draining", zap.Int("streams", len(s.xds.Proxies())), zap.Duration("over", s.opts.DrainTime))
	s.draining.Store(true)
	s.xds.SetReady(false)
	s.rollout.Drain()
	ctx, cancel := context.WithTimeout(context.Background(), s.opts.DrainTime+shutdownGrace)
	defer cancel()
	// This sends GOAWAY, which leaves open streams alone. A proxy whose stream then ends needs a new
	// connection, and so goes to another replica. It returns by the end of stopServing.
	go grpcServer.GracefulStop()
	s.traffic.Close()
	s.xds.Drain(ctx, s.opts.DrainTime)
}

func stopServing(grpcServer *grpc.Server, httpServer *http.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownGrace)
	defer cancel()
	context.AfterFunc(ctx, grpcServer.Stop) // a health watch never ends by itself
	if httpServer.Shutdown(ctx) != nil {
		_ = httpServer.Close()
	}
	grpcServer.GracefulStop()
}
