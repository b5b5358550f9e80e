package discovery

import (
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers of the messages that are framed by hand.
const (
	// DiscoveryResponse and DeltaDiscoveryResponse.
	responseVersion   protowire.Number = 1
	responseResources protowire.Number = 2
	responseTypeURL   protowire.Number = 4
	responseNonce     protowire.Number = 5
	responseRemoved   protowire.Number = 6 // Delta only

	// Resource.
	wrapperVersion protowire.Number = 1
	wrapperBody    protowire.Number = 2
	wrapperName    protowire.Number = 3
	wrapperAliases protowire.Number = 4
	wrapperTTL     protowire.Number = 6

	// Any.
	anyTypeURL protowire.Number = 1
	anyValue   protowire.Number = 2

	// Duration.
	durationSeconds protowire.Number = 1
	durationNanos   protowire.Number = 2
)

// An entry is a resource framed as one element of a response's resources.
//
// One buffer serves both framings. A Delta element is a wrapper whose field 2
// is an Any, and a state-of-the-world element is an Any in field 2 of the
// response, so with the wrapper's body written last, the second is a suffix of
// the first:
//
//	tag len │ version name aliases ttl │ tag len type_url │ value
//	delta     wrapper                    sotw               value
type entry struct {
	delta                      []byte
	wrapperAt, sotwAt, valueAt int32
	// rest, if set, has the virtual hosts that end the value. They stay in their own entries, so
	// that the versions of a large route configuration share them.
	rest *Join
}

func newEntry(r *Resource, aliases []string, value []byte, withBody bool, rest *Join) entry {
	valueSize := len(value) + rest.hostBytes()
	head := appendWrapperHead(make([]byte, 0, 256), r.key.Name, r.Version(), aliases, r.ttl)
	sotwAt := len(head)
	if withBody {
		head = appendAnyHead(head, wrapperBody, r.key.Type.URL(), valueSize)
	}
	size := len(head) + valueSize
	buf := make([]byte, 0, 1+protowire.SizeBytes(size)-rest.hostBytes())
	buf = appendHeader(buf, responseResources, size)
	at := len(buf)
	return entry{
		delta:     append(append(buf, head...), value...),
		wrapperAt: int32(at),
		sotwAt:    int32(at + sotwAt),
		valueAt:   int32(at + len(head)),
		rest:      rest,
	}
}

func (e entry) wrapper() []byte     { return e.from(e.wrapperAt) }
func (e entry) sotw() []byte        { return e.from(e.sotwAt) }
func (e entry) value() []byte       { return e.from(e.valueAt) }
func (e entry) in(f framing) []byte { return e.from(e.start(f)) }
func (e entry) hasBody() bool       { return e.valueAt > e.sotwAt }
func (e entry) size() int           { return len(e.delta) + e.rest.hostBytes() }

func (e entry) start(f framing) int32 {
	if f == delta {
		return 0
	}
	return e.sotwAt
}

// from returns the bytes from an offset on. They are a copy only if the entry has a rest.
func (e entry) from(offset int32) []byte {
	if e.rest == nil {
		return e.delta[offset:]
	}
	return appendHosts(append(make([]byte, 0, e.size()), e.delta[offset:]...), e.rest.hosts)
}

func appendWrapperHead(b []byte, name, version string, aliases []string, ttl time.Duration) []byte {
	b = appendString(b, wrapperVersion, version)
	b = appendString(b, wrapperName, name)
	for _, alias := range aliases {
		b = appendString(b, wrapperAliases, alias)
	}
	if ttl > 0 {
		d := appendVarint(nil, durationSeconds, uint64(ttl/time.Second))
		b = appendBytes(b, wrapperTTL, appendVarint(d, durationNanos, uint64(ttl%time.Second)))
	}
	return b
}

// appendAnyHead writes an Any field up to where its value's bytes begin.
func appendAnyHead(b []byte, num protowire.Number, url string, valueSize int) []byte {
	b = appendHeader(b, num, 1+protowire.SizeBytes(len(url))+1+protowire.SizeBytes(valueSize))
	return appendHeader(appendString(b, anyTypeURL, url), anyValue, valueSize)
}

func appendHeader(b []byte, num protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, num, protowire.BytesType), uint64(size))
}

func appendString(b []byte, num protowire.Number, s string) []byte {
	return append(appendHeader(b, num, len(s)), s...)
}

func appendBytes(b []byte, num protowire.Number, p []byte) []byte {
	return append(appendHeader(b, num, len(p)), p...)
}

func appendVarint(b []byte, num protowire.Number, v uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, num, protowire.VarintType), v)
}
