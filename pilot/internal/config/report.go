package config

import "fmt"

// maxProblems bounds the errors, and the warnings, listed for one file.
const maxProblems = 1000

// report gathers the problems of one file.
type report struct {
	src      *source
	problems Problems
	seen     map[Problem]bool
	counts   map[Severity]int
	// incomplete is set once some of the text could not be read.
	incomplete bool
	// respelled is a text to try instead, after a syntax error.
	respelled []byte
}

// add records a problem that the reader itself has found.
func (r *report) add(p Problem) {
	r.incomplete = r.incomplete || p.Severity == Error
	r.record(p)
}

func (r *report) record(p Problem) {
	r.src.remarks++
	if r.seen == nil {
		r.seen, r.counts = map[Problem]bool{}, map[Severity]int{}
	}
	p.File = r.src.name
	// A fault under an anchor is met once for each alias, by another path.
	fault := Problem{Severity: p.Severity, Position: p.Position, Message: p.Message}
	if r.seen[fault] {
		return
	}
	if r.counts[p.Severity]++; r.counts[p.Severity] <= maxProblems {
		r.seen[fault] = true
		r.problems = append(r.problems, p)
	}
}

// finish quotes the source, which is safe only once the whole file has been
// read and every sensitive line is known.
func (r *report) finish() Problems {
	r.problems.Sort()
	for i, p := range r.problems {
		r.problems[i] = r.src.quoted(p)
	}
	for _, severity := range []Severity{Error, Warning} {
		if more := r.counts[severity] - maxProblems; more > 0 {
			r.problems = append(r.problems, Problem{
				Severity: severity,
				Position: Position{File: r.src.name},
				Message:  fmt.Sprintf("%d more %ss are not listed", more, severity),
			})
		}
	}
	return r.problems
}

func positionOf(n *node) Position { return Position{Line: n.Line, Column: n.Column} }
