package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xdspilot/xdspilot/pushqueue"
)

// A stream drives one machine: it feeds it requests, views and the time, and passes on
// its responses and events. All of that happens in turns, one at a time. A turn is run
// by the goroutine that has read a request, or by a worker of the push queue.
type stream struct {
	server *Server
	service
	identity, address string
	ctx               context.Context // ends with the stream
	end               context.CancelCauseFunc
	send              func(*response) error

	proxy    atomic.Pointer[Proxy] // nil until the first request
	due      atomic.Pointer[cause] // what the next plan is for
	reselect atomic.Pointer[cause]
	wokenBy  *cause // the last publish that concerned it; owned by the debouncer

	// turnMu is held for a whole turn, calls to Select and Observe included.
	turnMu    sync.Mutex
	closed    bool
	typesSeen []uint64 // types, and hashes of the URLs of unknown ones
	rate      rateMeter
	timer     *time.Timer
	timerAt   time.Time

	// mu guards the machine. It is not held during Select and Observe, so that they can
	// ask for status.
	mu          sync.Mutex
	machine     machine
	subscribers *subscribers
	selecting   *cause    // the reselect that is under way
	sending     bool      // responses are on their way to the transport
	sendBy      time.Time // when they count as blocked
	postponed   bool      // a plan was skipped for that, and is due afterwards
}

// A service is the kind of stream that one gRPC method opens.
type service struct {
	framing framing
	typeURL string // empty for ADS
}

// wake queues a turn. The cause is kept on the stream rather than in the queue, because
// a request may start a turn before the queued one.
func (s *stream) wake(why *cause, priority pushqueue.Priority) {
	for why != nil {
		if old := s.due.Load(); old == why || s.due.CompareAndSwap(old, old.then(why)) {
			break
		}
	}
	s.server.queue.Add(s, struct{}{}, priority)
}

func (s *stream) reselectFor(why *cause) {
	s.reselect.CompareAndSwap(nil, why)
	s.wake(nil, pushqueue.High)
}

// prepare calls Config.Prepare, if that is due for req.
func (s *stream) prepare(req *request) {
	if prepare := s.server.config.Prepare; prepare != nil && req.names != nil && cmp.Or(req.typeURL, s.typeURL) == Listener.URL() {
		prepare(slices.Values(req.names.list()))
	}
}

// turn takes in req, if there is one, and sends whatever is then due.
func (s *stream) turn(req *request) {
	defer s.contain()
	s.turnMu.Lock()
	defer s.turnMu.Unlock()
	if s.closed {
		return
	}
	if err := s.takeTurn(req); err != nil {
		s.end(err)
	}
}

func (s *stream) takeTurn(req *request) error {
	if s.proxy.Load() == nil {
		if req == nil {
			return nil
		}
		if err := s.greet(req); err != nil {
			return err
		}
	}
	p := s.proxy.Load()
	if err := s.selectView(p); err != nil {
		return err
	}

	responses, err := s.advance(req)
	for _, e := range s.machine.events {
		e.Proxy = p
		s.server.observe(e)
	}
	p.statusChanged()
	clear(s.machine.events)
	s.machine.events = s.machine.events[:0]
	if responses != nil {
		s.dispatch(responses)
	}
	s.setTimer(s.machine.wakeAt)
	return err
}

// greet sets up the proxy and its machine from the stream's first request, the only one
// that has to carry the node.
func (s *stream) greet(req *request) error {
	p, err := s.server.newProxy(req.node, s.identity, s.address)
	if err != nil {
		return err
	}
	p.stream = s
	s.machine = machine{
		commons: s.server.shared,
		client:  newClient(p.node, s.identity, s.framing, s.typeURL == ""),
		// Envoy may repeat a nonce from its last stream, which must not match one of ours.
		lastNonce: nonce(rand.Uint32()) << 8,
	}
	if from, err := netip.ParseAddrPort(s.address); err == nil {
		s.machine.ip = from.Addr()
	}
	if recall := s.server.config.Recall; recall != nil {
		s.machine.recall = func() []Snapshot { return recall(p) }
	}
	s.reselect.Store(&cause{})
	s.proxy.Store(p)
	s.server.observe(Event{Kind: Connected, Proxy: p})
	return nil
}

// selectView moves the stream to the view that Select gives, if that is due.
func (s *stream) selectView(p *Proxy) error {
	if s.reselect.Load() == nil {
		return nil
	}
	// Status reports the proxy as pending while reselect or selecting is set, so the
	// cause moves from one to the other under the lock.
	s.mu.Lock()
	why := s.reselect.Swap(nil)
	s.selecting = why
	s.mu.Unlock()

	view, err := s.server.selectView(p)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.selecting = nil
	if p.view.Swap(view) == view {
		return nil
	}
	moves := s.subscribers != nil
	if moves {
		s.subscribers.remove(s)
		s.due.Store(s.due.Load().then(why))
	}
	if s.subscribers = view.join(s.server, s.machine.grpc); moves {
		s.subscribers.awaitPublish(s) // or it would get what the view had before an edit that is still debounced
	}
	for t := range numTypes {
		s.subscribers.resubscribe(s, Subscription{typ: t}, s.machine.subscription(t))
	}
	return nil
}

