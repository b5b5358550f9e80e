package config

import (
	"bytes"
	"hash/crc32"
	"slices"
	"strings"
	"unicode/utf8"
)

// A span is a stretch of text that seems to be whole items of one list. That is a guess from dashes
// and brackets. It counts only once the parser has confirmed it; see [fold].
type span struct {
	start, end int
	items      int
	flow       bool // the items are in brackets; otherwise they are whole lines with dashes
	indent     int  // of the dashes

	at       Position // of start
	lastLine int
}

// spanSizes says, in bytes, how a text is cut into spans.
type spanSizes struct {
	file         int // a smaller text is parsed whole
	least, usual int
	most         int // a larger item is in no span, though the lists inside it may be
}

var defaultSpanSizes = spanSizes{file: 64 << 10, least: 1 << 10, usual: 16 << 10, most: 64 << 10}

// findSpans returns spans that do not overlap, in the order of the text.
func findSpans(text []byte, json bool, sizes spanSizes) []span {
	has := func(s string) bool { return bytes.Contains(text, []byte(s)) }
	// A directive changes what tags mean, and the other three are line breaks to the parser.
	if len(text) < sizes.file || slices.ContainsFunc([]string{"%TAG", "\u0085", "\u2028", "\u2029"}, has) {
		return nil
	}
	s := splitter{text: text, json: json, sizes: sizes}
	if json {
		s.brackets(bytes.IndexAny(text, "[{"))
	} else {
		s.lines()
	}
	slices.SortFunc(s.spans, func(a, b span) int { return a.start - b.start })
	offset, at := 0, Position{Line: 1, Column: 1}
	for i := range s.spans {
		sp := &s.spans[i]
		sp.at = after(at, text[offset:sp.start])
		offset, at = sp.end, after(sp.at, text[sp.start:sp.end])
		if sp.lastLine = at.Line; text[sp.end-1] == '\n' {
			sp.lastLine--
		}
	}
	return s.spans
}

// after returns the position at the end of a text that starts at another.
func after(start Position, text []byte) Position {
	if last := bytes.LastIndexByte(text, '\n'); last >= 0 {
		start, text = Position{Line: start.Line + bytes.Count(text, []byte("\n")), Column: 1}, text[last+1:]
	}
	start.Column += utf8.RuneCount(text)
	return start
}

type splitter struct {
	text  []byte
	json  bool
	sizes spanSizes
	spans []span
}

// extend adds an item to a run. Whether the run ends there depends on that item's text, not on its
// offset, so an edit leaves the spans around it as they were.
func (s *splitter) extend(run *span, start, end int) {
	if run.items == 0 {
		run.start = start
	}
	run.end = end
	run.items++
	size := end - run.start
	if size >= s.sizes.most || size >= s.sizes.least && int(crc32.ChecksumIEEE(s.text[start:end])%uint32(s.sizes.usual)) < end-start {
		s.finish(run)
	}
}

func (s *splitter) finish(run *span) {
	if run.items > 0 && run.end-run.start >= s.sizes.least {
		s.spans = append(s.spans, *run)
	}
	run.items = 0
}

// fits reports whether an item may be in a span. One that has an anchor may not, as later text needs it.
func (s *splitter) fits(start, end int) bool {
	if small := end-start <= s.sizes.most; !small || s.json {
		return small
	}
	for rest := s.text[start:end]; ; {
		i := bytes.IndexByte(rest, '&')
		if i < 0 || i+1 == len(rest) {
			return true
		}
		if (i == 0 || !isAnchorByte(rest[i-1])) && isAnchorByte(rest[i+1]) {
			return false
		}
		rest = rest[i+1:]
	}
}

func isAnchorByte(c byte) bool {
	return c >= '0' && c <= '9' || c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c == '_' || c == '-'
}

// line returns the indentation of the rest of the line at an offset, what follows that, and where the next starts.
func (s *splitter) line(start int) (indent int, content []byte, next int) {
	content, next = s.text[start:], len(s.text)
	if i := bytes.IndexByte(content, '\n'); i >= 0 {
		content, next = content[:i], start+i+1
	}
	for indent < len(content) && content[indent] == ' ' {
		indent++
	}
	return indent, content[indent:], next
}

// blockEnd returns the first line from start on that has content and is not indented further than
// depth. It looks no further than limit.
func (s *splitter) blockEnd(start, depth, limit int) int {
	for start < min(limit, len(s.text)) {
		indent, content, next := s.line(start)
		if indent <= depth && len(content) > 0 && content[0] != '#' {
			break
		}
		start = next
	}
	return start
}

