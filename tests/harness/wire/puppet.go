package wire

import (
	"strconv"
	"sync/atomic"
	"testing"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// A Puppet is an xDS server that sends only what its test tells it to. It shows
// what a client does, whatever our server assumes of it.
type Puppet struct {
	Log

	latest atomic.Pointer[stream]
	cut    chan struct{}
	sent   int
}

// NewPuppet starts a puppet.
func NewPuppet(t testing.TB) *Puppet {
	t.Helper()
	p := &Puppet{cut: make(chan struct{})}
	p.serve(t, p.listen)
	return p
}

func (p *Puppet) listen(client stream) error {
	p.latest.Store(&client)
	go func() {
		for raw := client.newMessage(false); client.RecvMsg(raw) == nil; {
			p.record(describe(client.id, raw))
		}
	}()
	select {
	case <-p.cut:
	case <-client.Context().Done():
	}
	return errCut
}

// Cut ends the open stream.
func (p *Puppet) Cut() { p.cut <- struct{}{} }

// AwaitRequest waits for the first request of a type on the given stream.
func (p *Puppet) AwaitRequest(stream int, t discovery.Type) Message {
	p.t.Helper()
	return p.Await("a request for "+t.String(), 0, func(m Message) bool {
		return m.Stream == stream && !m.Response && m.Type == t
	})
}

// Send sends resources, as [conf] writes them, on the latest stream. Those that
// have no version get a new one.
func (p *Puppet) Send(t discovery.Type, resources ...string) Message {
	p.t.Helper()
	p.sent++
	client, nonce := p.latest.Load(), strconv.Itoa(p.sent)
	whole := &discoveryv3.DiscoveryResponse{TypeUrl: t.URL(), Nonce: nonce, VersionInfo: nonce}
	delta := &discoveryv3.DeltaDiscoveryResponse{TypeUrl: t.URL(), Nonce: nonce}
	for _, resource := range resources {
		packed, err := anypb.New(conf.Parse(p.t, resource))
		if err != nil {
			p.t.Fatal(err)
		}
		named := wrapped(packed)
		if named.GetVersion() == "" {
			named.Version = nonce
		} else {
			whole.VersionInfo = named.GetVersion()
		}
		whole.Resources, delta.Resources = append(whole.Resources, packed), append(delta.Resources, named)
	}
	var response proto.Message = whole
	if client.delta() {
		response = delta
	}
	m := p.record(describe(client.id, response))
	if err := client.SendMsg(response); err != nil {
		p.t.Fatal(err)
	}
	return m
}
