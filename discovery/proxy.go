package discovery

import (
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// A Proxy is the client of one stream, or of one poll. An Envoy that does not
// use ADS is several. Its methods are safe for concurrent use.
type Proxy struct {
	id                uint64
	node              *corev3.Node
	identity, address string
	connected         time.Time
	view              atomic.Pointer[View]
	onChange          atomic.Pointer[func()] // see OnStatusChange
	stream            *stream                // nil for a poll
}

func (s *Server) newProxy(encodedNode []byte, identity, address string) (*Proxy, error) {
	node, err := decodeNode(encodedNode)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "malformed node: %v", err)
	}
	return &Proxy{id: s.lastID.Add(1), node: node, identity: identity, address: address, connected: time.Now()}, nil
}

// decodeNode skips the list of extensions, which in an Envoy's node weighs more
// than everything else that is kept for its stream.
func decodeNode(encoded []byte) (*corev3.Node, error) {
	const nodeExtensions protowire.Number = 9
	var (
		kept []byte
		err  error
	)
	for num, value := range byteFields(encoded, &err) {
		if num != nodeExtensions {
			kept = appendBytes(kept, num, value)
		}
	}
	if err != nil {
		return nil, err
	}
	node := &corev3.Node{}
	return node, proto.Unmarshal(kept, node)
}

func (s *Server) selectView(p *Proxy) (*View, error) {
	view, err := s.config.Select(p)
	if err == nil && view == nil {
		err = status.Error(codes.NotFound, "no config is selected for this node")
	}
	return view, err
}

// ID returns a number that is unique within the server. Node ids need not be.
func (p *Proxy) ID() uint64 { return p.id }

// Node returns what the proxy says about itself, less its list of extensions.
// It is never nil, and must not be modified.
func (p *Proxy) Node() *corev3.Node { return p.node }

// Identity returns what Config.Identify gave, or "".
func (p *Proxy) Identity() string { return p.identity }

// Address returns the proxy's network address.
func (p *Proxy) Address() string { return p.address }

// Connected returns when the proxy's first request arrived.
func (p *Proxy) Connected() time.Time { return p.connected }

// Protocol returns "sotw" or "delta" for a stream, and "rest" for a poll.
func (p *Proxy) Protocol() string {
	switch {
	case p.stream == nil:
		return "rest"
	case p.stream.framing == delta:
		return "delta"
	}
	return "sotw"
}

// Aggregated reports whether the proxy uses ADS. Only then are changes ordered.
func (p *Proxy) Aggregated() bool { return p.stream != nil && p.stream.typeURL == "" }

// View returns the view that the proxy follows, or nil before it has one.
func (p *Proxy) View() *View { return p.view.Load() }

// Reselect has Config.Select asked again, soon. If that gives another view, the
// proxy is moved to it in the same order as for any change.
func (p *Proxy) Reselect(reason string) {
	if p.stream != nil {
		p.stream.reselectFor(newCause(reason))
		p.statusChanged()
	}
}

func (p *Proxy) statusChanged() {
	if notify := p.onChange.Load(); notify != nil {
		(*notify)() // before it is cleared, or another caller could return while no one has been told
		p.onChange.CompareAndSwap(notify, nil)
	}
}

// Subscription returns what the proxy has asked for of type t.
func (p *Proxy) Subscription(t Type) Subscription {
	sub := Subscription{typ: t}
	p.inspect(func(m *machine) { sub = m.subscription(t) })
	return sub
}

// Held returns what the proxy has ACKed. After a reconnect, that may
// include resources whose content this server has never seen.
func (p *Proxy) Held() Snapshot {
	var acked Snapshot
	p.inspect(func(m *machine) {
		for t, w := range m.watches {
			if w != nil {
				acked.sets[t] = w.acked
			}
		}
	})
	return acked
}

func (p *Proxy) inspect(look func(*machine)) {
	if s := p.stream; s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		look(&s.machine)
	}
}

// Pending returns the PendingSince of [Proxy.Status], and whether that is Refusing. It is
// cheap enough to call for every ACK.
func (p *Proxy) Pending() (since time.Time, refusing bool) {
	planned := false
	p.inspect(func(m *machine) {
		s := p.stream
		planned = s.subscribers != nil && s.selecting == nil && s.reselect.Load() == nil &&
			!s.postponed && m.failover == nil && s.subscribers.seenBy(s)
		for _, w := range m.watches {
			if w != nil {
				since, planned = earliest(since, w.pendingSince()), planned && w.nack == nil
			}
		}
	})
	if planned {
		return since, false
	}
	status := p.Status()
	return status.PendingSince, status.Refusing()
}
