package consulagent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"syscall"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/time/rate"
)

// Timeout bounds a request, beyond the time that it was asked to block for.
const Timeout = 10 * time.Second

// A Query is one call of the official client.
type Query func(*api.QueryOptions) (*api.QueryMeta, error)

// A Cursor repeats a query by Consul's rules for blocking queries. It is for one goroutine.
type Cursor struct {
	index uint64 // zero if the next query must not block
	pace  *rate.Limiter
}

// NewCursor returns a cursor that lets two queries through at once, and then one in each period,
// so that a result which changes without end cannot overload Consul.
func NewCursor(period time.Duration) *Cursor {
	return &Cursor{pace: rate.NewLimiter(rate.Every(period), 2)}
}

// Index is that of the last answer. It is zero at first, and after a failure.
func (c *Cursor) Index() uint64 { return c.index }

// Reset keeps the next query from blocking.
func (c *Cursor) Reset() { c.index = 0 }

// Next runs the query, which blocks for up to wait unless its result has changed since the last call.
func (c *Cursor) Next(ctx context.Context, wait time.Duration, query Query) error {
	if err := c.pace.Wait(ctx); err != nil {
		return err
	}
	// Consul adds up to a sixteenth, to spread out the queries that began together.
	ctx, cancel := context.WithTimeout(ctx, wait+wait/16+Timeout)
	defer cancel()
	options := new(api.QueryOptions).WithContext(ctx)
	if wait > 0 && c.index > 0 {
		options.WaitIndex, options.WaitTime = c.index, wait
	}
	meta, err := query(options)
	if err != nil {
		c.index = 0
		return Explain(err)
	}
	// An index of zero would never block, and one that has gone backwards could hide changes.
	if index := max(meta.LastIndex, 1); index >= c.index {
		c.index = index
	} else {
		c.index = 0
	}
	return nil
}

// Explain removes the request's URL from an error, so that failures with one cause have the same text.
func Explain(err error) error {
	failure, ok := errors.AsType[*url.Error](err)
	switch {
	case !ok:
		return err
	case errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET):
		return errors.New("the agent closed the connection: it is stopping, or this address is over its limits.http_max_conns_per_client")
	}
	return fmt.Errorf("the agent is out of reach: %w", failure.Err)
}
