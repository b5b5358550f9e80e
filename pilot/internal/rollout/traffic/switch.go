package traffic

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/pilot/internal/config/bootstrap"
)

// A sinkSwitch turns one Envoy's reports on and off.
//
// The metrics service has no way to ask for silence: if its stream is ended, Envoy opens another and
// sends everything again. But a gRPC client can be set to watch the health of a service, and then
// sends nothing while the server says NOT_SERVING. The printed bootstrap sets the sink's client so,
// and each connection gets an answer of its own.
type sinkSwitch struct {
	wanted *demand

	mu       sync.Mutex
	reporter *reporter // nil until a report has said whose connection this is
	closed   bool
}

// adopt returns the reporter of the connection, which is r if this is its first stream.
func (sw *sinkSwitch) adopt(m *Monitor, r *reporter) *reporter {
	sw.mu.Lock()
	defer sw.mu.Unlock()
	if sw.reporter == nil {
		sw.reporter, r.onAsk = r, sw.wanted.set
		if !sw.closed {
			m.join(r)
		}
	}
	return sw.reporter
}

func (sw *sinkSwitch) close(m *Monitor) {
	sw.mu.Lock()
	defer sw.mu.Unlock()
	if sw.closed = true; sw.reporter != nil {
		m.leave(sw.reporter)
	}
	sw.wanted.set(false)
}

// switchOf returns the switch of a stream's connection, or nil if it has none.
func (s *streams) switchOf(ctx context.Context) *sinkSwitch {
	from, ok := peer.FromContext(ctx)
	if !ok {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.switches[from.Addr]
}

// ServerOption returns what lets the Monitor answer the health watches of Envoy's metrics sinks.
// Other health watches go to the server's health service.
func (m *Monitor) ServerOption() grpc.ServerOption {
	return grpc.ChainStreamInterceptor(func(server any, transport grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		if info.FullMethod != healthpb.Health_Watch_FullMethodName {
			return next(server, transport)
		}
		request := new(healthpb.HealthCheckRequest)
		if err := transport.RecvMsg(request); err != nil {
			return err
		}
		if request.GetService() != bootstrap.ReportsService {
			return next(server, replayed{transport, request})
		}
		return m.serveSwitch(transport)
	})
}

// replayed is a stream whose only request has been read already.
type replayed struct {
	grpc.ServerStream
	request proto.Message
}

func (r replayed) RecvMsg(into any) error {
	proto.Merge(into.(proto.Message), r.request)
	return nil
}

func (m *Monitor) serveSwitch(transport grpc.ServerStream) error {
	ctx, s := transport.Context(), &m.streams
	from, _ := peer.FromContext(ctx) // a server's streams always have one
	sw := &sinkSwitch{wanted: newDemand()}
	s.mu.Lock()
	full := len(s.switches) >= m.opts.Limits.Streams || s.switches[from.Addr] != nil
	if !full {
		s.switches[from.Addr] = sw
	}
	s.mu.Unlock()
	if full {
		return m.exceeded("streams", "the server watches over its limit of %d sinks, one on each connection", m.opts.Limits.Streams)
	}
	defer func() {
		s.mu.Lock()
		delete(s.switches, from.Addr)
		s.mu.Unlock()
		sw.close(m)
	}()

	// The client waits for the first answer, and would keep its reports in memory meanwhile.
	greeting := time.NewTimer(s.greetings.Reserve().Delay())
	defer greeting.Stop()
	for on, said := false, healthpb.HealthCheckResponse_UNKNOWN; ; {
		status := healthpb.HealthCheckResponse_NOT_SERVING
		if on {
			status = healthpb.HealthCheckResponse_SERVING
		}
		if status != said {
			if err := transport.SendMsg(&healthpb.HealthCheckResponse{Status: status}); err != nil {
				return err
			}
			said = status
		}
		select {
		case <-greeting.C:
			on = true // until a report has said who this is
		case <-sw.wanted.changed:
			greeting.Stop()
			on = sw.wanted.on.Load()
		case <-ctx.Done():
			return nil
		case <-s.closed:
			return errClosed
		}
	}
}
