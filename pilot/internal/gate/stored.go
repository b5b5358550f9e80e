package gate

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"hash/crc32"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// The stored types are part of the state directory's format: add fields, but never rename one.

type storedDocument struct {
	Kind, Name, Source, Namespace string // Source is the part
	Digest, Bootstrap             string
	Layers                        []revision.Layer
	Static                        []storedKey
	// Piece says that the record only has more Layers of the document with that Kind and Name.
	Piece bool
}

type storedKey struct{ TypeURL, Name string }

type storedHold struct {
	Kind, Name, Digest, WaitsFor, Doubt string
	Since                               time.Time
}

// A document with many resources is saved in pieces, so that an edit of one need not write all.
const manyResources, piecesPerDocument = 1000, 64

// pieceSums has a hash of each saved piece of a document, and zero where there is none. It leaves out
// the lines that resources are on: saved content is served only while its file says something else.
type pieceSums [piecesPerDocument]uint64

func (id docID) storageKey() string { return id.kind + "/" + id.name }

func (id docID) pieceKey(i int) string { return id.storageKey() + "\x00" + strconv.Itoa(i) }

var pieceSeed = maphash.MakeSeed()

// piecesOf shares out the resources of a large document by their names.
func piecesOf(c *content) (pieces [piecesPerDocument][]*entry, sums pieceSums) {
	if len(c.all()) < manyResources {
		return pieces, sums
	}
	type meaning struct {
		slot
		version, group string
	}
	for _, e := range c.entries {
		if e.Resource != nil {
			i := crc32.ChecksumIEEE([]byte(e.key.Name)) % piecesPerDocument
			pieces[i] = append(pieces[i], e)
			sums[i] += maphash.Comparable(pieceSeed, meaning{e.slot(), e.Version(), e.origin().Address().Group})
		}
	}
	return pieces, sums
}

// encodeDocument adds to records what must be written for a document, which may be nil, and nil for
// what must be deleted. It takes the sums of the pieces that are saved, and returns the new ones.
func encodeDocument(records map[string][]byte, id docID, doc *document, saved pieceSums) pieceSums {
	var c *content
	if doc != nil {
		c = doc.accepted
	}
	pieces, sums := piecesOf(c)
	for i, entries := range pieces {
		if sums[i] != saved[i] && entries == nil {
			records[id.pieceKey(i)] = nil
		} else if sums[i] != saved[i] {
			records[id.pieceKey(i)] = encodeGob(storedDocument{Kind: id.kind, Name: id.name, Piece: true, Layers: revision.Layers(appendPlacements(nil, entries))})
		}
	}
	if c == nil {
		records[id.storageKey()] = nil
		return sums
	}
	d := storedDocument{Kind: id.kind, Name: id.name, Source: doc.part, Namespace: doc.namespace, Digest: c.digest, Bootstrap: c.bootstrap}
	if sums == (pieceSums{}) {
		d.Layers = revision.Layers(appendPlacements(nil, c.entries))
	}
	for _, e := range c.entries {
		if e.Resource == nil {
			d.Static = append(d.Static, storedKey{e.key.Type.URL(), e.key.Name})
		}
	}
	records[id.storageKey()] = encodeGob(d)
	return sums
}

func decodeSaved(records map[string][]byte) (map[docID]*document, error) {
	var holds []storedHold
	if err := decodeGob(records[holdsKey], &holds); err != nil {
		return nil, fmt.Errorf("decoding the held documents: %w", err)
	}
	delete(records, holdsKey)
	docs := make(map[docID]*document, len(records))
	for _, key := range slices.Sorted(maps.Keys(records)) { // so a document comes before its pieces
		if err := decodeDocument(docs, records[key]); err != nil {
			return nil, fmt.Errorf("decoding %q: %w", key, err)
		}
	}
	for _, hold := range holds {
		id := docID{hold.Kind, hold.Name}
		if docs[id] == nil {
			docs[id] = &document{docID: id}
		}
		docs[id].savedHold = &hold
	}
	return docs, nil
}

// decodeDocument adds a record to docs.
func decodeDocument(docs map[docID]*document, data []byte) error {
	var d storedDocument
	if err := decodeGob(data, &d); err != nil {
		return err
	}
	id := docID{d.Kind, d.Name}
	if !d.Piece {
		c := &content{digest: d.Digest, bootstrap: d.Bootstrap, restored: true}
		docs[id] = &document{docID: id, part: d.Source, namespace: d.Namespace, accepted: c, unseen: true}
	} else if docs[id] == nil {
		return fmt.Errorf("it is a piece of %s, which is missing", id)
	}
	doc := docs[id]
	doc.inPieces = d.Piece
	for _, l := range d.Layers {
		edits, err := l.Edits()
		if err != nil {
			return err
		}
		for _, e := range edits {
			doc.accepted.entries = append(doc.accepted.entries, newEntry(id, e.Placement))
		}
	}
	for _, k := range d.Static {
		t, ok := discovery.TypeOf(k.TypeURL)
		if !ok {
			return fmt.Errorf("unknown resource type %q", k.TypeURL)
		}
		doc.accepted.entries = append(doc.accepted.entries, staticEntry(id, discovery.Key{Type: t, Name: k.Name}))
	}
	return nil
}

func decodeGob(data []byte, into any) error {
	return gob.NewDecoder(bytes.NewReader(data)).Decode(into)
}

func encodeGob(value any) []byte {
	var buf bytes.Buffer
	if err := gob.NewEncoder(&buf).Encode(value); err != nil {
		panic(err) // only a type that gob cannot encode fails
	}
	return bytes.Clone(buf.Bytes()) // the bucket keeps it, so it should have no room to spare
}
