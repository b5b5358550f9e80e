package discovery

import (
	"slices"
	"strconv"
	"sync/atomic"

	"google.golang.org/grpc/mem"
)

// framing is the variant of the protocol that a stream speaks: state of the world (SotW)
// or Delta.
type framing uint8

const (
	sotw framing = iota
	delta

	numFramings
)

const (
	// fewResources is the most that a response sends straight from the resources' own bytes.
	// Such a response is often one client's alone, so a copy would serve no other.
	fewResources = 256
	// It is not worth joining fewer than fewChunks, or any that are larger than smallChunk on average.
	fewChunks, smallChunk = 4, 2 << 10
)

const wrapperURL = urlPrefix + "envoy.service.discovery.v3.Resource"

// A response is a DiscoveryResponse or a DeltaDiscoveryResponse.
//
// The fields of a protobuf message may come in any order, so it is never copied into one
// buffer. gRPC is handed the body's chunks, which streams share, and then this stream's
// nonce.
type response struct {
	*body
	nonce nonce
}

// A nonce counts a stream's responses; zero is none.
type nonce uint64

func (n nonce) String() string {
	if n == 0 {
		return ""
	}
	return strconv.FormatUint(uint64(n), 10)
}

func parseNonce(s string) nonce {
	n, err := strconv.ParseUint(s, 10, 64)
	if err != nil {
		return 0
	}
	return nonce(n)
}

// buffers makes one allocation if the body has few chunks, as most that are pushed do.
func (r response) buffers() mem.BufferSlice {
	own := new(struct {
		all   [fewChunks]mem.Buffer
		tail  mem.SliceBuffer
		bytes [24]byte
	})
	all := own.all[:0]
	if len(r.chunks) >= len(own.all) {
		all = make(mem.BufferSlice, 0, len(r.chunks)+1)
	}
	var digits [20]byte
	own.tail = appendBytes(own.bytes[:0], responseNonce, strconv.AppendUint(digits[:0], uint64(r.nonce), 10))
	return append(append(all, r.chunks...), &own.tail)
}

// contents is all that a body depends on.
type contents struct {
	typ       Type
	framing   framing
	ttls      bool // the client honours TTLs
	heartbeat bool // renew the resources without repeating them
	version   digest
	resources *set
	removed   *set // Delta only
}

// A body is an encoded response without its nonce.
type body struct {
	contents
	versionText string
	chunks      mem.BufferSlice
	size        int
	used        atomic.Bool
}

func (c *cache) body(of contents) *body {
	key := opBody.on(digestOfNumber(of.typ), digestOfNumber(of.framing), digestOfFlag(of.ttls),
		digestOfFlag(of.heartbeat), of.version, of.resources.digest(), of.removed.digest())
	b := cached(c, key, func() (*body, int) {
		b := of.encode(c)
		return b, b.size
	})
	if len(b.chunks) < fewChunks || b.size/len(b.chunks) > smallChunk || !b.used.Swap(true) {
		return b
	}
	// gRPC spends time on each chunk for each stream, so a body that turns out to be shared is joined.
	return cached(c, opJoinedBody.on(key), func() (*body, int) {
		joined := mem.BufferSlice{mem.SliceBuffer(b.chunks.Materialize())}
		return &body{contents: of, versionText: b.versionText, chunks: joined, size: b.size}, b.size
	})
}

func (of contents) encode(c *cache) *body {
	b := &body{contents: of, versionText: of.version.String()}
	head := appendString(nil, responseVersion, b.versionText)
	head = appendString(head, responseTypeURL, of.typ.URL())
	for r := range of.removed.all() {
		head = appendString(head, responseRemoved, r.key.Name)
	}
	b.chunks = append(b.chunks, mem.SliceBuffer(head))
	of.resources.leaves(nil, func(leaf *set) bool {
		switch {
		case leaf.lifetime > 0 && slices.ContainsFunc(leaf.leaf, func(r *Resource) bool { return r.ttl > 0 }):
			var chunk []byte
			for _, r := range leaf.leaf {
				chunk = of.appendExpiring(chunk, r)
			}
			b.chunks = append(b.chunks, mem.SliceBuffer(chunk))
		case of.resources.count <= fewResources || leaf.count == 1:
			for _, r := range leaf.leaf {
				b.chunks = c.appendEntry(b.chunks, r.wire, of.framing)
			}
		default:
			b.chunks = append(b.chunks, c.chunk(leaf, of.framing))
		}
		return true
	})
	b.size = b.chunks.Len()
	return b
}

// appendEntry adds an entry without copying it. Of its rest, only the runs of hosts that no recent
// response had are copied.
func (c *cache) appendEntry(chunks mem.BufferSlice, e entry, f framing) mem.BufferSlice {
	chunks = append(chunks, mem.SliceBuffer(e.delta[e.start(f):]))
	if e.rest != nil {
		for hosts, sum := range e.rest.runs {
			chunks = append(chunks, cached(c, opHostRun.on(sum), func() (mem.Buffer, int) {
				run := slices.Clone(appendHosts(nil, hosts))
				return mem.SliceBuffer(run), len(run)
			}))
		}
	}
	return chunks
}

// chunk returns a copy of a leaf's entries end to end. Two responses that differ in
// one resource share all their other chunks.
func (c *cache) chunk(leaf *set, f framing) mem.Buffer {
	return cached(c, opChunk.on(leaf.sum, digestOfNumber(f)), func() (mem.Buffer, int) {
		size := 0
		for _, r := range leaf.leaf {
			size += len(r.wire.in(f))
		}
		chunk := make(mem.SliceBuffer, 0, size)
		for _, r := range leaf.leaf {
			chunk = append(chunk, r.wire.in(f)...)
		}
		return chunk, size
	})
}

// appendExpiring frames a resource that may have a TTL.
func (of contents) appendExpiring(b []byte, r *Resource) []byte {
	var wrapper []byte
	switch {
	case r.ttl == 0 || !of.ttls && of.framing == sotw:
		return append(b, r.wire.in(of.framing)...)
	case !of.ttls:
		wrapper = append(appendWrapperHead(nil, r.key.Name, r.Version(), nil, 0), r.wire.sotw()...)
	case !of.heartbeat:
		wrapper = r.wire.wrapper()
	default:
		wrapper = appendWrapperHead(nil, r.key.Name, r.Version(), nil, r.ttl)
	}
	if of.framing == delta {
		return appendBytes(b, responseResources, wrapper)
	}
	return append(appendAnyHead(b, responseResources, wrapperURL, len(wrapper)), wrapper...)
}
