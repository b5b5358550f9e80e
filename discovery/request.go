package discovery

import (
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// maxNACKBytes bounds how much of a proxy's error text is kept.
const maxNACKBytes = 4096

// A request is a DiscoveryRequest or a DeltaDiscoveryRequest.
//
// It is decoded by hand, because a SotW proxy repeats all its names with every ACK, and
// building those strings would cost far more than the push did. Instead the names are
// hashed, and the hash finds the list that was decoded before.
type request struct {
	node    []byte // encoded; wanted only from a stream's first request
	typeURL string
	nonce   string
	names   *names // all of them in SotW, the added ones in Delta

	nacked  bool
	message string // the text of the NACK

	version     string           // SotW only
	unsubscribe *names           // Delta only
	initial     *initialVersions // Delta only
}

// initialVersions lists what a reconnecting Delta proxy has; nil is nothing. After a
// restart a whole fleet sends the same list, so it is interned like the names.
type initialVersions struct {
	id   listID
	list []initialVersion
}

type initialVersion struct{ name, version string }

var internedInitial internTable[initialVersions]

// requestLayout gives the field numbers of one framing; zero matches no field.
type requestLayout struct {
	version, node, names, unsubscribe, initial, typeURL, nonce, errorDetail protowire.Number
}

var requestLayouts = [numFramings]requestLayout{
	sotw:  {version: 1, node: 2, names: 3, typeURL: 4, nonce: 5, errorDetail: 6},
	delta: {node: 1, typeURL: 2, names: 3, unsubscribe: 4, initial: 5, nonce: 6, errorDetail: 7},
}

var (
	errTooManyNames = errors.New("too many names")
	errInvalidText  = errors.New("a string is not UTF-8")
)

// A decoder reads the requests of one stream.
type decoder struct {
	framing  framing
	wantNode bool
	maxNames int
	// runs are the long lists of names that were read last, the newest first. A proxy
	// has up to two: its assignments and its routes.
	runs [2]nameRun
}

// A nameRun stands for the bytes of consecutive names. A proxy repeats them in the same
// order, and one hash of them all is several times quicker than one of each.
type nameRun struct {
	size int
	hash uint64
	id   listID
}

// longRun is the size from which a run is worth remembering.
const longRun = 512

// readNames reads the run of names with which data starts.
func (d *decoder) readNames(data []byte, field protowire.Number) (run nameRun) {
	for _, known := range d.runs {
		if known.size > 0 && known.size <= len(data) && maphash.Bytes(listSeed, data[:known.size]) == known.hash {
			return known
		}
	}
	for run.size < len(data) {
		num, value, n := nextField(data[run.size:])
		if n < 0 || num != field || value == nil {
			break
		}
		run.id.add(value)
		run.size += n
	}
	if run.size >= longRun {
		run.hash = maphash.Bytes(listSeed, data[:run.size])
		d.runs = [2]nameRun{run, d.runs[0]}
	}
	return run
}

// decode keeps no reference to data.
func (d *decoder) decode(data []byte) (req request, err error) {
	layout := &requestLayouts[d.framing]
	var (
		nameID, unsubscribeID, initialID listID
		detail                           []byte
	)
	for rest := data; len(rest) > 0; {
		num, value, n := nextField(rest)
		if n < 0 {
			return req, protowire.ParseError(n)
		}
		if value == nil {
			rest = rest[n:]
			continue
		}
		switch num {
		case layout.names:
			run := d.readNames(rest, num)
			n, nameID = run.size, listID{nameID.sum + run.id.sum, nameID.count + run.id.count}
		case layout.unsubscribe:
			unsubscribeID.add(value)
		case layout.initial:
			initialID.add(value)
		case layout.typeURL:
			req.typeURL = typeURLString(value)
		case layout.nonce:
			req.nonce = string(value)
		case layout.version:
			req.version = string(value)
		case layout.errorDetail:
			req.nacked, detail = true, append(detail, value...)
		case layout.node:
			if d.wantNode {
				req.node = append(req.node, value...)
			}
		}
		rest = rest[n:]
	}
	if max(nameID.count, unsubscribeID.count, initialID.count) > uint64(d.maxNames) {
		return req, errTooManyNames
	}
	if req.names, err = decodeNames(data, layout.names, nameID); err != nil {
		return req, err
	}
	if req.unsubscribe, err = decodeNames(data, layout.unsubscribe, unsubscribeID); err != nil {
		return req, err
	}
	if req.initial, err = decodeInitial(data, layout.initial, initialID); err != nil {
		return req, err
	}
	if req.nacked {
		req.message, err = decodeNACK(detail)
	}
	return req, err
}

// byteFields yields the length-delimited fields of a message, skips the others,
// and sets *err if the message is malformed.
func byteFields(data []byte, err *error) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for len(data) > 0 {
			num, value, n := nextField(data)
			if n < 0 {
				*err = protowire.ParseError(n)
				return
			}
			if data = data[n:]; value != nil && !yield(num, value) {
				return
			}
		}
	}
}

