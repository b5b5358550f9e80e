package discovery

import (
	"sync"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

// codec handles our hand-framed messages, and leaves all others to gRPC's own.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(proto.Name)} }

// scratch has the buffers in which a request's frames are joined. gRPC's own pool would
// hand out, and zero, a whole MiB for anything over 32 KiB.
var scratch = sync.Pool{New: func() any { return new([]byte) }}

// inbound is where the codec puts a stream's next request.
type inbound struct {
	framing  framing
	wantNode bool
	maxNames int

	request request
	// err is a decoding error. If Unmarshal returned it, gRPC would tell the client of an
	// internal error instead of a bad request.
	err error
}

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	if r, ok := v.(*response); ok {
		return r.buffers(), nil
	}
	return c.CodecV2.Marshal(v)
}

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	in, ok := v.(*inbound)
	if !ok {
		return c.CodecV2.Unmarshal(data, v)
	}
	buf := scratch.Get().(*[]byte)
	defer scratch.Put(buf)
	*buf = (*buf)[:0]
	for _, frame := range data {
		*buf = append(*buf, frame.ReadOnlyData()...)
	}
	in.request, in.err = decodeRequest(*buf, in.framing, in.wantNode, in.maxNames)
	return nil
}
