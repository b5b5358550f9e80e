package discovery

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A limitError ends a stream that has passed one of the Limits.
type limitError struct {
	limit   string
	code    codes.Code
	message string
}

func exceeded(limit, format string, args ...any) error {
	return &limitError{limit, codes.ResourceExhausted, fmt.Sprintf(format, args...)}
}

func timedOut(limit, format string, args ...any) error {
	return &limitError{limit, codes.DeadlineExceeded, fmt.Sprintf(format, args...)}
}

func tooManyNames(limit int) error {
	return exceeded("names", "the subscription is over the limit of %d names", limit)
}

func tooManyBytes(limit int) error {
	return exceeded("request_bytes", "a request is over the limit of %d bytes", limit)
}

func wrongType(served string) error {
	return status.Errorf(codes.InvalidArgument, "this service serves only %s", served)
}

func (e *limitError) Error() string { return e.message }

// GRPCStatus gives gRPC the code for the client.
func (e *limitError) GRPCStatus() *status.Status { return status.New(e.code, e.message) }

// observeLimit reports err if it is for a limit.
func (s *Server) observeLimit(p *Proxy, err error) {
	if limit, ok := errors.AsType[*limitError](err); ok {
		s.observe(Event{Kind: Limited, Proxy: p, Limit: limit.limit, Err: err})
	}
}

// rateWindow is the time over which a stream's request rate is averaged.
const rateWindow = 10 * time.Second

// A rateMeter is a leaky bucket, kept as the time at which it will be empty.
type rateMeter struct{ emptyAt time.Time }

func (r *rateMeter) allow(now time.Time, perSecond int) bool {
	if r.emptyAt.Before(now) {
		r.emptyAt = now
	}
	r.emptyAt = r.emptyAt.Add(time.Second / time.Duration(perSecond))
	return r.emptyAt.Sub(now) <= rateWindow
}
