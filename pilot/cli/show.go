package cli

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A screen prints the admin API's answers as text. It ignores write errors,
// since there would be nowhere to report them.
type screen struct {
	io.Writer
	palette
}

func screenOf(w io.Writer) screen { return screen{w, paletteFor(w)} }

func (s screen) line(format string, args ...any) { _, _ = fmt.Fprintf(s, format+"\n", args...) }

func (s screen) heading(text string) { s.line("\n%s", s.bold(text)) }

// report prints value as JSON, or has show print it as text.
func report(cmd *cobra.Command, format outputFormat, value any, show func(screen)) error {
	if format == outputJSON {
		return printJSON(cmd.OutOrStdout(), value)
	}
	show(screenOf(cmd.OutOrStdout()))
	return nil
}

var colourCode = regexp.MustCompile("\x1b\\[[0-9]*m")

// table aligns rows under a header, leaving out the columns that are empty.
// text/tabwriter would count colour codes as text.
func (s screen) table(header string, rows [][]string) {
	width := func(cell string) int { return utf8.RuneCountInString(colourCode.ReplaceAllString(cell, "")) }
	titles := strings.Split(header, "\t")
	widths := make([]int, len(titles))
	for _, row := range rows {
		for i, cell := range row {
			if cell != "" {
				widths[i] = max(widths[i], width(cell), len(titles[i]))
			}
		}
	}
	align := func(row []string) string {
		var line strings.Builder
		for i, cell := range row {
			if widths[i] > 0 {
				line.WriteString(cell + strings.Repeat(" ", widths[i]-width(cell)+2))
			}
		}
		return strings.TrimRight(line.String(), " ")
	}
	s.line("%s", s.dim(align(titles)))
	for _, row := range rows {
		s.line("%s", align(row))
	}
}

func (s screen) state(state api.State, text string) string {
	switch state {
	case api.Synced:
		return s.green(text)
	case api.Pending:
		return s.yellow(text)
	}
	return s.red(text)
}

func (s screen) counts(c api.Counts) string {
	if c.Total == 0 {
		return "none connected"
	}
	var parts []string
	for i, n := range []int{c.Refusing, c.Lacking, c.Stuck, c.Pending, c.Synced} {
		if state := api.States()[i]; n > 0 {
			parts = append(parts, s.state(state, fmt.Sprintf("%d %s", n, state)))
		}
	}
	return fmt.Sprintf("%d connected: %s", c.Total, strings.Join(parts, ", "))
}

// whoOf names a few of count proxies.
func whoOf(count int, ids []string) string {
	who := strings.Join(ids[:min(len(ids), 3)], ", ")
	if count > 3 {
		who += ", …"
	}
	if count > 1 {
		who = fmt.Sprintf("%d proxies (%s)", count, who)
	}
	return who
}

func (s screen) lack(group api.LackGroup) {
	s.line("  %s", lacked(group))
	if group.Needed {
		s.line("    %s", s.red(group.Reason))
	}
}

func lacked(group api.LackGroup) string {
	return fmt.Sprintf("%s is %s for %s", group.Describe(), group.Kind, whoOf(group.Count, group.Proxies))
}

func (s screen) refusal(group api.RefusalGroup) {
	s.line("  %s refused a %s update:", whoOf(group.Count, group.Proxies), group.Type)
	for _, ref := range group.Resources {
		s.line("    %s", ref.Describe())
	}
	s.line("    %s", s.red(group.Message))
}

func (s screen) held(doc api.Document) {
	s.line("  %s, held for %s", s.bold(doc.Name), age(doc.HeldSince))
	for _, p := range doc.Problems {
		s.line("    %s", s.problem(p))
	}
}

func (s screen) problem(p api.Problem) string {
	paint := s.yellow
	if p.Severity == "error" {
		paint = s.red
	}
	var text string
	for _, part := range []string{config.Position{File: p.File, Line: p.Line, Column: p.Column}.String(), paint(p.Severity), p.Path} {
		if part != "" {
			text += part + ": "
		}
	}
	if text += p.Message; p.Suggestion != "" {
		text += " (" + p.Suggestion + ")"
	}
	return text
}

func (s screen) proxies(proxies []api.Proxy) {
	var rows [][]string
	for _, p := range proxies {
		rows = append(rows, []string{
			p.ID, p.Cluster, s.state(p.State, string(p.State)), revisionOf(p), p.Address, age(p.Connected), p.Replica, p.Detail,
		})
	}
	s.table("PROXY\tCLUSTER\tSTATE\tREVISION\tADDRESS\tAGE\tREPLICA\tDETAIL", rows)
}

func revisionOf(p api.Proxy) string {
	switch {
	case p.Canary:
		return p.Revision + " (canary)"
	case p.Fallback:
		return p.Revision + " (fallback)"
	}
	return p.Revision
}

// age is the time since t in a single unit, as in "90s" or "3h".
func age(t time.Time) string {
	switch d := max(time.Since(t), 0); {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	}
}

// named returns the replica's name for a listing, or "" if it is the only replica.
func named(replica string, replicas []*replica) string {
	if len(replicas) == 1 {
		return ""
	}
	return replica
}
