package admin

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const defaultPage = 100

// A page is the part of a list that a request asks for, by ?q=, ?offset= and ?limit=.
type page struct {
	text          string // in lower case
	offset, limit int
}

func pageOf(r *http.Request) (p page, err error) {
	query := r.URL.Query()
	p.text = strings.ToLower(strings.TrimSpace(query.Get("q")))
	if p.offset, err = count(query.Get("offset"), "offset", 0); err == nil {
		p.limit, err = count(query.Get("limit"), "limit", defaultPage)
	}
	return p, err
}

// count parses a query parameter that is a number of items.
func count(text, name string, fallback int) (int, error) {
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return 0, badRequest("%s must be a whole number, 0 or more", name)
	}
	return n, nil
}

// finds reports whether the search text is in any of the fields.
func (p page) finds(fields ...string) bool {
	return p.text == "" || slices.ContainsFunc(fields, func(field string) bool { return strings.Contains(strings.ToLower(field), p.text) })
}

func cut[T any](matched []T, p page) []T {
	return firstOf(matched[min(p.offset, len(matched)):], p.limit)
}
