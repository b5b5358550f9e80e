package check

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// maxRepetitions is RE2's limit.
const maxRepetitions = 1000

// wideEscape fits a hexadecimal or octal escape of more than one byte.
var wideEscape = regexp.MustCompile(`(^|[^\\])(\\\\)*\\(x\{0*[1-9a-fA-F][[:xdigit:]]{2,}\}|[4-7][0-7]{2})`)

// OfBytes reports whether a regular expression means the same as text and as bytes. Envoy's
// releases differ in which they match.
func OfBytes(pattern string) bool {
	return !wideEscape.MatchString(pattern) && !strings.ContainsFunc(pattern, func(r rune) bool { return r > unicode.MaxASCII })
}

// checkRegex parses a pattern with Go's parser, whose syntax is that of Envoy's RE2.
func (at site) checkRegex(pattern string) {
	// Envoy's default re2.max_program_size.error_level. RE2 counts differently,
	// and a proxy may have raised it.
	const maxProgram = 100

	parsed, err := syntax.Parse(strings.ReplaceAll(pattern, `\C`, "C"), syntax.Perl) // only RE2 has \C
	if bad, ok := errors.AsType[*syntax.Error](err); ok {
		severity, hint := config.Error, ""
		if strings.Contains(strings.ToLower(bad.Expr), `\p`) {
			severity = config.Warning // the two know different Unicode classes
		}
		if bad.Code == syntax.ErrInvalidPerlOp || bad.Code == syntax.ErrInvalidNamedCapture {
			hint = "RE2 has no lookahead or lookbehind"
		}
		at.Report(severity, "regex", "invalid regular expression: "+bad.Code.String(), hint)
		return
	}
	if repetitions(parsed) > maxRepetitions {
		at.errorf("regex", "invalid regular expression: its nested repetitions multiply to more than %d", maxRepetitions)
		return
	}
	if wideEscape.MatchString(pattern) {
		at.warn("regex", `Envoy 1.40 matches bytes, and refuses an escape above \xff`, "spell the character out in the bytes of UTF-8")
	}
	if program, err := syntax.Compile(parsed.Simplify()); err == nil && len(program.Inst) > maxProgram {
		at.warn("regex", "the regular expression is larger than Envoy allows by default",
			"simplify it, or raise the runtime key re2.max_program_size.error_level")
	}
}

// repetitions multiplies nested counts as RE2 does. Go stops at a count of zero, and RE2 goes on.
func repetitions(re *syntax.Regexp) int {
	inner := 1
	for _, sub := range re.Sub {
		inner = max(inner, repetitions(sub))
	}
	if re.Op == syntax.OpRepeat {
		inner *= max(re.Min, re.Max, 1)
	}
	return min(inner, maxRepetitions+1)
}
