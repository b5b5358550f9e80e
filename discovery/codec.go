package discovery

import (
	"slices"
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
	decoder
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
	switch v := v.(type) {
	case *inbound:
		if len(data) == 1 {
			v.request, v.err = v.decode(data[0].ReadOnlyData())
			return nil
		}
		buf := scratch.Get().(*[]byte)
		defer scratch.Put(buf)
		joinFrames(buf, data)
		v.request, v.err = v.decode(*buf)
	case *[]byte: // for another service on the same server that reads its messages off the wire
		joinFrames(v, data)
	default:
		return c.CodecV2.Unmarshal(data, v)
	}
	return nil
}

// joinFrames puts the frames of a message in buf, whose memory it reuses.
func joinFrames(buf *[]byte, frames mem.BufferSlice) {
	*buf = slices.Grow((*buf)[:0], frames.Len())
	for _, frame := range frames {
		*buf = append(*buf, frame.ReadOnlyData()...)
	}
}