// advance runs the machine, and returns the responses to transmit.
func (s *stream) advance(req *request) ([]response, error) {
	if !s.server.pushes.TryAcquire() && s.server.pushes.Acquire(s.ctx) != nil {
		return nil, nil // the stream has ended already
	}
	defer s.server.pushes.Release()
	s.mu.Lock()
	defer s.mu.Unlock()

	now := time.Now()
	if req != nil {
		if err := s.receive(now, req); err != nil {
			return nil, err
		}
	}
	// While the transport is not taking responses, changes merge instead of piling up.
	if s.postponed = s.sending; s.postponed {
		if !now.Before(s.sendBy) {
			return nil, timedOut("blocked_send", "a response was left unread for the limit of %v", s.server.config.Limits.BlockedSend)
		}
		s.machine.now, s.machine.wakeAt = now, s.sendBy
		return nil, nil
	}
	view, why, ready := s.subscribers.current(s)
	if !ready {
		return nil, s.machine.awaitView(now, s.proxy.Load().connected)
	}
	before := s.machine.subscription(VirtualHost)
	s.machine.plan(now, view, why)
	// Planning can change this subscription: see watchKnownHosts.
	if after := s.machine.subscription(VirtualHost); after != before {
		s.subscribers.resubscribe(s, before, after)
		s.wake(nil, pushqueue.Normal) // for a change that was published meanwhile
	}
	responses := s.machine.responses
	if s.machine.responses, s.sending = nil, responses != nil; s.sending {
		s.sendBy = now.Add(s.server.config.Limits.BlockedSend)
		s.machine.waitUntil(s.sendBy)
	}
	return responses, nil
}

func (s *stream) receive(now time.Time, req *request) error {
	limits := &s.server.config.Limits
	url := req.typeURL
	switch {
	case url == "" && s.typeURL == "":
		return status.Error(codes.InvalidArgument, "a request on ADS needs a type_url")
	case url == "":
		url = s.typeURL
	case s.typeURL != "" && url != s.typeURL:
		return wrongType(s.typeURL)
	}
	t, known := TypeOf(url)
	id := uint64(t)
	if !known {
		id = hashName(url)
	}
	if !slices.Contains(s.typesSeen, id) {
		if s.typesSeen = append(s.typesSeen, id); len(s.typesSeen) > limits.Types {
			return exceeded("types", "the stream is over the limit of %d types", limits.Types)
		}
	}

	answered := false
	if known { // any other type is left unanswered
		before := s.machine.subscription(t)
		answered = s.machine.receive(now, t, req)
		after := s.machine.subscription(t)
		s.subscribers.resubscribe(s, before, after)
		// What Prepare has added may still be debounced, and an answer without it would delete it
		// from a client that comes from another server.
		if t == Listener && after.names != before.names && after.names != nil && s.server.config.Prepare != nil {
			s.subscribers.awaitPublish(s)
		}
		if after.names.len() > limits.Names {
			return tooManyNames(limits.Names)
		}
	}
	if !answered && !s.rate.allow(now, limits.RequestRate) {
		return exceeded("request_rate", "the stream is over the limit of %d requests a second", limits.RequestRate)
	}
	return nil
}

// dispatch has the responses transmitted, once the journal has what they describe.
func (s *stream) dispatch(responses []response) {
	s.server.running.Add(1)
	archived := slices.ContainsFunc(responses, func(r response) bool { return r.typ.archived() })
	if !archived || !s.server.shared.archive.writer.postpone(func() { go s.transmit(responses) }) {
		go s.transmit(responses)
	}
}

// transmit writes the responses. It runs on a goroutine of its own, so that a proxy
// which has stopped reading ties up no worker of the push queue.
func (s *stream) transmit(responses []response) {
	defer s.server.running.Done()
	defer s.contain()
	for i := range responses {
		if err := s.send(&responses[i]); err != nil {
			s.end(err)
			return
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sending = false; s.postponed {
		s.wake(nil, pushqueue.Normal)
	}
}

// setTimer makes sure of a turn by the given time. One that comes early is
// harmless, so a timer that is set sooner is left alone.
func (s *stream) setTimer(at time.Time) {
	if at.IsZero() || !at.Before(s.timerAt) && s.machine.now.Before(s.timerAt) {
		return
	}
	if s.timerAt = at; s.timer == nil {
		s.timer = time.AfterFunc(time.Until(at), func() { s.wake(nil, pushqueue.Normal) })
	} else {
		s.timer.Reset(time.Until(at))
	}
}

// close takes the last turn, in which the stream leaves the server and reports its end.
func (s *stream) close(err error) {
	defer s.contain()
	s.turnMu.Lock()
	defer s.turnMu.Unlock()
	s.closed = true
	if s.timer != nil {
		s.timer.Stop()
	}
	if s.subscribers != nil {
		s.subscribers.remove(s)
	}
	for _, w := range s.machine.watches {
		if w != nil { // the proxy is likely to reconnect with one of these versions
			s.machine.remember(w, w.acked, nil)
			s.machine.remember(w, w.sent, w.acked)
		}
	}
	s.server.unregister(s)

	p := s.proxy.Load()
	s.server.observeLimit(p, err)
	if p != nil {
		age := s.server.config.MaxConnectionAge
		byServer := errors.Is(err, errShuttingDown) || age > 0 && time.Since(p.connected) >= age*9/10
		s.server.observe(Event{Kind: Disconnected, Proxy: p, Err: err, ByServer: byServer})
	}
}

// contain, when deferred, lets a panic end only this stream.
func (s *stream) contain() {
	if v := recover(); v != nil {
		s.end(panicked(v))
	}
}

// A panicError gives the observer the panic and its stack, and the client only "internal
// error".
type panicError struct{ detail string }

func panicked(v any) error { return &panicError{fmt.Sprintf("panic: %v\n%s", v, debug.Stack())} }

func (e *panicError) Error() string { return e.detail }

// GRPCStatus gives gRPC the code for the client.
func (*panicError) GRPCStatus() *status.Status { return status.New(codes.Internal, "internal error") }
