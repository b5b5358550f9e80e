package config

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"weak"

	"go.yaml.in/yaml/v3"
)

// source is the text of a file. A parsed tree is some twenty times larger, so
// only the text is kept, and parsed again when a problem has to be placed.
type source struct {
	// Fixed once Read has returned.
	name   string
	text   []byte
	limits Limits
	lossy  bool         // some bytes were not text
	hidden map[int]bool // lines that hold, or may hold, a sensitive value

	mu         sync.Mutex
	lineStarts []int
	trees      weak.Pointer[[]*yaml.Node] // shared by the problems of one burst
}

// document returns the tree of the document with this index.
func (s *source) document(index int) *yaml.Node {
	s.mu.Lock()
	defer s.mu.Unlock()
	trees := s.trees.Value()
	if trees == nil {
		// Its faults were reported by Read; a copy keeps hidden unchanged.
		scratch := &source{name: s.name, text: s.text, limits: s.limits}
		trees = new(slices.Collect(scratch.documents(&report{src: scratch})))
		s.trees = weak.Make(trees)
	}
	return (*trees)[index]
}

// hide keeps the values under n out of every problem's source line.
func (s *source) hide(n *yaml.Node) {
	s.hideLine(n.Line)
	for _, child := range n.Content {
		s.hide(child)
	}
}

func (s *source) hideLine(line int) {
	if s.hidden == nil {
		s.hidden = map[int]bool{}
	}
	s.hidden[line] = true
}

var (
	leadingKey = regexp.MustCompile(`^[\s\-{\[]*(?:[\w@.]+:(?:\s|$)|["'][\w@.]+["']:)`)
	listItem   = regexp.MustCompile(`^\s*- `)
	// A key may have been pasted into a field that is not marked sensitive.
	inlineData = regexp.MustCompile(`(?i)inline_?(string|bytes)|PRIVATE KEY`)
)

// excerpt returns a line as it may be shown.
func (s *source) excerpt(number int) string {
	const maxWidth = 200
	line := strings.TrimRight(s.line(number), " \t")
	key := leadingKey.FindString(line)
	// A line that opens with neither key nor dash may continue a hidden value.
	continues := key == "" && len(s.hidden) > 0 && !listItem.MatchString(line)
	if key != line && (s.hidden[number] || continues || inlineData.MatchString(line)) {
		if key == "" {
			return ""
		}
		line = strings.TrimRight(key, " \t") + " [redacted]"
	}
	if runes := []rune(line); len(runes) > maxWidth {
		line = string(runes[:maxWidth]) + "…"
	}
	return strings.ReplaceAll(line, "\t", " ")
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

// isLineBreak follows the YAML parser, whose line numbers these are.
func isLineBreak(r rune) bool {
	return r == '\n' || r == '\u0085' || r == '\u2028' || r == '\u2029'
}
