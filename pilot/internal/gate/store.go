package gate

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
)

// saveDelay gathers edits of assignments, which come far more often than a disk should sync.
const saveDelay = 500 * time.Millisecond

// holdsKey has the list of held documents. Its presence says that a config has been saved. Every
// other key of the bucket has one document.
const holdsKey = "holds"

// A store saves accepted content. Each write has all the documents that changed since the one
// before, so what is on disk is always a state that the gate was in.
type store struct {
	bucket       *state.Bucket // nil if nothing is saved
	unsaved      map[docID]bool
	holdsChanged bool
	replace      bool // what the bucket has was not restored
	scrub        bool // a saved secret is being replaced
	timer        *time.Timer
}

// The stored types are part of the state directory's format: add fields, but never rename one.

type storedDocument struct {
	Kind, Name, Source, Namespace string // Source is the part
	Digest, Bootstrap             string
	Layers                        []revision.Layer
	Static                        []storedKey
}

type storedKey struct{ TypeURL, Name string }

type storedHold struct {
	Kind, Name, Digest, WaitsFor, Doubt string
	Since                               time.Time
}

func (id docID) storageKey() string { return id.kind + "/" + id.name }

// mark notes that the accepted content of doc is about to change.
func (s *store) mark(doc *document) {
	if s.bucket != nil {
		s.unsaved[doc.docID] = true
		s.scrub = s.scrub || slices.ContainsFunc(doc.accepted.resources(), (*discovery.Resource).Sensitive)
	}
}

// Restore takes what the bucket has as the last good content, and saves to it from now on. Call it
// before anything else, and [Gate.Close] at the end. After an error the gate starts as if nothing
// had been saved.
func (g *Gate) Restore(bucket *state.Bucket) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.store = store{bucket: bucket, unsaved: map[docID]bool{}, replace: true}
	if err := bucket.Migrate(fromFormat1); err != nil || bucket.Get(holdsKey) == nil {
		return err
	}
	docs, err := decodeSaved(bucket.All())
	if err != nil {
		return err
	}
	for _, doc := range docs {
		// Serving the rest would delete it from the proxies that have it.
		if i := slices.IndexFunc(doc.accepted.all(), g.reachesNobody); i >= 0 {
			return fmt.Errorf("%s of %s is sensitive, and the secret policy now allows nobody to have it", describe(doc.accepted.entries[i].key), doc.name)
		}
	}
	for _, doc := range docs {
		if g.install(doc); doc.accepted != nil {
			doc.reported = source.Verdict{Kind: doc.kind, Part: doc.part, Name: doc.name, AcceptedDigest: doc.accepted.digest}
		}
	}
	g.commit()
	g.restored, g.store.replace = true, false
	return nil
}

func (g *Gate) install(doc *document) {
	g.docs[doc.docID] = doc
	g.index.swap(nil, doc.accepted.all())
	g.outcome.put = appendPlacements(g.outcome.put, doc.accepted.all())
	g.outcome.touched[doc] = true
}

func decodeSaved(values map[string][]byte) (map[docID]*document, error) {
	var holds []storedHold
	if err := decodeGob(values[holdsKey], &holds); err != nil {
		return nil, fmt.Errorf("decoding the held documents: %w", err)
	}
	delete(values, holdsKey)
	docs := make(map[docID]*document, len(values))
	for key, data := range values {
		doc, err := decodeDocument(data)
		if err != nil {
			return nil, fmt.Errorf("decoding %s: %w", key, err)
		}
		docs[doc.docID] = doc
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

func decodeDocument(data []byte) (*document, error) {
	var d storedDocument
	if err := decodeGob(data, &d); err != nil {
		return nil, err
	}
	id, c := docID{d.Kind, d.Name}, &content{digest: d.Digest, bootstrap: d.Bootstrap, restored: true}
	for _, l := range d.Layers {
		edits, err := l.Edits()
		if err != nil {
			return nil, err
		}
		for _, e := range edits {
			c.entries = append(c.entries, newEntry(id, e.Placement))
		}
	}
	for _, k := range d.Static {
		t, ok := discovery.TypeOf(k.TypeURL)
		if !ok {
			return nil, fmt.Errorf("unknown resource type %q", k.TypeURL)
		}
		c.entries = append(c.entries, staticEntry(id, discovery.Key{Type: t, Name: k.Name}))
	}
	return &document{docID: id, part: d.Source, namespace: d.Namespace, accepted: c, unseen: true}, nil
}

// encodeDocument returns nil for a document that has nothing in service.
func encodeDocument(doc *document) []byte {
	if doc == nil || doc.accepted == nil {
		return nil
	}
	c := doc.accepted
	d := storedDocument{
		Kind: doc.kind, Name: doc.name, Source: doc.part, Namespace: doc.namespace,
		Digest: c.digest, Bootstrap: c.bootstrap, Layers: revision.Layers(appendPlacements(nil, c.entries)),
	}
	for _, e := range c.entries {
		if e.Resource == nil {
			d.Static = append(d.Static, storedKey{e.key.Type.URL(), e.key.Name})
		}
	}
	return encodeGob(d)
}

// save hands what is unsaved to the bucket: at once if it is urgent, or else soon.
func (g *Gate) save(urgent bool) {
	switch s := &g.store; {
	case s.bucket == nil:
	case urgent || s.holdsChanged:
		g.flush()
	case len(s.unsaved) > 0 && s.timer == nil:
		s.timer = time.AfterFunc(saveDelay, func() {
			g.mu.Lock()
			defer g.mu.Unlock()
			if len(s.unsaved) > 0 {
				g.flush()
			}
		})
	}
}

func (g *Gate) flush() {
	s := &g.store
	if s.timer != nil {
		s.timer.Stop()
	}
	var holds []storedHold
	for _, p := range slices.SortedFunc(maps.Values(g.held), byName) {
		holds = append(holds, storedHold{Kind: p.doc.kind, Name: p.doc.name, Digest: p.content.digest, WaitsFor: p.waitsFor, Doubt: p.doubt, Since: p.since})
	}
	changes := map[string][]byte{holdsKey: encodeGob(holds)}
	for id := range s.unsaved {
		changes[id.storageKey()] = encodeDocument(g.docs[id])
	}
	if s.replace {
		s.bucket.Replace(changes)
	} else {
		s.bucket.Write(changes)
	}
	if s.scrub {
		s.bucket.Scrub()
	}
	g.store = store{bucket: s.bucket, unsaved: map[docID]bool{}}
}

// Close hands over what is unsaved, and leaves the bucket alone from then on.
func (g *Gate) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ready && len(g.store.unsaved) > 0 {
		g.flush()
	}
	g.store = store{}
	g.alarm.stop()
}

func decodeGob(data []byte, into any) error {
	return gob.NewDecoder(bytes.NewReader(data)).Decode(into)
}

func encodeGob(value any) []byte {
	var buf bytes.Buffer
	if err := gob.NewEncoder(&buf).Encode(value); err != nil {
		panic(err) // only a type that gob cannot encode fails
	}
	return buf.Bytes()
}
