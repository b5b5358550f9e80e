package load

import (
	"fmt"
	"iter"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// A request is what a proxy has to say, in either framing.
type request struct {
	nonce                  string // of the response that this answers, if any
	refusal                error
	subscribe, unsubscribe []*name
}

// send frames r for the stream. It drops errors, which the next receive reports with their cause.
func (p *proxy) send(k kind, r request) {
	if p.stream == nil {
		return
	}
	var node *corev3.Node
	if !p.sentNode {
		node, p.sentNode = p.node, true
	}
	var refusal *status.Status
	if r.refusal != nil {
		refusal = status.New(codes.InvalidArgument, r.refusal.Error())
	}
	w := &p.watches[k]
	first := !w.requested
	w.requested = true

	if p.fleet.opts.Delta {
		m := &discoveryv3.DeltaDiscoveryRequest{
			Node:                     node,
			TypeUrl:                  typeURLs[k],
			ResourceNamesSubscribe:   texts(r.subscribe),
			ResourceNamesUnsubscribe: texts(r.unsubscribe),
			ResponseNonce:            r.nonce,
			ErrorDetail:              refusal.Proto(),
		}
		if first && w.count > 0 {
			m.InitialResourceVersions = make(map[string]string, w.count)
			for v := range w.all() {
				m.InitialResourceVersions[v.name.text] = v.tag
			}
		}
		_ = p.stream.SendMsg(mem.BufferSlice{encode(m)})
		return
	}

	// Encoded messages merge when they are joined, so the long list of names is encoded only once.
	if w.encoded == nil {
		w.encoded = encode(&discoveryv3.DiscoveryRequest{ResourceNames: texts(w.names)})
	}
	_ = p.stream.SendMsg(mem.BufferSlice{
		encode(&discoveryv3.DiscoveryRequest{VersionInfo: w.version, Node: node}),
		mem.SliceBuffer(w.encoded),
		encode(&discoveryv3.DiscoveryRequest{TypeUrl: typeURLs[k], ResponseNonce: w.nonce, ErrorDetail: refusal.Proto()}),
	})
}

// encode can fail only on a string that is not UTF-8. The bytes are complete
// even then, and it is for the server to object.
func encode(m proto.Message) mem.SliceBuffer {
	data, _ := proto.Marshal(m)
	return data
}

func texts(names []*name) []string {
	texts := make([]string, len(names))
	for i, n := range names {
		texts[i] = n.text
	}
	return texts
}

// DiscoveryResponse and DeltaDiscoveryResponse number these fields alike.
const (
	versionField   protowire.Number = 1
	resourcesField protowire.Number = 2
	typeURLField   protowire.Number = 4
	nonceField     protowire.Number = 5
	removedField   protowire.Number = 6 // Delta only
)

// A response is a message of either framing whose resources are still encoded.
type response struct {
	buffer                  mem.Buffer // the receiver frees it
	version, typeURL, nonce string
	resources               int
}

// field yields the values of a repeated field. They are valid until the buffer is freed.
func (r *response) field(want protowire.Number) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		// The codec has already been through these bytes without error.
		_ = scan(r.buffer.ReadOnlyData(), func(number protowire.Number, value []byte) bool {
			return number != want || yield(value)
		})
	}
}

// scan visits the length-delimited fields of a message until visit returns false.
func scan(data []byte, visit func(protowire.Number, []byte) bool) error {
	for len(data) > 0 {
		number, wireType, n := protowire.ConsumeTag(data)
		if n < 0 {
			return protowire.ParseError(n)
		}
		data = data[n:]
		if wireType == protowire.BytesType {
			var value []byte
			if value, n = protowire.ConsumeBytes(data); n >= 0 && !visit(number, value) {
				return nil
			}
		} else {
			n = protowire.ConsumeFieldValue(number, wireType, data)
		}
		if n < 0 {
			return protowire.ParseError(n)
		}
		data = data[n:]
	}
	return nil
}

// codec sends a mem.BufferSlice as it is, and receives into a *response.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(v any) (mem.BufferSlice, error) { return v.(mem.BufferSlice), nil }

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	r := v.(*response)
	r.buffer = data.MaterializeToBuffer(mem.DefaultBufferPool())
	err := scan(r.buffer.ReadOnlyData(), func(number protowire.Number, value []byte) bool {
		switch number {
		case versionField:
			r.version = string(value)
		case resourcesField:
			r.resources++
		case typeURLField:
			r.typeURL = string(value)
		case nonceField:
			r.nonce = string(value)
		}
		return true
	})
	if err != nil {
		r.buffer.Free()
		return fmt.Errorf("malformed response: %w", err)
	}
	return nil
}
