package config

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// hide keeps the values under n out of every problem's source line.
func (s *source) hide(n *node) {
	if f := n.fold; f != nil {
		for line := f.at.Line; line <= f.lastLine; line++ {
			s.hideLine(line)
		}
		return
	}
	s.hideLine(n.Line)
	for _, child := range n.Content {
		s.hide(child)
	}
}

func (s *source) hideLine(line int) {
	s.remarks++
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

// quoted adds the source line to a problem or, in an object, takes the line number away.
func (s *source) quoted(p Problem) Problem {
	if s.object {
		p.Line, p.Column = 0, 0
	} else {
		p.Source = s.excerpt(p.Line)
	}
	return p
}

// excerpt returns a line as it may be shown. That is worked out once for each line, since a JSON
// file may have all of its text, and all of its problems, on one.
func (s *source) excerpt(number int) string {
	line, known := s.excerpts.Load(number)
	if !known {
		line = s.redactedLine(number)
		s.excerpts.Store(number, line)
	}
	return line.(string)
}

func (s *source) redactedLine(number int) string {
	const maxWidth = 200
	line := strings.TrimRight(s.line(number), " \t")
	key := leadingKey.FindString(line)
	// A line that opens with neither key nor dash may continue a hidden value.
	continues := key == "" && len(s.hidden) > 0 && !listItem.MatchString(line)
	suspect := s.hidden[number] || continues || inlineData.MatchString(line) || number == s.unparsed && !isHarmless(line)
	if key != line && suspect && s.mayHoldSecrets() {
		if key == "" {
			return ""
		}
		line = strings.TrimRight(key, " \t") + " [redacted]"
	}
	if runes := []rune(line[:min(len(line), utf8.UTFMax*(maxWidth+1))]); len(runes) > maxWidth {
		line = string(runes[:maxWidth]) + "…"
	}
	return strings.ReplaceAll(line, "\t", " ")
}

// secretWords has a part of the name, or of the type's name, of every sensitive
// field in Envoy's API.
var secretWords = []string{"key", "secret", "passw", "token", "credential", "auth", "inline", "pkcs"}

var (
	anyKey    = regexp.MustCompile(`([\w@]+)["']?:(?:[\s"'{\[]|$)`)
	nameEntry = regexp.MustCompile(`\bname["']?:\s*["']?[\w./-]+`)
)

// isHarmless judges a line that could not be parsed. It may be shown if it opens
// with a field that is never sensitive, and nothing else on it hints at a secret.
func isHarmless(line string) bool {
	// A name such as ext_authz is no hint.
	if !leadingKey.MatchString(line) || hasSecretWord([]byte(nameEntry.ReplaceAllString(line, ""))) {
		return false
	}
	key := anyKey.FindStringSubmatch(line)
	if key == nil || key[1] == "value" { // that of a header is often a token
		return false
	}
	known, sensitive := key[1] == typeKey, false
	protoregistry.GlobalTypes.RangeMessages(func(mt protoreflect.MessageType) bool {
		if mt.Descriptor().Fields().ByName(protoreflect.Name(key[1])) != nil {
			known, sensitive = true, shapeOf(mt.Descriptor()).fields[key[1]].sensitive
		}
		return !sensitive
	})
	rest := line[len(leadingKey.FindString(line)):]
	// In brackets, there may be further fields of any name.
	hasMoreKeys := strings.ContainsAny(line, "{[,") && anyKey.MatchString(rest)
	return known && !sensitive && !hasMoreKeys
}

func hasSecretWord(text []byte) bool {
	const block, overlap = 64 << 10, 32 // a whole file in lower case would double its memory
	for start := 0; start < len(text); start += block {
		lower := bytes.ToLower(text[start:min(len(text), start+block+overlap)])
		if slices.ContainsFunc(secretWords, func(word string) bool { return bytes.Contains(lower, []byte(word)) }) {
			return true
		}
	}
	return false
}

// mayHoldSecrets reports whether the file could hold a sensitive value at all. If
// not, even a line that was not understood is safe to show.
func (s *source) mayHoldSecrets() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.secretive == nil {
		s.secretive = new(hasSecretWord(s.content()))
	}
	return *s.secretive || s.sensitive || hasPrivateTypes.Load()
}
