package config

import (
	"cmp"
	"fmt"

	"github.com/xdspilot/xdspilot/discovery"
)

// Limits bound the work that one file can cause. A zero field takes its value
// from [DefaultLimits].
type Limits struct {
	// FileBytes is the largest file.
	FileBytes int
	// Depth is the deepest nesting of mappings and lists.
	Depth int
	// AliasBytes is the most that aliases may add to a file when written out.
	AliasBytes int
}

// DefaultLimits returns limits far above those of real configs.
func DefaultLimits() Limits {
	return Limits{FileBytes: 64 << 20, Depth: 200, AliasBytes: 64 << 20}
}

func (l Limits) orDefaults() Limits {
	d := DefaultLimits()
	return Limits{cmp.Or(l.FileBytes, d.FileBytes), cmp.Or(l.Depth, d.Depth), cmp.Or(l.AliasBytes, d.AliasBytes)}
}

// File is what one file holds.
type File struct {
	Name string
	// Groups is empty if the file holds no Envoy config at all, which is not
	// the same as an empty list of resources.
	Groups []Group
	// Static names the clusters that stay in the proxy's own bootstrap. They
	// are not served, yet resources may refer to them.
	Static []discovery.Key
	// Bootstrap is a hash of the part of a bootstrap that is not served. When
	// it changes, the proxy needs a new bootstrap and a restart.
	Bootstrap string
	// Complete is set if all of the text could be read. Any errors then come
	// from the Checker, and Groups has every resource as it was written.
	Complete bool
}

// Group is a set of resources for the same proxies: one EnvoyConfig or, with
// no name, all of a file's other resources.
type Group struct {
	Name      string
	Namespace string
	Match     Match
	Priority  int
	Resources []*discovery.Resource
	Patches   []Patch
}

// Reader reads config files. The zero Reader is ready, and safe for concurrent
// use.
type Reader struct {
	Limits Limits
	// Checker judges what is read. Without one, only the notation is checked.
	Checker Checker
	// Kubectl adds warnings of the values in an EnvoyConfig that kubectl would change.
	Kubectl bool
	// Memory, if set, spares reading again what has not changed in a large file.
	Memory *Memory

	object    bool      // set by ReadObject
	spanSizes spanSizes // zero for the default
}

// Read parses, checks and encodes a file. The resources' origins keep data, so
// the caller must not change it afterwards.
//
// The File is never nil. If there are errors it holds whatever could be made
// out, which tells the names that the file means to provide but must not be
// served.
func (r Reader) Read(name string, data []byte) (*File, Problems) {
	b, problems := r.read(name, data)
	if b.file.Complete = !b.incomplete; len(b.file.Groups) > 0 {
		b.src.shelve()
	}
	return b.file, problems
}

// ReadObject is like [Reader.Read], for an object from the Kubernetes API. Its
// author never saw that text, so problems and origins have a field and no line.
func (r Reader) ReadObject(name string, data []byte) (*File, Problems) {
	r.object = true
	return r.Read(name, data)
}

func (r Reader) read(name string, data []byte) (*fileBuilder, Problems) {
	limits := r.Limits.orDefaults()
	if len(data) > limits.FileBytes {
		b := r.builder(&source{name: name})
		b.add(Problem{
			Severity:   Error,
			Message:    fmt.Sprintf("the file is larger than the limit of %d bytes", limits.FileBytes),
			Suggestion: "split it, or raise --max-file-size",
		})
		return b, b.finish()
	}
	text, lossy := toUTF8(data)
	for budget := respellBudget; ; budget -= len(text) {
		b := r.build(name, text, lossy)
		if text = b.respelled; text == nil || budget < 0 {
			return b, b.finish()
		}
		// More places may follow, and with folds all that is before each is decoded and not only parsed.
		r.spanSizes = defaultSpanSizes
		r.spanSizes.file = respellBudget / 16
	}
}

// build reads a text with its long lists folded. If a span turns out to be no run of items, or to
// have a fault, it starts again with the spans before that one, and failing that with none.
func (r Reader) build(name string, text []byte, lossy bool) *fileBuilder {
	json, sizes := isJSON(text), cmp.Or(r.spanSizes, defaultSpanSizes)
	start := func(spans []span) *fileBuilder {
		return r.builder(&source{name: name, text: text, limits: r.Limits.orDefaults(), json: json, spans: spans, object: r.object, lossy: lossy})
	}
	if json && len(text) >= sizes.file {
		if stray := skimJSON(text); stray != nil {
			b := start(nil)
			b.topLevel(stray)
			return b
		}
	}
	spans := findSpans(text, json, sizes)
	for again := false; ; again = true {
		b := start(spans)
		p := newPass(&b.report)
		for root := range p.documents {
			b.topLevel(root)
		}
		// The second time, all spans have been confirmed, so a syntax error is the text's own.
		switch confirmed := p.confirm(); {
		case len(spans) == 0, confirmed == len(spans) && !p.invalid && !p.failed, again && p.invalid && confirmed == len(p.folds):
			return b
		case again:
			spans = nil
		default:
			spans = spans[:confirmed]
		}
	}
}

func (r Reader) builder(src *source) *fileBuilder {
	b := &fileBuilder{file: &File{Name: src.name}, kubectl: r.Kubectl}
	b.src, b.checker, b.memory = src, cmp.Or[Checker](r.Checker, noChecks{}), r.Memory
	return b
}
