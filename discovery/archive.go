package discovery

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
)

// archiveBudget is how many bytes may be added before old sets are dropped.
const archiveBudget = 4 << 20

// maxArchivedRoute bounds a route configuration that is archived. A larger one, as thousands of
// joined hosts make, would be written out whole for each edit of a host. A reconnecting proxy's
// version of it is then unknown, so all clusters that it may name are kept until it is replaced.
const maxArchivedRoute = 256 << 10

// A record describes one set by how it differs from one in an earlier record.
// It is a protobuf message with these fields.
const (
	recordType     protowire.Number = 1 // type URL
	recordIdentity protowire.Number = 2
	recordBase     protowire.Number = 3 // version of the earlier set; none for the empty set
	recordNew      protowire.Number = 4 // repeated: a resource, as MarshalBinary gives it
	recordKnown    protowire.Number = 5 // repeated: the version of a resource in an earlier record
	recordRemoved  protowire.Number = 6 // repeated: a name
)

// An archive remembers by version the sets that were sent lately, including those in the
// middle of a change, so that a reconnecting proxy's version can be looked up.
//
// It keeps copies that share only the encoded bytes. The originals would keep their
// origins and their cached responses in memory.
type archive struct {
	writer *journalWriter // nil without a journal

	mu           sync.Mutex
	sets         map[setID]*archivedSet
	resources    map[uint64]*Resource
	listenerRefs map[Key]bool
	latest       [numTypes]*set
	clock        uint64
	size, limit  int
	sensitive    bool // some record has a sensitive resource
}

// A setID identifies an archived set. For a sensitive set it includes the identity that
// was sent it, so that a proxy cannot get another's keys by claiming the other's
// version.
type setID struct {
	typ      Type
	version  uint64
	identity string
}

type archivedSet struct {
	*set
	id   setID
	used uint64
}

func idOf(t Type, s *set, identity string) setID {
	if s.sensitive == 0 {
		identity = ""
	}
	return setID{t, s.sum.hi, identity}
}

// openArchive restores what the journal, which may be nil, has kept.
func openArchive(journal Journal) *archive {
	a := &archive{limit: archiveBudget}
	a.reset()
	if journal != nil {
		bases := map[string]*set{}
		for _, record := range journal.Records() {
			a.replay(record, bases)
		}
		a.writer = newJournalWriter(journal)
	}
	return a
}

func (a *archive) reset() {
	a.sets, a.resources, a.listenerRefs = map[setID]*archivedSet{}, map[uint64]*Resource{}, map[Key]bool{}
	a.latest, a.size, a.sensitive = [numTypes]*set{}, 0, false
}

// remember adds s, which is about to be sent to a proxy that has base.
func (a *archive) remember(t Type, s, base *set, identity string) {
	if s == nil || s.unknown > 0 || !t.archived() {
		return
	}
	id := idOf(t, s, identity)
	a.mu.Lock()
	defer a.mu.Unlock()
	if known := a.sets[id]; known != nil {
		a.clock++
		known.used = a.clock
		return
	}
	if t == Route {
		for _, r := range a.nearest(id, s, base).changes(s) {
			if r != nil && r.wire.size() > maxArchivedRoute {
				return
			}
		}
	}
	write := journalWrite{records: [][]byte{a.add(id, s, a.nearest(id, s, base))}}
	if a.size > a.limit {
		write = journalWrite{replace: true, scrub: a.sensitive}
		write.records = a.compact()
	}
	a.writer.add(write)
}

// nearest returns the stored set from which s is likely to differ least.
func (a *archive) nearest(id setID, s, base *set) *set {
	if base != nil {
		if stored := a.sets[idOf(id.typ, base, id.identity)]; stored != nil {
			return stored.set
		}
	}
	if latest := a.latest[id.typ]; latest.len() <= 2*s.count {
		return latest
	}
	return nil
}

