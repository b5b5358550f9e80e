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
)

const (
	// saveDelay gathers edits of assignments, which come far more often than a disk should sync.
	saveDelay = 500 * time.Millisecond
	// journalSlack is how much a journal may grow, beyond doubling, before it is written anew.
	journalSlack = 1 << 20
)

// A Journal is a list of records that outlives the process. It deals with its own failures.
type Journal interface {
	Records() [][]byte
	Append(record []byte)
	Replace(records [][]byte)
}

// A store saves accepted content to a journal. Each record has all the documents that changed since
// the one before, so every prefix of the journal is a state that the gate was in.
type store struct {
	journal      Journal
	unsaved      map[string]bool
	holdsChanged bool
	timer        *time.Timer
	room         int // bytes that may be appended before the journal is written anew
}

type storedRecord struct {
	Documents []storedDocument
	Removed   []string
	Holds     []storedHold // all of them
}

type storedDocument struct {
	Name, Source, Namespace string
	Digest, Bootstrap       string
	Layers                  []revision.Layer
	Static                  []storedKey
}

type storedKey struct{ TypeURL, Name string }

type storedHold struct {
	Name, Digest, WaitsFor string
	Since                  time.Time
}

func (s *store) mark(doc string) {
	if s.journal != nil {
		s.unsaved[doc] = true
	}
}

// Restore takes what the journal has as the last good content, and saves to it from now on. Call it
// before anything else, and [Gate.Close] at the end. After an error the gate starts as if nothing
// had been saved.
func (g *Gate) Restore(journal Journal) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.store = store{journal: journal, unsaved: map[string]bool{}}
	records := journal.Records()
	docs, err := decodeJournal(records)
	if err != nil || len(records) == 0 {
		return err
	}
	for _, doc := range docs {
		// Serving the rest would delete it from the proxies that have it.
		if i := slices.IndexFunc(doc.accepted.all(), g.reachesNobody); i >= 0 {
			return fmt.Errorf("%s of %s is sensitive, and the secret policy now allows nobody to have it", describe(doc.accepted.entries[i].key), doc.name)
		}
	}
	for _, doc := range docs {
		g.install(doc)
	}
	g.commit()
	g.restored = true
	return nil
}

func (g *Gate) install(doc *document) {
	g.docs[doc.name] = doc
	g.index.swap(nil, doc.accepted.all())
	g.outcome.put = appendPlacements(g.outcome.put, doc.accepted.all())
	g.outcome.touched[doc] = true
}

func decodeJournal(records [][]byte) (map[string]*document, error) {
	stored := map[string]storedDocument{}
	var holds []storedHold
	for i, data := range records {
		var record storedRecord
		if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&record); err != nil {
			return nil, fmt.Errorf("decoding record %d: %w", i+1, err)
		}
		for _, name := range record.Removed {
			delete(stored, name)
		}
		for _, d := range record.Documents {
			stored[d.Name] = d
		}
		holds = record.Holds
	}
	docs := make(map[string]*document, len(stored))
	for name, d := range stored {
		c, err := d.content()
		if err != nil {
			return nil, fmt.Errorf("decoding %s: %w", name, err)
		}
		docs[name] = &document{name: name, source: d.Source, namespace: d.Namespace, accepted: c, unseen: true}
	}
	for _, hold := range holds {
		if docs[hold.Name] == nil {
			docs[hold.Name] = &document{name: hold.Name}
		}
		docs[hold.Name].savedHold = &hold
	}
	return docs, nil
}

func (d storedDocument) content() (*content, error) {
	c := &content{digest: d.Digest, bootstrap: d.Bootstrap, restored: true}
	for _, l := range d.Layers {
		edits, err := l.Edits()
		if err != nil {
			return nil, err
		}
		for _, e := range edits {
			c.entries = append(c.entries, newEntry(d.Name, e.Placement))
		}
	}
	for _, k := range d.Static {
		t, ok := discovery.TypeOf(k.TypeURL)
		if !ok {
			return nil, fmt.Errorf("unknown resource type %q", k.TypeURL)
		}
		c.entries = append(c.entries, staticEntry(d.Name, discovery.Key{Type: t, Name: k.Name}))
	}
	return c, nil
}

func storeDocument(doc *document) storedDocument {
	c := doc.accepted
	d := storedDocument{Name: doc.name, Source: doc.source, Namespace: doc.namespace, Digest: c.digest, Bootstrap: c.bootstrap}
	d.Layers = revision.Layers(appendPlacements(nil, c.entries))
	for _, e := range c.entries {
		if e.Resource == nil {
			d.Static = append(d.Static, storedKey{e.key.Type.URL(), e.key.Name})
		}
	}
	return d
}

// save writes what is unsaved: at once if it is urgent or the gate is starting, or else soon.
func (g *Gate) save(starting, urgent bool) {
	switch s := &g.store; {
	case s.journal == nil:
	case starting || urgent || s.holdsChanged:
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
	if s.room > 0 {
		record := g.record(slices.Sorted(maps.Keys(s.unsaved)))
		s.journal.Append(record)
		s.room -= len(record)
	} else {
		record := g.record(slices.Sorted(maps.Keys(g.docs)))
		s.journal.Replace([][]byte{record})
		s.room = len(record) + journalSlack
	}
	s.timer, s.unsaved, s.holdsChanged = nil, map[string]bool{}, false
}

func (g *Gate) record(names []string) []byte {
	var record storedRecord
	for _, name := range names {
		if doc := g.docs[name]; doc != nil && doc.accepted != nil {
			record.Documents = append(record.Documents, storeDocument(doc))
		} else {
			record.Removed = append(record.Removed, name)
		}
	}
	for _, p := range slices.SortedFunc(maps.Values(g.held), byName) {
		record.Holds = append(record.Holds, storedHold{p.doc.name, p.content.digest, p.waitsFor, p.since})
	}
	return encodeGob(record)
}

// Close saves what is unsaved, and leaves the journal alone from then on.
func (g *Gate) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ready && len(g.store.unsaved) > 0 {
		g.flush()
	}
	g.store = store{}
}

func encodeGob(value any) []byte {
	var buf bytes.Buffer
	if err := gob.NewEncoder(&buf).Encode(value); err != nil {
		panic(err) // only a type that gob cannot encode fails
	}
	return buf.Bytes()
}
