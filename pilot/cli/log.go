package cli

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

func newLogCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "log",
		Short: "Show what happened to revisions, and who did what",
		Long: `Show the record of revisions, halts, approvals and commands, oldest first, with who gave each command
and its --reason. Entries are never changed. The fleet keeps the most recent ones; each is also a
line in the log of the server that made it.` + readExitCodes,
		Example: `  pilot log
  pilot log --limit 0 -o json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	servers, format := addServerFlags(cmd), addOutputFlag(cmd)
	limit := cmd.Flags().Uint("limit", 50, "show at most this many entries, the newest; 0 for all")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		replicas, err := servers.replicas(cmd.Context())
		if err != nil {
			return err
		}
		answers, missed := askAll[api.Log](cmd.Context(), replicas, get("/log"))
		if len(answers) == 0 {
			return missed
		}
		log := mergeLogs(answers)
		if all := uint(len(log.Entries)); *limit > 0 && all > *limit {
			log.Entries = log.Entries[all-*limit:]
		}
		return errors.Join(report(cmd, *format, log, func(s screen) { s.log(log) }), missed)
	}
	return cmd
}

// mergeLogs keeps one copy of the entries that replicas have from the same store.
func mergeLogs(answers []answer[api.Log]) api.Log {
	merged, interleaved := answers[0].Value, false
	for _, a := range answers[1:] {
		for _, entry := range a.Value.Entries {
			same := func(e api.LogEntry) bool {
				return e.At.Equal(entry.At) && e.Kind == entry.Kind && e.Message == entry.Message
			}
			if !slices.ContainsFunc(merged.Entries, same) {
				merged.Entries, interleaved = append(merged.Entries, entry), true
			}
		}
	}
	if interleaved { // otherwise the store's order is truer than the replicas' clocks
		slices.SortStableFunc(merged.Entries, func(a, b api.LogEntry) int { return a.At.Compare(b.At) })
	}
	return merged
}

func (s screen) log(log api.Log) {
	if len(log.Entries) == 0 {
		s.line("Nothing has happened yet.")
		return
	}
	var rows [][]string
	for _, e := range log.Entries {
		rows = append(rows, []string{e.At.Local().Format(time.DateTime), e.Kind, e.Revision, cmp.Or(e.Who, "-"), withReason(e.Message, e.Reason)})
	}
	s.table("TIME\tEVENT\tREVISION\tWHO\tWHAT", rows)
}

func withReason(text, reason string) string {
	if reason == "" {
		return text
	}
	return text + " (reason: " + reason + ")"
}
