package discovery

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
)

// A digest is a 128-bit hash of content. The digest of a set is the sum of its members'
// digests, so it does not depend on their order, and an edit can update it without
// visiting the rest.
type digest struct{ hi, lo uint64 }

func digestOf(parts ...[]byte) digest {
	h := sha256.New()
	var buf [sha256.Size]byte
	for _, p := range parts {
		h.Write(binary.AppendUvarint(buf[:0], uint64(len(p))))
		h.Write(p)
	}
	sum := h.Sum(buf[:0])
	return digest{binary.BigEndian.Uint64(sum), binary.BigEndian.Uint64(sum[8:])}
}

func (d digest) plus(o digest) digest { return digest{d.hi + o.hi, d.lo + o.lo} }

// then combines digests whose order matters.
func (d digest) then(o digest) digest {
	return digest{scramble(d.hi) + o.hi, scramble(d.lo^d.hi) + o.lo}
}

// String returns the digest as a version on the wire.
func (d digest) String() string {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], d.hi)
	return hex.EncodeToString(raw[:])
}

// hashName places a name in a set. It has no seed, so that every replica lists
// the same resources in the same order.
func hashName(name string) uint64 {
	const fnvOffset, fnvPrime = 14695981039346656037, 1099511628211
	h := uint64(fnvOffset)
	for i := range len(name) {
		h = (h ^ uint64(name[i])) * fnvPrime
	}
	return scramble(h)
}

// scramble is SplitMix64's step: a bijection that spreads every input bit.
func scramble(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
