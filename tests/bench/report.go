package main

import (
	"fmt"
	"io"
	"runtime"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// A report is Markdown tables, and a count of the targets in them.
type report struct {
	tables      []*table
	met, missed int
}

type table struct {
	title string
	rows  [][]string // the first is the header
	shown int        // how many of the others news has returned
}

// table returns the table with that title, which it starts if there is none.
func (r *report) table(title string, header ...string) *table {
	for _, t := range r.tables {
		if t.title == title {
			return t
		}
	}
	t := &table{title: title, rows: [][]string{header}}
	r.tables = append(r.tables, t)
	return t
}

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

func (r *report) verdict(met bool) string {
	if met {
		r.met++
		return "met"
	}
	r.missed++
	return "**missed**"
}

// check adds a row to the table of growth.
func (r *report) check(f framing, what, measured, target string, met bool) {
	r.table("Growth", "", "Framing", "Measured", "Target", "").add(what, f.title(), measured, target, r.verdict(met))
}

// checkGrowth adds a row that says whether a figure grew by less than limit times.
func (r *report) checkGrowth(f framing, what string, format func(float64) string, before, after, limit float64) {
	measured := fmt.Sprintf("%s → %s, %s", format(before), format(after), times(after/before))
	r.check(f, what, measured, fmt.Sprintf("under %g×", limit), after < limit*before)
}

// news returns the rows that were added since it was last called.
func (r *report) news() string {
	var text strings.Builder
	for _, t := range r.tables {
		if rows := len(t.rows) - 1; rows > t.shown {
			t.render(&text, t.shown)
			t.shown = rows
		}
	}
	return text.String()
}

// render writes the table without its first rows.
func (t *table) render(text *strings.Builder, skip int) {
	header := t.rows[0]
	fmt.Fprintf(text, "\n### %s\n\n| %s |\n|%s\n", t.title, strings.Join(header, " | "), strings.Repeat("---|", len(header)))
	for _, row := range t.rows[1+skip:] {
		fmt.Fprintf(text, "| %s |\n", strings.Join(row, " | "))
	}
}

// write prints the tables, and returns an error if a target was missed.
func (r *report) write(w io.Writer) error {
	var text strings.Builder
	for _, t := range r.tables {
		t.render(&text, 0)
	}
	fmt.Fprintf(&text, "\n%d of %d targets met, on %d cores (%s/%s, %s).\n",
		r.met, r.met+r.missed, runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())
	if _, err := io.WriteString(w, text.String()); err != nil {
		return err
	}
	if r.missed > 0 {
		return fmt.Errorf("targets missed: %d", r.missed)
	}
	return nil
}

func count(n int) string                  { return message.NewPrinter(language.English).Sprint(n) }
func milliseconds(seconds float64) string { return rounded(seconds*1e3) + " ms" }
func microseconds(seconds float64) string { return rounded(seconds*1e6) + " µs" }
func mebibytes(bytes float64) string      { return rounded(bytes/(1<<20)) + " MiB" }
func kibibytes(bytes float64) string      { return rounded(bytes/(1<<10)) + " KiB" }

func rounded(v float64) string {
	if v < 10 {
		return fmt.Sprintf("%.1f", v)
	}
	return count(int(v + 0.5))
}

func times(ratio float64) string {
	if ratio < 2 {
		return fmt.Sprintf("%.2f×", ratio)
	}
	return fmt.Sprintf("%.1f×", ratio)
}
