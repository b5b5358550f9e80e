package cli

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

func newHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history",
		Short: "List the revisions that can be compared and rolled back to",
		Long: `List the revisions that the server remembers, newest first: when each came, from whom or which commit,
what it changed and how it ended. A revision is named by its content, endpoints and secrets aside, so
a change to those makes none.` + readExitCodes,
		Example: `  pilot history
  pilot diff 3f9a 8c41      # compare two of them`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	servers, format := addServerFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		replicas, err := servers.members(cmd.Context())
		if err != nil {
			return err
		}
		answers, missed := askAll[api.History](cmd.Context(), replicas, get("/history"))
		if len(answers) == 0 {
			return missed
		}
		history := mergeHistories(answers)
		return errors.Join(report(cmd, *format, history, func(s screen) { s.history(history) }), excuseUnlisted(cmd, missed))
	}
	cmd.AddCommand(newMarkBadCommand())
	return cmd
}

func newMarkBadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mark-bad REVISION",
		Short: "Keep a revision from being served again by accident",
		Long: `Mark a revision as bad. No rollback goes to it, and if the sources come to hold it again, as after a
revert of its revert, it is not served. To mark the revision in service, roll back first.` + changeExitCodes,
		Example: `  pilot history mark-bad 3f9a --reason "drops the auth filter"
  pilot history mark-bad 3f9a --undo`,
		Args: cobra.ExactArgs(1),
	}
	flags := addChangeFlags(cmd)
	undo := cmd.Flags().Bool("undo", false, "take the mark off")
	cmd.ValidArgsFunction = firstArgument(flags.completeRevisions)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if args[0] == "" {
			return usageError("the revision is empty")
		}
		c, done := post("/marks", nil).with("revision", args[0]), "is marked bad"
		if *undo {
			c.method, done = http.MethodDelete, "is not marked bad"
		}
		err := flags.change(cmd, c)
		if err == nil && *flags.format == outputText {
			screenOf(cmd.OutOrStdout()).line("%s %s.", args[0], done)
		}
		return err
	}
	return cmd
}

func mergeHistories(answers []answer[api.History]) api.History {
	merged := api.History{Revisions: []api.Revision{}}
	places := map[string][]int{} // in merged.Revisions
	longest := 0
	for _, a := range answers {
		// The longest history decides, since a replica that has just started knows less.
		if n := len(a.Value.Revisions); n > longest && a.Value.Previous != "" {
			merged.Previous, longest = a.Value.Previous, n
		}
		// A revision that came back has several entries, which pair up in order.
		seen := map[string]int{}
		for _, r := range a.Value.Revisions {
			n := seen[r.Name]
			if seen[r.Name]++; n == len(places[r.Name]) {
				places[r.Name] = append(places[r.Name], len(merged.Revisions))
				merged.Revisions = append(merged.Revisions, r)
				continue
			}
			m := &merged.Revisions[places[r.Name][n]]
			m.Proxies += r.Proxies
			m.Latest, m.Serving = m.Latest || r.Latest, m.Serving || r.Serving
			m.Accepted, m.Refused = m.Accepted || r.Accepted, m.Refused || r.Refused
		}
	}
	if len(answers) > 0 && len(merged.Revisions) > len(answers[0].Value.Revisions) {
		slices.SortStableFunc(merged.Revisions, func(a, b api.Revision) int { return b.At.Compare(a.At) })
	}
	return merged
}

func (s screen) history(history api.History) {
	if len(history.Revisions) == 0 {
		s.line("The server has no config yet.")
		return
	}
	var rows [][]string
	previous := history.Previous
	for _, r := range history.Revisions {
		var notes []string
		note := func(holds bool, text string) {
			if holds {
				notes = append(notes, text)
			}
		}
		note(r.Latest, "latest")
		note(r.Serving, s.green("serving"))
		if r.Name == previous { // only at its newest entry
			note(!r.Serving, "previous")
			previous = ""
		}
		note(r.Accepted && !r.Refused, "accepted")
		note(r.Accepted && r.Refused, s.yellow("refused by some"))
		note(!r.Accepted && r.Refused, s.red("refused"))
		by := strings.TrimSpace(r.Commit[:min(len(r.Commit), 12)] + " " + r.Author)
		rows = append(rows, []string{
			r.Name, r.At.Local().Format(time.DateTime), strconv.Itoa(r.Proxies), s.outcome(r.Outcome), strings.Join(notes, ", "), by, r.Cause, r.Changes,
		})
	}
	s.table("REVISION\tTIME\tPROXIES\tOUTCOME\tSTATE\tBY\tCAUSE\tCHANGES", rows)
	explained := slices.DeleteFunc(slices.Clone(history.Revisions), func(r api.Revision) bool { return r.Why == "" })
	section(s, "Why", explained, func(r api.Revision) { s.line("  %s %s: %s", r.Name, r.Outcome, r.Why) })
}

func (s screen) outcome(outcome string) string {
	switch outcome {
	case "good":
		return s.green(outcome)
	case "refused", "halted", "aborted", "rolled-back", "marked-bad":
		return s.red(outcome)
	}
	return outcome
}
