package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// Severity says whether a Problem keeps its file from being served.
type Severity string

// An error holds its file; a warning is only reported.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Position is a place in a file. Line and Column count from 1, in characters,
// and are 0 where unknown.
type Position struct {
	File   string `json:"file,omitempty"`
	Line   int    `json:"line,omitempty"`
	Column int    `json:"column,omitempty"`
}

// String returns "file:line:column", without the parts that are unknown.
func (p Position) String() string {
	switch {
	case p.Line == 0:
		return p.File
	case p.Column == 0:
		return fmt.Sprintf("%s:%d", p.File, p.Line)
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column)
}

// moved returns where p is once the text that starts at from has been moved to start at to.
func (p Position) moved(from, to Position) Position {
	if p.Line == from.Line {
		p.Column += to.Column - from.Column
	}
	p.Line += to.Line - from.Line
	return p
}

func (p Position) compare(other Position) int {
	return cmp.Or(cmp.Compare(p.File, other.File), cmp.Compare(p.Line, other.Line), cmp.Compare(p.Column, other.Column))
}

// Problem is one fault in a config, worded for its author. It never holds a
// sensitive value.
type Problem struct {
	Severity Severity `json:"severity"`
	Position
	// Path leads from the top of the document to the field at fault.
	Path       string `json:"path,omitempty"`
	Message    string `json:"message"`
	Suggestion string `json:"suggestion,omitempty"`
	// Source is the text of the line at fault.
	Source string `json:"source,omitempty"`
}

// Error returns the problem on one line.
func (p Problem) Error() string {
	parts := []string{p.String(), p.Path, p.Message}
	text := strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": ")
	if p.Suggestion != "" {
		text += " (" + p.Suggestion + ")"
	}
	return text
}

// Detail returns the problem as a compiler would print it: on several lines,
// with a caret under the source. It ends with a newline.
func (p Problem) Detail() string {
	var b strings.Builder
	if place := p.String(); place != "" {
		b.WriteString(place + ": ")
	}
	fmt.Fprintf(&b, "%s: %s\n", p.Severity, p.Message)
	if p.Source != "" {
		fmt.Fprintf(&b, "%6d | %s\n", p.Line, p.Source)
		if p.Column > 0 && p.Column <= utf8.RuneCountInString(p.Source) {
			fmt.Fprintf(&b, "       | %*s\n", p.Column, "^")
		}
	}
	if p.Path != "" {
		fmt.Fprintf(&b, "    at: %s\n", p.Path)
	}
	if p.Suggestion != "" {
		fmt.Fprintf(&b, "  hint: %s\n", p.Suggestion)
	}
	return b.String()
}

// Problems is a list of errors and warnings.
type Problems []Problem

// HasErrors reports whether any problem is more than a warning.
func (ps Problems) HasErrors() bool {
	return slices.ContainsFunc(ps, func(p Problem) bool { return p.Severity == Error })
}

// Err joins the errors. It returns nil if there are only warnings.
func (ps Problems) Err() error {
	var errs []error
	for _, p := range ps {
		if p.Severity == Error {
			errs = append(errs, p)
		}
	}
	return errors.Join(errs...)
}

// Sort orders the problems by position.
func (ps Problems) Sort() {
	slices.SortStableFunc(ps, func(a, b Problem) int { return a.compare(b.Position) })
}
