package config

import (
	"slices"
	"strings"
	"sync"
	"weak"
)

// source is the text of a file. A parsed tree is many times larger, so
// only the text is kept, and parsed again when a problem has to be placed.
type source struct {
	// Fixed once Read has returned.
	name      string
	text      []byte
	limits    Limits
	json      bool         // the text is valid JSON
	spans     []span       // the parts of the text that are parsed only when they are needed
	pieces    []*piece     // keeps them in the reader's Memory
	object    bool         // the text is an API server's, so its lines mean nothing
	lossy     bool         // some bytes were not text
	sensitive bool         // a sensitive field was read
	unparsed  int          // the line of a syntax error
	hidden    map[int]bool // lines that hold, or may hold, a sensitive value
	// remarks counts the problems and the lines hidden, repeats included.
	remarks int

	excerpts sync.Map // by line number

	mu         sync.Mutex
	lineStarts []int
	secretive  *bool                 // what mayHoldSecrets found
	trees      weak.Pointer[[]*node] // reused until the next garbage collection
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
	return &report{src: &source{name: s.name, text: s.text, limits: s.limits, json: s.json, spans: s.spans}}
}

func (s *source) line(number int) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lineStarts == nil {
		s.lineStarts = []int{0}
		for i, r := range string(s.text) {
			if isLineBreak(r) {
				s.lineStarts = append(s.lineStarts, i+len(string(r)))
			}
		}
		s.lineStarts = append(s.lineStarts, len(s.text))
	}
	if number < 1 || number >= len(s.lineStarts) {
		return ""
	}
	return strings.TrimRightFunc(string(s.text[s.lineStarts[number-1]:s.lineStarts[number]]), isLineBreak)
}

// isLineBreak knows the same line breaks as the YAML parser, so that line numbers agree.
func isLineBreak(r rune) bool {
	return r == '\n' || r == '\u0085' || r == '\u2028' || r == '\u2029'
}
