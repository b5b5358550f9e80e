// Package wire lets a test stand on the xDS stream of a real client, in either
// framing: a [Tap] sits between the client and a server, and a [Puppet] takes
// the server's place. A failed test shows the exchange.
package wire

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
)

// shownMessages is how much of the exchange a failed test shows.
const shownMessages = 200

// A Message is a request or a response, in terms that both framings share.
type Message struct {
	Stream   int // from 1, in order of arrival
	Response bool
	Type     discovery.Type
	Nonce    string
	Names    []string // subscribed to, or sent
	Removed  []string // Delta: unsubscribed from, or removed
	Held     []string // Delta: a first request's initial_resource_versions
	Bodiless []string // those of a response's names that came without a resource
	Error    string   // a refusal's text
}

// Is reports whether m is a response that carries the named resource.
func (m Message) Is(t discovery.Type, name string) bool {
	return m.Response && m.Type == t && slices.Contains(m.Names, name)
}

// Answers reports whether m acknowledges or refuses the response.
func (m Message) Answers(response Message) bool {
	return !m.Response && m.Stream == response.Stream && m.Type == response.Type && m.Nonce == response.Nonce
}

func (m Message) String() string {
	sender := "client"
	if m.Response {
		sender = "server"
	}
	text := fmt.Sprintf("#%d %s %v nonce=%q %v", m.Stream, sender, m.Type, m.Nonce, m.Names)
	for i, names := range [][]string{m.Removed, m.Held, m.Bodiless} {
		if len(names) > 0 {
			text += fmt.Sprintf(" %s=%v", [...]string{"removed", "held", "bodiless"}[i], names)
		}
	}
	if m.Error != "" {
		text += " REFUSED: " + m.Error
	}
	return text
}

func describe(stream int, raw proto.Message) Message {
	m := Message{Stream: stream}
	var url string
	switch raw := raw.(type) {
	case *discoveryv3.DiscoveryRequest:
		url, m.Nonce, m.Error = raw.GetTypeUrl(), raw.GetResponseNonce(), raw.GetErrorDetail().GetMessage()
		m.Names = slices.Clone(raw.GetResourceNames())
	case *discoveryv3.DeltaDiscoveryRequest:
		url, m.Nonce, m.Error = raw.GetTypeUrl(), raw.GetResponseNonce(), raw.GetErrorDetail().GetMessage()
		m.Names, m.Removed = slices.Clone(raw.GetResourceNamesSubscribe()), raw.GetResourceNamesUnsubscribe()
		for name := range raw.GetInitialResourceVersions() {
			m.Held = append(m.Held, name)
		}
	case *discoveryv3.DiscoveryResponse:
		url, m.Nonce, m.Response = raw.GetTypeUrl(), raw.GetNonce(), true
		for _, packed := range raw.GetResources() {
			m.add(wrapped(packed))
		}
	case *discoveryv3.DeltaDiscoveryResponse:
		url, m.Nonce, m.Response, m.Removed = raw.GetTypeUrl(), raw.GetNonce(), true, raw.GetRemovedResources()
		for _, resource := range raw.GetResources() {
			m.add(resource)
		}
	}
	m.Type, _ = discovery.TypeOf(url)
	slices.Sort(m.Names)
	slices.Sort(m.Held)
	return m
}

func (m *Message) add(resource *discoveryv3.Resource) {
	m.Names = append(m.Names, resource.GetName())
	if resource.GetResource() == nil {
		m.Bodiless = append(m.Bodiless, resource.GetName())
	}
}

// wrapped returns a resource with its name, whether or not it came with one.
func wrapped(packed *anypb.Any) *discoveryv3.Resource {
	message, _ := packed.UnmarshalNew() // an unknown type is shown without a name
	switch message := message.(type) {
	case *discoveryv3.Resource:
		return message
	case interface{ GetClusterName() string }:
		return &discoveryv3.Resource{Name: message.GetClusterName(), Resource: packed}
	case interface{ GetName() string }:
		return &discoveryv3.Resource{Name: message.GetName(), Resource: packed}
	}
	return &discoveryv3.Resource{Resource: packed}
}

// A Log is the exchange on all streams of a [Tap] or a [Puppet].
type Log struct {
	// Addr is where clients connect.
	Addr string

	t testing.TB

	mu       sync.Mutex
	streams  int
	messages []Message
}

// Len returns the number of messages so far, to use as a later call's from.
func (l *Log) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.messages)
}

// Find returns the matching messages, after skipping the first from of all.
func (l *Log) Find(from int, match func(Message) bool) []Message {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.messages[from:]), func(m Message) bool { return !match(m) })
}

// Await waits until [Log.Find] finds a message, and returns the first.
func (l *Log) Await(what string, from int, match func(Message) bool) Message {
	l.t.Helper()
	harness.Until(l.t, what, func() bool { return len(l.Find(from, match)) > 0 })
	return l.Find(from, match)[0]
}

// AwaitAnswer waits for the client to acknowledge or refuse a response.
func (l *Log) AwaitAnswer(response Message) Message {
	l.t.Helper()
	return l.Await("an answer to "+response.String(), 0, func(m Message) bool { return m.Answers(response) })
}

func (l *Log) record(m Message) Message {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.messages = append(l.messages, m)
	return m
}

// A stream is a client's call to any streaming xDS method.
type stream struct {
	grpc.ServerStream

	id     int
	method string
}

func (s stream) delta() bool { return strings.Contains(s.method, "/Delta") }

func (s stream) newMessage(response bool) proto.Message {
	switch {
	case s.delta() && response:
		return new(discoveryv3.DeltaDiscoveryResponse)
	case s.delta():
		return new(discoveryv3.DeltaDiscoveryRequest)
	case response:
		return new(discoveryv3.DiscoveryResponse)
	}
	return new(discoveryv3.DiscoveryRequest)
}

func (l *Log) serve(t testing.TB, handle func(stream) error) {
	t.Helper()
	listener, err := net.Listen("tcp", harness.Loopback(0))
	if err != nil {
		t.Fatal(err)
	}
	l.t, l.Addr = t, listener.Addr().String()
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, raw grpc.ServerStream) error {
		s := stream{ServerStream: raw}
		s.method, _ = grpc.MethodFromServerStream(raw)
		l.mu.Lock()
		l.streams++
		s.id = l.streams
		l.mu.Unlock()
		return handle(s)
	}))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() {
		server.Stop()
		if t.Failed() {
			var text strings.Builder
			for _, m := range l.Find(max(0, l.Len()-shownMessages), func(Message) bool { return true }) {
				fmt.Fprintln(&text, m)
			}
			t.Logf("the xDS exchange:\n%s", &text)
		}
	})
}