// add stores s by editing base, which is a stored set or nil, and returns its record.
func (a *archive) add(id setID, s, base *set) []byte {
	record := appendString(appendString(nil, recordType, id.typ.URL()), recordIdentity, id.identity)
	if base != nil {
		record = appendString(record, recordBase, base.sum.String())
	}
	var edits []edit
	for before, after := range base.changes(s) {
		if after == nil {
			record, edits = appendString(record, recordRemoved, before.key.Name), append(edits, edit{before, true})
			continue
		}
		stored := a.resources[after.digest.hi]
		if stored != nil {
			record = appendString(record, recordKnown, after.Version())
		} else {
			stored = new(*after)
			stored.origin = nil
			record = appendBytes(record, recordNew, after.wire.wrapper())
			a.resources[after.digest.hi] = stored
			a.noteListener(stored)
			a.sensitive = a.sensitive || stored.sensitive
			a.size += entryCost
		}
		edits = append(edits, edit{Resource: stored})
	}
	s = base.edited(edits)
	a.clock++
	a.sets[id], a.latest[id.typ] = &archivedSet{s, id, a.clock}, s
	a.size += len(record) + entryCost + min(editCost(len(edits)), entryCost+16*s.count)
	return record
}

func (a *archive) noteListener(r *Resource) {
	if r.key.Type == Listener && !r.proxyless {
		for _, ref := range r.refs {
			a.listenerRefs[ref] = true
		}
	}
}

// compact drops all but the sets that were used last, and returns their records.
func (a *archive) compact() (records [][]byte) {
	const minPerType = 4 // however large they are
	recent := slices.SortedFunc(maps.Values(a.sets), func(a, b *archivedSet) int { return cmp.Compare(b.used, a.used) })
	a.reset()
	var kept [numTypes]int
	for _, s := range recent {
		if t := s.id.typ; a.size < archiveBudget/2 || kept[t] < minPerType {
			records = append(records, a.add(s.id, s.set, a.latest[t]))
			a.sets[s.id].used = s.used
			kept[t]++
		}
	}
	a.limit = a.size + max(a.size, archiveBudget/2)
	return records
}

// replay adds the set that a record describes. If an earlier record was lost, the set
// comes out wrong. That is harmless: its version is a hash of its content, so no proxy
// will claim it.
func (a *archive) replay(record []byte, bases map[string]*set) {
	var (
		t        Type
		ok       bool
		identity string
		base     *set
		edits    []edit
		err      error
	)
	for num, value := range byteFields(record, &err) {
		var r *Resource
		switch num {
		case recordType:
			t, ok = TypeOf(string(value))
		case recordIdentity:
			identity = string(value)
		case recordBase:
			base = bases[string(value)]
		case recordNew:
			r, _ = DecodeResource(value, nil)
			a.sensitive = a.sensitive || r == nil || r.sensitive
		case recordKnown:
			version, _ := parseVersion(string(value))
			r = a.resources[version]
		case recordRemoved:
			edits = append(edits, edit{placeholder(Key{t, string(value)}), true})
		}
		if r != nil {
			edits = append(edits, edit{Resource: r})
		}
	}
	if s := base.edited(edits); ok && err == nil && s != nil {
		bases[s.sum.String()] = s
		a.add(idOf(t, s, identity), s, base)
	}
}

// set returns the set with the given version, if the identity may have it.
func (a *archive) set(t Type, version uint64, identity string) (*set, bool) {
	if version == 0 {
		return nil, true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if s := cmp.Or(a.sets[setID{t, version, identity}], a.sets[setID{t, version, ""}]); s != nil {
		// An entry without an identity is sensitive if it was sent to an anonymous proxy.
		return s.set, s.sensitive == 0 || s.id.identity == identity
	}
	return nil, false
}

// hasRoom reports whether the next compaction is still some way off.
func (a *archive) hasRoom() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.size < a.limit-archiveBudget/4
}

func (a *archive) hasType(t Type) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.latest[t] != nil
}

// resource returns the resource with the given version, unless it is sensitive. Only
// Delta looks here, and it can leave a resource on the proxy without knowing its
// content.
func (a *archive) resource(k Key, version uint64) *Resource {
	a.mu.Lock()
	defer a.mu.Unlock()
	if r := a.resources[version]; r != nil && r.key == k && !r.sensitive {
		return r
	}
	return nil
}

// namedByListeners returns a test for what any recent listener named, and a
// digest that changes when its answers may.
func (a *archive) namedByListeners() (digest, func(*Resource) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	refs := a.listenerRefs // compaction replaces the map, and leaves this one whole
	return opLingering.on(digestOfNumber(uint64(len(refs))), digestOfNumber(uint64(a.limit))), func(r *Resource) bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return refs[r.key]
	}
}
