package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// respellBudget bounds the bytes that are parsed again for one file.
const respellBudget = 16 << 20

var (
	tabbedBlank  = regexp.MustCompile(`^[ \t]*(#.*)?$`)
	colonValue   = regexp.MustCompile(`^:[^\s,'\[\]{}]+`)
	anchorSymbol = regexp.MustCompile(`^[./\p{L}]`)
)

// respell returns the text with one place rewritten, if the parser failed there
// on a form that Envoy's parser accepts; otherwise nil. Going by the failure
// makes sure that the place is not inside a quoted or block value.
func (s *source) respell(cause string, at Position) []byte {
	line := []rune(s.line(at.Line))
	if at.Column < 1 || at.Column > len(line) {
		return nil
	}
	before, rest := string(line[:at.Column-1]), string(line[at.Column-1:])
	switch {
	case rest[0] == '\t' && tabbedBlank.MatchString(before+rest):
		before, rest = "", strings.TrimLeft(rest, " \t")
	case rest[0] == '\t' && strings.HasSuffix(before, "-"):
		rest = " " + rest[1:]
	case strings.Contains(cause, "expected node content") && colonValue.MatchString(rest): // {name: :path}
		rest = colonValue.ReplaceAllString(rest, "'$0'")
	case strings.Contains(cause, "unknown escape") && strings.HasPrefix(rest, `\/`):
		rest = rest[1:]
	case strings.Contains(cause, "alphabetic or numeric") && anchorSymbol.MatchString(rest): // &shared.tls
		rest = anchorSymbol.ReplaceAllStringFunc(rest, func(symbol string) string { return fmt.Sprintf("_%x_", symbol) })
	case strings.HasPrefix(rest, "%YAML 1.2") && before == "":
		rest = strings.Replace(rest, "1.2", "1.1", 1)
	default:
		return nil
	}
	start := s.lineStarts[at.Line-1]
	return slices.Concat(s.text[:start], []byte(before+rest), s.text[start+len(string(line)):])
}
