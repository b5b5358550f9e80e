package config

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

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
	if key != line && (s.hidden[number] || continues || inlineData.MatchString(line)) && s.mayHoldSecrets() {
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

// secretWords has a part of the name, or of the type's name, of every sensitive
// field in Envoy's API.
var secretWords = []string{"key", "secret", "passw", "token", "credential", "auth", "inline", "pkcs"}

// mayHoldSecrets spares the many files that cannot hold one from having lines
// hidden merely because they were not understood.
func (s *source) mayHoldSecrets() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.secretive == nil {
		text := bytes.ToLower(s.text)
		s.secretive = new(slices.ContainsFunc(secretWords, func(word string) bool { return bytes.Contains(text, []byte(word)) }))
	}
	return *s.secretive || s.sensitive || hasPrivateTypes.Load()
}