// nextField returns a nil value for a field that is not length-delimited.
func nextField(data []byte) (num protowire.Number, value []byte, n int) {
	// Nearly every field is a name, with a one-byte tag and a one-byte length.
	if len(data) >= 2 && data[0]&0x87 == byte(protowire.BytesType) && data[0] >= 8 && data[1] < 0x80 {
		if n = 2 + int(data[1]); n <= len(data) {
			return protowire.Number(data[0] >> 3), data[2:n], n
		}
	}
	num, kind, n := protowire.ConsumeField(data)
	if n >= 0 && kind == protowire.BytesType {
		_, _, tagSize := protowire.ConsumeTag(data)
		value, _ = protowire.ConsumeBytes(data[tagSize:])
	}
	return num, value, n
}

func typeURLString(url []byte) string {
	for t := range numTypes {
		if typeInfos[t].url == string(url) {
			return typeInfos[t].url
		}
	}
	return string(url)
}

func decodeNames(data []byte, field protowire.Number, id listID) (_ *names, err error) {
	if id.count == 0 {
		return nil, nil // nil is the empty set
	}
	if known := internedNames.get(id); known != nil {
		return known, nil
	}
	list := make([]string, 0, id.count)
	for num, value := range byteFields(data, &err) {
		if num != field {
			continue
		}
		if !utf8.Valid(value) {
			return nil, errInvalidText
		}
		list = append(list, canonicalName(string(value)))
	}
	return newNames(list...), err
}

func decodeInitial(data []byte, field protowire.Number, id listID) (_ *initialVersions, err error) {
	if id.count == 0 {
		return nil, nil
	}
	if known := internedInitial.get(id); known != nil {
		return known, nil
	}
	const mapKey, mapValue = 1, 2
	initial := make([]initialVersion, 0, id.count)
	for num, pair := range byteFields(data, &err) {
		if num != field {
			continue
		}
		var h initialVersion
		for num, value := range byteFields(pair, &err) {
			switch num {
			case mapKey:
				h.name = canonicalName(string(value))
			case mapValue:
				h.version = string(value)
			}
		}
		if !utf8.ValidString(h.name) {
			return nil, errInvalidText
		}
		initial = append(initial, h)
	}
	if err != nil {
		return nil, err
	}
	return internedInitial.add(id, &initialVersions{id, initial}), nil
}

func decodeNACK(detail []byte) (string, error) {
	const statusMessage = 2
	var (
		message []byte
		err     error
	)
	for num, value := range byteFields(detail, &err) {
		if num == statusMessage {
			message = value
		}
	}
	if err != nil {
		return "", fmt.Errorf("error_detail: %w", err)
	}
	// The cut, ours or Envoy's, may fall inside a character.
	return strings.ToValidUTF8(string(message[:min(len(message), maxNACKBytes)]), ""), nil
}
