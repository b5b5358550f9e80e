package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// A pass is one parse of a text, in which each of the source's spans becomes a [fold].
type pass struct {
	report  *report
	anchors map[string][]*anchor // in the order of the text
	folds   []*fold              // one for each span so far
	// invalid is set if the parser has refused the text around the folds, and failed if the expander has.
	invalid, failed bool

	mu          sync.Mutex // guards the rest, and the folds
	aliasBudget int
	firstWrong  int      // the first fold that is known not to parse by itself
	latest      *[]*node // keeps the items of the last fold that was used
}

func newPass(r *report) *pass {
	return &pass{report: r, anchors: map[string][]*anchor{}, aliasBudget: r.src.limits.AliasBytes, firstWrong: len(r.src.spans)}
}

// documents yields the plain tree of each document in turn, so that a file of
// many documents is never in memory at once. It ends at the first fault that
// leaves the rest unreadable.
func (p *pass) documents(yield func(*node) bool) {
	r, s := p.report, p.report.src
	e := &expander{pass: p, report: r, aliasBudget: &p.aliasBudget}
	defer func() { p.failed = e.failed }()
	if s.json {
		c := cursor{text: s.text, at: Position{Line: 1, Column: 1}}
		if root := c.value(e, 0); !e.failed {
			yield(root)
		}
		return
	}
	for parser := yaml.NewDecoder(bytes.NewReader(s.skeleton())); ; {
		var document yaml.Node
		if err := parser.Decode(&document); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			problem := s.syntaxProblem(parser, err)
			p.invalid, s.unparsed = true, problem.Line
			r.add(problem)
			r.respelled = s.respell(err.Error(), parserMark(parser, "parser", "problem_mark"))
			return
		}
		if root, _ := e.visit(document.Content[0], 0); e.failed || !yield(root) {
			return
		}
	}
}

var errorPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

// syntaxProblem words a parser's error for the author.
func (s *source) syntaxProblem(parser *yaml.Decoder, err error) Problem {
	cause := errorPrefix.ReplaceAllString(err.Error(), "")
	p := Problem{Severity: Error, Position: parserMark(parser, "parser", "problem_mark")}
	opening := parserMark(parser, "parser", "context_mark")
	switch {
	case strings.HasPrefix(cause, "exceeded max depth"):
		return tooDeep(p.Position, s.limits.Depth)
	case strings.HasPrefix(cause, "unknown anchor"):
		// Its name is left out: it may be a password that starts with a star.
		cause, p.Position = "an alias names no anchor above it", parserMark(parser, "event", "start_mark")
		p.Suggestion = "put a value that starts with * in quotes"
	case strings.Contains(cause, "control characters"):
		p.Position = s.positionAt(bytes.IndexFunc(s.text, func(r rune) bool {
			return unicode.IsControl(r) && !unicode.IsSpace(r) || r == '\v' || r == '\f'
		}))
	case strings.Contains(cause, "alphabetic or numeric"):
		p.Suggestion = "put a value that starts with * or & in quotes"
	case strings.Contains(cause, "expected node content"):
		p.Suggestion = "look for a stray comma, or a value that needs quotes"
	case strings.Contains(cause, "expected ':'"):
		p.Position, p.Suggestion = opening, "a key needs a colon and a space after it"
	case strings.Contains(cause, "unexpected end of stream"), strings.Contains(cause, "unexpected document indicator"):
		cause, p.Position = "a quote is never closed", opening
	case strings.Contains(cause, "expected ','"):
		p.Suggestion = fmt.Sprintf("the bracket was opened on line %d", opening.Line)
	case strings.Contains(cause, "tab character"), strings.HasPrefix(strings.TrimLeft(s.line(p.Line), " "), "\t"):
		cause, p.Suggestion = "a tab is used to indent", "indent with spaces"
	case strings.Contains(cause, "cannot start any token"):
		p.Suggestion = `put a key or value that starts with @ or % in quotes, as in "@type"`
	case strings.Contains(cause, "unknown escape"):
		p.Suggestion = "use single quotes, in which a backslash stands for itself"
	case strings.Contains(cause, "expected key"), strings.Contains(cause, "expected '-'"), strings.Contains(cause, "not allowed in this context"):
		p.Suggestion = "check the indentation here and on the line above"
	}
	p.Message = "invalid YAML: " + cause
	if bad, ok := s.jsonProblem(); ok {
		p = bad
	}
	p.Suggestion = cmp.Or(s.pasteHint(p.Line), p.Suggestion)
	return p
}

// pasteHint recognises what other tools leave in a file.
func (s *source) pasteHint(number int) string {
	switch line := s.line(number); {
	case strings.HasPrefix(line, "<<<<<<< "), strings.HasPrefix(line, "======="), strings.HasPrefix(line, ">>>>>>> "):
		return "resolve the merge conflict"
	case strings.HasPrefix(line, "```"):
		return "remove the Markdown fence"
	case strings.HasPrefix(strings.TrimSpace(line), "//"):
		return "JSON has no comments, and those of YAML start with #"
	case strings.ContainsRune(s.line(number-1)+line, '\u00a0'):
		return "replace the no-break space (U+00A0) on this line or the one above with a space"
	}
	return ""
}

// parserMark reads a position out of a parser that has failed. Its error has no
// column and gives the line on which the enclosing block began, which in an
// envoy.yaml may be hundreds of lines off; the exact place is not exported.
// Version 4 of the library exports it, but refuses some files that this one reads.
func parserMark(parser *yaml.Decoder, part, mark string) Position {
	number := func(name string) int {
		v := reflect.ValueOf(parser)
		for _, field := range []string{"parser", part, mark, name} {
			if v = reflect.Indirect(v); v.Kind() != reflect.Struct {
				return 0
			}
			v = v.FieldByName(field)
		}
		if !v.CanInt() {
			return 0
		}
		return int(v.Int()) + 1
	}
	return Position{Line: number("line"), Column: number("column")}
}

func (s *source) positionAt(offset int) Position {
	if offset < 0 {
		return Position{}
	}
	c := cursor{text: s.text, at: Position{Line: 1, Column: 1}}
	c.advance(offset)
	return c.at
}
