package wire

import (
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
)

var errCut = status.Error(codes.Unavailable, "the test cut this stream")

// A Tap relays xDS streams to a server, and records what it delivers.
type Tap struct {
	Log

	server atomic.Pointer[grpc.ClientConn]
	filter atomic.Pointer[func(Message) bool]
}

// NewTap starts a tap in front of the server at addr.
func NewTap(t testing.TB, addr string) *Tap {
	t.Helper()
	tap := new(Tap)
	tap.server.Store(harness.Dial(t, addr))
	tap.serve(t, tap.relay)
	return tap
}

// Redirect cuts the open streams, and sends new ones to another server.
func (tap *Tap) Redirect(addr string) {
	tap.t.Helper()
	_ = tap.server.Swap(harness.Dial(tap.t, addr)).Close()
}

// Filter has deliver see each message first. It may block, which also holds up
// what follows in that direction. If it returns false, the message is lost and
// its stream is cut.
func (tap *Tap) Filter(deliver func(Message) bool) {
	tap.filter.Store(&deliver)
}

// CutAt replaces the filter by one that loses the next request or response of a
// type, and cuts its stream. The returned function waits for that.
func (tap *Tap) CutAt(t discovery.Type, response bool) (await func()) {
	var cut atomic.Bool
	tap.Filter(func(m Message) bool { return m.Type != t || m.Response != response || cut.Swap(true) })
	return func() {
		tap.t.Helper()
		harness.Until(tap.t, "the stream to be cut", cut.Load)
	}
}

// A Hold keeps one message back, and those behind it.
type Hold struct {
	t        testing.TB
	caught   atomic.Bool
	released chan struct{}
}

// Hold replaces the filter by one that holds the next matching message.
func (tap *Tap) Hold(match func(Message) bool) *Hold {
	h := &Hold{t: tap.t, released: make(chan struct{})}
	tap.Filter(func(m Message) bool {
		if match(m) && h.caught.CompareAndSwap(false, true) {
			select {
			case <-h.released:
			case <-tap.t.Context().Done():
			}
		}
		return true
	})
	return h
}

// Await waits until a message is held.
func (h *Hold) Await() {
	h.t.Helper()
	harness.Until(h.t, "the message to hold", h.caught.Load)
}

// Release delivers the message.
func (h *Hold) Release() { close(h.released) }

func (tap *Tap) relay(client stream) error {
	server, err := tap.server.Load().NewStream(client.Context(),
		&grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, client.method)
	if err != nil {
		return err
	}
	ended := make(chan error, 2)
	forward := func(response bool, recv, send func(any) error) {
		for {
			raw := client.newMessage(response)
			err := recv(raw)
			if err == nil {
				err = tap.admit(describe(client.id, raw))
			}
			if err == nil {
				err = send(raw)
			}
			if err != nil {
				ended <- err
				return
			}
		}
	}
	go forward(false, client.RecvMsg, server.SendMsg)
	go forward(true, server.RecvMsg, client.SendMsg)
	return <-ended
}

func (tap *Tap) admit(m Message) error {
	if deliver := tap.filter.Load(); deliver != nil && !(*deliver)(m) {
		return errCut
	}
	tap.record(m)
	return nil
}