// lines finds the spans of the lists that are written with dashes, and hands brackets on.
func (s *splitter) lines() {
	var run span
	for start := 0; start < len(s.text); {
		indent, content, next := s.line(start)
		if isDash(content) {
			if end := s.blockEnd(next, indent, start+s.sizes.most+1); s.fits(start, end) {
				if indent != run.indent {
					s.finish(&run)
				}
				run.indent = indent
				s.extend(&run, start, end)
				start = end
				continue
			}
		}
		s.finish(&run)
		switch key, value := valueOf(content); {
		case value == len(content):
		case content[value] == '[', content[value] == '{':
			_, _, next = s.line(s.brackets(start + indent + value))
		case content[value] == '|', content[value] == '>':
			next = s.blockEnd(next, indent+key, len(s.text))
		}
		start = next
	}
	s.finish(&run)
}

func isDash(content []byte) bool {
	return len(content) > 0 && content[0] == '-' && (len(content) == 1 || content[1] == ' ')
}

// valueOf returns where the key and the value of a line start. A value that has no key is the dash's.
func valueOf(content []byte) (key, value int) {
	skipWord := func() {
		for value < len(content) && content[value] != ' ' {
			value++
		}
		for value < len(content) && content[value] == ' ' {
			value++
		}
	}
	for isDash(content[value:]) || bytes.HasPrefix(content[value:], []byte("--- ")) {
		key = value
		skipWord()
	}
	if value < len(content) && strings.IndexByte("[{|>#", content[value]) < 0 {
		if i := bytes.Index(content[value:], []byte(": ")); i >= 0 {
			key, value = value, value+i
			skipWord()
		}
	}
	for value < len(content) && (content[value] == '&' || content[value] == '!') {
		skipWord()
	}
	return key, value
}

// A bracket is one that is open.
type bracket struct {
	list      bool
	run       span
	item      int // where the current item starts, or -1 before it
	spansThen int // how many spans there were at its start
}

// brackets finds the spans of the lists inside the bracket at an offset, and returns where that ends.
func (s *splitter) brackets(start int) int {
	const deepest = 10000 // neither parser takes more
	var open []bracket
	text := s.text
	tokenStart, lastTab := true, -1
	for i := start; i < len(text) && len(open) < deepest; i++ {
		c := text[i]
		switch {
		case c == '\n' && (bytes.HasPrefix(text[i+1:], []byte("---")) || bytes.HasPrefix(text[i+1:], []byte("...")) || bytes.HasPrefix(text[i+1:], []byte("%"))):
			return i
		case c == ' ' || c == '\n':
			continue
		case c == '\t':
			lastTab = i
			continue
		case c == '#' && (tokenStart || text[i-1] == ' ' || text[i-1] == '\n'):
			_, comment, _ := s.line(i)
			i += len(comment) - 1
			continue
		case c == ',' || c == ']' || c == '}':
			b := &open[len(open)-1]
			// Whether YAML allows a tab depends on the indentation around the bracket.
			if b.list && b.item >= 0 && (s.json || lastTab < b.item) && s.fits(b.item, i) {
				s.spans = s.spans[:b.spansThen]
				if !s.json && lastTab >= b.run.end {
					s.finish(&b.run)
				}
				s.extend(&b.run, b.item, i)
			} else {
				s.finish(&b.run)
			}
			if b.item, tokenStart = -1, true; c != ',' {
				s.finish(&b.run)
				if open = open[:len(open)-1]; len(open) == 0 {
					return i
				}
			}
			continue
		}
		if n := len(open); n > 0 && open[n-1].item < 0 {
			open[n-1].item, open[n-1].spansThen = i, len(s.spans)
		}
		switch {
		case c == '[' || c == '{':
			open, tokenStart = append(open, bracket{list: c == '[', item: -1, run: span{flow: true}}), true
		case tokenStart && (c == '"' || c == '\''):
			i = closingQuote(text, i)
		case c == ':':
			tokenStart = tokenStart || i+1 < len(text) && (text[i+1] == ' ' || text[i+1] == '\n')
		default:
			tokenStart = false
		}
	}
	return len(text)
}

// closingQuote returns the offset of the quote that closes the one at start, or else the text's length.
func closingQuote(text []byte, start int) int {
	for i := start + 1; i < len(text); i++ {
		if text[i] == text[start] {
			return i
		}
		if text[i] == '\\' && text[start] == '"' {
			i++
		}
	}
	return len(text)
}
