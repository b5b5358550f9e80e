package config

import (
	"fmt"
	"iter"
	"strings"
)

// Suggest returns a hint that names the candidate which name most likely
// misspells, or "" if none is close.
func Suggest(name string, candidates iter.Seq[string]) string {
	return didYouMean(closest(name, candidates))
}

func didYouMean(name string) string {
	if name == "" {
		return ""
	}
	return fmt.Sprintf("did you mean %q?", name)
}

func closest(name string, candidates iter.Seq[string]) string {
	typed := []rune(strings.ToLower(name))
	best, limit := "", min(1+len(typed)/4, 4)
	for candidate := range candidates {
		known := []rune(strings.ToLower(candidate))
		if candidate == name || max(len(known)-len(typed), len(typed)-len(known)) > limit {
			continue
		}
		// A tie goes to the first name in the alphabet, since candidates may come in any order.
		if d := editDistance(typed, known); d < limit || d == limit && (best == "" || candidate < best) {
			best, limit = candidate, d
		}
	}
	return best
}

// editDistance counts the insertions, deletions, substitutions and swaps of
// neighbours that turn a into b.
func editDistance(a, b []rune) int {
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:] // names of one kind tend to share a long start
	}
	width := len(b) + 1
	rows := make([]int, 3*width)
	older, last, row := rows[:width], rows[width:2*width], rows[2*width:]
	for j := range last {
		last[j] = j
	}
	for i := range a {
		row[0] = i + 1
		for j := range b {
			substitute := last[j]
			if a[i] != b[j] {
				substitute++
			}
			row[j+1] = min(substitute, last[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
		older, last, row = last, row, older
	}
	return last[len(b)]
}
