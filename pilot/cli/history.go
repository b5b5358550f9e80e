package cli

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/admin/api"
)

func newHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history",
		Short: "List the revisions that can be compared and rolled back to",
		Long: `List the revisions that the server remembers, newest first. A revision is named by its content,
endpoints and secrets aside, so a change to those makes none.` + readExitCodes,
		Example: `  pilot history
  pilot diff 3f9a 8c41      # compare two of them`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	servers, format := addServerFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		replicas, err := servers.replicas(cmd.Context())
		if err != nil {
			return err
		}
		answers, missed := askAll[api.History](cmd.Context(), replicas, get("/history"))
		if len(answers) == 0 {
			return missed
		}
		history := mergeHistories(answers)
		return errors.Join(report(cmd, *format, history, func(s screen) { s.history(history) }), missed)
	}
	return cmd
}

func mergeHistories(answers []answer[api.History]) api.History {
	merged := api.History{Revisions: []api.Revision{}}
	longest := 0
	for _, a := range answers {
		// A replica that has just started knows less of what came before.
		if n := len(a.Value.Revisions); n > longest && a.Value.Previous != "" {
			merged.Previous, longest = a.Value.Previous, n
		}
		for _, r := range a.Value.Revisions {
			i := slices.IndexFunc(merged.Revisions, func(m api.Revision) bool { return m.Name == r.Name })
			if i < 0 {
				merged.Revisions = append(merged.Revisions, r)
				continue
			}
			m := &merged.Revisions[i]
			m.Proxies += r.Proxies
			m.Latest, m.Serving = m.Latest || r.Latest, m.Serving || r.Serving
			m.Accepted, m.Refused = m.Accepted || r.Accepted, m.Refused || r.Refused
		}
	}
	slices.SortStableFunc(merged.Revisions, func(a, b api.Revision) int { return b.At.Compare(a.At) })
	return merged
}

func (s screen) history(history api.History) {
	if len(history.Revisions) == 0 {
		s.line("The server has no config yet.")
		return
	}
	var rows [][]string
	for _, r := range history.Revisions {
		var notes []string
		note := func(holds bool, text string) {
			if holds {
				notes = append(notes, text)
			}
		}
		note(r.Latest, "latest")
		note(r.Serving, s.green("serving"))
		note(r.Name == history.Previous && !r.Serving, "previous")
		note(r.Accepted && !r.Refused, "accepted")
		note(r.Accepted && r.Refused, s.yellow("refused by some"))
		note(!r.Accepted && r.Refused, s.red("refused"))
		rows = append(rows, []string{r.Name, r.At.Local().Format(time.DateTime), strconv.Itoa(r.Proxies), strings.Join(notes, ", "), r.Cause})
	}
	s.table("REVISION\tTIME\tPROXIES\tSTATE\tCAUSE", rows)
}
