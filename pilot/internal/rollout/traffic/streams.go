package traffic

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	ratelimit "golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

// streams is the bookkeeping of the open streams.
type streams struct {
	closed chan struct{}
	// greetings paces the reports by which Envoys make themselves known. After a restart there
	// would otherwise be a whole report from every proxy at once.
	greetings *ratelimit.Limiter

	mu         sync.Mutex
	open       int
	byIdentity map[string]int
	// switches is keyed by the very value that gRPC has for the peer's address, which tells
	// connections apart even on a Unix socket.
	switches map[net.Addr]*sinkSwitch
}

func newStreams() streams {
	const perSecond = 200
	return streams{
		closed: make(chan struct{}), greetings: ratelimit.NewLimiter(perSecond, perSecond),
		byIdentity: map[string]int{}, switches: map[net.Addr]*sinkSwitch{},
	}
}

var errClosed = status.Error(codes.Unavailable, "the server is shutting down")

func (m *Monitor) exceeded(limit, format string, args ...any) error {
	err := status.Error(codes.ResourceExhausted, fmt.Sprintf(format, args...))
	m.opts.OnLimit(limit, err)
	return err
}

// A stream is an admitted stream of reports.
type stream struct {
	monitor  *Monitor
	ctx      context.Context // ends when the handler returns
	identity string
	// silence ends the stream if its first message does not come.
	silence  *time.Timer
	messages *ratelimit.Limiter
}

// receive reads the next message.
func (s *stream) receive(from interface{ RecvMsg(any) error }, message any) error {
	if err := from.RecvMsg(message); err != nil {
		return err
	}
	s.silence.Stop()
	if !s.messages.Allow() {
		return s.monitor.exceeded("request_rate", "reports come faster than the limit of %d a second", s.monitor.opts.Limits.RequestRate)
	}
	return nil
}

// serve runs read within the limits. It only waits, because returning from a handler is the one
// way to interrupt a blocked read.
func (m *Monitor) serve(ctx context.Context, read func(*stream) error) error {
	limits := m.opts.Limits
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	s := &stream{
		monitor: m, ctx: ctx, identity: m.opts.Identify(ctx),
		messages: ratelimit.NewLimiter(ratelimit.Limit(limits.RequestRate), 10*limits.RequestRate),
	}
	open, ofIdentity := m.streams.count(s.identity, 1)
	defer m.streams.count(s.identity, -1)
	if open > limits.Streams {
		return m.exceeded("streams", "the server has its limit of %d streams of reports", limits.Streams)
	}
	if s.identity != "" && ofIdentity > limits.StreamsPerIdentity {
		return m.exceeded("streams_per_identity", "%q has its limit of %d streams of reports", s.identity, limits.StreamsPerIdentity)
	}
	s.silence = time.AfterFunc(limits.FirstRequest, func() {
		end(m.exceeded("first_request", "no report came within %s", limits.FirstRequest))
	})
	defer s.silence.Stop()

	done := make(chan error, 1)
	go func() { done <- read(s) }()
	select {
	case err := <-done:
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-m.streams.closed:
		return errClosed
	}
}

func (s *streams) count(identity string, change int) (open, ofIdentity int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open += change
	if s.byIdentity[identity] += change; s.byIdentity[identity] == 0 {
		delete(s.byIdentity, identity)
	}
	return s.open, s.byIdentity[identity]
}

// A demand says whether a proxy should report, and wakes the one goroutine that waits for a change.
type demand struct {
	on      atomic.Bool
	changed wake.Signal
}

func newDemand() *demand { return &demand{changed: wake.NewSignal()} }

func (d *demand) set(on bool) {
	d.on.Store(on)
	d.changed.Notify()
}
