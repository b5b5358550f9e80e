package traffic

import (
	"errors"
	"time"

	loadv3 "github.com/envoyproxy/go-control-plane/envoy/service/load_stats/v3"
	metricsv3 "github.com/envoyproxy/go-control-plane/envoy/service/metrics/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
)

var errNoNode = status.Error(codes.InvalidArgument, "the first report must name its node")

// Register adds Envoy's metrics service and LRS to a server that package discovery has made, with
// [Monitor.ServerOption].
func (m *Monitor) Register(server grpc.ServiceRegistrar) {
	metricsv3.RegisterMetricsServiceServer(server, services{m})
	loadv3.RegisterLoadReportingServiceServer(server, services{m})
}

type services struct{ *Monitor }

// StreamMetrics takes the reports of Envoy's metrics sink.
func (m services) StreamMetrics(transport metricsv3.MetricsService_StreamMetricsServer) error {
	return m.serve(transport.Context(), func(s *stream) error {
		var message []byte // which the codec of package discovery fills without decoding it
		if err := s.receive(transport, &message); err != nil {
			return err
		}
		node := nodeIn(message)
		if node == nil {
			return errNoNode
		}
		wanted := newDemand()
		r := &reporter{node: node, identity: s.identity, onAsk: wanted.set}
		sw := m.streams.switchOf(s.ctx)
		if sw != nil {
			r, wanted = sw.adopt(m.Monitor, r), sw.wanted
		} else {
			m.join(r)
			defer m.leave(r)
		}

		var reader *sink
		for {
			switch {
			case wanted.on.Load():
				if reader == nil {
					reader = newSink(m.opts.Limits.Names)
				}
				samples, err := reader.read(message)
				if errors.Is(err, errTooManyStats) {
					return m.exceeded("names", "the reports are over the limit of %d statistics", m.opts.Limits.Names)
				} else if err != nil {
					return status.Error(codes.InvalidArgument, err.Error())
				}
				for _, sample := range samples {
					m.record(r, time.Now(), sample)
				}
			case sw != nil:
				return nil
			default:
				reader, message = nil, nil // this Envoy cannot be stopped, so its reports are dropped unread
			}
			if err := s.receive(transport, &message); err != nil {
				return err
			}
		}
	})
}

// StreamLoadStats takes LRS reports. A client sends none until it is answered, so the answer waits
// until its reports are needed. To stop them, the stream is ended: the client opens a new one.
func (m services) StreamLoadStats(transport loadv3.LoadReportingService_StreamLoadStatsServer) error {
	return m.serve(transport.Context(), func(s *stream) error {
		var report loadv3.LoadStatsRequest
		if err := s.receive(transport, &report); err != nil {
			return err
		}
		if report.GetNode() == nil {
			return errNoNode
		}
		wanted := newDemand()
		r := &reporter{node: report.GetNode(), identity: s.identity, onAsk: wanted.set}
		m.join(r)
		defer m.leave(r)
		for !wanted.on.Load() {
			select {
			case <-wanted.changed:
			case <-s.ctx.Done():
				return nil
			}
		}

		err := transport.Send(&loadv3.LoadStatsResponse{SendAllClusters: true, LoadReportingInterval: durationpb.New(time.Second)})
		for last, first := time.Now(), true; err == nil && wanted.on.Load(); first = false {
			if err = s.receive(transport, &report); len(report.GetClusterStats()) > m.opts.Limits.Names {
				return m.exceeded("names", "a report is over the limit of %d clusters", m.opts.Limits.Names)
			}
			if now := time.Now(); err == nil && now.After(last) {
				m.record(r, now, loadSample(&report, first, now.Sub(last)))
				last = now
			}
		}
		return err
	})
}
