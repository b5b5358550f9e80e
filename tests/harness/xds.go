package harness

import (
	"context"
	"slices"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
)

// Dial returns a gRPC connection, in plaintext unless an option says otherwise.
func Dial(t testing.TB, target string, options ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	plaintext := grpc.WithTransportCredentials(insecure.NewCredentials())
	conn, err := grpc.NewClient(target, slices.Concat([]grpc.DialOption{plaintext}, options)...)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// An XDSClient is a state-of-the-world ADS stream that sends only what its
// test tells it to. It ends after [Patience], so no read can hang.
type XDSClient struct {
	// Stream is for tests that expect an error, or send requests of their own.
	Stream discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesClient
	// Close ends the stream.
	Close func()

	t     testing.TB
	node  *corev3.Node
	last  map[string]*discoveryv3.DiscoveryRequest // by type URL
	nonce map[string]string                        // of the latest response, by type URL
}

// ConnectXDS opens a stream as the given node.
func ConnectXDS(t testing.TB, addr string, node *corev3.Node, options ...grpc.DialOption) *XDSClient {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*Patience) // some tests keep a stream through several restarts
	t.Cleanup(cancel)
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(Dial(t, addr, options...)).StreamAggregatedResources(ctx)
	must(t, err)
	return &XDSClient{
		Stream: stream, Close: cancel, t: t, node: node,
		last: map[string]*discoveryv3.DiscoveryRequest{}, nonce: map[string]string{},
	}
}

// Subscribe sets the names wanted of a type. For clusters and listeners, no
// names at first means all.
func (c *XDSClient) Subscribe(typeURL string, names ...string) {
	c.t.Helper()
	c.send(&discoveryv3.DiscoveryRequest{
		TypeUrl: typeURL, ResourceNames: names,
		VersionInfo: c.last[typeURL].GetVersionInfo(), ResponseNonce: c.nonce[typeURL],
	})
}

// Recv returns the next response.
func (c *XDSClient) Recv() *discoveryv3.DiscoveryResponse {
	c.t.Helper()
	response, err := c.Stream.Recv()
	must(c.t, err)
	c.nonce[response.GetTypeUrl()] = response.GetNonce()
	return response
}

// Ack accepts a response.
func (c *XDSClient) Ack(response *discoveryv3.DiscoveryResponse) {
	c.t.Helper()
	c.reply(response, response.GetVersionInfo(), nil)
}

// Nack refuses a response.
func (c *XDSClient) Nack(response *discoveryv3.DiscoveryResponse, message string) {
	c.t.Helper()
	held := c.last[response.GetTypeUrl()].GetVersionInfo()
	c.reply(response, held, &status.Status{Code: int32(codes.InvalidArgument), Message: message})
}

// Fetch subscribes, then accepts responses until it has one of that type.
func (c *XDSClient) Fetch(typeURL string, names ...string) *discoveryv3.DiscoveryResponse {
	c.t.Helper()
	c.Subscribe(typeURL, names...)
	return c.Next(typeURL)
}

// Next accepts responses until it has one of the given type.
func (c *XDSClient) Next(typeURL string) *discoveryv3.DiscoveryResponse {
	c.t.Helper()
	for {
		response := c.Recv()
		c.Ack(response)
		if response.GetTypeUrl() == typeURL {
			return response
		}
	}
}

func (c *XDSClient) reply(to *discoveryv3.DiscoveryResponse, version string, refusal *status.Status) {
	c.t.Helper()
	c.send(&discoveryv3.DiscoveryRequest{
		TypeUrl: to.GetTypeUrl(), ResourceNames: c.last[to.GetTypeUrl()].GetResourceNames(),
		VersionInfo: version, ResponseNonce: to.GetNonce(), ErrorDetail: refusal,
	})
}

func (c *XDSClient) send(request *discoveryv3.DiscoveryRequest) {
	c.t.Helper()
	request.Node = c.node
	c.last[request.GetTypeUrl()] = request
	_ = c.Stream.Send(request) // if the stream has ended, Recv tells why
}
