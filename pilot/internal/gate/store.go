package gate

import (
	"cmp"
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
// other key of the bucket has one document, or a piece of one.
const holdsKey = "holds"

// A store saves accepted content. Each write has all the documents that changed since the one
// before, so what is on disk is always a state that the gate was in.
type store struct {
	bucket       *state.Bucket // nil if nothing is saved
	unsaved      map[docID]bool
	pieces       map[docID]*pieceSums // of the documents that are saved in pieces
	holdsChanged bool
	replace      bool // what the bucket has was not restored
	scrub        bool // a saved secret is being replaced
	timer        *time.Timer
}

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
	g.store = store{bucket: bucket, unsaved: map[docID]bool{}, pieces: map[docID]*pieceSums{}, replace: true}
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
		if doc.inPieces {
			_, sums := piecesOf(doc.accepted)
			g.store.pieces[doc.docID] = &sums
		}
	}
	g.commit()
	g.restored, g.store.replace = true, false
	return nil
}

// Accepted returns the config of the accepted content. Right after [Gate.Restore], that is what was saved.
func (g *Gate) Accepted() *revision.Config {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.pipeline.config
}

func (g *Gate) install(doc *document) {
	g.docs[doc.docID] = doc
	g.index.swap(nil, doc.accepted.all())
	g.outcome.put = appendPlacements(g.outcome.put, doc.accepted.all())
	g.outcome.touched[doc] = true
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
		sums := encodeDocument(changes, id, g.docs[id], *cmp.Or(s.pieces[id], &pieceSums{}))
		if delete(s.pieces, id); sums != (pieceSums{}) {
			s.pieces[id] = new(sums)
		}
	}
	if s.replace {
		s.bucket.Replace(changes)
	} else {
		s.bucket.Write(changes)
	}
	if s.scrub {
		s.bucket.Scrub()
	}
	g.store = store{bucket: s.bucket, unsaved: map[docID]bool{}, pieces: s.pieces}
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
