package config

import (
	"crypto/sha256"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"weak"

	"github.com/xdspilot/xdspilot/discovery"
)

// A Memory has what the parts of large files were read as, so that an edit costs little more than
// the part that it changes. It keeps a part for as long as some resource of a file that has it is in
// use. The zero Memory is ready, and safe for concurrent use by Readers with the same Checker.
type Memory struct {
	pieces sync.Map // of weak.Pointer[piece], by pieceKey
}

// A pieceKey is a hash of a fold's text, and of all else that decides what it is read as.
type pieceKey [sha256.Size]byte

// A piece is what a fold with no problems and no secrets was read as. It is immutable.
type piece struct {
	served []served
	hosts  hostRun

	at         Position // where the fold was
	aliasBytes int
}

// served is a resource without its origin, which would keep the text of its file.
type served struct {
	resource *discovery.Resource
	at       Position
	item     int    // in the fold
	field    string // leads from that item to the resource
}

// recall returns the piece that a fold, which may be nil, was read as before. If there is none, it
// calls read, and keeps what that returns unless it is nil.
func (d *decoder) recall(f *fold, purpose string, read func() *piece) *piece {
	if f == nil || d.memory == nil || d.sensitive || d.untyped != nil {
		read()
		return nil
	}
	key := d.keyOf(f, purpose)
	if known, ok := d.memory.pieces.Load(key); ok {
		if p := known.(weak.Pointer[piece]).Value(); p != nil && f.confirmAs(p) {
			d.src.pieces = append(d.src.pieces, p)
			return p
		}
	}
	remarks := d.src.remarks
	if p := read(); p != nil && f.confirmed && !f.remarkable && d.src.remarks == remarks {
		p.at, p.aliasBytes = f.at, f.aliasBytes
		d.src.pieces = append(d.src.pieces, p)
		d.memory.keep(key, p)
	}
	return nil
}

func (m *Memory) keep(key pieceKey, p *piece) {
	pointer := weak.Make(p)
	m.pieces.Store(key, pointer)
	runtime.AddCleanup(p, func(key pieceKey) { m.pieces.CompareAndDelete(key, pointer) }, key)
}

func (d *decoder) keyOf(f *fold, purpose string) pieceKey {
	h, s := sha256.New(), d.src
	// A hash takes any write.
	_, _ = fmt.Fprintln(h, purpose, f.end-f.start, f.items, f.flow, f.depth, s.limits, s.json, s.object, s.lossy, d.secretsByADS, d.byKubectl, d.InGRPCListener())
	h.Write(f.text())
	for name, a := range f.aliases {
		h.Write(append([]byte(name+" "), a.digest()...))
	}
	return pieceKey(h.Sum(nil))
}

// confirmAs takes a fold as confirmed, since the same text was, unless its aliases are now too many.
func (f *fold) confirmAs(p *piece) bool {
	if pass := f.pass; !f.confirmed && f.index < pass.firstWrong && p.aliasBytes <= pass.aliasBudget {
		f.confirmed, f.aliasBytes = true, p.aliasBytes
		pass.aliasBudget -= p.aliasBytes
	}
	return f.confirmed
}

// eachServed is like eachResource, for a read whose result depends only on the purpose and the item.
func (b *fileBuilder) eachServed(purpose string, read func()) {
	list := b.trail.node()
	if !list.folded {
		b.eachResource(read)
		return
	}
	path, first := b.trail.String(), 0
	for i, child := range list.Content {
		known := b.recall(child.fold, purpose, func() *piece {
			group := &b.file.Groups[b.group]
			before, others := len(group.Resources), b.unnamed+len(b.file.Static)
			b.eachOf(list.run(i), first, func() { b.resource(read) })
			if b.memory == nil || child.fold == nil || b.unnamed+len(b.file.Static) > others {
				return nil
			}
			return pieceOf(child.fold, group.Resources[before:], path, first)
		})
		if known != nil {
			b.serveAgain(known, child.fold, path, first)
		}
		first += child.width()
	}
}

// pieceOf returns the piece for the resources of a fold, which starts at an index of the list at path.
func pieceOf(f *fold, resources []*discovery.Resource, path string, first int) *piece {
	p := &piece{served: make([]served, len(resources))}
	for i, r := range resources {
		o := OriginOf(r)
		at := Position{Line: o.Line, Column: o.Column}
		if at.Line != 0 && at.compare(f.at) < 0 {
			return nil // it is an alias, and its anchor can move by itself
		}
		index, field, _ := strings.Cut(o.Field[len(path)+len("["):], "]")
		item, _ := strconv.Atoi(index) // a trail wrote it
		p.served[i] = served{r.WithOrigin(nil), at, item - first, strings.Clone(field)}
	}
	return p
}

func (b *fileBuilder) serveAgain(p *piece, f *fold, path string, first int) {
	group := &b.file.Groups[b.group]
	for _, s := range p.served {
		o := &Origin{Group: group.Name, Field: path + "[" + strconv.Itoa(first+s.item) + "]" + s.field, src: b.src, document: b.index}
		if !b.src.object {
			o.Position = s.at.moved(p.at, f.at)
		}
		o.File = b.src.name
		group.Resources = append(group.Resources, s.resource.WithOrigin(o))
	}
}
