package config

import (
	"bytes"
	"compress/flate"
	"io"
	"slices"
	"strings"
	"sync"
	"weak"
)

// source is the text of a file. A parsed tree is many times larger, so
// only the text is kept, and parsed again when a problem has to be placed.
type source struct {
	// Fixed once Read has returned.
	name       string
	text       []byte // nil once it is compressed
	compressed []byte
	size       int // of the compressed text, when it is inflated
	limits     Limits
	json       bool         // the text is valid JSON
	spans      []span       // the parts of the text that are parsed only when they are needed
	pieces     []*piece     // keeps them in the reader's Memory
	object     bool         // the text is an API server's, so its lines mean nothing
	lossy      bool         // some bytes were not text
	sensitive  bool         // a sensitive field was read
	unparsed   int          // the line of a syntax error
	hidden     map[int]bool // lines that hold, or may hold, a sensitive value
	// remarks counts the problems, the rules skipped and the lines hidden, repeats included.
	remarks int

	excerpts sync.Map // by line number

	mu         sync.Mutex
	lineStarts []int
	secretive  *bool                 // what mayHoldSecrets found
	inflated   weak.Pointer[[]byte]  // reused until the next garbage collection
	trees      weak.Pointer[[]*node] // likewise
}

// shelve compresses a large text, once it has been read. Every revision in the history keeps the
// text that it came from, and few ever need it.
func (s *source) shelve() {
	const large = 1 << 20
	if len(s.text) < large {
		return
	}
	var out bytes.Buffer
	// The level is valid, and a buffer takes any write.
	w, _ := flate.NewWriter(&out, flate.BestSpeed)
	_, _ = w.Write(s.text)
	_ = w.Close()
	s.text, s.size, s.compressed = nil, len(s.text), bytes.Clone(out.Bytes())
}

// content returns the text. After Read has returned, it needs the lock.
func (s *source) content() []byte {
	if s.compressed == nil {
		return s.text
	}
	text := s.inflated.Value()
	if text == nil {
		text = new(make([]byte, s.size))
		_, _ = io.ReadFull(flate.NewReader(bytes.NewReader(s.compressed)), *text) // shelve wrote it
		s.inflated = weak.Make(text)
	}
	return *text
}

// document returns the tree of the document with this index.
func (s *source) document(index int) *node {
	s.mu.Lock()
	defer s.mu.Unlock()
	trees := s.trees.Value()
	if trees == nil {
		trees = new(slices.Collect(newPass(s.scratch()).documents))
		s.trees = weak.Make(trees)
	}
	return (*trees)[index]
}

// scratch returns a report for parsing the text again. Parsing reports problems and hides lines,
// and the second time those are thrown away.
func (s *source) scratch() *report {
	return &report{src: &source{name: s.name, text: s.content(), limits: s.limits, json: s.json, spans: s.spans}}
}

func (s *source) line(number int) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	text := s.content()
	if s.lineStarts == nil {
		s.lineStarts = []int{0}
		for i, r := range string(text) {
			if isLineBreak(r) {
				s.lineStarts = append(s.lineStarts, i+len(string(r)))
			}
		}
		s.lineStarts = append(s.lineStarts, len(text))
	}
	if number < 1 || number >= len(s.lineStarts) {
		return ""
	}
	return strings.TrimRightFunc(string(text[s.lineStarts[number-1]:s.lineStarts[number]]), isLineBreak)
}

// isLineBreak knows the same line breaks as the YAML parser, so that line numbers agree.
func isLineBreak(r rune) bool {
	return r == '\n' || r == '\u0085' || r == '\u2028' || r == '\u2029'
}
